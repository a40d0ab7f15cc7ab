//! What the worker is doing, what waits for it, and what it has been asked already.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;

use crate::tui::jobs::{DetailsQuery, Queue, UiJob};
use crate::tui::table::TableRequest;
use crate::tui::view_model::PositionInfo;

/// A quicker seek is left to finish, so that the source keeps up with a held key.
const SLOW_SEEK: Duration = Duration::from_millis(500);

/// Interrupting gdb has a cost of its own, so only a look at the details that drags on gives way.
const SLOW_DETAILS: Duration = Duration::from_secs(2);

/// A job that ends sooner shows no spinner, so that stepping does not flicker.
const NOTICEABLE: Duration = Duration::from_millis(150);

#[derive(Debug, Default)]
pub struct Schedule {
    pub queue: Queue,
    pub running: Option<RunningJob>,
    /// It goes on in the background, long after the job that started it is done.
    pub investigation: Option<RunningJob>,
    /// The last one was asked to wrap up, so it is worth running again.
    pub was_cut_short: bool,
    pub has_settled: bool,
    /// The position and the query that were last looked at.
    pub details_asked: Option<(PositionInfo, DetailsQuery)>,
    pub table_asked: Option<TableRequest>,
    /// The last of each kind of job that gives way, so that one that fails is not tried for ever.
    pub optional_asked: Vec<UiJob>,
}

#[derive(Clone, Debug)]
pub struct RunningJob {
    pub job: UiJob,
    pub progress: Progress,
    pub since: Instant,
}

impl RunningJob {
    /// The first Esc has a report answer with what it has found. The second drops it.
    pub fn keeps_what_it_has(&self) -> bool {
        self.progress.pass().is_some() && !self.progress.is_wrapping_up()
    }
}

impl Schedule {
    pub fn has_request(&self) -> bool {
        self.running_request().is_some() || !self.queue.is_empty()
    }

    fn running_request(&self) -> Option<&RunningJob> {
        self.running.as_ref().filter(|running| matches!(running.job, UiJob::Request(_)))
    }

    pub fn all_running(&self) -> impl Iterator<Item = &RunningJob> {
        self.running.iter().chain(&self.investigation)
    }

    /// Notes that `job` is handed to the worker at `position`.
    pub fn start(&mut self, job: &UiJob, position: Option<&PositionInfo>) -> Progress {
        if let UiJob::Details(query) = job {
            self.details_asked = position.map(|position| (position.clone(), query.clone()));
        } else if let UiJob::TableView(request) = job {
            self.table_asked = Some(TableRequest::clone(request));
        } else if job.gives_way() {
            self.optional_asked.retain(|done| discriminant(done) != discriminant(job));
            self.optional_asked.push(job.clone());
        }
        let progress = Progress::default();
        self.running =
            Some(RunningJob { job: job.clone(), progress: progress.clone(), since: Instant::now() });
        if *job == UiJob::Investigate {
            self.investigation = self.running.clone();
        }
        progress
    }

    /// Cancels the running job if it holds up a request, or something that the screen lacks.
    pub fn preempt(&mut self, screen_lacks_something: bool) {
        let Some(RunningJob { job, progress, since }) = &self.running else { return };
        let is_awaited = !self.queue.is_empty();
        let is_in_the_way = match job {
            UiJob::Details(_) => is_awaited && since.elapsed() > SLOW_DETAILS,
            UiJob::Fill(_) => is_awaited && since.elapsed() > SLOW_SEEK,
            UiJob::Request(it) if it.is_seek() => {
                self.queue.starts_with_seek() && since.elapsed() > SLOW_SEEK
            }
            _ => job.gives_way() && (is_awaited || screen_lacks_something),
        };
        if is_in_the_way && progress.check().is_ok() {
            progress.cancel();
            self.optional_asked.retain(|asked| asked != job);
        }
    }

    pub fn is_working_for_user(&self) -> bool {
        self.has_request() || self.investigation.is_some()
    }

    /// Stops what the status line names, and all that waits. Says whether there was anything.
    pub fn cancel(&mut self) -> bool {
        self.queue.drop_users_requests();
        let running =
            self.running_request().or(self.foremost()).filter(|running| !running.job.is_essential());
        let stop = |running: &&RunningJob| match running.keeps_what_it_has() {
            true => running.progress.wrap_up(),
            false => running.progress.cancel(),
        };
        running.inspect(stop).is_some()
    }

    pub fn cancel_filling(&self) {
        let filling = self.running.iter().filter(|running| matches!(running.job, UiJob::Fill(_)));
        filling.for_each(|running| running.progress.cancel());
    }

    /// The look that follows brings what the investigation has added to the session.
    pub fn finish_investigation(&mut self) {
        self.was_cut_short =
            self.investigation.take().is_some_and(|running| running.progress.is_wrapping_up());
        self.details_asked = None;
    }

    pub fn finish(&mut self) {
        match self.running.take().map(|running| running.job) {
            Some(UiJob::Request(_) | UiJob::Claims(_)) => self.details_asked = None,
            Some(UiJob::Settle) => self.has_settled = true,
            _ => {}
        }
    }

    /// Makes all that runs count as slow.
    #[cfg(test)]
    pub fn age(&mut self) {
        let all = self.running.iter_mut().chain(&mut self.investigation);
        all.for_each(|running| running.since -= SLOW_DETAILS);
    }

    /// Of what is taking a while, that which the user is most likely to be waiting for.
    pub fn foremost(&self) -> Option<&RunningJob> {
        let slow = self.all_running().filter(|running| running.since.elapsed() > NOTICEABLE);
        slow.min_by_key(|running| running.job.gives_way())
    }
}
