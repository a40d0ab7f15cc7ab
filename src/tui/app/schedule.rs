//! Decides what the worker does next: what the user asked for, then whatever the screen lacks.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;

use super::{App, Overlay, teaching};
use crate::tui::facts::{HeapView, Scene};
use crate::tui::jobs::{Inquiry, Job, Queue, Request};
use crate::tui::look::highlight::BLOCK;
use crate::tui::panes::track::time_area;
use crate::tui::panes::{Pane, stack};
use crate::tui::sources::Lines;
use crate::tui::state::Verdict;

/// A job that ends sooner shows no spinner, so that stepping does not flicker.
const NOTICEABLE: Duration = Duration::from_millis(150);

/// A quicker seek is left to finish, so that the source keeps up with a held key.
const SLOW_SEEK: Duration = Duration::from_millis(500);

const SLOW_LOOK: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Schedule {
    pub queue: Queue,
    running: Option<Running>,
    /// It goes on in the background, long after the job that started it is done.
    investigation: Option<Running>,
    /// The last one was asked to wrap up, so it is worth running again.
    pub was_cut_short: bool,
    has_settled: bool,
    /// The scene and the inquiry that were last looked at.
    looked: Option<(Scene, Inquiry)>,
    /// The last of each kind of job that gives way, so that one that fails is not tried for ever.
    adorned: Vec<Job>,
}

#[derive(Clone, Debug)]
pub struct Running {
    pub job: Job,
    pub progress: Progress,
    pub since: Instant,
}

impl Running {
    /// The first Esc has a report answer with what it has found. The second drops it.
    pub fn keeps_what_it_has(&self) -> bool {
        self.progress.pass().is_some() && !self.progress.is_wrapping_up()
    }
}

impl Schedule {
    pub fn has_request(&self) -> bool {
        self.running.as_ref().is_some_and(|running| matches!(running.job, Job::Request(_)))
            || !self.queue.is_empty()
    }

    pub fn is_working_for_user(&self) -> bool {
        self.has_request() || self.investigation.is_some()
    }

    /// Stops what the status line names, and all that waits. Says whether there was anything.
    pub fn cancel(&mut self) -> bool {
        self.queue.drop_the_users();
        let request = self.running.as_ref().filter(|running| matches!(running.job, Job::Request(_)));
        let running = request.or(self.foremost()).filter(|running| !running.job.is_essential());
        let stop = |running: &&Running| match running.keeps_what_it_has() {
            true => running.progress.wrap_up(),
            false => running.progress.cancel(),
        };
        running.inspect(stop).is_some()
    }

    /// The sentences of the report that is on its way.
    pub fn known_so_far(&self) -> Vec<String> {
        self.investigation.as_ref().map(|running| running.progress.known()).unwrap_or_default()
    }

    /// The look that follows brings what the investigation has added to the session.
    pub fn finish_investigation(&mut self) {
        self.was_cut_short =
            self.investigation.take().is_some_and(|running| running.progress.is_wrapping_up());
        self.looked = None;
    }

    pub fn finish(&mut self) {
        match self.running.take().map(|running| running.job) {
            Some(Job::Request(_) | Job::Claims(_)) => self.looked = None,
            Some(Job::Settle) => self.has_settled = true,
            _ => {}
        }
    }

    /// Makes all that runs count as slow.
    #[cfg(test)]
    pub fn age(&mut self) {
        self.running.iter_mut().chain(&mut self.investigation).for_each(|running| running.since -= SLOW_LOOK);
    }

    /// Forgets what was drawn for the timeline.
    pub fn start_over(&mut self) {
        self.adorned.clear();
    }

    /// Of what is taking a while, that which the user is most likely to be waiting for.
    pub fn foremost(&self) -> Option<&Running> {
        let slow = [&self.running, &self.investigation].into_iter().flatten();
        slow.filter(|running| running.since.elapsed() > NOTICEABLE)
            .min_by_key(|running| running.job.gives_way())
    }
}

impl App {
    /// Whether the screen changes with time alone.
    pub fn is_animated(&self) -> bool {
        self.schedule.running.is_some() || self.schedule.investigation.is_some() || self.playing.is_some()
    }

    /// The job to hand to the worker now, if it is free.
    pub fn next_job(&mut self) -> Option<(Job, Progress)> {
        if let Some(running) = &self.schedule.running {
            let is_awaited = !self.schedule.queue.is_empty();
            let is_in_the_way = match running.job {
                // Interrupting gdb has a cost of its own, so only a look that drags on gives way.
                Job::Look(_) => is_awaited && running.since.elapsed() > SLOW_LOOK,
                Job::Request(Request::Seek(_) | Request::Scrub(..)) => {
                    self.schedule.queue.starts_with_seek() && running.since.elapsed() > SLOW_SEEK
                }
                _ => running.job.gives_way() && (is_awaited || self.lack().is_some()),
            };
            if is_in_the_way && running.progress.check().is_ok() {
                running.progress.cancel();
                self.schedule.adorned.retain(|job| *job != running.job);
            }
            return None;
        }
        let job = (self.state.scene.is_none().then_some(Job::Open))
            .or_else(|| self.unread_source().map(Job::Source))
            .or_else(|| self.wants_investigation().then_some(Job::Investigate))
            .or_else(|| (!self.schedule.has_settled).then_some(Job::Settle))
            .or_else(|| self.schedule.queue.pop().map(Job::Request))
            .or_else(|| self.lack())
            .or_else(|| self.adornment())?;
        if let Job::Look(inquiry) = &job {
            self.schedule.looked = self.state.scene.clone().map(|scene| (scene, inquiry.clone()));
        } else if job.gives_way() {
            self.schedule.adorned.retain(|done| std::mem::discriminant(done) != std::mem::discriminant(&job));
            self.schedule.adorned.push(job.clone());
        }
        let progress = Progress::default();
        self.schedule.running =
            Some(Running { job: job.clone(), progress: progress.clone(), since: Instant::now() });
        if job == Job::Investigate {
            self.schedule.investigation = self.schedule.running.clone();
        }
        Some((job, progress))
    }

