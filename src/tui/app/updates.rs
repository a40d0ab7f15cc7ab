//! Takes in what the worker says.

use std::path::PathBuf;
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, Progress};
use serde_json::json;

use super::App;
use crate::tui::jobs::{UiRequest, Update};
use crate::tui::panes::report::{FIRST_MOMENT_ROW, OTHER_FINDINGS};
use crate::tui::panes::{Pane, stack};
use crate::tui::race;
use crate::tui::settings::keymap::Action;
use crate::tui::state::ReportStatus;
use crate::tui::story::{self, StoryMoment};
use crate::tui::view_model::{DepthPlot, Details, LiveStop, PositionInfo, RunInfo, SessionNotes};

impl App {
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Run(run) => self.enter_process(run),
            Update::Lanes(program, lanes) if program == self.state.run.program => {
                self.state.run.lanes = Some(lanes)
            }
            Update::Lanes(..) => {}
            Update::UserStart(tick) => {
                self.state.run.user_start = tick;
                self.fit_story_unless_zoomed();
            }
            Update::Ran(stop) => self.follow_live_process(stop),
            Update::Position(position) => self.enter_position(position),
            Update::Notes(notes) => self.take_notes(notes),
            Update::Details(details) => {
                self.show_details(details);
                self.check_lesson();
            }
            Update::Performed(name) => {
                self.state.course.iter_mut().for_each(|course| course.performed.extend([name.clone()]))
            }
            Update::Report(report, moments) => self.tell(report, moments),
            Update::NoReport(why) => {
                self.schedule.finish_investigation();
                self.state.report = ReportStatus::Failed(why);
                self.state.early_report = None;
                self.state.moments.clear();
                self.take_races(None);
                self.let_race_follow(true);
            }
            Update::Source(path, lines) => self.state.sources.insert(path, lines),
            Update::Highlighted(path, block, tokens) => self.state.sources.insert_block(path, block, tokens),
            Update::Names(names) => {
                self.state.names = Some(names);
                self.suggest();
            }
            Update::Heap(heap) => self.state.heap = Some(heap),
            Update::OutputBefore(number, lines) => self.add_output_before(number, lines),
            Update::CallDepth(scan) => self.state.depth_plot.add(scan),
            Update::Hits(hits) => self.state.breakpoint_hits = hits,
            Update::Answer(answer) => {
                let first_link = answer.lines.iter().position(|(_, tick)| tick.is_some());
                self.state.answer = Some(answer);
                self.lists.remove(&Pane::Answer);
                self.list(Pane::Answer).select(first_link.unwrap_or(0));
                self.raise(Pane::Answer);
            }
            Update::Table(source, status, first) => self.show_table(source, status, first.map(|view| *view)),
            Update::TableStatus(source, status) => self.take_table_status(&source, status),
            Update::TableView(request, view) => self.take_table_view(*request, *view),
            Update::TableStopped => drop(self.stop_filling_table()),
            Update::PrintedTicks(first, ticks) => self.take_printed_ticks(first, ticks),
            Update::Flame(spans) => self.state.flame = Some(spans),
            Update::LockLanes(lanes) => self.state.locks.lanes = lanes,
            Update::LocksAt(tick, spans) => self.state.locks.at = (tick, spans),
            Update::LineCounts(path, counts) => drop(self.state.line_counts.insert(path, counts)),
            Update::Why(tree) => self.show_why(tree),
            Update::Unfolded(index, id, why) => self.take_reasons(index, &id, *why),
            Update::Examined(address) => self.show_memory(Some(address)),
            Update::Watches(mut kept) => {
                kept.retain(|watch| !self.state.watches.contains(watch));
                self.state.watches.splice(..0, kept);
                self.keeps_watches = true;
            }
            Update::Agent(message) => self.schedule.queue.push(UiRequest::HearAgent(message)),
            Update::Said(message) => self.message = message,
            Update::Failed(failure) => {
                self.playing = None;
                self.failure = Some(failure);
            }
            Update::Done => {
                self.schedule.finish();
                // A seek that failed or was cancelled leaves the cursor where the session is.
                self.settle_cursor();
            }
        }
        self.scroll_to_wanted_line();
    }

    /// Opens a file at a line, now or when it has been read.
    pub(super) fn show_line(&mut self, path: PathBuf, line: u32) {
        if self.state.open_file.as_ref() != Some(&path) {
            self.state.open_file = Some(path);
            self.state.pan = 0;
            self.lists.remove(&Pane::Source);
        }
        self.line_to_show = Some(line);
        self.scroll_to_wanted_line();
    }

    fn scroll_to_wanted_line(&mut self) {
        if let Some(line) = self.line_to_show.take_if(|_| self.state.open_lines().is_some()) {
            self.list(Pane::Source).center((line as usize).saturating_sub(1));
        }
    }

    fn settle_cursor(&mut self) {
        if let Some(tick) = self.state.position.as_ref().map(|position| position.tick)
            && !self.schedule.queue.has_seek()
            && tick != self.state.cursor
        {
            self.place_cursor(tick);
        }
    }

    fn take_notes(&mut self, notes: SessionNotes) {
        let told = self.state.report().map_or(&[][..], |report| &report.narration);
        let (known, now) = (self.state.notes.narration.len(), notes.narration.len());
        // The report's sentences end in its summary, which shows already, so they are read from the top.
        let is_report =
            told.first().zip(notes.narration.get(known)).is_some_and(|(told, new)| told.text == new.text);
        // Someone who is reading the narration keeps their place in it.
        if now > known && self.focus() != Pane::Narration {
            self.list(Pane::Narration).select(if is_report { known } else { usize::MAX });
        }
        if self.state.position.is_none() && !notes.marks.is_empty() && self.message.is_empty() {
            let key = self.settings.keymap.label(Action::NextMark);
            self.message = format!("This trace has marks: {key} goes on a tour of them.");
        }
        self.state.notes = notes;
    }

    fn enter_process(&mut self, run: RunInfo) {
        self.state.run = run;
        self.state.window = self.story_window();
        self.state.depth_plot = DepthPlot::default();
        (self.state.heap, self.state.locks) = Default::default();
        (self.state.why, self.state.table, self.state.flame) = (None, None, None);
        self.state.line_counts.clear();
        self.recent.retain(|pane| pane.exists(&self.state));
        self.state.names = None;
        self.state.breakpoint_hits = Default::default();
        self.schedule.optional_asked.clear();
    }

    fn follow_live_process(&mut self, stop: LiveStop) {
        let state = &mut self.state;
        // Its tick is always 0, and a loop brings it to the same place with other values.
        state.details_position = None;
        state.moments.clear();
        if let (LiveStop::Ended(_), Some(position)) = (&stop, &mut state.position) {
            (position.site, position.function) = ("the process has ended".into(), None);
            (position.frames, position.has_more_frames) = (Vec::new(), false);
        }
        state.report = match stop {
            _ if matches!(state.report, ReportStatus::Withheld) => ReportStatus::Withheld,
            LiveStop::Signalled => ReportStatus::Pending,
            LiveStop::Paused => {
                ReportStatus::Outdated("The process is paused. If it crashes, the report shows here.".into())
            }
            LiveStop::Ended(how) => ReportStatus::Outdated(format!("The process {how}.")),
        };
    }

    fn enter_position(&mut self, position: PositionInfo) {
        if self.state.position.as_ref() == Some(&position) {
            return;
        }
        let tick = position.tick;
        let has_moved = self.state.position.replace(position).is_some_and(|left| left.tick != tick);
        if has_moved {
            stack::forget_depth(&mut self.state);
        }
        self.settle_cursor();
        match self.state.current_line() {
            Some((path, line)) => self.show_line(path.into(), line),
            None => self.state.open_file = None,
        }
        self.let_table_follow();
        self.let_output_follow();
        self.let_race_follow(has_moved);
        let following = [
            (Pane::Stack, stack::selected_row(&self.state)),
            (Pane::Report, self.state.current_moment().map(|index| FIRST_MOMENT_ROW + index)),
        ];
        for (pane, row) in following {
            row.into_iter().for_each(|row| self.list(pane).select(row));
        }
    }

    fn show_details(&mut self, details: Details) {
        let state = &mut self.state;
        let earlier = std::mem::replace(&mut state.details, details);
        let tick = |position: &Option<PositionInfo>| position.as_ref().map(|position| position.tick);
        if tick(&state.details_position) != tick(&state.position) {
            let values = earlier.values.into_iter().chain(earlier.registers);
            state.earlier_values = values.map(|value| (value.key, value.value)).collect();
        }
        state.details_position = state.position.clone();
        let pc = state.frame().map(|frame| frame.address);
        if let Some(row) = state.details.instructions.iter().position(|row| Some(row.address) == pc) {
            self.list(Pane::Disassembly).center(row);
        }
    }

    /// Shows what the investigation knows by now.
    pub(super) fn look_in_on_investigation(&mut self) {
        let progress = self.schedule.investigation.as_ref().map(|running| &running.progress);
        self.state.known_so_far = progress.map(Progress::known).unwrap_or_default();
        if let Some(early) = progress.and_then(Progress::early_report)
            && matches!(self.state.report, ReportStatus::Pending)
            && self.state.early_report.is_none()
        {
            self.state.moments = story::moments(&early, Vec::new());
            self.state.early_report = Some(early);
            self.fit_story_unless_zoomed();
        }
    }

    /// Goes where the report points, unless someone has taken over.
    fn open_at_finding(&mut self, report: &AnalysisReport) {
        let is_led = self.has_asked || self.state.notes.agent.is_some() || self.state.course.is_some();
        let race = self.state.race().filter(|race| race.other_finding.is_some());
        let opening = race.map(|race| (race.pid, race.accesses[0].tick)).or(story::opening(report));
        let Some((pid, tick)) = opening.filter(|_| self.state.run.has_past && !is_led) else { return };
        if !report.bug.is_bug() && race.is_none() {
            self.state.unfolded.insert(OTHER_FINDINGS.into());
        }
        if Some(pid) == self.state.run.pid {
            self.place_cursor(tick);
        } else {
            self.schedule.queue.push(UiRequest::Call("process", json!({"pid": pid})));
        }
        self.schedule.queue.push(UiRequest::Scrub(tick, None));
    }

    /// The first is chosen if it leads the report, or if the run ended well and has nothing worse.
    fn take_races(&mut self, report: Option<&AnalysisReport>) {
        let report = report.filter(|_| self.state.run.has_past);
        self.state.races = report.map(race::races).unwrap_or_default();
        let leads = report.zip(self.state.races.first()).is_some_and(|(report, race)| {
            let is_worst = |own| story::first_that_matters(report).is_none_or(|first| own <= first);
            race.other_finding.is_none_or(|own| !report.bug.is_bug() && is_worst(own))
        });
        self.state.chosen_race = leads.then_some(0);
    }

    fn tell(&mut self, report: Arc<AnalysisReport>, moments: Vec<StoryMoment>) {
        (self.state.moments, self.state.chosen, self.state.early_report) = (moments, 0, None);
        self.schedule.finish_investigation();
        self.state.report = ReportStatus::Ready(report.clone());
        self.schedule.optional_asked.clear();
        self.take_races(Some(&report));
        self.open_at_finding(&report);
        self.let_race_follow(true);
        self.fit_story_unless_zoomed();
        if let Some(index) = self.state.current_moment() {
            self.list(Pane::Report).select(FIRST_MOMENT_ROW + index);
        }
        if let Some(index) = self.moment_wanted.take() {
            self.go_to_moment(index);
        }
    }
}
