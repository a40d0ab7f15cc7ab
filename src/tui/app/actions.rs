//! What each action does, given the focus.

use raconteur_core::model::{AnalysisReport, Tick};
use raconteur_session::Direction::{self, Backward, Forward};
use serde_json::json;

use super::{App, Effect, Overlay};
use crate::tui::jobs::{Place, Request};
use crate::tui::overlays::prompt::Purpose;
use crate::tui::panes::list::{Door, Subject};
use crate::tui::panes::{Pane, source};
use crate::tui::settings::keymap::Action;

const LEAP_COLUMNS: u64 = 8;
const PAN_COLUMNS: usize = 16;

impl App {
    pub(super) fn act(&mut self, action: Action) -> Option<Effect> {
        if self.act_on_help(action) {
            return None;
        }
        if let Some(why) = self.refusal(action) {
            self.news = why;
            return None;
        }
        let was_playing = self.playing;
        if !matches!(action, Action::ZoomIn | Action::ZoomOut | Action::FocusNext | Action::NextTab) {
            self.playing = None;
        }
        let focus = self.focus();
        let page = self.area_of(focus).height.max(2) as isize - 1;
        match action {
            Action::Next => self.request(Request::Move("next")),
            Action::ReverseNext => self.request(Request::Move("rnext")),
            Action::Step => self.request(Request::Move("step")),
            Action::ReverseStep => self.request(Request::Move("rstep")),
            Action::Finish => self.request(Request::Move("finish")),
            Action::ReverseFinish => self.request(Request::Move("rfinish")),
            Action::Continue => self.request(Request::Move("cont")),
            Action::ReverseContinue => self.request(Request::Move("rcont")),
            Action::Instruction => self.request(Request::Move("stepi")),
            Action::ReverseInstruction => self.request(Request::Move("rstepi")),
            Action::Back => self.request(Request::Move("back")),
            Action::Forward => self.request(Request::Move("forward")),
            Action::RunToCursor => self.run_to_selection(Forward),
            Action::ReverseRunToCursor => self.run_to_selection(Backward),

            Action::ScrubBack => self.scrub(Backward, 1),
            Action::ScrubForward => self.scrub(Forward, 1),
            Action::LeapBack => self.scrub(Backward, LEAP_COLUMNS),
            Action::LeapForward => self.scrub(Forward, LEAP_COLUMNS),
            Action::Start => self.seek(Tick::ZERO),
            Action::End => self.seek(self.state.run.overview.end),
            Action::Play => self.play(was_playing.xor(Some(Forward))),
            Action::ReversePlay => self.play(Some(Backward).filter(|_| was_playing != Some(Backward))),
            Action::PreviousMark => self.tour(Backward),
            Action::NextMark => self.tour(Forward),
            Action::FollowAgent => self.request(Request::FollowAgent),
            Action::UndoAgent => self.request(Request::UndoAgent),
            Action::ZoomIn => self.zoom(true),
            Action::ZoomOut => self.zoom(false),
            Action::ZoomFit => self.zoom_to_fit(),
            Action::UserCodeOnly => {
                self.scrub_user_code_only ^= true;
                let rests =
                    if self.scrub_user_code_only { "on your code" } else { "anywhere, libraries too" };
                self.news = format!("Scrubbing rests {rests}.");
            }

            Action::LastWrite => self.ask_about_value("find_last_write"),
            Action::Origin => self.ask_about_value("origin"),
            Action::Calls => self.list_calls(),
            Action::Examine => self.examine(),
            Action::Breakpoint => self.toggle_breakpoint(),
            Action::Delete => self.delete_selection(),
            Action::AddWatch => self.open_prompt(Purpose::Watch, ""),
            Action::Mark => self.open_prompt(Purpose::Mark, ""),
            Action::Edit => match self.subject() {
                Some(Subject::Mark { name, note }) => self.open_prompt(Purpose::Note { mark: name }, &note),
                _ => self.news = "Select a mark, under Marks, to edit its note.".into(),
            },
            Action::Search if focus == Pane::Heap => {
                self.open_prompt(Purpose::HeapFilter, &self.state.heap_filter.clone())
            }
            Action::Search => self.open_prompt(Purpose::Search, ""),
            Action::Find => self.open_prompt(Purpose::Find, ""),
            Action::Prompt => self.open_prompt(Purpose::Operation, ""),
            Action::ExportReport => self.open_prompt(Purpose::ExportReport, ""),

            Action::FocusNext => self.cycle_focus(true),
            Action::FocusPrevious => self.cycle_focus(false),
            Action::NextTab => self.cycle_tab(true),
            Action::PreviousTab => self.cycle_tab(false),
            Action::Open => self.open_selection(),
            Action::Up | Action::Down if focus == Pane::Timeline => self.zoom(action == Action::Up),
            Action::Up => self.move_selection(focus, -1),
            Action::Down => self.move_selection(focus, 1),
            Action::PageUp => self.move_selection(focus, -page),
            Action::PageDown => self.move_selection(focus, page),
            Action::Top => self.move_selection(focus, isize::MIN),
            Action::Bottom => self.move_selection(focus, isize::MAX),
            Action::PanLeft => self.state.pan = self.state.pan.saturating_sub(PAN_COLUMNS),
            Action::PanRight => self.state.pan += PAN_COLUMNS,
            Action::Maximize => self.maximized ^= true,
            Action::Disassembly => {
                self.disassembly_beside ^= true;
                if focus == Pane::Disassembly {
                    self.raise(Pane::Source);
                }
            }

            Action::Copy => return self.copy("the row", self.selected_row(focus).map(|row| row.text())),
            Action::CopyReport => {
                return self.copy("the report", self.state.report().map(AnalysisReport::to_markdown));
            }
            Action::Hint => self.give_hint(),
            Action::GdbCommands => {
                self.shows_gdb_commands ^= true;
                let shows = if self.shows_gdb_commands { "shows" } else { "no longer shows" };
                self.news = format!("Each action {shows} its gdb command.");
            }
            Action::Theme => {
                self.settings.next_theme();
                self.news = format!("Theme: {}", self.settings.theme().name);
            }
            // An Esc that was meant for a pane must not throw away a long investigation.
            Action::Cancel
                if was_playing.is_none()
                    && (self.maximized || focus == Pane::Answer)
                    && !self.schedule.has_request() =>
            {
                self.back_out()
            }
            Action::Cancel if was_playing.is_some() || self.schedule.cancel() => {}
            Action::Cancel => self.back_out(),
            Action::Help => self.overlay = Some(Overlay::Help { scroll: 0 }),
            Action::Suspend => return Some(Effect::Suspend),
            Action::Redraw => return Some(Effect::Redraw),
            Action::Quit => return Some(Effect::Quit),
        }
        None
    }

