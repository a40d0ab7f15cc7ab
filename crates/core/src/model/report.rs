//! The report: what went wrong, where, and how that is known.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BugClass, Claim, Coverage, GuestAddr, HeapContext, Keyed, Location, Pid, Severity, SeverityLevel, Site,
    StackFrame, Suspect, ThreadId, Tick,
};

/// The version of the report's JSON. Fields may be added without changing it.
pub const REPORT_SCHEMA_VERSION: u32 = 1;

/// Everything that the investigation found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AnalysisReport {
    /// The version of this shape.
    pub schema_version: u32,
    /// The earliest mistake that explains how the run ended.
    pub bug: BugClass,
    /// One paragraph of plain English.
    pub summary: String,
    /// The places that make up the story.
    pub sites: Keyed<Site>,
    /// The moment of each site.
    pub ticks: Keyed<Tick>,
    /// Each site in full.
    pub locations: Keyed<Location>,
    /// The trace that was investigated.
    #[serde(serialize_with = "super::lossy_path")]
    pub trace: PathBuf,
    /// The process that the ticks belong to.
    pub pid: Pid,
    /// Where to look first: the first of the suspects.
    pub root_cause: Option<RootCause>,
    /// Where the fix most likely lies, best first: at most five, each in another function.
    #[serde(default)]
    pub suspects: Vec<Suspect>,
    /// How sure the events told are.
    pub confidence: Confidence,
    /// What each check saw of the run. A report that 0.1.0 stored has no entries.
    #[serde(default)]
    pub coverage: Vec<Coverage>,
    /// The facts behind the verdict. The keys depend on the class.
    pub evidence: serde_json::Map<String, serde_json::Value>,
    /// The same events as claims that a replay can check. A target with no past has none.
    pub claims: Vec<Claim>,
    /// The heap around a dangling pointer.
    pub heap_context: Option<HeapContext>,
    /// The fatal signal.
    pub crash: Option<Crash>,
    /// How bad it is.
    pub severity: Severity,
    /// Equal for runs that hit the same mistake, also after a rebuild and edits elsewhere.
    pub dedup_key: String,
    /// A hash of the innermost functions at the crash: how other tools would group this run.
    pub stack_hash: Option<String>,
    /// Findings that do not explain how the run ended.
    pub other_findings: Vec<OtherFinding>,
    /// What was done and what it showed. The last sentence is the conclusion.
    pub narration: Vec<NarrationLine>,
}

impl AnalysisReport {
    /// A report that leads with `main`, and has no evidence or narration yet.
    pub fn new(trace: PathBuf, pid: Pid, main: OtherFinding) -> AnalysisReport {
        let OtherFinding { bug, summary, sites, ticks, locations, confidence, severity, suspects, .. } = main;
        AnalysisReport {
            schema_version: REPORT_SCHEMA_VERSION,
            trace,
            pid,
            bug,
            summary,
            confidence,
            severity,
            sites,
            ticks,
            locations,
            root_cause: suspects.first().map(Suspect::as_root_cause),
            suspects,
            dedup_key: String::new(),
            stack_hash: None,
            crash: None,
            narration: Vec::new(),
            other_findings: Vec::new(),
            coverage: Vec::new(),
            evidence: Default::default(),
            claims: Vec::new(),
            heap_context: None,
        }
    }

    /// The finding that the report leads with, in the form of those beside it.
    pub fn main_finding(&self) -> OtherFinding {
        let AnalysisReport {
            bug,
            summary,
            sites,
            ticks,
            locations,
            confidence,
            severity,
            suspects,
            evidence,
            ..
        } = self.clone();
        OtherFinding {
            bug,
            summary,
            sites,
            ticks,
            locations,
            suspects,
            confidence,
            severity,
            evidence,
            pid: None,
        }
    }

