//! Decides whether a smaller input still shows the bug.
//!
//! A recording costs many native runs. So a candidate is at first taken on trust if it fails
//! natively as the original does, and the key is checked once for each pass. If it has slipped to
//! another bug's, the pass is taken back, and from then on every candidate is recorded.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use raconteur_core::model::{BugClass, Cancelled, Progress};

use super::shrink::{Oracle, shrink};
use crate::triage::bug::Basis;
use crate::triage::build::Build;
use crate::triage::diagnosis::Diagnosis;
use crate::triage::error::{Result, TriageError};
use crate::triage::examine::{Examiner, Recheck, explains};
use crate::triage::grouping::report_key;
use crate::triage::inputs::ContentHash;
use crate::triage::native::{End, NativeRun};

/// How candidates are run, and what they must show.
pub struct Trial<'a> {
    pub examiner: &'a Examiner<'a>,
    pub build: &'a Build,
    pub wanted: &'a Diagnosis,
    /// Where each is written.
    pub file: PathBuf,
}

impl Trial<'_> {
    fn run(&self, candidate: &[u8]) -> Result<NativeRun> {
        fs::write(&self.file, candidate).map_err(TriageError::io("write", &self.file))?;
        self.examiner.run(self.build, &self.file)
    }
}

pub struct Smallest {
    pub bytes: Vec<u8>,
    pub tries: u64,
    pub finished: bool,
}

pub fn smallest(trial: Trial, mut bytes: Vec<u8>, time: Duration, progress: &Progress) -> Result<Smallest> {
    let mut oracle = SameKey {
        symptom: symptom(&trial.run(&bytes)?),
        trial,
        is_trusting: true,
        checked: bytes.clone(),
        refused: HashSet::new(),
        tries: 0,
        original_size: bytes.len() as u64,
        deadline: Instant::now().checked_add(time),
        progress,
    };
    let mut shrunk = shrink(&mut bytes, &mut oracle);
    if shrunk.is_ok() && oracle.is_trusting {
        // A smaller input may show the same bug by failing in another way.
        oracle.is_trusting = false;
        oracle.refused.clear();
        shrunk = shrink(&mut bytes, &mut oracle);
    }
    let finished = match shrunk {
        Err(TriageError::Cancelled(_)) => {
            // If only time ran out, the last pass can still be checked. If not, `checked` stays as it was.
            let _ = oracle.takes_back(&mut bytes);
            false
        }
        other => other.map(|()| true)?,
    };
    Ok(Smallest { bytes: oracle.checked, tries: oracle.tries, finished })
}

/// What a native run shows of a failure: its end, and the classes of its reports.
type Symptom = (End, Vec<BugClass>);

fn symptom(run: &NativeRun) -> Symptom {
    (run.end, run.reports.iter().map(|report| report.bug.clone()).collect())
}

struct SameKey<'a> {
    trial: Trial<'a>,
    symptom: Symptom,
    is_trusting: bool,
    /// The smallest input whose key has been seen to be the wanted one.
    checked: Vec<u8>,
    refused: HashSet<ContentHash>,
    tries: u64,
    original_size: u64,
    deadline: Option<Instant>,
    progress: &'a Progress,
}

impl SameKey<'_> {
    /// Checks the key of a candidate that has just had this `run`, by the same evidence as the original's.
    fn confirm(&mut self, candidate: &[u8], run: &NativeRun) -> Result<bool> {
        let Trial { examiner, build, wanted, file } = &self.trial;
        let key = &wanted.dedup_key;
        let is_same = match wanted.basis {
            Basis::Recording => {
                // The suspects are left out, since a smaller input gives their ranking less to go by.
                let recorded = examiner.record(build, file, run.end, None)?;
                recorded
                    .is_ok_and(|(report, _)| explains(&report, run) && report.dedup_key == report_key(key))
            }
            Basis::Log | Basis::Signal => {
                let result = examiner.examine(build, file, Recheck::default())?;
                result.diagnoses.iter().any(|diagnosis| diagnosis.dedup_key == *key)
            }
        };
        if is_same {
            self.checked = candidate.to_vec();
            self.progress.report(self.original_size - candidate.len() as u64, self.original_size);
        }
        Ok(is_same)
    }
}

impl Oracle for SameKey<'_> {
    fn accepts(&mut self, candidate: &[u8]) -> Result<bool> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(Cancelled.into());
        }
        let digest = ContentHash::of_bytes(candidate);
        if self.refused.contains(&digest) {
            return Ok(false);
        }
        self.tries += 1;
        let run = self.trial.run(candidate)?;
        let is_accepted = match run.end {
            End::OutOfMemory => false,
            End::TimedOut if self.symptom.0 != End::TimedOut => false,
            // A mistake that does not make the program fail can only be seen in a recording.
            _ if self.symptom == (End::Passed, Vec::new()) => self.confirm(candidate, &run)?,
            _ if self.is_trusting => symptom(&run) == self.symptom,
            _ => run.has_failed() && self.confirm(candidate, &run)?,
        };
        self.refused.extend((!is_accepted).then_some(digest));
        Ok(is_accepted)
    }

    fn takes_back(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        if *bytes == self.checked || self.confirm(bytes, &self.trial.run(bytes)?)? {
            return Ok(false);
        }
        self.is_trusting = false;
        self.refused = HashSet::from([ContentHash::of_bytes(bytes)]);
        bytes.clone_from(&self.checked);
        Ok(true)
    }
}
