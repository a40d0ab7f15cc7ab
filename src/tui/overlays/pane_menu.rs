//! The letters that go to each pane.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::popup::{along_bottom, popup};
use crate::tui::appearance::text;
use crate::tui::panes::PANE_KEYS;
use crate::tui::panes::list::draw_lines;
use crate::tui::settings::UiSettings;
use crate::tui::state::UiState;

const ENTRY_WIDTH: usize = 15;

pub fn draw(area: Rect, state: &UiState, settings: &UiSettings, buffer: &mut Buffer) {
    let theme = settings.theme();
    let mut entries = Vec::new();
    for (pane, letter, action) in PANE_KEYS {
        let name = format!(" {} ", pane.name());
        let key = action.map(|action| settings.keymap.label(action)).unwrap_or_default();
        let key = text::pad(&key, ENTRY_WIDTH.saturating_sub(name.len() + 1));
        entries.push([
            Span::styled(letter.to_string(), theme.accent).bold(),
            Span::styled(name, if pane.exists(state) { Style::new() } else { theme.dim }),
            Span::styled(key, theme.dim),
        ]);
    }
    let in_a_row = (usize::from(area.width).saturating_sub(4) / ENTRY_WIDTH).max(1);
    let lines: Vec<Line> = entries.chunks(in_a_row).map(|row| row.concat().into()).collect();
    let inner =
        popup(along_bottom(area, lines.len()), "Go to a pane", "Esc close", theme.focus, theme, buffer);
    draw_lines(&lines, inner, buffer);
}
