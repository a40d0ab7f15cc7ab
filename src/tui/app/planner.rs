//! Decides what the worker does next.
//!
//! The worker does one job at a time, and a job may take seconds. So only the user's requests are queued.
//! Every other job is worked out afresh, whenever the worker is free, from what the screen lacks. In order:
//!
//! 1. what the first screen needs, and the start of the investigation;
//! 2. the user's requests;
//! 3. what the panes that show are missing at this position;
//! 4. a little more of the search for the table's rows;
//! 5. optional jobs, such as the plots, which are cancelled when anything above comes up.
//!
//! Five quick presses of `n` thus make five steps and one look at the variables, at the last stop.

use std::path::PathBuf;

use raconteur_core::model::Progress;

use super::{App, Overlay};
use crate::tui::appearance::highlight::BLOCK;
use crate::tui::gdb_equivalents::in_gdb;
use crate::tui::jobs::{DetailsQuery, UiJob, UiRequest};
use crate::tui::panes::track::time_area;
use crate::tui::panes::{Pane, stack};
use crate::tui::race::Access;
use crate::tui::sources::Lines;
use crate::tui::state::ReportStatus;
use crate::tui::view_model::HeapView;

impl App {
    /// Whether the screen changes with time alone.
    pub fn is_animated(&self) -> bool {
        self.schedule.all_running().next().is_some() || self.playing.is_some()
    }

    /// The job to hand to the worker now, if it is free.
    pub fn next_job(&mut self) -> Option<(UiJob, Progress)> {
        if let Some(running) = &self.schedule.running {
            self.schedule.preempt(running.job.gives_way() && (self.missing().is_some() || self.is_filling()));
            return None;
        }
        let job = (self.state.position.is_none().then_some(UiJob::Open))
            .or_else(|| self.unread_source().map(UiJob::Source))
            .or_else(|| self.wants_investigation().then_some(UiJob::Investigate))
            .or_else(|| (!self.schedule.has_settled).then_some(UiJob::Settle))
            .or_else(|| self.schedule.queue.pop().map(UiJob::Request))
            .or_else(|| self.missing())
            .or_else(|| self.state.table.as_ref()?.filling().cloned().map(UiJob::Fill))
            .or_else(|| self.optional_job())?;
        let progress = self.schedule.start(&job, self.state.position.as_ref());
        Some((job, progress))
    }

    /// Cancels what runs, before leaving.
    pub fn abandon_job(&self) {
        self.schedule.all_running().for_each(|running| running.progress.cancel());
    }

    /// A block of source that shows, or nearly, and that nobody has set out to highlight.
    pub fn next_highlighting(&mut self) -> Option<(PathBuf, Lines, usize)> {
        let reach = usize::from(self.screen.height);
        let open = self.state.open_file.clone().map(|path| (path, self.selected_index(Pane::Source)));
        let racing = self.racing_lines().map(|(path, number)| (path.clone(), *number as usize));
        let shown: Vec<_> = open.into_iter().chain(racing).collect();
        shown.into_iter().find_map(|(path, line)| {
            [line, line.saturating_sub(reach), line + reach].into_iter().find_map(|line| {
                Some((path.clone(), self.state.sources.claim_block(&path, line / BLOCK)?, line / BLOCK))
            })
        })
    }

    pub(super) fn request(&mut self, request: UiRequest) {
        if self.shows_gdb_commands {
            self.gdb_command = in_gdb(&request);
        }
        self.has_asked = true;
        self.schedule.queue.push(request);
    }

    pub(super) fn call(&mut self, operation: &'static str, arguments: serde_json::Value) {
        self.request(UiRequest::Call(operation, arguments));
    }

    /// Whether the worker has shown all that there is at the cursor.
    pub(super) fn has_caught_up(&self) -> bool {
        let is_free = self
            .schedule
            .running
            .as_ref()
            .is_none_or(|running| running.job.gives_way() || matches!(running.job, UiJob::Fill(_)));
        is_free && self.schedule.queue.is_empty()
    }

    pub(super) fn is_filling(&self) -> bool {
        self.state.table.as_ref().is_some_and(|table| table.filling().is_some())
    }

    fn wants_investigation(&self) -> bool {
        matches!(self.state.report, ReportStatus::Pending) && self.schedule.investigation.is_none()
    }

    fn racing_lines(&self) -> impl Iterator<Item = &(PathBuf, u32)> {
        self.state
            .race()
            .into_iter()
            .flat_map(|race| &race.accesses)
            .filter_map(|access| access.line.as_ref())
    }

