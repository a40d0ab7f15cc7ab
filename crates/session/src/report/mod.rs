//! Gets a session its report: from the investigators for a recording, or else from the final state.

mod final_state;
mod other_processes;

use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::investigate::{HEAP_READ, Investigator, Subject, built_in, investigate};
use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, Progress};
use raconteur_core::trace::{Ending, Trace};

use crate::{Answer, Session};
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
    /// Adds an investigator. Its findings lead over the built-in ones of the same [`Bearing`](raconteur_analysis::investigate::Bearing).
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
            false => final_state::report(session).await,
        };
        session.progress().end_passes();
        report.inspect(|report| session.adopt_report(report.clone()))
    }

    async fn analyze_run(&self, session: &mut Session) -> Result<AnalysisReport> {
        let others = OtherProcesses::of(session)?;
        let report = self.analyze_process(session, others.progress_of_first()).await?;
        others.add_to(report, session, self).await
    }

    async fn analyze_process(&self, session: &mut Session, progress: Progress) -> Result<AnalysisReport> {
        let end = session.replay("a report")?.end();
        progress.begin_pass("reading the heap's history", 0.0..HEAP_READ, end.0);
        let heap = session.heap_log_about(None).await?;
        progress.begin_pass("reading the ending", HEAP_READ..HEAP_READ, 0);
        let (replay, is_whole_run) = (session.replay("a report")?, session.options().check_whole_run);
        let (subject, investigators) =
            (Subject::of(replay.trace(), replay.stream())?, self.investigators.clone());
        let job =
            move |run: Run<'_>| investigate(run, &subject, heap, &investigators, is_whole_run, &progress);
        replay.look_back(session.progress(), job).await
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
            Trace::note_finding(replay.trace().path(), bug.as_str());
        }
        self.report = Some(report);
    }
}

impl Answer for AnalysisReport {
    fn sentence(&self) -> String {
        let place = self.sites.iter().next().map(|(_, site)| format!(" at {site}")).unwrap_or_default();
        format!("The report's verdict is {}{place}.", self.bug)
    }
}
