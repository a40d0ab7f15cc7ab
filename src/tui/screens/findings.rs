//! The bugs of a store: a ranked list over the story of the selected one.

use std::path::PathBuf;

use crossterm::event::{Event, MouseButton, MouseEventKind};
use raconteur_core::model::SeverityLevel;
use raconteur_core::prose::count;
use raconteur_core::trace::Trace;
use raconteur_session::SessionOptions;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::debugger;
use super::page::page;
use crate::triage::{self, Presence, Status, TriagedBug, render};
use crate::tui::app::App;
use crate::tui::appearance::text;
use crate::tui::appearance::theme::Theme;
use crate::tui::error::UiError;
use crate::tui::frontend::Frontend;
use crate::tui::overlays::history::PromptHistory;
use crate::tui::overlays::popup::draw_failure;
use crate::tui::panes::list::{ListRow, ListRows, ListState, draw_lines};
use crate::tui::settings::UiSettings;
use crate::tui::settings::keymap::{Action, KeyHint};
use crate::tui::settings::keys::CTRL_C;
use crate::tui::view_model::ErrorNotice;
use crate::tui::worker::SessionSource;

const HINTS: &[KeyHint] = &[
    (&[Action::Up, Action::Down], "choose"),
    (&[Action::Open], "open the recording"),
    (&[Action::Mark], "status"),
    (&[Action::Copy], "copy"),
    (&[Action::Quit], "quit"),
];
const PAGE: isize = 10;
/// The columns of [`render::row`] that get a colour, that give way, and that a narrow screen leaves out.
const SEVERITY: usize = 1;
const CAUSE: usize = 3;
const OPTIONAL: [usize; 2] = [5, 6];
const NARROW: usize = 100;
const LABEL_WIDTH: usize = 10;

struct Browser {
    db: PathBuf,
    bugs: Vec<TriagedBug>,
    list: ListState,
    failure: Option<ErrorNotice>,
}

/// There must be at least one bug. Quitting a recording comes back to the list.
pub async fn browse(
    mut frontend: Frontend,
    db: PathBuf,
    bugs: Vec<TriagedBug>,
    options: SessionOptions,
) -> Result<(), UiError> {
    let mut browser = Browser { db, bugs, list: ListState::default(), failure: None };
    while let Some(trace) = browser.choose(&mut frontend).await? {
        let app = App::new(frontend.settings.clone(), PromptHistory::load());
        let options = browser.selected().session_options(options.clone());
        match debugger::debug(&mut frontend, app, SessionSource::Trace(trace, options.into()), None).await {
            Err(error @ (UiError::Session(_) | UiError::Trace(_))) => browser.fail("open", error),
            other => drop(other?),
        }
    }
    Ok(())
}

impl Browser {
    fn fail(&mut self, what: &str, why: impl ToString) {
        self.failure = Some(ErrorNotice::new(what, why));
    }

    /// The recording that the user opens, or nothing if they quit.
    async fn choose(&mut self, frontend: &mut Frontend) -> Result<Option<Trace>, UiError> {
        loop {
            frontend.draw(|buffer, settings| self.draw(buffer, settings))?;
            let action = match frontend.input().await? {
                Event::Key(key) if key == CTRL_C => Some(Action::Quit),
                Event::Key(key) => frontend.settings.keymap.action(key),
                Event::Mouse(mouse) => match (mouse.kind, self.list.row_on_line(mouse.row)) {
                    (MouseEventKind::ScrollUp, _) => Some(Action::Up),
                    (MouseEventKind::ScrollDown, _) => Some(Action::Down),
                    (MouseEventKind::Down(MouseButton::Left), Some(row)) => {
                        (std::mem::replace(&mut self.list.selected, row) == row).then_some(Action::Open)
                    }
                    _ => continue,
                },
                _ => continue,
            };
            let (had_failure, len) = (self.failure.take().is_some(), self.bugs.len());
            match action {
                Some(Action::Up) => self.list.move_by(-1, len),
                Some(Action::Down) => self.list.move_by(1, len),
                Some(Action::PageUp) => self.list.move_by(-PAGE, len),
                Some(Action::PageDown) => self.list.move_by(PAGE, len),
                Some(Action::Top | Action::Start) => self.list.select(0),
                Some(Action::Bottom | Action::End) => self.list.select(len - 1),
                Some(Action::Mark) => self.next_status(),
                Some(Action::Copy) => frontend.terminal.copy(&render::details(self.selected()))?,
                Some(Action::Suspend) => frontend.terminal.suspend()?,
                Some(Action::Cancel) if had_failure => {}
                Some(Action::Quit | Action::Cancel) => return Ok(None),
                Some(Action::Open) => match self.selected().trace.as_deref().map(Trace::open) {
                    Some(Ok(trace)) => return Ok(Some(trace)),
                    Some(Err(error)) => self.fail("open", error),
                    None => self.fail("open", "This bug has no recording. Triage an input that shows it, with --redo if it had one."),
                },
                _ => {}
            }
        }
    }

