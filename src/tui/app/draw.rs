//! Draws one frame.

use std::time::SystemTime;

use raconteur_session::Direction;
use ratatui::buffer::Buffer;
use ratatui::style::Style;

use super::{App, Overlay};
use crate::tui::jobs::UiJob;
use crate::tui::overlays::popup::draw_failure;
use crate::tui::overlays::{help, pane_menu};
use crate::tui::panes::{LIVE_HINTS, Pane, PaneView, RACE_HINTS};
use crate::tui::settings::keymap::Action;
use crate::tui::{chrome, layout};

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        self.screen = buffer.area;
        self.look_in_on_investigation();
        let ((frame, last_row), focus) = (layout::split_off_status(self.screen), self.focus());
        let mut slots = self.slots();
        slots.retain(|slot| !slot.inner().is_empty());
        let (state, theme) = (&self.state, self.settings.theme());

        buffer.set_style(self.screen, theme.text);
        chrome::borders(&slots, focus, theme, buffer);
        for slot in &slots {
            let content = slot.shown.content(state);
            let list = self.lists.entry(content).or_default();
            let selected = (slot.shown == focus).then_some(list.selected);
            let view = PaneView { state, theme, keymap: &self.settings.keymap, area: slot.inner(), selected };
            let hidden = content.draw(&view, list, buffer);
            chrome::title(slot, &slot.shown.caption(&view), focus, theme, buffer);
            chrome::more(slot, hidden, theme, buffer);
        }
        chrome::hints(frame, &self.hints(), 2, theme, buffer);
        let (message, style) = self.status_message();
        chrome::status(last_row, state, &message, style, theme, buffer);

        match (&mut self.overlay, &self.failure) {
            (Some(Overlay::Help { scroll }), _) => help::draw(frame, scroll, &self.settings, buffer),
            (Some(Overlay::Prompt(prompt)), _) => prompt.draw(frame, theme, buffer),
            (Some(Overlay::PaneMenu), _) => pane_menu::draw(frame, state, &self.settings, buffer),
            (None, Some(failure)) => draw_failure(failure, frame, theme, buffer),
            (None, None) => {}
        }
    }

    fn hints(&self) -> Vec<(String, &'static str)> {
        let mut hints = Vec::new();
        let state = &self.state;
        match if state.moments.is_empty() { state.races.len() } else { state.moments.len() }.min(9) {
            _ if self.focus() != Pane::Report => {}
            0 => {}
            1 => hints.push(("1".into(), "go to it")),
            count => hints.push((format!("1-{count}"), "go to")),
        }
        let last = [(&[Action::Help][..], "help"), (&[Action::Quit][..], "quit")];
        let of_pane = self.focus().content(&self.state).hints().iter();
        let of_pane =
            of_pane.filter(|(actions, _)| actions.iter().all(|&action| self.refusal(action).is_none()));
        let live = LIVE_HINTS.iter().filter(|_| self.state.run.is_live);
        let is_about_race = matches!(self.focus(), Pane::Report | Pane::Race | Pane::Source | Pane::Timeline);
        let applies = [state.race().is_some(), state.races.len() > usize::from(state.race().is_some())];
        let racing = RACE_HINTS.iter().zip(applies).filter(|&(_, applies)| applies && is_about_race);
        let of_pane = racing.map(|(hint, _)| hint).chain(of_pane);
        hints.extend(self.settings.keymap.hints(live.chain(of_pane).chain(&last)));
        hints
    }

    /// What the status line says on its right.
    fn status_message(&self) -> (String, Style) {
        let (theme, keymap) = (self.settings.theme(), &self.settings.keymap);
        let filling = self.state.table.as_ref().filter(|_| self.is_filling() && !self.schedule.has_request());
        if let Some(share) = filling.and_then(|table| table.status.searched) {
            let spinner = chrome::spinner(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            let key = keymap.label(Action::Cancel);
            return (
                format!("{spinner} searching the run {:.0}% · {key} stops here", share * 100.0),
                theme.warning,
            );
        }
        if let Some(running) = self.schedule.foremost() {
            let (job, elapsed, fraction) =
                (&running.job, running.since.elapsed(), running.progress.fraction());
            let share = fraction.map(|fraction| format!(" {:.0}%", fraction * 100.0)).unwrap_or_default();
            let (key, effect) = match job {
                _ if job.is_essential() => (Action::Quit, "quits"),
                UiJob::Request(_) if self.state.run.is_live => (Action::Cancel, "interrupts"),
                _ if running.keeps_what_it_has() => (Action::Cancel, "stops here"),
                _ => (Action::Cancel, "cancels"),
            };
            let activity = running.progress.pass().unwrap_or_else(|| job.activity().into());
            let (spinner, key) = (chrome::spinner(elapsed), keymap.label(key));
            return (format!("{spinner} {activity}{share} · {key} {effect}"), theme.warning);
        }
        match (self.playing, &self.gdb_command) {
            (Some(direction), _) => {
                let arrow = if direction == Direction::Forward { '▶' } else { '◀' };
                (format!("{arrow} playing · {} pauses", keymap.label(Action::Play)), theme.success)
            }
            (None, Some(command)) => (format!("(gdb) {command}"), theme.accent),
            (None, None) => (self.message.clone(), theme.text),
        }
    }
}
