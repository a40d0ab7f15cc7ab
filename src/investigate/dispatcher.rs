//! Asks every investigator, and lets none of them spoil the others' answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::compose::{Subject, compose};
use super::coverage::Checks;
use super::other_processes::OtherProcesses;
use super::{Case, Finding, claims, classes};
use crate::backend::{Result, SessionError};
use crate::model::{AnalysisReport, Coverage, Progress};
use crate::session::Session;

/// Where the heap's history and the memory check end, as shares of a typical report's time.
const HEAP_READ: f64 = 0.15;
const MEMORY_CHECKED: f64 = 0.9;

/// Knows one kind of bug.
pub trait Investigator: Send + Sync {
    /// A short name, for the note that the narration gets if it fails.
    fn name(&self) -> &str;

    /// Whether the run is worth a look. It should be quick.
    fn matches(&self, case: &Case<'_>) -> bool;

    /// Looks. It runs on the replay's own thread, so it may block.
    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>, SessionError>;
}

/// The investigators to ask. The default has the built-in ones.
#[derive(Clone)]
pub struct Dispatcher {
    investigators: Vec<Arc<dyn Investigator>>,
}

impl Default for Dispatcher {
    fn default() -> Dispatcher {
        Dispatcher { investigators: classes::built_in() }
    }
}

impl Dispatcher {
    /// Adds an investigator. Its findings lead over the built-in ones of the same [`Bearing`](super::Bearing).
    pub fn register_investigator(&mut self, investigator: impl Investigator + 'static) -> &mut Dispatcher {
        self.investigators.insert(0, Arc::new(investigator));
        self
    }

    /// Investigates the session's process, and the report becomes the session's own.
    ///
    /// The session keeps its position, unless it is in a shell or a test runner in which nothing is
    /// wrong, and a program that this ran has a bug. Then the report is of that program, and the session goes there.
    pub async fn analyze(&self, session: &mut Session) -> Result<AnalysisReport, SessionError> {
        let report = match session.capabilities().past {
            true => self.analyze_run(session).await,
            false => super::final_state::report(session).await,
        };
        session.progress().end_passes();
        report.inspect(|report| session.adopt_report(report.clone()))
    }

    async fn analyze_run(&self, session: &mut Session) -> Result<AnalysisReport> {
        let others = OtherProcesses::of(session)?;
        let report = self.analyze_process(session, others.progress_of_first()).await?;
        others.add_to(report, session, self).await
    }

    pub(super) async fn analyze_process(
        &self,
        session: &mut Session,
        progress: Progress,
    ) -> Result<AnalysisReport> {
        let end = session.replay("a report")?.end();
        progress.begin_pass("reading the heap's history", 0.0..HEAP_READ, end.0);
        let heap = session.heap_log_about(None).await?;
        progress.begin_pass("reading the ending", HEAP_READ..HEAP_READ, 0);
        let (replay, is_whole_run) = (session.replay("a report")?, session.options().check_whole_run);
        let (subject, investigators) = (Subject::of(replay)?, self.investigators.clone());
        let report = replay.look_back(session.progress(), move |past| {
            let checks = Checks::new(&past, is_whole_run, progress.part(HEAP_READ..MEMORY_CHECKED));
            let mut case = Case::open(past, heap, checks)?;
            subject.introduce(&mut case)?;
            case.note_recording();
            attempt("memory", &mut case, |case| case.heap_errors().map(drop))?;
            let mut findings = Vec::new();
            for (index, investigator) in investigators.iter().enumerate() {
                let share = |index| index as f64 / investigators.len() as f64;
                let name = format!("looking for {}", investigator.name());
                progress.part(MEMORY_CHECKED..1.0).begin_pass(name, share(index)..share(index + 1), 0);
                let found =
                    attempt(investigator.name(), &mut case, |case| match investigator.matches(case) {
                        true => investigator.investigate(case),
                        false => Ok(Vec::new()),
                    })?;
                if let Some(first) = found.first().filter(|first| first.bug.is_bug()) {
                    progress.tell(&first.summary);
                }
                findings.extend(found);
            }
            case.past.lift_limits();
            classes::lead_with_failed_test(&mut findings);
            let report = compose(&mut case, &subject, findings)?;
            Ok(AnalysisReport { claims: claims::of(&report, &mut case)?, ..report })
        });
        report.await
    }
}

/// Gives `inquiry` its time. One that fails is noted, and has found nothing.
fn attempt<T: Default>(
    name: &str,
    case: &mut Case<'_>,
    inquiry: impl FnOnce(&mut Case<'_>) -> Result<T>,
) -> Result<T> {
    case.past.allow(case.checks.time);
    let failure = match catch_unwind(AssertUnwindSafe(|| inquiry(case))) {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(SessionError::Cancelled)) => return Err(SessionError::Cancelled),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it panicked".to_owned(),
    };
    let sentence = format!("The {name} investigator could not finish: {failure}.");
    case.checks.unfinished.push(name.to_owned());
    case.checks.note(Coverage::skipped(name, &sentence));
    case.narrate(case.final_tick(), sentence);
    Ok(T::default())
}
