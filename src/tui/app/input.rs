//! Hands each event to the prompt, the mouse or an action.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;

use super::{App, Overlay, TerminalEffect};
use crate::tui::settings::keymap::Action;
use crate::tui::settings::keys::CTRL_C;

impl App {
    pub fn handle(&mut self, event: Event) -> Option<TerminalEffect> {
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

    fn press(&mut self, key: KeyEvent) -> Option<TerminalEffect> {
        self.message.clear();
        self.gdb_command = None;
        let had_failure = self.failure.take().is_some();
        if self.overlay.take_if(|overlay| matches!(overlay, Overlay::PaneMenu)).is_some() {
            self.go_to_pane(|letter, _| key.code == KeyCode::Char(letter));
            return None;
        }
        if let Some(Overlay::Prompt(_)) = self.overlay {
            // Esc and the next key, typed quickly, arrive as that key with Alt. Readline's own Alt keys stay.
            let is_editing = matches!(key.code, KeyCode::Char('b' | 'd' | 'f') | KeyCode::Backspace);
            if is_editing || !key.modifiers.contains(KeyModifiers::ALT) {
                return self.type_in_prompt(key);
            }
        }
        let action = match self.settings.keymap.action(key) {
            Some(action) => action,
            None if key == CTRL_C => {
                if !self.stop_filling_table() && !self.schedule.is_working_for_user() {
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
}
