//! What one recording, log or signal tells of a bug. The store keeps it as JSON in the column `account`, so
//! what a release has stored there must still be read.

use std::collections::HashSet;
use std::io::{self, Read};

use raconteur_analysis::investigate::key_of_lines;
use raconteur_analysis::logs::{KnownCause, LogFinding, parse_log_with, wrappers_caller};
use raconteur_core::model::site_key::ALLOCATED_AT;
use raconteur_core::model::{
    AnalysisReport, BugClass, Confidence, Keyed, Location, Pid, Progress, RootCause, Severity, SeverityLevel,
    Signal, Site, Suspect, Tick, innermost_user_frame,
};
use raconteur_core::symbols::LibraryCode;
use raconteur_session::{Session, SessionOptions};
use serde::{Deserialize, Serialize};

use super::bug::{Basis, BugCause};
use super::grouping::key_of;
use super::options::RunOptions;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub bug: BugClass,
    pub dedup_key: String,
    pub summary: String,
    pub root_cause: Option<BugCause>,
    #[serde(default)]
    pub suspects: Vec<Suspect>,
    pub severity: Severity,
    pub basis: Basis,
    pub confidence: Option<Confidence>,
    pub sites: Keyed<Site>,
    pub ticks: Keyed<Tick>,
    pub locations: Keyed<Location>,
    pub stack_hash: Option<String>,
    pub pid: Option<Pid>,
    pub allocators: Vec<String>,
    pub library_code: Vec<String>,
    /// Who wrote the log.
    pub reporter: Option<String>,
    /// Where its recordings put the root cause, in this build and in earlier ones, whose logs still join it.
    pub culprits: Vec<KnownCause>,
    /// The buffer that was overrun.
    #[serde(default)]
    pub buffer: Option<String>,
    /// The keys that its inputs were filed under before.
    #[serde(default)]
    pub former_keys: Vec<String>,
}

impl Diagnosis {
    pub fn of_recording(report: &AnalysisReport, options: &SessionOptions) -> Diagnosis {
        let (key, buffer, report) = (key_of(report), buffer_of(report), report.clone());
        let culprit = KnownCause::of(&report.bug, &report.sites, &report.locations);
        let cause = |root: RootCause| BugCause { site: root.site, tick: Some(root.tick), why: root.why };
        Diagnosis {
            culprits: culprit.filter(|_| report.root_cause.is_some()).into_iter().collect(),
            root_cause: report.root_cause.map(cause),
            suspects: report.suspects,
            confidence: Some(report.confidence),
            buffer,
            sites: report.sites,
            ticks: report.ticks,
            locations: report.locations,
            stack_hash: report.stack_hash,
            pid: Some(report.pid),
            allocators: options.allocators.iter().map(ToString::to_string).collect(),
            library_code: options.library_code.clone(),
            ..Diagnosis::bare(Basis::Recording, report.bug, key, report.summary, report.severity)
        }
    }

    /// With only what every kind of evidence gives.
    fn bare(basis: Basis, bug: BugClass, dedup_key: String, summary: String, severity: Severity) -> Self {
        Diagnosis {
            bug,
            dedup_key,
            summary,
            root_cause: None,
            suspects: Vec::new(),
            severity,
            basis,
            confidence: None,
            sites: Keyed::default(),
            ticks: Keyed::default(),
            locations: Keyed::default(),
            stack_hash: None,
            pid: None,
            allocators: Vec::new(),
            library_code: Vec::new(),
            reporter: None,
            culprits: Vec::new(),
            buffer: None,
            former_keys: Vec::new(),
        }
    }

    fn of_log(log: LogFinding) -> Diagnosis {
        let first_site = |(key, site): (&str, &Site)| BugCause {
            site: site.clone(),
            tick: None,
            why: format!("This is the log's `{key}`, the nearest that it comes to a cause."),
        };
        let root_cause = log.sites.iter().next().map(first_site);
        Diagnosis {
            root_cause,
            confidence: Some(log.confidence),
            sites: log.sites,
            locations: log.locations,
            stack_hash: log.stack_hash,
            reporter: Some(log.sanitizer),
            ..Diagnosis::bare(Basis::Log, log.bug, log.dedup_key, log.summary, log.severity)
        }
    }

