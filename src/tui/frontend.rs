//! What every screen shares: the terminal, the settings, and one stream of input.

use std::io;

use crossterm::event::{Event, KeyEventKind, MouseEventKind};
use ratatui::buffer::Buffer;
use tokio::sync::mpsc;

use super::appearance::filter;
use super::settings::UiSettings;
use super::terminal::Terminal;
use crate::interruptions::Interruptions;
use crate::tui::error::UiError;

pub struct Frontend {
    pub terminal: Terminal,
    pub settings: UiSettings,
    inputs: mpsc::UnboundedReceiver<Result<Event, UiError>>,
}

impl Frontend {
    pub fn start(settings: UiSettings) -> io::Result<Frontend> {
        let (sender, inputs) = mpsc::unbounded_channel();
        let (mut interruptions, signalled) = (Interruptions::new()?, sender.clone());
        tokio::spawn(async move {
            // Once the screen is gone, a signal takes its usual course again.
            while let Some(signal) = tokio::select! {
                signal = interruptions.next() => Some(signal),
                () = signalled.closed() => None,
            } {
                let _ = signalled.send(Err(UiError::Signalled(signal)));
            }
        });
        let terminal = Terminal::take(settings.mouse)?;
        // A thread that blocks in the kernel costs nothing while idle, and ends with the process.
        std::thread::spawn(move || {
            loop {
                let input = crossterm::event::read();
                let has_failed = input.is_err();
                let is_noise = input.as_ref().is_ok_and(is_noise);
                if (!is_noise && sender.send(input.map_err(UiError::from)).is_err()) || has_failed {
                    break;
                }
            }
        });
        Ok(Frontend { terminal, settings, inputs })
    }

    /// The next event. It fails when a signal or a closed terminal says to leave.
    pub async fn input(&mut self) -> Result<Event, UiError> {
        self.inputs.recv().await.unwrap_or(Err(UiError::Signalled(libc::SIGHUP)))
    }

    /// Whether events are waiting, so that a frame drawn now would be out of date at once.
    pub fn has_input(&self) -> bool {
        !self.inputs.is_empty()
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer, &UiSettings)) -> Result<(), UiError> {
        if !self.terminal.is_ours() {
            return Err(UiError::Panicked);
        }
        Ok(self.terminal.draw(|buffer| {
            paint(buffer, &self.settings);
            filter::apply(buffer, self.settings.capabilities);
        })?)
    }
}

fn is_noise(event: &Event) -> bool {
    match event {
        Event::Key(key) => key.kind == KeyEventKind::Release,
        Event::Mouse(mouse) => mouse.kind == MouseEventKind::Moved,
        _ => false,
    }
}
