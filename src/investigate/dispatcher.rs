//! Asks every investigator, and lets none of them spoil the others' answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compose::{Subject, compose};
use super::{Case, Finding, claims, classes};
use crate::backend::{Result, SessionError};
use crate::model::AnalysisReport;
use crate::session::Session;

/// An investigator may take this long, and a second more for each [`TICKS_PER_SECOND`] of the run.
const BASE_TIME: Duration = Duration::from_secs(120);
const TICKS_PER_SECOND: u64 = 10_000_000;
const TIME_ON_RR: Duration = Duration::from_secs(300);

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

    /// Investigates the session's process. The session keeps its position, and the report becomes its own.
    pub async fn analyze(&self, session: &mut Session) -> Result<AnalysisReport, SessionError> {
        if !session.capabilities().past {
            let report = super::final_state::report(session).await?;
            session.adopt_report(report.clone());
            return Ok(report);
        }
        let heap = session.heap_log_about(None).await?;
        let replay = session.replay("a report")?;
        let (subject, investigators) = (Subject::of(replay)?, self.investigators.clone());
        let report = replay.look_back(session.progress(), move |past| {
            let mut case = Case::open(past, heap)?;
            subject.introduce(&mut case)?;
            let mut findings = ask_all(&investigators, &mut case)?;
            classes::lead_with_failed_test(&mut findings);
            let report = compose(&mut case, &subject, findings)?;
            Ok(AnalysisReport { claims: claims::of(&report, &mut case)?, ..report })
        });
        let report = report.await?;
        session.adopt_report(report.clone());
        Ok(report)
    }
}

fn ask_all(investigators: &[Arc<dyn Investigator>], case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let allowance = match case.past.sees_everything() {
        true => BASE_TIME + Duration::from_secs(case.past.end().0 / TICKS_PER_SECOND),
        false => TIME_ON_RR,
    };
    let mut findings = Vec::new();
    for investigator in investigators {
        case.past.deadline = Some(Instant::now() + allowance);
        let ask = || if investigator.matches(case) { investigator.investigate(case) } else { Ok(Vec::new()) };
        let failure = match catch_unwind(AssertUnwindSafe(ask)) {
            Ok(Ok(found)) => {
                findings.extend(found);
                continue;
            }
            Ok(Err(SessionError::Cancelled)) => return Err(SessionError::Cancelled),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it panicked".to_owned(),
        };
        case.unfinished.push(investigator.name().to_owned());
        case.narrate(
            case.final_tick(),
            format!("The {} investigator could not finish: {failure}.", investigator.name()),
        );
    }
    case.past.deadline = None;
    Ok(findings)
}
