//! Gets a session its report: from the investigators for a recording, or else from the final state.

mod one_process;
mod other_processes;
mod passing;
mod without_past;

use std::sync::Arc;

use raconteur_analysis::investigate::{Investigator, built_in};
use raconteur_core::Result;
use raconteur_core::model::AnalysisReport;
use raconteur_core::trace::{Ending, note_finding};

use crate::{Answer, Session};
use one_process::analyze_process;
use other_processes::OtherProcesses;

/// The investigators to ask. The default has the built-in ones.
#[derive(Clone)]
pub struct Dispatcher {
    investigators: Vec<Arc<dyn Investigator>>,
}

impl Default for Dispatcher {
    fn default() -> Dispatcher {
        Dispatcher { investigators: built_in() }
    }
}

impl Dispatcher {
    /// Adds an investigator. Its findings lead over the built-in ones of the same [`Bearing`](raconteur_analysis::finding::Bearing).
    pub fn register_investigator(&mut self, investigator: impl Investigator + 'static) -> &mut Dispatcher {
        self.investigators.insert(0, Arc::new(investigator));
        self
    }

    /// Investigates the session's process, and the report becomes the session's own.
    ///
    /// The session keeps its position, unless it is in a shell or a test runner in which nothing is
    /// wrong, and a program that this ran has a bug. Then the report is of that program, and the session goes there.
    pub async fn analyze(&self, session: &mut Session) -> Result<AnalysisReport> {
        let report = match session.capabilities().past {
            true => self.analyze_run(session).await,
            false => without_past::report(session).await,
        };
        session.progress().end_passes();
        report.inspect(|report| session.adopt_report(report.clone()))
    }

    async fn analyze_run(&self, session: &mut Session) -> Result<AnalysisReport> {
        let others = OtherProcesses::of(session)?;
        let passing = passing::passing_run(session, &others.progress_of(0)).await?;
        let report = analyze_process(&self.investigators, session, passing, others.progress_of(0)).await?;
        others.add_to(report, session, &self.investigators).await
    }
}

impl Session {
    /// Investigates the current process, once, and adds what was done to the narration.
    pub async fn report(&mut self) -> Result<AnalysisReport> {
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
            && *replay.trace().ending() == (Ending::Exited { status: 0 })
        {
            note_finding(replay.trace().path(), bug.as_str());
        }
        self.report = Some(report);
    }
}

impl Answer for AnalysisReport {
    fn sentence(&self) -> String {
        let place = match (self.suspects.first(), self.sites.iter().next()) {
            (Some(first), _) => format!("; look first at {} ({})", first.place(), first.basis.in_words()),
            (None, site) => site.map(|(_, site)| format!(" at {site}")).unwrap_or_default(),
        };
        format!("The report's verdict is {}{place}.", self.bug)
    }
}
