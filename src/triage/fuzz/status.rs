//! How fuzzing stands, for whoever polls it.

use std::fmt;
use std::path::PathBuf;

use raconteur_core::prose::{count, number};
use schemars::JsonSchema;
use serde::Serialize;

use crate::triage::background::unless_stopped;
use crate::triage::bug::{TriagedBug, lossy_optional_path};
use crate::triage::error::Result;
use crate::triage::options::Fuzzer;
use crate::triage::summary::InputCounts;

/// What fuzzing is at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FuzzPhase {
    /// The harness is being built.
    #[default]
    Building,
    /// The fuzzer runs, or one of its crashes is being triaged.
    Fuzzing,
    /// It has ended, or was stopped.
    Finished,
    /// It gave up, and `error` says why.
    Failed,
}

/// How fuzzing stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FuzzStatus {
    /// The version of this shape.
    pub schema_version: u32,
    /// What it is at.
    pub phase: FuzzPhase,
    /// Which fuzzer runs, once that is known.
    pub fuzzer: Option<Fuzzer>,
    /// The time since the harness was built.
    pub elapsed_seconds: f64,
    /// How many inputs the fuzzers had tried when they last said so.
    pub executions: u64,
    /// Their speed, leaving out the time that they waited for triage.
    pub executions_per_second: u64,
    /// The blocks or edges of the program that have been reached, as the fuzzer counts them.
    pub coverage: u64,
    /// How many files the corpus holds.
    pub corpus_size: u64,
    /// How many different inputs have crashed or hung in this run. All are kept.
    pub crashes: u64,
    /// How often one of those was found again.
    pub repeated_crashes: u64,
    /// How many of them have no known bug: they wait for triage, could not be judged, or pass when run alone.
    pub unjudged: u64,
    /// What came of those that have been triaged.
    pub inputs: InputCounts,
    /// The folder that keeps the corpus.
    #[serde(serialize_with = "lossy_optional_path")]
    pub corpus: Option<PathBuf>,
    /// The folder that keeps the crashes.
    #[serde(serialize_with = "lossy_optional_path")]
    pub crash_folder: Option<PathBuf>,
    /// Sentences on what was left undone, or could be done next.
    pub notes: Vec<String>,
    /// Why it failed.
    pub error: Option<String>,
    /// The bugs that this run has seen, with their ranks in the store.
    pub bugs: Vec<TriagedBug>,
}

impl FuzzStatus {
    pub(super) fn note(&mut self, note: String) {
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    pub(super) fn count_crash(&mut self) {
        self.crashes += 1;
        self.unjudged += 1;
    }

    pub(super) fn end(&mut self, ended: Result<()>) -> Result<()> {
        let ended = unless_stopped(ended);
        self.error = ended.as_ref().err().map(ToString::to_string);
        self.phase = if ended.is_ok() { FuzzPhase::Finished } else { FuzzPhase::Failed };
        if let (left @ 1.., Some(folder)) = (self.crashes - self.inputs.total, &self.crash_folder) {
            let (left, folder) = (count(left, "crashing input"), folder.display());
            self.notes
                .push(format!("It ended with {left} not triaged. For any bug that hides among those, give {folder} to `raconteur triage`."));
        }
        ended
    }
}

/// `libFuzzer, 12 s: 1,200,000 executions (100,000/s), coverage 31, corpus 9, 2 crashing inputs, 1 bug`.
impl fmt::Display for FuzzStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(fuzzer) = self.fuzzer else {
            let is_building = self.phase == FuzzPhase::Building;
            return f.write_str(if is_building { "Building the harness" } else { "Nothing was fuzzed" });
        };
        let repeats = match self.repeated_crashes {
            0 => String::new(),
            repeats => format!(" and {}", count(repeats, "repeat")),
        };
        write!(
            f,
            "{fuzzer}, {:.0} s: {} ({}/s), coverage {}, corpus {}, {}{repeats}, {}",
            self.elapsed_seconds,
            count(self.executions, "execution"),
            number(self.executions_per_second),
            number(self.coverage),
            number(self.corpus_size),
            count(self.crashes, "crashing input"),
            count(self.bugs.len() as u64, "bug"),
        )
    }
}