    fn unread_source(&self) -> Option<PathBuf> {
        let told = self.state.moments.iter().filter_map(|moment| moment.line.as_ref());
        let told = told.chain(self.racing_lines()).map(|(path, _)| path);
        self.state.open_file.iter().chain(told).find(|path| !self.state.sources.was_sought(path)).cloned()
    }

    /// A job for what the panes are missing.
    fn missing(&self) -> Option<UiJob> {
        let (state, query) = (&self.state, self.query());
        let position = state.position.as_ref()?;
        let asked = self.schedule.details_asked.as_ref();
        if asked.is_none_or(|(at, asked)| at != position || *asked != query) {
            return Some(UiJob::Details(query));
        }
        let wants_names =
            state.names.is_none() && (self.is_rehearsal || matches!(self.overlay, Some(Overlay::Prompt(_))));
        (self.unread_source().map(UiJob::Source))
            .or(self.wants_investigation().then_some(UiJob::Investigate))
            .or(wants_names.then_some(UiJob::Names))
            .or_else(|| self.table_request().map(|request| UiJob::TableView(request.into())))
    }

    fn query(&self) -> DetailsQuery {
        let state = &self.state;
        let shown: Vec<Pane> = self.slots().iter().map(|slot| slot.shown.content(state)).collect();
        let racing = state
            .race_here()
            .filter(|_| shown.contains(&Pane::Race))
            .into_iter()
            .flat_map(|race| &race.accesses);
        DetailsQuery {
            racing_code: racing
                .filter(|it| it.lacks_source(&state.sources))
                .filter_map(Access::address)
                .collect(),
            depth: stack::depth_wanted(state),
            code: state.current_code().to_owned(),
            watches: state.watches.clone(),
            unfolded: state.unfolded.clone(),
            registers: shown.contains(&Pane::Registers),
            disassembly: shown.contains(&Pane::Disassembly),
            memory: shown.contains(&Pane::Memory),
            examined: state.examined,
            targets: !matches!(state.report, ReportStatus::Pending | ReportStatus::Failed(_)),
            blind: matches!(state.report, ReportStatus::Withheld),
            claim: state.course.as_ref().and_then(|course| course.current()?.goal().expression.clone()),
        }
    }

    fn optional_job(&self) -> Option<UiJob> {
        let state = &self.state;
        let window = Some(state.window).filter(|_| state.run.has_past)?;
        let columns = usize::from(time_area(self.area_of(Pane::Timeline)).width);
        // The investigation is reading the heap already.
        let shows_heap =
            !self.area_of(Pane::Heap).is_empty() && !matches!(state.report, ReportStatus::Pending);
        let unchecked = state.notes.marks.iter().filter(|mark| mark.check.is_none());
        let claims: Vec<_> = unchecked.filter_map(|mark| mark.claim.clone()).collect();
        let flame_columns = usize::from(time_area(self.area_of(Pane::Flame)).width);
        let uncounted = |path: &PathBuf| state.shows_counts() && !state.line_counts.contains_key(path);
        let has_lanes = columns > 0 && state.run.overview.turns.len() > 1;
        let shows_locks =
            has_lanes && state.run.replays_quickly && !matches!(state.report, ReportStatus::Pending);
        let wanted = [
            (!claims.is_empty()).then_some(UiJob::Claims(claims)),
            self.output_in_view().map(UiJob::PrintedTicks),
            (flame_columns > 0).then_some(UiJob::Flame(window, flame_columns)),
            shows_heap.then(|| {
                let last = state.heap.as_ref().map_or(0, |heap| heap.total.saturating_sub(1));
                let page = self.selected_index(Pane::Heap).min(last) / HeapView::PAGE;
                UiJob::Heap { window, filter: state.heap_filter.clone(), page }
            }),
            (columns > 0 && !state.depth_plot.resolves(window, columns)).then_some(UiJob::CallDepth(window)),
            Some(UiJob::Hits(state.notes.breakpoints.iter().map(|breakpoint| breakpoint.id).collect())),
            state
                .open_file
                .clone()
                .filter(uncounted)
                .filter(|_| !state.lacks_source())
                .map(UiJob::LineCounts),
            shows_locks.then_some(UiJob::LockLanes(window, columns)),
            (shows_locks && !state.locks.lanes.is_empty()).then_some(UiJob::LocksAt(state.cursor)),
        ];
        wanted.into_iter().flatten().find(|job| !self.schedule.optional_asked.contains(job))
    }
}
