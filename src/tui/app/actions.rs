//! What each action does, given the focus.

use raconteur_core::model::AnalysisReport;
use raconteur_session::Direction;

use super::{App, Overlay, TerminalEffect};
use crate::tui::jobs::UiRequest;
use crate::tui::overlays::prompt::Purpose;
use crate::tui::panes::Pane;
use crate::tui::panes::list::{RowItem, RowLink};
use crate::tui::settings::keymap::Action;
use crate::tui::view_model::CodePlace;

const LEAP_COLUMNS: u64 = 8;
const PAN_COLUMNS: usize = 16;

impl App {
    pub(super) fn act(&mut self, action: Action) -> Option<TerminalEffect> {
        use Action::*;
        if self.act_on_help(action) {
            return None;
        }
        if let Some(why) = self.refusal(action) {
            self.message = why;
            return None;
        }
        let was_playing = self.playing;
        if !matches!(action, ZoomIn | ZoomOut | FocusNext | NextTab) {
            self.playing = None;
        }
        let focus = self.focus();
        let page = self.area_of(focus).height.max(2) as isize - 1;
        match action {
            // These have the names of their operations.
            Next | ReverseNext | Step | ReverseStep | Finish | ReverseFinish | Continue | ReverseContinue
            | Instruction | ReverseInstruction | Back | Forward => {
                self.request(UiRequest::Move(action.name()))
            }
            RunToCursor => self.run_to_selection(Direction::Forward),
            ReverseRunToCursor => self.run_to_selection(Direction::Backward),

            ScrubBack => self.scrub(Direction::Backward, 1),
            ScrubForward => self.scrub(Direction::Forward, 1),
            LeapBack => self.scrub(Direction::Backward, LEAP_COLUMNS),
            LeapForward => self.scrub(Direction::Forward, LEAP_COLUMNS),
            Start => self.seek(self.state.run.overview.ticks.first),
            End => self.seek(self.state.run.overview.ticks.last),
            Play => self.play(was_playing.xor(Some(Direction::Forward))),
            ReversePlay => self.play(Some(Direction::Backward).filter(|&it| was_playing != Some(it))),
            PreviousMark => self.tour(Direction::Backward),
            NextMark => self.tour(Direction::Forward),
            PreviousLink => self.follow_chain(Direction::Backward),
            NextLink => self.follow_chain(Direction::Forward),
            PreviousAccess => self.follow_race(Direction::Backward),
            NextAccess => self.follow_race(Direction::Forward),
            NextRace => self.choose_next_race(),
            FollowAgent => self.request(UiRequest::FollowAgent),
            UndoAgent => self.request(UiRequest::UndoAgent),
            ZoomIn => self.zoom(true),
            ZoomOut => self.zoom(false),
            ZoomFit => self.zoom_to_fit(),
            UserCodeOnly => {
                self.scrubs_in_libraries ^= true;
                let rests = if self.scrubs_in_libraries { "anywhere, libraries too" } else { "on your code" };
                self.message = format!("Scrubbing rests {rests}.");
            }

            LastWrite => self.ask_about_value("find_last_write"),
            Origin => self.ask_about_value("origin"),
            Why => self.ask_why(),
            History => self.ask_for_history(),
            Log => self.offer_log(),
            NextRun | PreviousRun if focus == Pane::Table => {
                self.move_selection(focus, if action == NextRun { 1 } else { -1 });
                self.open_selection();
            }
            NextRun => self.go_to_run(Direction::Forward),
            PreviousRun => self.go_to_run(Direction::Backward),
            Sort => self.sort_table(),
            LineCounts => self.state.wants_counts = Some(!self.state.shows_counts()),
            Delete if focus == Pane::Table => self.remove_table(),
            Edit if focus == Pane::Table => self.edit_table(),
            Search if focus == Pane::Table => self.ask_for_table_filter(),
            Calls => self.list_calls(),
            Examine => self.examine(),
            Breakpoint => self.toggle_breakpoint(),
            Delete => self.delete_selection(),
            AddWatch => self.open_prompt(Purpose::Watch, ""),
            Mark => self.open_prompt(Purpose::Mark, ""),
            Edit => match self.item() {
                Some(RowItem::Mark { name, note }) => self.open_prompt(Purpose::Note { mark: name }, &note),
                _ => self.message = "Select a mark, under Marks, to edit its note.".into(),
            },
            Search if focus == Pane::Heap => {
                self.open_prompt(Purpose::HeapFilter, &self.state.heap_filter.clone())
            }
            Search if focus == Pane::Output => self.open_prompt(Purpose::OutputSearch, ""),
            Search => self.open_prompt(Purpose::Search, ""),
            Find => self.open_prompt(Purpose::Find, ""),
            Prompt => self.open_prompt(Purpose::Operation, ""),
            ExportReport => self.open_prompt(Purpose::ExportReport, ""),

            FocusNext => self.cycle_focus(true),
            FocusPrevious => self.cycle_focus(false),
            NextTab => self.cycle_tab(true),
            PreviousTab => self.cycle_tab(false),
            PaneMenu => self.overlay = Some(Overlay::PaneMenu),
            ToReport | ToSource | ToStack | ToLocals | ToOutput | ToTable | ToWhy | ToTimeline => {
                self.go_to_pane(|_, own| own == Some(action))
            }
            Open => self.open_selection(),
            Up | Down if focus == Pane::Timeline => self.zoom(action == Up),
            Up if focus == Pane::Race => self.follow_race(Direction::Backward),
            Down if focus == Pane::Race => self.follow_race(Direction::Forward),
            Up | PageUp if self.wants_earlier_output() => self.ask_for_earlier_output(),
            Up => self.move_selection(focus, -1),
            Down => self.move_selection(focus, 1),
            PageUp => self.move_selection(focus, -page),
            PageDown => self.move_selection(focus, page),
            Top => self.move_selection(focus, isize::MIN),
            Bottom => self.move_selection(focus, isize::MAX),
            CharacterLeft => self.move_by_character(-1),
            CharacterRight => self.move_by_character(1),
            PanLeft if focus == Pane::Output => self.move_by_word(Direction::Backward),
            PanRight if focus == Pane::Output => self.move_by_word(Direction::Forward),
            PanLeft if focus == Pane::Why => self.fold_selected(),
            PanRight if focus == Pane::Why => self.unfold_selected(),
            PanLeft if focus == Pane::Table => self.move_by_column(Direction::Backward),
            PanRight if focus == Pane::Table => self.move_by_column(Direction::Forward),
            PanLeft if focus == Pane::Flame => self.move_by_call(-1),
            PanRight if focus == Pane::Flame => self.move_by_call(1),
            PanLeft => self.state.pan = self.state.pan.saturating_sub(PAN_COLUMNS),
            PanRight => self.state.pan += PAN_COLUMNS,
            Maximize => self.maximized ^= true,
            Disassembly => {
                self.disassembly_beside ^= true;
                if focus == Pane::Disassembly {
                    self.raise(Pane::Source);
                }
            }

            Copy => return self.copy("the row", self.selected_row(focus).map(|row| row.text())),
            CopyReport => {
                return self.copy("the report", self.state.report().map(AnalysisReport::to_markdown));
            }
            Record if self.state.run.is_live => {
                // A process that is running is interrupted first.
                self.schedule.cancel();
                self.request(UiRequest::Record);
            }
            Record => self.message = "That key is for a live process; try `raconteur --attach PID`.".into(),
            Hint | AnswerStep | SkipStep if self.state.course.is_none() => {
                self.message = "That key is for lessons; try `raconteur learn`.".into()
            }
            Hint => self.give_hint(),
            AnswerStep => self.ask_for_answer(),
            SkipStep => self.skip_step(),
            GdbCommands => {
                self.shows_gdb_commands ^= true;
                let shows = if self.shows_gdb_commands { "shows" } else { "no longer shows" };
                self.message = format!("Each action {shows} its gdb command.");
            }
            Theme => {
                self.settings.next_theme();
                self.message = format!("Theme: {}", self.settings.theme().name);
            }
            Cancel if was_playing.is_some() => {}
            Cancel => self.cancel(),
            Help => self.overlay = Some(Overlay::Help { scroll: 0 }),
            Suspend => return Some(TerminalEffect::Suspend),
            Redraw => return Some(TerminalEffect::Redraw),
            Quit => return Some(TerminalEffect::Quit),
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
            Mark | PreviousMark | NextMark | PreviousLink | NextLink | LastWrite | Origin | Calls => false,
            Why | History | Log | NextRun | PreviousRun | LineCounts => false,
            PreviousAccess | NextAccess | NextRace => false,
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

    /// Stops what is running, or else undoes whatever covers the first screen.
    fn cancel(&mut self) {
        if !self.schedule.has_request() && self.stop_filling_table() {
            return;
        }
        // An Esc that was meant for a pane must not throw away a long investigation.
        let can_be_put_away = matches!(self.focus(), Pane::Answer | Pane::Table | Pane::Why | Pane::Flame);
        let is_for_pane = (self.maximized || can_be_put_away) && !self.schedule.has_request();
        if !is_for_pane && self.schedule.cancel() {
            return;
        }
        if self.maximized {
            self.maximized = false;
        } else if can_be_put_away {
            self.recent.remove(0);
        } else {
            self.state.search.clear();
        }
    }

    pub(super) fn open_selection(&mut self) {
        let focus = self.focus();
        let link = self.selected_row(focus).and_then(|row| row.link);
        if let Some(link) = link.or_else(|| self.moment_of_selected_line()) {
            self.follow_link(link, focus);
        }
    }

    /// A line with several moments leads to each in turn.
    fn moment_of_selected_line(&self) -> Option<RowLink> {
        let place = self.selected_place().filter(|_| self.focus() == Pane::Source)?;
        let CodePlace::Line(path, number) = place else { return None };
        let line = Some((path, number));
        let ticks = self.state.moments_here().iter().filter(|moment| moment.line == line).map(|it| it.tick);
        ticks.min_by_key(|&tick| (tick <= self.state.cursor, tick)).map(RowLink::Tick)
    }

    fn copy(&mut self, what: &str, text: Option<String>) -> Option<TerminalEffect> {
        self.message =
            if text.is_some() { format!("Copied {what}.") } else { "There is nothing to copy.".into() };
        text.map(TerminalEffect::Copy)
    }
}
