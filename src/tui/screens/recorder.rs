//! The screen while a program is recorded: its output as it comes, and the keyboard as its input.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use raconteur_core::model::Progress;
use raconteur_session::recording::{self, Program, RecordOptions, Recording};
use ratatui::layout::Size;
use ratatui::text::{Line, Span};

use super::console::Console;
use super::page::page;
use crate::tui::appearance::text;
use crate::tui::appearance::theme::{Theme, badge};
use crate::tui::chrome::{BEAT, spinner};
use crate::tui::error::UiError;
use crate::tui::frontend::Frontend;
use crate::tui::settings::keymap::Action;
use crate::tui::settings::keys::CTRL_C;

const STALLED: Duration = Duration::from_secs(3);

pub async fn record(
    frontend: &mut Frontend,
    program: Program,
    options: RecordOptions,
) -> Result<Recording, UiError> {
    let (width, height) = crossterm::terminal::size()?;
    let (console, pty) = Console::open(inside(width, height))?;
    // Input that was piped to us is meant for the program.
    let stdin = io::stdin().is_terminal().then(|| pty.try_clone()).transpose()?;
    let stdio = [stdin, Some(pty.try_clone()?), Some(pty)];

    let argv: Vec<Vec<u8>> = program.argv.iter().map(|argument| argument.as_bytes().into()).collect();
    // A signal to the UI ends the UI, and the program with it.
    let options = RecordOptions { forward_signals: false, ..options };
    let progress = Progress::default();
    let shared = progress.clone();
    let mut recorder =
        tokio::task::spawn_blocking(move || recording::record(&program, &options, stdio, &shared));

    let command = recording::command_line(&argv);
    tokio::select! {
        recorded = &mut recorder => Ok(recorded.map_err(|_| UiError::Panicked)??),
        Err(error) = attend(frontend, &console, &command, &progress) => {
            // The trace is finished, and the program gone, before we are.
            progress.cancel();
            let _ = recorder.await;
            Err(error)
        }
    }
}

/// What the recorder is `doing`, unless it has been told to stop, and how far it has come.
pub fn recording_status(doing: &str, progress: &Progress, started: Instant, theme: &Theme) -> Line<'static> {
    let doing = if progress.check().is_ok() { doing } else { "stopping" };
    Line::from(vec![
        Span::styled(format!(" {} {doing} ", spinner(started.elapsed())), badge(theme.danger)),
        format!(" {} ticks in {} s", text::count(progress.done()), started.elapsed().as_secs()).into(),
    ])
}

/// The room that the frame and the status line leave.
fn inside(width: u16, height: u16) -> Size {
    Size::new(width.saturating_sub(4), height.saturating_sub(3))
}

/// Shows the console and types into it, until something says to leave.
async fn attend(
    frontend: &mut Frontend,
    console: &Console,
    command: &str,
    progress: &Progress,
) -> Result<(), UiError> {
    let started = Instant::now();
    let mut last_advance = (0, started);
    loop {
        if progress.done() != last_advance.0 {
            last_advance = (progress.done(), Instant::now());
        }
        let advice = match last_advance.1.elapsed() > STALLED {
            true => " · it is waiting: for you to type, or stuck",
            false => " · what you type goes to the program",
        };
        let stop = if console.is_full_screen() { "Ctrl-c" } else { "Esc" };
        frontend.draw(|buffer, settings| {
            let theme = settings.theme();
            let mut status = recording_status("recording", progress, started, theme);
            status.push_span(Span::styled(advice, theme.dim));
            let hints = [(stop.into(), "stop and open the recording")];
            console.draw(page(command, &hints, status, theme, buffer), buffer);
        })?;
        let Ok(input) = tokio::time::timeout(BEAT / 2, frontend.input()).await else { continue };
        // A program that has taken the whole screen gets Esc and Ctrl-Z too.
        let is_ours = !console.is_full_screen();
        let suspends = |key: KeyEvent| {
            key.modifiers.contains(KeyModifiers::CONTROL)
                && frontend.settings.keymap.action(key) == Some(Action::Suspend)
        };
        match input? {
            Event::Key(key) if key == CTRL_C || (is_ours && key.code == KeyCode::Esc) => progress.cancel(),
            Event::Key(key) if is_ours && suspends(key) => frontend.terminal.suspend()?,
            Event::Key(key) => console.press(key),
            Event::Resize(width, height) => console.resize(inside(width, height))?,
            Event::Paste(text) => console.type_text(&text),
            _ => {}
        }
    }
}
