//! The debugger's screen. It takes input and updates, and gives out jobs and frames; it never waits.

mod actions;
mod draw;
mod mouse;
mod prompting;
mod schedule;
mod teaching;
#[cfg(test)]
mod tests;
mod travel;
mod updates;

use std::collections::HashMap;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use raconteur_core::model::Tick;
use raconteur_session::Direction;
use ratatui::layout::Rect;

use self::schedule::Schedule;
use super::layout::{self, Needs, Slot};
use super::overlays::prompt::Prompt;
use super::overlays::{Failure, History};
use super::panes::list::{ListState, Row};
use super::panes::{Pane, View, lesson};
use super::settings::Settings;
use super::settings::keymap::Action;
use super::state::{State, Verdict};

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Suspend,
    Redraw,
    Copy(String),
}

enum Overlay {
    Help { scroll: usize },
    Prompt(Box<Prompt>),
}

pub struct App {
    pub settings: Settings,
    state: State,
    schedule: Schedule,
    history: History,
    screen: Rect,
    /// Panes by when they last had the focus, the focused one first.
    recent: Vec<Pane>,
    /// A pane that Tab has brought out from behind its tab, and the one that it covers.
    passing: Option<(Pane, Pane)>,
    lists: HashMap<Pane, ListState>,
    overlay: Option<Overlay>,
    failure: Option<Failure>,
    /// A line for the status line, until the next key.
    news: String,
    maximized: bool,
    disassembly_beside: bool,
    scrub_user_code_only: bool,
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
}

impl App {
    pub fn new(settings: Settings, history: History) -> App {
        App {
            settings,
            state: State::default(),
            schedule: Schedule::default(),
            history,
            screen: Rect::ZERO,
            recent: vec![Pane::Report],
            passing: None,
            lists: HashMap::new(),
            overlay: None,
            failure: None,
            news: String::new(),
            maximized: false,
            disassembly_beside: false,
            scrub_user_code_only: true,
            shows_gdb_commands: false,
            gdb_command: None,
            playing: None,
            played_from: None,
            dragging: None,
            line_to_show: None,
            moment_wanted: None,
            has_asked: false,
            has_zoomed: false,
        }
    }

    pub fn handle(&mut self, event: Event) -> Option<Effect> {
        match (event, &mut self.overlay) {
            (Event::Key(key), _) => return self.press(key),
            (Event::Mouse(mouse), _) => self.point(mouse),
            (Event::Resize(width, height), _) => self.screen = Rect::new(0, 0, width, height),
            (Event::Paste(text), Some(Overlay::Prompt(prompt))) => {
                prompt.paste(&text);
                self.suggest();
            }
            _ => {}
        }
        None
    }

    fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        self.news.clear();
        self.gdb_command = None;
        let had_failure = self.failure.take().is_some();
        if let Some(Overlay::Prompt(_)) = self.overlay {
            // Esc and the next key, typed quickly, arrive as that key with Alt. Readline's own Alt keys stay.
            let is_editing = matches!(key.code, KeyCode::Char('b' | 'd' | 'f') | KeyCode::Backspace);
            if is_editing || !key.modifiers.contains(KeyModifiers::ALT) {
                return self.type_in_prompt(key);
            }
        }
        let action = match self.settings.keymap.action(key) {
            Some(action) => action,
            None if key == KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL) => {
                if !self.schedule.is_working_for_user() {
                    return self.act(Action::Quit);
                }
                self.playing = None;
                self.schedule.cancel();
                return None;
            }
            None if key.modifiers.contains(KeyModifiers::ALT) => {
                self.press(KeyCode::Esc.into());
                return self.press(KeyEvent::new(key.code, key.modifiers - KeyModifiers::ALT));
            }
            None => {
                if let KeyCode::Char(digit @ '1'..='9') = key.code {
                    self.go_to_moment(digit as usize - '1' as usize);
                }
                return None;
            }
        };
        if had_failure && action == Action::Cancel {
            return None;
        }
        self.act(action)
    }

    fn focus(&self) -> Pane {
        self.recent[0]
    }

    fn raise(&mut self, pane: Pane) {
        self.recent.retain(|&other| other != pane);
        self.recent.insert(0, pane);
    }

    /// All but the status line.
    fn frame(&self) -> Rect {
        Rect { height: self.screen.height.saturating_sub(1), ..self.screen }
    }

    fn slots(&self) -> Vec<Slot> {
        let state = &self.state;
        let needs = Needs {
            moments: state.moments.len().clamp(3, 9) as u16,
            threads: state.run.overview.turns.len().min(64) as u16,
            heap_matters: state.guilty_allocation().is_some(),
            has_past: !state.lacks_past(),
            lesson_rows: state.course.as_ref().map(|course| lesson::height(course, self.screen.width)),
            is_report_withheld: matches!(state.verdict, Verdict::Withheld),
            has_answer: state.answer.is_some(),
            disassembly_beside: self.disassembly_beside,
            maximized: self.maximized,
            recent: &self.recent,
        };
        layout::arrange(self.frame(), &needs)
    }

    /// The room inside a pane, which is empty if it does not show.
    fn area_of(&self, pane: Pane) -> Rect {
        self.slots().iter().find(|slot| slot.shown == pane).map_or(Rect::ZERO, Slot::inner)
    }

    fn view(&self, pane: Pane) -> View<'_> {
        let (theme, keymap) = (self.settings.theme(), &self.settings.keymap);
        View { state: &self.state, theme, keymap, area: self.area_of(pane) }
    }

    fn list(&mut self, pane: Pane) -> &mut ListState {
        self.lists.entry(pane.content(&self.state)).or_default()
    }

    fn selected_index(&self, pane: Pane) -> usize {
        self.lists.get(&pane.content(&self.state)).map_or(0, |list| list.selected)
    }

    fn selected_row(&self, pane: Pane) -> Option<Row> {
        let view = self.view(pane);
        let rows = pane.content(&self.state).rows(&view);
        rows.get(self.selected_index(pane).min(rows.len.saturating_sub(1)))
    }

    fn move_selection(&mut self, pane: Pane, rows: isize) {
        let len = pane.content(&self.state).rows(&self.view(pane)).len;
        self.list(pane).move_by(rows, len);
    }
}
