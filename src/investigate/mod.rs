//! Finds the root cause. An investigator reads the recording through a [`Case`] and answers with
//! [`Finding`]s; it knows nothing of gdb.

mod bad_frees;
mod case;
mod claims;
mod classes;
mod compare;
mod compose;
mod coverage;
mod culprit;
mod dispatcher;
mod excursions;
mod final_state;
mod finale;
mod finding;
mod heap_errors;
mod heap_story;
mod key;
mod other_processes;
mod overrun;
pub(crate) mod render;
mod sanitized;
mod scene;

pub use case::{Case, FunctionCall};
pub use compare::compare;
pub use dispatcher::{Dispatcher, Investigator};
pub use finding::{Bearing, Finding};
pub use key::key_of_lines;
pub use scene::Scene;

use crate::model::AnalysisReport;
use crate::prose;
use crate::session::{Session, SessionError};

impl Session {
    /// Investigates the current process, once, and adds what was done to the narration.
    pub async fn report(&mut self) -> Result<AnalysisReport, SessionError> {
        match &self.report {
            Some(known) => Ok(known.clone()),
            None => Dispatcher::default().analyze(self).await,
        }
    }

    pub(crate) fn adopt_report(&mut self, report: AnalysisReport) {
        report.narration.iter().for_each(|line| self.narrate(line.tick, &line.text));
        let others = report.other_findings.iter().map(|other| &other.bug);
        let found = std::iter::once(&report.bug).chain(others).find(|bug| bug.is_bug());
        // Nothing else in the trace of a run that passed tells that it is worth keeping.
        if let (Ok(replay), Some(bug)) = (self.replay(""), found)
            && *replay.trace().ending() == (crate::trace::Ending::Exited { status: 0 })
        {
            crate::trace::Trace::note_finding(replay.trace().path(), bug.as_str());
        }
        self.report = Some(report);
    }
}
