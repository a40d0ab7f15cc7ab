//! Moves the cursor and the window. The cursor goes at once, and the session follows.

use raconteur_core::model::{Pid, Tick};
use raconteur_session::{Direction, TickRange};
use serde_json::json;

use super::App;
use crate::tui::jobs::UiRequest;
use crate::tui::panes::Pane;
use crate::tui::panes::list::RowLink;
use crate::tui::panes::track::time_area;
use crate::tui::state::ReportStatus;
use crate::tui::zoom;

impl App {
    /// Plays on by one column, once the screen has caught up with the last.
    pub fn beat(&mut self) {
        let Some(direction) = self.playing.filter(|_| self.has_caught_up()) else { return };
        if self.played_from.replace(self.state.cursor) == Some(self.state.cursor) {
            self.playing = None;
        } else {
            self.scrub(direction, 1);
        }
    }

    pub(super) fn play(&mut self, direction: Option<Direction>) {
        (self.playing, self.played_from) = (direction, None);
    }

    pub(super) fn follow_link(&mut self, link: RowLink, from: Pane) {
        match link {
            RowLink::Tick(tick) if from == Pane::Report => self.seek_in_story(tick),
            RowLink::Tick(tick) => self.seek(tick),
            RowLink::TickOf(program, tick) if program == self.state.run.program => self.seek(tick),
            RowLink::TickOf(program, tick) => self.request(UiRequest::SeekIn(program, tick)),
            RowLink::Moment(index) => self.go_to_moment(index),
            RowLink::Race(index) => self.choose_race(index),
            RowLink::Printed(number) => self.request(UiRequest::SeekPrinted(number)),
            RowLink::Reason(index) => self.open_reason(index),
            RowLink::Call(call) => self.zoom_to_call(call),
            RowLink::Query(query) => self.request(UiRequest::Query(query)),
            RowLink::Mark(name) => self.call("seek", json!({"target": name})),
            RowLink::Frame(index) => self.call("frame", json!({"n": index})),
            RowLink::Thread(thread) => self.call("thread", json!({"n": thread})),
            RowLink::Process(pid) => self.call("process", json!({"pid": pid})),
            RowLink::Line(path, line) => {
                self.raise(Pane::Source);
                self.show_line(path, line);
            }
            RowLink::Fold(key) => {
                if !self.state.unfolded.remove(&key) {
                    self.state.unfolded.insert(key);
                    self.list(from).reveal();
                }
            }
        }
    }

    pub(super) fn go_to_moment(&mut self, index: usize) {
        self.playing = None;
        self.overlay = None;
        match self.state.moments.get(index).map(|moment| moment.tick) {
            Some(tick) => {
                if self.state.suspect(index).is_some() {
                    self.state.chosen = index;
                }
                self.seek_in_story(tick);
            }
            None if self.state.moments.is_empty() && index < self.state.races.len() => {
                self.choose_race(index)
            }
            None if matches!(self.state.report, ReportStatus::Pending) => self.moment_wanted = Some(index),
            None => self.message = format!("The story has no moment {}.", index + 1),
        }
    }

    /// Goes to the nearest step that way, of the chosen suspect's chain or of the suspect itself.
    pub(super) fn follow_chain(&mut self, direction: Direction) {
        let Some(suspect) = self.state.chosen_suspect().filter(|suspect| !suspect.chain.is_empty()) else {
            return self.message = "No chain is known from this suspect to the failure.".into();
        };
        let links = suspect.chain.iter().map(|link| (link.tick, format!("This line {}.", link.what)));
        let mut steps = [(suspect.tick, suspect.why.clone())].into_iter().chain(links);
        let step = match direction {
            Direction::Forward => steps.find(|(tick, _)| *tick > self.state.cursor),
            Direction::Backward => steps.rfind(|(tick, _)| *tick < self.state.cursor),
        };
        let Some((tick, words)) = step else { return self.message = "The chain ends here.".into() };
        self.seek_in_story(tick);
        self.message = words;
    }

    fn seek_in_story(&mut self, tick: Tick) {
        // With no past, all that can have changed is the selected thread and frame.
        let told = self.state.report().and_then(|report| report.locations.iter().next());
        if let Some(thread) = told.map(|(_, location)| location.thread).filter(|_| self.state.lacks_past()) {
            self.call("thread", json!({"n": thread}));
        }
        match self.state.report().map(|report| report.pid) {
            Some(pid) => self.seek_in_process(pid, tick),
            None => self.seek(tick),
        }
    }

