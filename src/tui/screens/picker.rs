//! The first screen when there is no target: recent traces, and the demos.

use std::path::PathBuf;

use crossterm::event::{Event, MouseButton, MouseEventKind};
use indicatif::HumanDuration;
use raconteur_session::Target;
use raconteur_session::recording::{self, RecordingError, RunOutcome, Store, StoredTrace};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::page::page;
use crate::demo::{DEMOS, Demo};
use crate::tui::appearance::text;
use crate::tui::appearance::theme::Theme;
use crate::tui::error::UiError;
use crate::tui::frontend::Frontend;
use crate::tui::overlays::popup::draw_failure;
use crate::tui::panes::list::{ListRow, ListState, draw_lines};
use crate::tui::settings::UiSettings;
use crate::tui::settings::keymap::{Action, KeyHint};
use crate::tui::settings::keys::CTRL_C;
use crate::tui::view_model::ErrorNotice;

const HINTS: &[KeyHint] =
    &[(&[Action::Up, Action::Down], "choose"), (&[Action::Open], "open"), (&[Action::Quit], "quit")];
const STATUS: &str = " Your own: raconteur ./program -- its arguments · Lessons: raconteur learn";
const RECENT: usize = 8;

#[derive(Clone)]
enum Pickable {
    Trace(PathBuf),
    Demo(Demo),
}

#[derive(Clone)]
struct Choice {
    source: Pickable,
    name: String,
    about: String,
}

#[derive(Default)]
struct Picker {
    choices: Vec<Choice>,
    list: ListState,
    failure: Option<ErrorNotice>,
}

/// The user's choice, or nothing if they quit.
pub async fn pick(frontend: &mut Frontend) -> Result<Option<Target>, UiError> {
    let traces = Store::locate().map(|store| store.traces()).unwrap_or_default();
    let demos = DEMOS.map(|demo| Choice {
        source: Pickable::Demo(demo),
        name: demo.name.into(),
        about: demo.description.into(),
    });
    let choices = traces.into_iter().filter_map(recent).take(RECENT).chain(demos).collect();
    let mut picker = Picker { choices, ..Picker::default() };
    loop {
        frontend.draw(|buffer, settings| picker.draw(STATUS, buffer, settings))?;
        let action = match frontend.input().await? {
            Event::Key(key) if key == CTRL_C => Some(Action::Quit),
            Event::Key(key) => frontend.settings.keymap.action(key),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::Down(MouseButton::Left) => {
                picker.list.row_on_line(mouse.row).map(|row| picker.list.select(row)).and(Some(Action::Open))
            }
            _ => continue,
        };
        picker.failure = None;
        let len = picker.choices.len();
        match action {
            Some(Action::Up) => picker.list.move_by(-1, len),
            Some(Action::Down) => picker.list.move_by(1, len),
            Some(Action::Top | Action::Start | Action::PageUp) => picker.list.select(0),
            Some(Action::Bottom | Action::End | Action::PageDown) => picker.list.select(len - 1),
            Some(Action::Suspend) => frontend.terminal.suspend()?,
            Some(Action::Quit | Action::Cancel) => return Ok(None),
            Some(Action::Open) => {
                let Choice { source, name, .. } = picker.choices[picker.list.selected].clone();
                let status = format!(" Preparing {}…", text::clean(&name));
                frontend.draw(|buffer, settings| picker.draw(&status, buffer, settings))?;
                match tokio::task::spawn_blocking(|| prepare(source)).await.map_err(|_| UiError::Panicked)? {
                    Ok(target) => return Ok(Some(target)),
                    Err(error) => picker.failure = Some(ErrorNotice::new(&name, error)),
                }
            }
            _ => {}
        }
    }
}

fn prepare(source: Pickable) -> Result<Target, RecordingError> {
    match source {
        Pickable::Trace(path) => Target::open_trace(&path).map(Target::Trace),
        Pickable::Demo(demo) => demo.build().map(Target::Program),
    }
}

fn recent(trace: StoredTrace) -> Option<Choice> {
    let summary = trace.summary.ok()?;
    let mut argv = summary.invocation.argv.clone();
    *argv.first_mut()? = summary.invocation.program.file_name()?.as_encoded_bytes().into();
    let command = recording::command_line(&argv);
    let age = HumanDuration(summary.invocation.age());
    let about = format!("{age} ago, {}: {command}", RunOutcome(&summary.ending?));
    let name = trace.path.file_name()?.to_string_lossy().into_owned();
    Some(Choice { source: Pickable::Trace(trace.path), name, about })
}

impl Picker {
    fn draw(&mut self, status: &str, buffer: &mut Buffer, settings: &UiSettings) {
        let (theme, hints) = (settings.theme(), settings.keymap.hints(HINTS));
        let inner = page("raconteur", &hints, Line::styled(status, theme.dim), theme, buffer);
        let motto = "Records a crash, tells its cause, and moves through it both ways in time.";
        draw_lines(&[Line::from(text::cut(motto, inner.width.into()))], inner, buffer);

        let area = Rect { y: inner.y + 2, height: inner.height.saturating_sub(2), ..inner };
        let rows: Vec<ListRow> =
            (0..self.choices.len()).map(|index| self.row(index, area.width.into(), theme)).collect();
        self.list.draw(&rows.into(), area, buffer, theme, true);
        if let Some(failure) = &self.failure {
            draw_failure(failure, inner, theme, buffer);
        }
    }

    fn row(&self, index: usize, width: usize, theme: &Theme) -> ListRow {
        let heading =
            |choice: &Choice| if let Pickable::Trace(_) = choice.source { "Recent traces" } else { "Demos" };
        let choice = &self.choices[index];
        let title = Line::styled(heading(choice), theme.title);
        let mut lines = match index.checked_sub(1).map(|before| heading(&self.choices[before])) {
            None => vec![title],
            Some(before) if before != heading(choice) => vec![Line::default(), title],
            Some(_) => Vec::new(),
        };
        let names = self.choices.iter().map(|choice| choice.name.len()).max().unwrap_or(0).min(width / 4);
        lines.push(Line::from(vec![
            Span::styled(format!(" {}  ", text::pad(&choice.name, names)), theme.accent),
            text::cut(&choice.about, width.saturating_sub(names + 3)).into(),
        ]));
        let last = lines.len() - 1;
        ListRow::tall(lines).lit(last)
    }
}