    /// Why this kind of target cannot do it.
    pub(super) fn refusal(&self, action: Action) -> Option<String> {
        use Action::*;
        let is_possible = match action {
            Next | Step | Finish | Continue | Instruction | RunToCursor | Breakpoint => {
                self.state.run.is_live
            }
            ReverseNext | ReverseStep | ReverseFinish | ReverseContinue | ReverseInstruction => false,
            ReverseRunToCursor | Back | Forward | ScrubBack | ScrubForward | LeapBack | LeapForward => false,
            Start | End | Play | ReversePlay | ZoomIn | ZoomOut | ZoomFit | UserCodeOnly => false,
            Mark | PreviousMark | NextMark | LastWrite | Origin | Calls => false,
            _ => true,
        };
        (self.state.lacks_past() && !is_possible).then(|| self.state.why_no_past())
    }

    /// Scrolls or closes the help. Any other key closes it and is then left to act.
    fn act_on_help(&mut self, action: Action) -> bool {
        let Some(Overlay::Help { scroll }) = &mut self.overlay else { return false };
        let page = usize::from(self.screen.height / 2);
        match action {
            Action::Up => *scroll = scroll.saturating_sub(1),
            Action::Down => *scroll += 1,
            Action::PageUp => *scroll = scroll.saturating_sub(page),
            Action::PageDown => *scroll += page,
            _ => {
                self.overlay = None;
                return matches!(action, Action::Cancel | Action::Help | Action::Open | Action::Quit);
            }
        }
        true
    }

    /// With nothing running, Esc undoes whatever covers the first screen.
    fn back_out(&mut self) {
        if self.maximized {
            self.maximized = false;
        } else if self.focus() == Pane::Answer {
            self.recent.remove(0);
        } else {
            self.state.search.clear();
        }
    }

    /// Visits every pane that shows, and those of the first rank that are behind a tab. One that
    /// is only passed through goes back behind its tab.
    fn cycle_focus(&mut self, forward: bool) {
        let ranks_first = |pane: Pane| {
            matches!(pane, Pane::Report | Pane::Locals | Pane::Narration | Pane::Timeline | Pane::Heap)
        };
        let mut panes = Vec::new();
        for slot in self.slots() {
            panes.extend(slot.tabs.iter().filter(|&&tab| tab == slot.shown || ranks_first(tab)));
        }
        let (left, slots) = (self.focus(), self.slots());
        self.cycle(&panes, forward);
        if let Some((_, covered)) = self.passing.take().filter(|&(passing, _)| passing == left) {
            self.recent.retain(|&pane| pane != left);
            if covered != self.focus() {
                self.recent.retain(|&pane| pane != covered);
                self.recent.insert(1, covered);
            }
        }
        let focus = self.focus();
        let covered = slots.iter().find(|slot| slot.tabs.contains(&focus)).map(|slot| slot.shown);
        let leads = matches!(focus, Pane::Report | Pane::Timeline);
        self.passing = covered.filter(|&covered| covered != focus && !leads).map(|covered| (focus, covered));
    }

