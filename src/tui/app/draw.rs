//! Draws one frame.

use raconteur_session::Direction;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{App, Overlay};
use crate::tui::chrome;
use crate::tui::jobs::Job;
use crate::tui::overlays::help;
use crate::tui::panes::{LIVE_HINTS, Pane, View};
use crate::tui::settings::keymap::Action;

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        self.screen = buffer.area;
        self.state.known_so_far = self.schedule.known_so_far();
        let (frame, focus) = (self.frame(), self.focus());
        let mut slots = self.slots();
        slots.retain(|slot| !slot.inner().is_empty());
        let (state, theme) = (&self.state, self.settings.theme());

        buffer.set_style(self.screen, theme.text);
        chrome::borders(&slots, focus, theme, buffer);
        for slot in &slots {
            let view = View { state, theme, keymap: &self.settings.keymap, area: slot.inner() };
            let content = slot.shown.content(state);
            let hidden =
                content.draw(&view, self.lists.entry(content).or_default(), slot.shown == focus, buffer);
            chrome::title(slot, &slot.shown.caption(&view), focus, theme, buffer);
            chrome::more(slot, hidden, theme, buffer);
        }
        chrome::hints(frame, &self.hints(), 2, theme, buffer);
        let (news, style) = self.headline();
        let last_row = Rect { y: frame.bottom(), height: 1, ..frame }.intersection(self.screen);
        chrome::status(last_row, state, &news, style, theme, buffer);

        match (&mut self.overlay, &self.failure) {
            (Some(Overlay::Help { scroll }), _) => help::draw(frame, scroll, &self.settings, buffer),
            (Some(Overlay::Prompt(prompt)), _) => prompt.draw(frame, theme, buffer),
            (None, Some(failure)) => failure.draw(frame, theme, buffer),
            (None, None) => {}
        }
    }

    fn hints(&self) -> Vec<(String, &'static str)> {
        let keys = |actions: &[Action]| {
            let labels: Vec<String> =
                actions.iter().map(|&action| self.settings.keymap.label(action)).collect();
            labels.join("/")
        };
        let mut hints = Vec::new();
        match self.state.moments.len().min(9) {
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
        hints.extend(live.chain(of_pane).chain(&last).map(|&(actions, what)| (keys(actions), what)));
        hints
    }

    /// What the status line says on its right.
    fn headline(&self) -> (String, Style) {
        let (theme, keymap) = (self.settings.theme(), &self.settings.keymap);
        if let Some(running) = self.schedule.foremost() {
            let (job, elapsed, fraction) =
                (&running.job, running.since.elapsed(), running.progress.fraction());
            let share = fraction.map(|fraction| format!(" {:.0}%", fraction * 100.0)).unwrap_or_default();
            let (key, effect) = match job {
                _ if job.is_essential() => (Action::Quit, "quits"),
                Job::Request(_) if self.state.run.is_live => (Action::Cancel, "interrupts"),
                _ if running.keeps_what_it_has() => (Action::Cancel, "stops here"),
                _ => (Action::Cancel, "cancels"),
            };
            let activity = running.progress.pass().unwrap_or_else(|| job.activity().into());
            let (spinner, key) = (chrome::spinner(elapsed), keymap.label(key));
            return (format!("{spinner} {activity}{share} · {key} {effect}"), theme.warning);
        }
        match self.playing {
            Some(Direction::Forward) => {
                (format!("▶ playing · {} pauses", keymap.label(Action::Play)), theme.success)
            }
            Some(Direction::Backward) => {
                (format!("◀ playing · {} pauses", keymap.label(Action::Play)), theme.success)
            }
            None => match &self.gdb_command {
                Some(command) => (format!("(gdb) {command}"), theme.accent),
                None => (self.news.clone(), theme.text),
            },
        }
    }
}