    /// Cancels what runs, before leaving.
    pub fn abandon_job(&self) {
        self.schedule
            .running
            .iter()
            .chain(&self.schedule.investigation)
            .for_each(|running| running.progress.cancel());
    }

    /// A block of source that shows, or nearly, and that nobody has set out to highlight.
    pub fn next_highlighting(&mut self) -> Option<(PathBuf, Lines, usize)> {
        let path = self.state.open_file.clone()?;
        let (line, reach) = (self.selected_index(Pane::Source), usize::from(self.screen.height));
        [line, line.saturating_sub(reach), line + reach].into_iter().find_map(|line| {
            Some((path.clone(), self.state.sources.claim_block(&path, line / BLOCK)?, line / BLOCK))
        })
    }

    pub(super) fn request(&mut self, request: Request) {
        if self.shows_gdb_commands {
            self.gdb_command = teaching::in_gdb(&request);
        }
        self.has_asked = true;
        self.schedule.queue.push(request);
    }

    pub(super) fn call(&mut self, operation: &'static str, arguments: serde_json::Value) {
        self.request(Request::Call(operation, arguments));
    }

    /// Whether the worker has shown all that there is at the cursor.
    pub(super) fn has_caught_up(&self) -> bool {
        let is_free = self.schedule.running.as_ref().is_none_or(|running| running.job.gives_way());
        is_free && self.schedule.queue.is_empty()
    }

    fn wants_investigation(&self) -> bool {
        matches!(self.state.verdict, Verdict::Pending) && self.schedule.investigation.is_none()
    }

    fn unread_source(&self) -> Option<PathBuf> {
        let told = self.state.moments.iter().filter_map(|moment| moment.line.as_ref().map(|(path, _)| path));
        self.state.open_file.iter().chain(told).find(|path| !self.state.sources.was_sought(path)).cloned()
    }

    fn lack(&self) -> Option<Job> {
        let (state, inquiry) = (&self.state, self.inquiry());
        let scene = state.scene.as_ref()?;
        if self.schedule.looked.as_ref().is_none_or(|looked| (&looked.0, &looked.1) != (scene, &inquiry)) {
            return Some(Job::Look(inquiry));
        }
        let wants_names = state.names.is_none() && matches!(self.overlay, Some(Overlay::Prompt(_)));
        (self.unread_source().map(Job::Source))
            .or(self.wants_investigation().then_some(Job::Investigate))
            .or(wants_names.then_some(Job::Names))
    }

    fn inquiry(&self) -> Inquiry {
        let state = &self.state;
        let shown: Vec<Pane> = self.slots().iter().map(|slot| slot.shown.content(state)).collect();
        let code = state.current_line().and_then(|(path, line)| state.sources.line(path, line));
        Inquiry {
            depth: stack::depth_wanted(state),
            code: code.unwrap_or_default().to_owned(),
            watches: state.watches.clone(),
            unfolded: state.unfolded.clone(),
            registers: shown.contains(&Pane::Registers),
            disassembly: shown.contains(&Pane::Disassembly),
            memory: shown.contains(&Pane::Memory),
            examined: state.examined,
            targets: !matches!(state.verdict, Verdict::Pending | Verdict::Failed(_)),
            blind: matches!(state.verdict, Verdict::Withheld),
            claim: state.course.as_ref().and_then(|course| course.current()?.goal().expression.clone()),
        }
    }

    fn adornment(&self) -> Option<Job> {
        let state = &self.state;
        let window = Some(state.window).filter(|_| state.run.has_past)?;
        let columns = usize::from(time_area(self.area_of(Pane::Timeline)).width);
        // The investigation is reading the heap already.
        let shows_heap = !self.area_of(Pane::Heap).is_empty() && !matches!(state.verdict, Verdict::Pending);
        let unchecked = state.notes.marks.iter().filter(|mark| mark.check.is_none());
        let claims: Vec<_> = unchecked.filter_map(|mark| mark.claim.clone()).collect();
        let wanted = [
            (!claims.is_empty()).then_some(Job::Claims(claims)),
            shows_heap.then(|| {
                let last = state.heap.as_ref().map_or(0, |heap| heap.total.saturating_sub(1));
                let page = self.selected_index(Pane::Heap).min(last) / HeapView::PAGE;
                Job::Heap { window, filter: state.heap_filter.clone(), page }
            }),
            (columns > 0 && !state.shape.resolves(window, columns)).then_some(Job::Shape(window)),
            Some(Job::Hits(state.notes.breakpoints.iter().map(|breakpoint| breakpoint.id).collect())),
        ];
        wanted.into_iter().flatten().find(|job| !self.schedule.adorned.contains(job))
    }
}