    fn cycle_tab(&mut self, forward: bool) {
        let slot = self.slots().into_iter().find(|slot| slot.shown == self.focus());
        self.cycle(&slot.map(|slot| slot.tabs).unwrap_or_default(), forward);
    }

    fn cycle(&mut self, panes: &[Pane], forward: bool) {
        if let Some(index) = panes.iter().position(|&pane| pane == self.focus()) {
            self.raise(panes[(index + if forward { 1 } else { panes.len() - 1 }) % panes.len()]);
        }
    }

    pub(super) fn open_selection(&mut self) {
        let focus = self.focus();
        if let Some(door) =
            self.selected_row(focus).and_then(|row| row.door).or_else(|| self.moment_of_selected_line())
        {
            self.go_through(door, focus);
        }
    }

    /// A line with several moments leads to each in turn.
    fn moment_of_selected_line(&self) -> Option<Door> {
        let Some(Place::Line(path, number)) = self.selected_place().filter(|_| self.focus() == Pane::Source)
        else {
            return None;
        };
        let line = Some((path, number));
        let mut ticks =
            self.state.moments_here().iter().filter(|moment| moment.line == line).map(|moment| moment.tick);
        ticks.clone().find(|&tick| tick > self.state.cursor).or_else(|| ticks.next()).map(Door::Moment)
    }

    fn subject(&self) -> Option<Subject> {
        self.selected_row(self.focus())?.subject
    }

    fn selected_place(&self) -> Option<Place> {
        let pane = if self.focus() == Pane::Disassembly { Pane::Disassembly } else { Pane::Source };
        match self.selected_row(pane)?.subject {
            Some(Subject::Instruction(address)) => Some(Place::Instruction(address)),
            _ => Some(Place::Line(self.state.open_file.clone()?, self.selected_index(pane) as u32 + 1)),
        }
    }

    fn run_to_selection(&mut self, direction: Direction) {
        if let Some(place) = self.selected_place() {
            self.call("run_until", json!({"loc": place.location(), "reverse": direction == Backward}));
        }
    }

    /// Away from a value, the prompt opens with the likeliest one of the selected line.
    fn ask_about_value(&mut self, operation: &'static str) {
        if let Some(Subject::Value { expression, .. }) = self.subject() {
            return self.call(operation, json!({"expr": expression}));
        }
        let code = self.selected_row(Pane::Source).map(|row| row.text()).unwrap_or_default();
        let named = source::values_named(&self.state, &code);
        let suspect = named.first().filter(|value| value.alarm().is_some());
        let name = suspect.or(named.last()).map_or("", |value| &value.name);
        self.open_prompt(Purpose::Operation, &format!("{operation} {name}"));
    }

    fn list_calls(&mut self) {
        let function = match self.subject() {
            Some(Subject::Function(name)) => Some(name),
            _ => self.state.frame().and_then(|frame| frame.function.clone()),
        };
        match function {
            Some(function) => self.call("calls", json!({"function": function})),
            None => self.open_prompt(Purpose::Operation, "calls "),
        }
    }

    fn examine(&mut self) {
        self.state.examined = match self.subject() {
            Some(Subject::Value { points_to, .. }) => points_to,
            _ => None,
        };
        self.lists.remove(&Pane::Memory);
        self.raise(Pane::Memory);
    }

    fn toggle_breakpoint(&mut self) {
        match (self.subject(), self.selected_place()) {
            (Some(Subject::Value { expression, .. }), _) => self.call("watch", json!({"expr": expression})),
            (Some(Subject::Breakpoint(_)), _) => self.delete_selection(),
            (_, Some(place)) => match self.state.breakpoint_on(&place) {
                Some(id) => self.call("delete", json!({"id": id})),
                None => self.call("break", json!({"loc": place.location()})),
            },
            (_, None) => {}
        }
    }

    fn delete_selection(&mut self) {
        match self.subject() {
            Some(Subject::Mark { name, .. }) => self.call("unmark", json!({"name": name})),
            Some(Subject::Breakpoint(id)) => self.call("delete", json!({"id": id})),
            Some(Subject::Value { expression, .. }) => {
                self.state.watches.retain(|watch| *watch != expression)
            }
            _ => {}
        }
    }

    fn copy(&mut self, what: &str, text: Option<String>) -> Option<Effect> {
        self.news =
            if text.is_some() { format!("Copied {what}.") } else { "There is nothing to copy.".into() };
        text.map(Effect::Copy)
    }
}
