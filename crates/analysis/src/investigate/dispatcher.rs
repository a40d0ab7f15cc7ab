//! Asks every investigator, and lets none of them spoil the others' answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, Progress};
use raconteur_core::{Error, Result};

use super::analyses::HeapErrors;
use super::case::Case;
use super::classes;
use super::coverage::Limits;
use super::investigator::Investigator;
use super::report::{Notes, ProcessIdentity, compose};
use crate::Run;
use crate::heap::HeapLog;

/// Where the heap's history and the memory check end, as shares of a typical report's time.
pub const HEAP_READ: f64 = 0.15;
const MEMORY_CHECKED: f64 = 0.9;

/// Asks each of `investigators` about the run, and writes the report. `progress` has reached [`HEAP_READ`].
pub fn investigate(
    run: Run<'_>,
    process: &ProcessIdentity,
    heap: Arc<HeapLog>,
    investigators: &[Arc<dyn Investigator>],
    is_whole_run: bool,
    progress: &Progress,
) -> Result<AnalysisReport> {
    let limits = Limits::new(&run, is_whole_run, progress.part(HEAP_READ..MEMORY_CHECKED));
    let (mut case, mut notes) = (Case::open(run, heap, limits)?, Notes::new(progress.clone()));
    process.introduce(&case, &mut notes);
    // The longest pass by far gets a time limit and a share of the progress of its own.
    attempt("memory", &mut case, &mut notes, |case| case.analysis::<HeapErrors>().map(drop))?;
    let mut findings = Vec::new();
    for (index, investigator) in investigators.iter().enumerate() {
        let share = |index| index as f64 / investigators.len() as f64;
        let name = format!("looking for {}", investigator.name());
        progress.part(MEMORY_CHECKED..1.0).begin_pass(name, share(index)..share(index + 1), 0);
        let found =
            attempt(investigator.name(), &mut case, &mut notes, |case| match investigator.matches(case) {
                true => investigator.investigate(case),
                false => Ok(Vec::new()),
            })?;
        if let Some(first) = found.first().filter(|first| first.bug.is_bug()) {
            progress.tell(&first.summary);
        }
        findings.extend(found);
    }
    case.run.lift_limits();
    classes::lead_with_failed_test(&mut findings);
    compose(&mut case, process, notes, findings)
}

/// Gives `inquiry` its time. One that fails is noted, and has found nothing.
fn attempt<T: Default>(
    name: &str,
    case: &mut Case<'_>,
    notes: &mut Notes,
    inquiry: impl FnOnce(&mut Case<'_>) -> Result<T>,
) -> Result<T> {
    case.run.allow(case.limits.time);
    let outcome = catch_unwind(AssertUnwindSafe(|| inquiry(case)));
    notes.gather(case);
    let failure = match outcome {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(Error::Cancelled)) => return Err(Error::Cancelled),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it panicked".to_owned(),
    };
    notes.note_failure(name, &failure, case.final_tick());
    Ok(T::default())
}