    /// All such deaths by one signal are one finding, since nothing tells them apart.
    pub fn of_signal(signal: Signal) -> Diagnosis {
        let key = format!("{}:{signal}", BugClass::UNKNOWN);
        let summary = format!(
            "The program is killed by {signal}, but no recording shows why. These inputs may hold more than one bug."
        );
        let severity = Severity::new(SeverityLevel::Low, "Only the signal is known.");
        Diagnosis::bare(Basis::Signal, BugClass::UNKNOWN, key, summary, severity)
    }

    /// The first report of each key and place. Once `stop` is cancelled, the rest of the log is left unread.
    pub fn all_in_log(log: impl Read, options: &RunOptions, stop: &Progress) -> io::Result<Vec<Diagnosis>> {
        let library_code = LibraryCode::with_globs(&options.session.library_code).unwrap_or_default();
        let (mut seen, mut has_direct_leak) = (HashSet::new(), false);
        let mut is_new = |found: &LogFinding| {
            // What only a leaked chunk points to is lost by the same mistake.
            let message =
                found.evidence.get("message").and_then(|message| message.as_str()).unwrap_or_default();
            has_direct_leak |= message.starts_with("Direct leak");
            let sites: Vec<_> = found.sites.iter().take(1).map(|(_, site)| site.clone()).collect();
            !(has_direct_leak && message.starts_with("Indirect leak"))
                && seen.insert((found.dedup_key.clone(), sites))
        };
        parse_log_with(Until(log, stop), library_code)
            .filter(|found| found.as_ref().map_or(true, &mut is_new))
            .map(|found| found.map(Diagnosis::of_log))
            .collect()
    }

    /// A leak shows only in a log, whose key cannot tell two lines of a function apart. The build's code can.
    pub fn key_by_code(&mut self, session: &Session) {
        let Some(root) = self.locations.get(ALLOCATED_AT).filter(|_| self.bug == BugClass::MEMORY_LEAK)
        else {
            return;
        };
        let frames: Vec<_> =
            innermost_user_frame(&root.stack).into_iter().chain(wrappers_caller(&self.bug, root)).collect();
        if let Some(key) = key_of_lines(&self.bug, &frames, session.symbols()) {
            self.dedup_key = key;
            self.culprits.extend(KnownCause::of(&self.bug, &self.sites, &self.locations));
        }
    }

    /// Whether it says only that the program died or left, as libFuzzer does of any signal or exit.
    pub fn is_vague(&self) -> bool {
        [BugClass::UNKNOWN, BugClass::FAILED_EXIT].contains(&self.bug)
    }

    pub fn is_from_a_sanitizer(&self) -> bool {
        self.reporter.as_ref().is_some_and(|name| name.ends_with("Sanitizer"))
    }

    /// This diagnosis, with the known causes and the former keys of both.
    pub fn with_causes_of(&self, other: &Diagnosis) -> Diagnosis {
        let (culprits, former_keys) =
            (union(&self.culprits, &other.culprits), union(&self.former_keys, &other.former_keys));
        Diagnosis { culprits, former_keys, ..self.clone() }
    }
}

fn union<T: Clone + PartialEq>(ours: &[T], theirs: &[T]) -> Vec<T> {
    ours.iter().chain(theirs.iter().filter(|it| !ours.contains(it))).cloned().collect()
}

/// Names the buffer of an overflow within one build: by its allocation, or by its function and its name.
fn buffer_of(report: &AnalysisReport) -> Option<String> {
    let fact = |key| report.evidence.get(key).and_then(|value| value.as_str());
    let variable = || Some(format!("{} {}", fact("corrupted_function").unwrap_or_default(), fact("buffer")?));
    report.sites.get(ALLOCATED_AT).map(Site::to_string).or_else(variable).filter(|_| report.bug.is_overflow())
}

/// Ends early when the work is cancelled.
struct Until<'a, R>(R, &'a Progress);

impl<R: Read> Read for Until<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.check().is_ok() { self.0.read(buffer) } else { Ok(0) }
    }
}