    /// Whether the run has a bug: the report's own, a race, or one in another process that was not meant to die.
    pub fn has_bug(&self) -> bool {
        let counts = |other: &OtherFinding| {
            other.bug.depends_on_schedule()
                || (other.pid.is_some() && other.severity.level != SeverityLevel::None)
        };
        self.bug.is_bug() || self.other_findings.iter().any(counts)
    }

    /// The checks that missed part of the run. While there is one, `none` does not mean that the run is clean.
    pub fn incomplete_checks(&self) -> impl Iterator<Item = &Coverage> {
        self.coverage.iter().filter(|entry| !entry.complete)
    }

    /// The report's moments in time order: each one's key, site and tick.
    pub fn moments(&self) -> Vec<(&str, &Site, Tick)> {
        let mut moments: Vec<_> =
            self.sites.iter().filter_map(|(key, site)| Some((key, site, *self.ticks.get(key)?))).collect();
        moments.sort_by_key(|&(_, _, tick)| tick);
        moments
    }
}

/// Where to look first. The fix may lie elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RootCause {
    /// The place.
    pub site: Site,
    /// The moment.
    pub tick: Tick,
    /// How far to trust that the fix lies here.
    #[serde(default)]
    pub basis: Basis,
    /// One sentence.
    pub why: String,
}

impl RootCause {
    pub fn new(site: Site, tick: Tick, basis: Basis, why: String) -> RootCause {
        RootCause { site, tick, basis, why }
    }
}

/// How far to trust that a place is where the mistake was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Basis {
    /// The recording shows this code doing wrong, whatever it was meant to do.
    Shown,
    /// The evidence points here.
    #[default]
    Suspected,
    /// This is only where the failure showed.
    Symptom,
}

impl Basis {
    /// As it is put to someone who does not know the names.
    pub fn in_words(self) -> &'static str {
        match self {
            Basis::Shown => "shown to be wrong",
            Basis::Suspected => "suspected",
            Basis::Symptom => "only where it showed",
        }
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Basis::Shown => "shown",
            Basis::Suspected => "suspected",
            Basis::Symptom => "symptom",
        })
    }
}

/// How sure the events of a report are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Confidence {
    /// The recording shows every event told.
    Proven,
    /// A step was inferred, and the summary says from what.
    Likely,
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Confidence::Proven => "proven",
            Confidence::Likely => "likely",
        })
    }
}

/// The signal that ended the run, or that a crash handler caught just before the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Crash {
    /// Its name, such as `SIGSEGV`.
    pub signal: String,
    /// The address that faulted, if it was a fault.
    pub address: Option<GuestAddr>,
    /// When it struck.
    pub tick: Tick,
    /// The thread that it struck.
    pub thread: ThreadId,
    /// That thread's call stack, innermost first.
    pub stack: Vec<StackFrame>,
}

/// A finding beside the main one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OtherFinding {
    /// Its class.
    pub bug: BugClass,
    /// One paragraph of plain English.
    pub summary: String,
    /// The places that make up its story.
    pub sites: Keyed<Site>,
    /// The moment of each site.
    pub ticks: Keyed<Tick>,
    /// Each site in full.
    pub locations: Keyed<Location>,
    /// Where its fix most likely lies, best first.
    #[serde(default)]
    pub suspects: Vec<Suspect>,
    /// How sure the events told are.
    pub confidence: Confidence,
    /// How bad it is.
    pub severity: Severity,
    /// Facts of its class, as in a report's `evidence`.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub evidence: serde_json::Map<String, serde_json::Value>,
    /// The process that it is in, if that is not the report's. Its ticks are that process's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
}

/// One numbered sentence of a narration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NarrationLine {
    /// Its number, from 1.
    pub n: u32,
    /// The moment that it speaks of.
    pub tick: Tick,
    /// The sentence.
    pub text: String,
}

impl NarrationLine {
    pub fn new(n: u32, tick: Tick, text: String) -> NarrationLine {
        NarrationLine { n, tick, text }
    }
}
