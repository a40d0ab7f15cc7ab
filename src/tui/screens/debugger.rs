//! Joins the app to the terminal and to the worker.

use std::borrow::BorrowMut;
use std::time::Duration;

use raconteur_session::ReleasedProcess;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use crate::pairing::Export;
use crate::tui::app::{App, TerminalEffect};
use crate::tui::appearance::highlight;
use crate::tui::chrome::BEAT;
use crate::tui::error::UiError;
use crate::tui::frontend::Frontend;
use crate::tui::jobs::Update;
use crate::tui::worker::{self, SessionSource};

/// How long quitting waits for the session to close in good order.
const PATIENCE: Duration = Duration::from_secs(5);

/// A frontend that is passed by value gives the terminal back before the session closes. It gives a live
/// process that the user wants recorded.
pub async fn debug(
    mut held: impl BorrowMut<Frontend>,
    mut app: App,
    source: SessionSource,
    export: Option<Export>,
) -> Result<Option<ReleasedProcess>, UiError> {
    let frontend = held.borrow_mut();
    if matches!(source, SessionSource::Trace(..)) {
        app.restore_kept();
    }
    let (jobs, inbox) = mpsc::unbounded_channel();
    let (outbox, mut updates) = mpsc::unbounded_channel();
    let mut worker = tokio::spawn(worker::serve(source, export, inbox, outbox.clone()));
    let mut beat = tokio::time::interval(BEAT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let interact = async {
        loop {
            if !frontend.has_input() && updates.is_empty() {
                // If the worker has gone, the other branch below says why.
                if let Some(job) = app.next_job() {
                    let _ = jobs.send(job);
                }
                if let Some((path, lines, block)) = app.next_highlighting() {
                    let outbox = outbox.clone();
                    tokio::task::spawn_blocking(move || {
                        let tokens = highlight::block(&path, &lines, block);
                        outbox.send(Update::Highlighted(path, block, tokens)).is_ok()
                    });
                }
                frontend.draw(|buffer, _| app.draw(buffer))?;
            }
            tokio::select! {
                input = frontend.input() => match app.handle(input?) {
                    Some(TerminalEffect::Quit) => return Ok(None),
                    Some(TerminalEffect::Suspend) => frontend.terminal.suspend()?,
                    Some(TerminalEffect::Redraw) => frontend.terminal.forget_screen()?,
                    Some(TerminalEffect::Copy(text)) => frontend.terminal.copy(&text)?,
                    None => {}
                },
                Some(update) = updates.recv() => app.apply(update),
                _ = beat.tick(), if app.is_animated() => app.beat(),
            }
        }
    };
    let outcome = tokio::select! {
        outcome = interact => outcome,
        ended = &mut worker => return ended.map_err(|_| UiError::Panicked)?,
    };
    drop(held);
    app.abandon_job();
    drop(jobs);
    let _ = tokio::time::timeout(PATIENCE, worker).await;
    outcome
}
