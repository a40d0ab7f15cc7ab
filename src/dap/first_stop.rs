//! The report, and the stop that the editor is shown first.

use raconteur_core::Result;
use raconteur_core::model::{SeverityLevel, Tick};
use raconteur_core::trace::{Ending, StreamId};
use raconteur_session::recording::RunOutcome;

use super::breakpoints::Breakpoints;
use super::debuggee::{Debuggee, Stopped};
use super::jobs::OnPause;

pub struct FirstStop {
    pub on_entry: bool,
    pub with_report: bool,
}

impl Debuggee {
    /// Stops at the crash. A run that has none goes from its start to a breakpoint, its bug or its end.
    pub async fn stop_first(&mut self, how: FirstStop, breakpoints: &Breakpoints) {
        // The UI has its own report, or keeps it back for an exercise.
        if how.with_report && self.ui.is_none() && self.session.target_path().is_some() {
            let job = self.jobs.begin("Investigating", OnPause::WrapUp);
            self.session.set_progress(job.progress.clone());
            if let Err(error) = self.show_report().await {
                self.editor.say(format_args!("There is no report: {error}."));
            }
        }
        self.editor.say("Type an expression or an operation here. `help` lists the operations.");
        let job = self.jobs.begin("Moving", OnPause::Cancel);
        self.session.set_progress(job.progress.clone());
        let stopped = self.go_to_first_stop(how, breakpoints).await;
        let stopped = stopped.unwrap_or_else(|error| self.stay(&error));
        if self.editor.misses_first_stop() {
            self.announce(stopped.clone()).await;
        }
        self.announce(stopped).await;
    }

    /// A script may exit with 0 after its child has crashed, and then the child is what the user is after.
    async fn show_report(&mut self) -> Result<()> {
        let report = self.session.report().await?;
        self.editor.say(&report);
        let harmful = report.other_findings.iter().filter(|it| it.severity.level != SeverityLevel::None);
        let may_leave = !report.bug.is_bug() && self.session.options().pid.is_none();
        if let Some(pid) = harmful.filter_map(|finding| finding.pid).find(|_| may_leave) {
            self.session.select_process(pid).await?;
            self.editor.say(self.session.report().await?);
        }
        Ok(())
    }

    /// The stop at a run's end, which is an exception if a signal ended it.
    async fn stopped_at_end(&mut self) -> Result<Stopped> {
        let exception = self.session.crash_context().await?.signal;
        Ok(Stopped { exception, ..self.stopped_here("pause") })
    }

    async fn go_to_first_stop(&mut self, how: FirstStop, breakpoints: &Breakpoints) -> Result<Stopped> {
        let opened = self.session.place();
        let Some(trace) = &self.trace else {
            if self.session.capabilities().forward {
                return Ok(self.stopped_here("pause"));
            }
            let stopped = self.stopped_at_end().await?;
            self.failure = stopped.exception.is_some().then_some((opened.program, opened.tick));
            return Ok(stopped);
        };
        let ending = trace.stream(StreamId(opened.program))?.ending.clone();
        let (outcome, report) = (RunOutcome(&ending), self.session.report.as_ref());
        let bug = report.filter(|report| report.bug.is_bug());
        let is_killed = matches!(ending, Ending::Killed(_));
        let has_failed = is_killed || (!outcome.passed() && bug.is_some());
        let last_moment = bug.and_then(|report| report.moments().last().map(|&(_, _, tick)| tick));
        let failure = if has_failed { Some(opened.tick) } else { last_moment };
        self.failure = failure.map(|tick| (opened.program, tick));

        let stopped = if how.on_entry {
            let first = self.session.first_user_tick().await?;
            self.session.scrub(first, None).await?;
            self.stopped_here("entry")
        } else if has_failed || outcome.is_cut_short() {
            self.stopped_at_end().await?
        } else if breakpoints.can_stop() || failure.is_some() {
            self.session.scrub(Tick::ZERO, None).await?;
            return self.run("cont", breakpoints).await;
        } else {
            Stopped::new("step", "This is the end of the run.")
        };
        self.print_log_points(Tick::ZERO, breakpoints).await?;
        Ok(stopped)
    }
}
