//! What one run of triage did, and what it changed.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use raconteur_core::prose::{count, number};
use schemars::JsonSchema;
use serde::Serialize;

use super::bug::{InputOutcome, Presence, SCHEMA_VERSION, TriagedBug, lossy_path};

/// How many inputs came to each outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct InputCounts {
    /// All of those below.
    pub total: u64,
    /// See [`InputOutcome::Bug`].
    pub bug: u64,
    /// See [`InputOutcome::Hang`].
    pub hang: u64,
    /// See [`InputOutcome::Flaky`].
    pub flaky: u64,
    /// See [`InputOutcome::OutOfMemory`].
    pub out_of_memory: u64,
    /// See [`InputOutcome::FailedExit`].
    pub failed_exit: u64,
    /// See [`InputOutcome::Passed`].
    pub passed: u64,
    /// See [`InputOutcome::NoReport`].
    pub no_report: u64,
    /// See [`InputOutcome::Error`].
    pub error: u64,
    /// See [`InputOutcome::Incomplete`].
    pub incomplete: u64,
}

impl InputCounts {
    pub(super) fn add(&mut self, outcome: InputOutcome) {
        self.total += 1;
        *match outcome {
            InputOutcome::Bug => &mut self.bug,
            InputOutcome::Hang => &mut self.hang,
            InputOutcome::Flaky => &mut self.flaky,
            InputOutcome::OutOfMemory => &mut self.out_of_memory,
            InputOutcome::FailedExit => &mut self.failed_exit,
            InputOutcome::Passed => &mut self.passed,
            InputOutcome::NoReport => &mut self.no_report,
            InputOutcome::Error => &mut self.error,
            InputOutcome::Incomplete => &mut self.incomplete,
        } += 1;
    }
}

/// `12 inputs: 9 with a bug, 3 passed`.
impl fmt::Display for InputCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.bug, "with a bug"),
            (self.hang, "hung"),
            (self.flaky, "flaky"),
            (self.out_of_memory, "out of memory"),
            (self.failed_exit, "exited with an error"),
            (self.passed, "passed"),
            (self.no_report, "with no report"),
            (self.incomplete, "not fully checked"),
            (self.error, "could not be judged"),
        ];
        let told = parts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", number(*n)));
        let colon = if self.total > 0 { ": " } else { "" };
        write!(f, "{}{colon}{}", count(self.total, "input"), told.collect::<Vec<_>>().join(", "))
    }
}

/// An input that the list of bugs does not tell enough of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NotableInput {
    /// The file.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// What it came to.
    pub outcome: InputOutcome,
    /// Why it is listed.
    pub detail: String,
}

/// What one run of triage did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TriageSummary {
    /// The version of this shape.
    pub schema_version: u32,
    /// False if it was stopped first. The next run goes on from there.
    pub finished: bool,
    /// The outcomes of this run's inputs.
    pub inputs: InputCounts,
    /// How many of them needed no run: the store held a result for their contents and this build.
    pub already_done: u64,
    /// How many neither show a bug nor are known to pass, with the folders that could not be read.
    pub unjudged: u64,
    /// The keys of the bugs that the store did not have before.
    pub new: Vec<String>,
    /// Those that were present, and whose inputs all pass now.
    pub gone: Vec<String>,
    /// Those that were present, and whose inputs now fail in another way.
    pub changed: Vec<String>,
    /// Those that were gone or changed, and are present again.
    pub returned: Vec<String>,
    /// The flaky inputs, those that could not be judged, and the others that need a word.
    pub notable: Vec<NotableInput>,
    /// Sentences on what was left out, or could be done next.
    pub notes: Vec<String>,
    /// All the store's bugs, ranked.
    pub bugs: Vec<TriagedBug>,
}

impl TriageSummary {
    pub(super) fn new(notes: Vec<String>, unjudged: u64) -> TriageSummary {
        TriageSummary { schema_version: SCHEMA_VERSION, notes, unjudged, ..TriageSummary::default() }
    }

    pub(super) fn count(&mut self, input: NotableInput, was_done: bool, is_judged: bool) {
        self.unjudged += u64::from(!is_judged);
        self.inputs.add(input.outcome);
        self.already_done += u64::from(was_done);
        self.notable.extend((!input.detail.is_empty()).then_some(input));
    }

    /// Takes the bugs as they are now, and says how they differ from those `before` the run.
    pub(super) fn compare(&mut self, before: &[TriagedBug], now: Vec<TriagedBug>) {
        let before: HashMap<_, _> =
            before.iter().flat_map(|bug| bug.keys().map(|key| (key, bug.presence))).collect();
        let keys = |is_wanted: &dyn Fn(Option<Presence>, Presence) -> bool| {
            let was = |bug: &TriagedBug| {
                bug.keys().chain(&bug.former_keys).find_map(|key| before.get(key)).copied()
            };
            let wanted = now.iter().filter(|bug| is_wanted(was(bug), bug.presence));
            wanted.map(|bug| bug.dedup_key.clone()).collect()
        };
        let became = |wanted| keys(&|was, is| is == wanted && was.is_some_and(|was| was != is));
        self.new = keys(&|was, _| was.is_none());
        [self.gone, self.changed, self.returned] =
            [Presence::Gone, Presence::Changed, Presence::Present].map(became);
        self.notable.sort_by(|one, other| one.path.cmp(&other.path));
        self.bugs = now;
    }
}
