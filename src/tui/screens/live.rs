//! A live process: under gdb until the user asks for a recording, and then under the recorder.

use std::time::Instant;

use crossterm::event::Event;
use raconteur_core::model::Progress;
use raconteur_core::trace::Trace;
use raconteur_session::recording::{self, RecordOptions, Recording};
use raconteur_session::{ReleasedProcess, Session, SessionOptions};
use ratatui::text::Line;

use super::debugger::debug;
use super::page::page;
use super::recorder::recording_status;
use crate::pairing::Export;
use crate::tui::app::App;
use crate::tui::appearance::text;
use crate::tui::chrome::BEAT;
use crate::tui::error::UiError;
use crate::tui::frontend::Frontend;
use crate::tui::jobs::Update;
use crate::tui::panes::list::draw_lines;
use crate::tui::settings::keymap::{Action, KeyHint};
use crate::tui::settings::keys::CTRL_C;
use crate::tui::view_model::ErrorNotice;
use crate::tui::worker::SessionSource;

const WHAT_HAPPENS: &str = "The process runs on while it is recorded. When you stop, it is let go, and the recording opens \
    at its end. If the process crashes first, it opens at the crash.";
const HINTS: [KeyHint; 2] =
    [(&[Action::Cancel], "stop and open the recording"), (&[Action::Quit], "let go and quit")];

/// Debugs a target that has no past. If the user records it, the debugger goes on with the trace.
pub async fn debug_live(
    mut frontend: Frontend,
    new_app: impl Fn() -> App,
    mut session: Box<Session>,
    (record, options): (RecordOptions, SessionOptions),
    export: Option<Export>,
) -> Result<(), UiError> {
    let mut app = new_app();
    loop {
        let Some(process) = debug(&mut frontend, app, SessionSource::Open(session), export.clone()).await?
        else {
            return Ok(());
        };
        let pid = process.pid;
        app = new_app();
        match record_live(&mut frontend, process, record.clone()).await {
            Ok(None) => return Ok(()),
            Ok(Some(Recording { path, notices, .. })) => {
                app.apply(Update::Said(notices.join(" ")));
                let options = Box::new(options);
                return debug(frontend, app, SessionSource::Trace(Trace::open(&path)?, options), export)
                    .await
                    .map(drop);
            }
            Err(UiError::Recording(refusal)) => {
                let Ok(again) = Session::attach(pid, options.clone()).await else {
                    return Err(refusal.into());
                };
                app.apply(Update::Failed(ErrorNotice::new("recording", refusal)));
                session = Box::new(again);
            }
            Err(other) => return Err(other),
        }
    }
}

/// `None` if the user has quit. The recorder has let go by the time that this returns, however it does.
async fn record_live(
    frontend: &mut Frontend,
    process: ReleasedProcess,
    options: RecordOptions,
) -> Result<Option<Recording>, UiError> {
    let (pid, progress) = (process.pid, Progress::default());
    let (shared, options) = (progress.clone(), RecordOptions { tell: None, ..options });
    let mut recorder = tokio::task::spawn_blocking(move || recording::attach(pid, &options, &shared));
    tokio::select! {
        recorded = &mut recorder => Ok(Some(recorded.map_err(|_| UiError::Panicked)??)),
        left = attend(frontend, process, &progress) => {
            progress.cancel();
            let _ = recorder.await;
            left.map(|()| None)
        }
    }
}

/// Shows that the process is being recorded, until something says to leave.
async fn attend(
    frontend: &mut Frontend,
    process: ReleasedProcess,
    progress: &Progress,
) -> Result<(), UiError> {
    let (pid, mut waiting, mut started) = (process.pid, Some(process), Instant::now());
    loop {
        let news = progress.known();
        // The recorder has it, so it may go on.
        if waiting.take_if(|_| !news.is_empty()).is_some() {
            started = Instant::now();
        }
        frontend.draw(|buffer, settings| {
            let theme = settings.theme();
            let status = recording_status(
                if waiting.is_some() { "attaching" } else { "recording" },
                progress,
                started,
                theme,
            );
            let area = page(&format!("process {pid}"), &settings.keymap.hints(&HINTS), status, theme, buffer);
            let words = text::wrap(WHAT_HAPPENS, area.width.into());
            draw_lines(&Vec::from_iter(words.into_iter().map(Line::from)), area, buffer);
        })?;
        let Ok(input) = tokio::time::timeout(BEAT / 2, frontend.input()).await else { continue };
        let Event::Key(key) = input? else { continue };
        match frontend.settings.keymap.action(key) {
            Some(Action::Quit) => return Ok(()),
            Some(Action::Cancel | Action::Record) => progress.cancel(),
            _ if key == CTRL_C => progress.cancel(),
            _ => {}
        }
    }
}