    fn selected(&self) -> &TriagedBug {
        &self.bugs[self.list.selected]
    }

    /// The row stays where it is, though the status may change its rank.
    fn next_status(&mut self) {
        let next = match self.selected().status {
            Status::New => Status::Confirmed,
            Status::Confirmed => Status::Fixed,
            Status::Fixed => Status::Ignored,
            Status::Ignored => Status::New,
        };
        match triage::annotate(&self.db, &self.selected().dedup_key, Some(next), None) {
            Ok(bug) => self.bugs[self.list.selected].status = bug.status,
            Err(error) => self.fail("status", error),
        }
    }

    fn draw(&mut self, buffer: &mut Buffer, settings: &UiSettings) {
        let (theme, hints) = (settings.theme(), settings.keymap.hints(HINTS));
        let status = format!(" {} in {}", count(self.bugs.len() as u64, "bug"), self.db.display());
        let inner = page("Findings", &hints, Line::styled(text::clean(&status), theme.dim), theme, buffer);
        let rows = self.bugs.len().min(usize::from(inner.height / 3).max(1)) as u16;
        let parts =
            [Constraint::Length(1), Constraint::Length(rows), Constraint::Length(1), Constraint::Fill(1)];
        let [heading, list, _, story] = Layout::vertical(parts).areas(inner);

        let cells: Vec<_> = self.bugs.iter().map(render::row).collect();
        let headings = render::HEADINGS.map(String::from);
        let widths = widths(cells.iter().chain([&headings]), inner.width.into());
        draw_lines(&[Line::from(spans(&headings, widths)).style(theme.title)], heading, buffer);
        let row = |index: usize| {
            let (bug, mut spans) = (&self.bugs[index], spans(&cells[index], widths));
            if bug.presence != Presence::Present || bug.status == Status::Ignored {
                return ListRow::new(Line::from(spans).style(theme.dim));
            }
            spans[SEVERITY].style =
                if bug.severity.level >= SeverityLevel::High { theme.danger } else { theme.warning };
            ListRow::new(spans)
        };
        self.list.draw(&ListRows::new(cells.len(), row), list, buffer, theme, true);
        draw_lines(&story_of(self.selected(), story, theme), story, buffer);
        if let Some(failure) = &self.failure {
            draw_failure(failure, inner, theme, buffer);
        }
    }
}

fn widths<'a>(rows: impl Iterator<Item = &'a [String; 8]> + Clone, room: usize) -> [usize; 8] {
    let widest = |column: usize| rows.clone().map(|row| row[column].width()).max().unwrap_or(0);
    let is_left_out = |column| room < NARROW && OPTIONAL.contains(&column);
    let mut widths = std::array::from_fn(|column| if is_left_out(column) { 0 } else { widest(column) + 2 });
    let excess = widths.iter().sum::<usize>().saturating_sub(room);
    widths[CAUSE] = widths[CAUSE].saturating_sub(excess).max(widths[CAUSE].min(room / 4));
    widths
}

fn spans(cells: &[String; 8], widths: [usize; 8]) -> Vec<Span<'static>> {
    let span =
        |(cell, width): (&String, usize)| text::pad(&text::cut(cell, width.saturating_sub(2)), width).into();
    cells.iter().zip(widths).map(span).collect()
}

fn story_of(bug: &TriagedBug, area: Rect, theme: &Theme) -> Vec<Line<'static>> {
    let width = usize::from(area.width);
    let mut lines: Vec<_> = text::wrap(&bug.summary, width).into_iter().map(Line::from).collect();
    lines.push(Line::default());
    for (mut label, value) in render::facts(bug) {
        for part in text::wrap(&value, width.saturating_sub(LABEL_WIDTH)) {
            let label = Span::styled(text::pad(std::mem::take(&mut label), LABEL_WIDTH), theme.accent);
            lines.push(Line::from(vec![label, part.into()]));
        }
    }
    lines
}
