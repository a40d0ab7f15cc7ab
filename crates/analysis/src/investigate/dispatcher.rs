//! Asks every investigator, and lets none of them spoil the others' answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, Coverage, Progress};
use raconteur_core::{Error, Result};

use super::compose::{Subject, compose};
use super::coverage::Checks;
use super::{Case, Finding, claims, classes};
use crate::Run;
use crate::heap::HeapLog;

/// Where the heap's history and the memory check end, as shares of a typical report's time.
pub const HEAP_READ: f64 = 0.15;
const MEMORY_CHECKED: f64 = 0.9;

/// Knows one kind of bug.
pub trait Investigator: Send + Sync {
    /// A short name, for the note that the narration gets if it fails.
    fn name(&self) -> &str;

    /// Whether the run is worth a look. It should be quick.
    fn matches(&self, case: &Case<'_>) -> bool;

    /// Looks. It runs on the replay's own thread, so it may block.
    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>, Error>;
}

/// Asks each of `investigators` about the run, and writes the report. `progress` has reached [`HEAP_READ`].
pub fn investigate(
    run: Run<'_>,
    subject: &Subject,
    heap: Arc<HeapLog>,
    investigators: &[Arc<dyn Investigator>],
    is_whole_run: bool,
    progress: &Progress,
) -> Result<AnalysisReport> {
    let checks = Checks::new(&run, is_whole_run, progress.part(HEAP_READ..MEMORY_CHECKED));
    let mut case = Case::open(run, heap, checks)?;
    subject.introduce(&mut case)?;
    case.note_recording();
    attempt("memory", &mut case, |case| case.heap_errors().map(drop))?;
    let mut findings = Vec::new();
    for (index, investigator) in investigators.iter().enumerate() {
        let share = |index| index as f64 / investigators.len() as f64;
        let name = format!("looking for {}", investigator.name());
        progress.part(MEMORY_CHECKED..1.0).begin_pass(name, share(index)..share(index + 1), 0);
        let found = attempt(investigator.name(), &mut case, |case| match investigator.matches(case) {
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
    let mut report = compose(&mut case, subject, findings)?;
    report.claims = claims::of(&report, &mut case)?;
    Ok(report)
}

/// Gives `inquiry` its time. One that fails is noted, and has found nothing.
fn attempt<T: Default>(
    name: &str,
    case: &mut Case<'_>,
    inquiry: impl FnOnce(&mut Case<'_>) -> Result<T>,
) -> Result<T> {
    case.run.allow(case.checks.time);
    let failure = match catch_unwind(AssertUnwindSafe(|| inquiry(case))) {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(Error::Cancelled)) => return Err(Error::Cancelled),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it panicked".to_owned(),
    };
    let sentence = format!("The {name} investigator could not finish: {failure}.");
    case.checks.unfinished.push(name.to_owned());
    case.checks.note(Coverage::skipped(name, &sentence));
    case.narrate(case.final_tick(), sentence);
    Ok(T::default())
}