    pub(super) fn seek_in_process(&mut self, pid: Pid, tick: Tick) {
        if Some(pid) != self.state.run.pid {
            self.call("process", json!({"pid": pid}));
        }
        self.seek(tick);
    }

    pub(super) fn seek(&mut self, tick: Tick) {
        self.place_cursor(tick);
        if self.state.run.has_past {
            self.request(UiRequest::Seek(tick));
        }
        // The position may be the same, and the source still be elsewhere after a search.
        if let Some((path, line)) = self.state.current_line() {
            self.show_line(path.into(), line);
        }
    }

    pub(super) fn scrub(&mut self, direction: Direction, columns: u64) {
        let width = time_area(self.area_of(Pane::Timeline).union(self.area_of(Pane::Heap))).width;
        let distance = columns * self.state.window.ticks().div_ceil(u64::from(width.max(60)));
        let whole = self.state.run.overview.ticks;
        let tick = match direction {
            Direction::Forward => (self.state.cursor + distance).min(whole.last),
            Direction::Backward => self.state.cursor.back(distance).max(whole.first),
        };
        self.scrub_to(tick, direction);
    }

    pub(super) fn scrub_to(&mut self, tick: Tick, direction: Direction) {
        if tick != self.state.cursor {
            self.place_cursor(tick);
            self.request(UiRequest::Scrub(tick, (!self.scrubs_in_libraries).then_some(direction)));
        }
    }

    pub(super) fn place_cursor(&mut self, tick: Tick) {
        let whole = self.state.run.overview.ticks;
        self.state.cursor = tick.clamp(whole.first, whole.last);
        self.state.window = zoom::following(self.state.window, self.state.cursor, whole);
    }

    pub(super) fn zoom(&mut self, inward: bool) {
        self.has_zoomed = true;
        let window = self.state.window;
        let ticks = if inward { window.ticks() / 2 } else { window.ticks().saturating_mul(2) };
        self.state.window = zoom::resized(window, ticks, self.state.cursor, self.state.run.overview.ticks);
    }

    pub(super) fn fit_story_unless_zoomed(&mut self) {
        if !self.has_zoomed {
            self.state.window = self.story_window();
        }
    }

    pub(super) fn zoom_to_fit(&mut self) {
        self.has_zoomed = true;
        let story = self.story_window();
        // The story's window shifts a little as the cursor moves.
        let (shown, slack) = (self.state.window, story.ticks() / 8);
        let shows_story =
            shown.first.0.abs_diff(story.first.0).max(shown.last.0.abs_diff(story.last.0)) <= slack;
        let whole = self.state.run.overview.ticks;
        self.state.window = if shows_story && shown != whole { whole } else { story };
    }

    /// The race in view, or else the table's rows, or else the moments, and the cursor. A short story gets some of
    /// what led up to it, and with none, the window begins where the user's code does.
    pub(super) fn story_window(&self) -> TickRange {
        const SHORT: u64 = 200;
        const LEAD_UP: u64 = 2000;
        let (state, whole) = (&self.state, self.state.run.overview.ticks);
        let race = state.race_here().filter(|_| self.shows_race() && self.focus() != Pane::Table);
        if let Some(rows) =
            state.table.as_ref().and_then(|table| table.status.span).filter(|_| race.is_none())
        {
            return zoom::around(rows.first.min(state.cursor), rows.last.max(state.cursor), whole);
        }
        let ticks: Vec<Tick> = match race.or(state.race_here().filter(|_| state.moments_here().is_empty())) {
            Some(race) => race.ticks().collect(),
            None => state.moments_here().iter().map(|moment| moment.tick).collect(),
        };
        let Some((&first, &last)) = ticks.iter().min().zip(ticks.iter().max()) else {
            return zoom::around(state.run.user_start, whole.last, whole);
        };
        let led_up = first.back(LEAD_UP).max(state.run.user_start).min(first);
        let first = if first + SHORT < last || race.is_some() { first } else { led_up };
        zoom::around(first.min(state.cursor), last.max(state.cursor), whole)
    }
}
