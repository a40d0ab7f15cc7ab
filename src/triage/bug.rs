//! A bug as the store knows it: one cause, and every input that shows it.

use std::fmt;
use std::path::PathBuf;

use raconteur_analysis::logs::wrappers_caller;
pub(super) use raconteur_core::model::lossy_path;
use raconteur_core::model::{BugClass, Confidence, Keyed, Location, Pid, Severity, Site, Suspect, Tick};
use raconteur_session::{AllocatorSpec, SessionOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// The version of the JSON of bugs and summaries. Fields may be added without changing it.
pub const SCHEMA_VERSION: u32 = 1;

/// One cause, and the inputs that show it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TriagedBug {
    /// The version of this shape.
    pub schema_version: u32,
    /// Its place in the ranking, from 1.
    pub rank: usize,
    /// Its class.
    pub bug: BugClass,
    /// Names the cause. It survives a rebuild.
    pub dedup_key: String,
    /// One paragraph of plain English, on the example.
    pub summary: String,
    /// Where to look first.
    pub root_cause: Option<BugCause>,
    /// Where the fix most likely lies, best first. A log has none.
    pub suspects: Vec<Suspect>,
    /// How bad it is, for the worst of its inputs.
    pub severity: Severity,
    /// The strongest evidence for it.
    pub basis: Basis,
    /// How sure the events of its recording are.
    pub confidence: Option<Confidence>,
    /// The places that make up the story.
    pub sites: Keyed<Site>,
    /// The moment of each site, in the trace.
    pub ticks: Keyed<Tick>,
    /// Each site in full.
    pub locations: Keyed<Location>,
    /// The classic hash of the example's crashing stack.
    pub stack_hash: Option<String>,
    /// Those of all its inputs: the groups that sorting by stack would have made of it.
    pub stack_hashes: Vec<String>,
    /// The keys of the logs, and of the other recordings, that show the same mistake.
    pub joined_keys: Vec<String>,
    /// The keys that its inputs were filed under before, whose statuses and notes it has taken over.
    pub former_keys: Vec<String>,
    /// Whether the latest build still has it.
    pub presence: Presence,
    /// What a person has made of it.
    pub status: Status,
    /// What a person has written of it.
    pub note: String,
    /// The programs that showed it.
    pub targets: Vec<String>,
    /// The input, log or trace that the story is of.
    #[serde(serialize_with = "lossy_path")]
    pub example: PathBuf,
    /// The kept recording of the example.
    #[serde(serialize_with = "lossy_optional_path")]
    pub trace: Option<PathBuf>,
    /// The process of that trace which the ticks belong to.
    pub pid: Option<Pid>,
    /// The program's own allocators that were followed, as `--allocator` takes them.
    pub allocators: Vec<String>,
    /// The globs of `--library-code` that it was investigated with.
    pub library_code: Vec<String>,
    /// Whether every input that shows it does so only in some runs.
    pub flaky: bool,
    /// The inputs, logs and traces that show it, smallest first; or, if it is not present, that did.
    #[serde(serialize_with = "lossy_paths")]
    pub inputs: Vec<PathBuf>,
}

impl TriagedBug {
    /// Its own key, and those that were joined to it.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        [&self.dedup_key].into_iter().chain(&self.joined_keys)
    }

    /// Adds to `options` what makes its trace tell the same story again.
    pub(crate) fn session_options(&self, mut options: SessionOptions) -> SessionOptions {
        options.pid = self.pid;
        let allocators = self.allocators.iter().filter_map(|spec| spec.parse().ok());
        // Those from the config file need not be in the program.
        options.allocators.extend(allocators.map(AllocatorSpec::optional));
        options.library_code.extend(self.library_code.iter().cloned());
        options
    }

    /// `uaf.c:18 in drop_user`: the first suspect. With none it is the first site. One in a wrapper has its caller.
    pub(crate) fn place(&self) -> String {
        let first = self.sites.iter().next();
        if let Some(suspect) =
            self.suspects.first().filter(|it| first.is_none_or(|(_, site)| *site != it.site))
        {
            return suspect.place();
        }
        let Some((key, site)) = first else {
            let signal = self.dedup_key.rsplit(':').next().filter(|_| self.basis == Basis::Signal);
            return signal.unwrap_or_default().into();
        };
        let Some(root) = self.locations.get(key) else { return site.to_string() };
        let function = root.function.as_ref().map(|function| format!(" in {function}"));
        let caller = wrappers_caller(&self.bug, root).map(|caller| format!(", from {}", caller.site));
        format!("{site}{}{}", function.unwrap_or_default(), caller.unwrap_or_default())
    }

    /// `confirmed, gone`: its status, and what else sets it apart.
    pub(crate) fn state(&self) -> String {
        let mut words = match (self.status, self.presence) {
            (Status::Fixed, Presence::Present) => "fixed, still present".into(),
            (status, Presence::Present) => status.to_string(),
            (Status::New, presence) => presence.to_string(),
            (status, presence) => format!("{status}, {presence}"),
        };
        words.extend(self.flaky.then_some(", flaky"));
        words
    }
}

/// Where to look first. The fix may lie elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BugCause {
    /// The place.
    pub site: Site,
    /// The moment, if there is a recording.
    pub tick: Option<Tick>,
    /// One sentence.
    pub why: String,
}

/// The kinds of evidence, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Basis {
    /// The program dies of a signal, but no recording shows why.
    Signal,
    /// A sanitizer's report, or the like.
    Log,
    /// A recording, investigated.
    Recording,
}

/// Whether the build that was triaged last has a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Presence {
    /// One of its inputs showed it when that was last run.
    Present,
    /// None of its inputs shows it now, but some fail in another way, which may hide it.
    Changed,
    /// All of its inputs now run with no bug.
    Gone,
}

/// What a person has made of a bug. Triage never changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// Nobody has judged it.
    #[default]
    New,
    /// It is real, and needs a fix.
    Confirmed,
    /// Someone has fixed it.
    Fixed,
    /// It needs no fix. It ranks after the others.
    Ignored,
}

/// What an input came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum InputOutcome {
    /// It shows a bug.
    Bug,
    /// It ran into the time limit.
    Hang,
    /// It fails in some runs and passes in others.
    Flaky,
    /// It ran into the memory limit.
    OutOfMemory,
    /// The program exited with an error, and no mistake was found.
    FailedExit,
    /// Nothing went wrong.
    Passed,
    /// It was read as a log, and holds no report.
    NoReport,
    /// It could not be read or investigated. The next triage tries it again.
    Error,
    /// No bug was found, but not everything was checked. The next triage tries it again.
    Incomplete,
}

impl InputOutcome {
    /// Whether it says that the input shows no bug.
    pub(super) fn is_pass(self) -> bool {
        matches!(self, InputOutcome::Passed | InputOutcome::FailedExit | InputOutcome::NoReport)
    }
}

pub fn is_stuck(bug: &BugClass) -> bool {
    [BugClass::HANG, BugClass::DEADLOCK].contains(bug)
}

macro_rules! display_as_in_json {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_in_json!(Basis, InputOutcome, Presence, Status);

pub fn lossy_optional_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

fn lossy_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}
