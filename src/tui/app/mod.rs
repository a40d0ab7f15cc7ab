//! The debugger's screen. It takes input and updates, and gives out jobs and frames; it never waits.

mod actions;
mod asking;
mod draw;
mod flame;
mod focus;
mod input;
mod mouse;
mod output_cursor;
mod planner;
mod prompting;
mod racing;
pub mod rehearsal;
mod schedule;
mod table;
mod teaching;
#[cfg(test)]
mod tests;
mod travel;
mod updates;
mod why;

use std::collections::HashMap;
use std::time::Instant;

use raconteur_core::model::Tick;
use raconteur_session::Direction;
use ratatui::layout::Rect;

use self::schedule::Schedule;
use super::jobs::UiRequest;
use super::layout::{self, LayoutNeeds, PaneSlot};
use super::overlays::history::PromptHistory;
use super::overlays::prompt::Prompt;
use super::panes::list::{ListRow, ListState};
use super::panes::table::HEADER_LINES;
use super::panes::{Pane, PaneView, journal, lesson, output};
use super::settings::UiSettings;
use super::state::{ReportStatus, UiState};
use super::table::Table;
use crate::tui::view_model::{ErrorNotice, SessionNotes};

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq, Eq)]
pub enum TerminalEffect {
    Quit,
    Suspend,
    Redraw,
    Copy(String),
}

enum Overlay {
    Help { scroll: usize },
    Prompt(Box<Prompt>),
    PaneMenu,
}

#[derive(Default)]
pub struct App {
    pub settings: UiSettings,
    state: UiState,
    schedule: Schedule,
    history: PromptHistory,
    screen: Rect,
    /// Panes by when they last had the focus, the focused one first.
    recent: Vec<Pane>,
    /// A pane that Tab has brought out from behind its tab, and the one that it covers.
    passing: Option<(Pane, Pane)>,
    lists: HashMap<Pane, ListState>,
    overlay: Option<Overlay>,
    failure: Option<ErrorNotice>,
    /// A line for the status line, until the next key.
    message: String,
    maximized: bool,
    disassembly_beside: bool,
    scrubs_in_libraries: bool,
    shows_gdb_commands: bool,
    /// That of the last action, until the next key.
    gdb_command: Option<String>,
    playing: Option<Direction>,
    /// Where playing was at the last beat.
    played_from: Option<Tick>,
    /// The row of the timeline on which the mouse was pressed, and the tick that it last pointed at.
    dragging: Option<(u16, Tick)>,
    /// A line of the open file to scroll to, once the file has been read.
    line_to_show: Option<u32>,
    /// A moment that was asked for before the report was ready.
    moment_wanted: Option<usize>,
    /// Whether the user has asked for anything yet.
    has_asked: bool,
    /// Once the user has, what the worker finds out leaves the window alone.
    has_zoomed: bool,
    /// When the table last took in the rows that were found.
    table_refreshed: Option<Instant>,
    /// Whether those of the trace have been taken up, so that changes are saved there.
    keeps_watches: bool,
    /// A lesson is being checked, and not taken.
    is_rehearsal: bool,
}

impl App {
    pub fn new(settings: UiSettings, history: PromptHistory) -> App {
        App { settings, history, recent: vec![Pane::Report], ..App::default() }
    }

    /// Begins with the breakpoints and watch expressions of the trace, and keeps them there. A lesson
    /// begins with none, as its author wrote it.
    pub fn restore_kept(&mut self) {
        if self.state.course.is_none() {
            self.schedule.queue.push(UiRequest::RestoreKept);
        }
    }

    fn focus(&self) -> Pane {
        self.recent[0]
    }

    fn raise(&mut self, pane: Pane) {
        self.recent.retain(|&other| other != pane);
        self.recent.insert(0, pane);
    }

    fn slots(&self) -> Vec<PaneSlot> {
        let state = &self.state;
        let told = match state.moments.len() {
            0 => state.races.len() + 1,
            moments => moments + usize::from(state.chosen_suspect().is_some()),
        };
        let needs = LayoutNeeds {
            moments: told.clamp(3, 9) as u16,
            threads: state.run.overview.turns.len().min(64) as u16,
            processes: state.run.lanes.as_ref().map_or(0, |lanes| lanes.lanes.len().min(64) as u16),
            has_race: state.race_here().is_some(),
            heap_matters: state.guilty_allocation().is_some(),
            has_past: !state.lacks_past(),
            has_plot: state.table.as_ref().is_some_and(Table::has_plot),
            lesson_rows: state.course.as_ref().map(|course| lesson::height(course, self.screen.width)),
            exists: &|pane| pane.exists(state),
            rows_wanted: &|pane| self.rows_wanted(pane),
            disassembly_beside: self.disassembly_beside,
            maximized: self.maximized,
            recent: &self.recent,
        };
        layout::arrange(layout::split_off_status(self.screen).0, &needs)
    }

    /// How many rows a pane above the source can fill, if that differs from what a story takes.
    fn rows_wanted(&self, pane: Pane) -> Option<usize> {
        const SHORT_REPORT: usize = 3;
        let state = &self.state;
        let is_short = match &state.report {
            ReportStatus::Ready(report) => state.moments.is_empty() && report.other_findings.is_empty(),
            ReportStatus::Pending => false,
            _ => true,
        };
        let (width, height) = (self.screen.width.saturating_sub(2), usize::from(self.screen.height));
        match pane {
            Pane::Answer => Some(journal::answer_height(state.answer.as_ref()?, width, height)),
            Pane::Output => Some(output::height(state, width, height)),
            Pane::Table => Some(match state.table.as_ref()? {
                table if table.status.searched.is_some() => height,
                table => HEADER_LINES + table.status.rows + usize::from(table.caveat().is_some()),
            }),
            Pane::Marks if is_short => {
                let SessionNotes { marks, breakpoints, queries, .. } = &state.notes;
                Some(SHORT_REPORT.max(marks.len() + breakpoints.len() + queries.len()))
            }
            // It keeps its height while it is unfolded.
            Pane::Why => Some(height * 3 / 10),
            _ => is_short.then_some(SHORT_REPORT),
        }
    }

    /// The room inside a pane, which is empty if it does not show.
    fn area_of(&self, pane: Pane) -> Rect {
        self.slots().iter().find(|slot| slot.shown == pane).map_or(Rect::ZERO, PaneSlot::inner)
    }

    fn view(&self, pane: Pane) -> PaneView<'_> {
        let (theme, keymap) = (self.settings.theme(), &self.settings.keymap);
        let selected = (pane == self.focus()).then(|| self.selected_index(pane));
        PaneView { state: &self.state, theme, keymap, area: self.area_of(pane), selected }
    }

    fn list(&mut self, pane: Pane) -> &mut ListState {
        self.lists.entry(pane.content(&self.state)).or_default()
    }

    fn selected_index(&self, pane: Pane) -> usize {
        self.lists.get(&pane.content(&self.state)).map_or(0, |list| list.selected)
    }

    fn selected_row(&self, pane: Pane) -> Option<ListRow> {
        let view = self.view(pane);
        let rows = pane.content(&self.state).rows(&view);
        rows.get(self.selected_index(pane).min(rows.len.saturating_sub(1)))
    }

    fn move_selection(&mut self, pane: Pane, rows: isize) {
        let len = pane.content(&self.state).rows(&self.view(pane)).len;
        self.list(pane).move_by(rows, len);
    }
}
