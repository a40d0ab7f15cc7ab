//! Asks every investigator, and lets none of them spoil the others' answers.

use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, Progress};

use super::analyses::HeapErrors;
use super::case::Case;
use super::classes;
use super::coverage::Limits;
use super::investigator::Investigator;
use super::race_cause::lead_with_race;
use super::report::{Notes, ProcessIdentity, RANKING, compose};
use crate::Run;
use crate::finding::{Bearing, Finding};
use crate::heap::HeapLog;
use crate::slice::dynamic::PassingRun;

/// Where the heap's history and the memory check end, as shares of a typical report's time.
pub const HEAP_READ: f64 = 0.15;
const MEMORY_CHECKED: f64 = 0.7;

/// Asks each of `investigators` about the run, and writes the report. `progress` has reached [`HEAP_READ`].
pub fn investigate(
    run: Run<'_>,
    process: &ProcessIdentity,
    heap: Arc<HeapLog>,
    passing: Option<Arc<PassingRun>>,
    investigators: &[Arc<dyn Investigator>],
    is_whole_run: bool,
    progress: &Progress,
) -> Result<AnalysisReport> {
    let limits = Limits::new(&run, is_whole_run, progress.part(HEAP_READ..MEMORY_CHECKED));
    let (mut case, mut notes) = (Case::open(run, heap, limits)?, Notes::new(progress.clone()));
    case.trail.passing = passing.filter(|_| case.run.costs().dense_scans);
    process.introduce(&case, &mut notes);
    // The longest pass by far gets a time limit and a share of the progress of its own.
    notes.attempt("memory", &mut case, |case| case.analysis::<HeapErrors>().map(drop))?;
    let mut findings = Vec::new();
    for (index, investigator) in investigators.iter().enumerate() {
        let share = |index| index as f64 / investigators.len() as f64;
        let name = format!("looking for {}", investigator.name());
        progress.part(MEMORY_CHECKED..RANKING).begin_pass(name, share(index)..share(index + 1), 0);
        let found =
            notes.attempt(investigator.name(), &mut case, |case| match investigator.matches(case) {
                true => investigator.investigate(case),
                false => Ok(Vec::new()),
            })?;
        let is_news = |first: &&Finding| first.bearing != Bearing::LastResort || findings.is_empty();
        if let Some(first) = found.first().filter(|first| first.bug.is_bug()).filter(is_news) {
            progress.tell(&first.summary);
        }
        findings.extend(found);
    }
    classes::lead_with_failed_test(&mut findings);
    notes.attempt("race-cause", &mut case, |case| lead_with_race(case, &mut findings))?;
    case.run.lift_limits();
    compose(&mut case, process, notes, findings)
}
