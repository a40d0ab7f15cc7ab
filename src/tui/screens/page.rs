//! The layout of the screens that have no panes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Widget;

use crate::tui::appearance::theme::Theme;
use crate::tui::overlays::popup::popup;
use crate::tui::{chrome, layout};

/// Draws one frame over a status line, and returns the room inside it.
pub fn page(title: &str, hints: &[(String, &str)], status: Line, theme: &Theme, buffer: &mut Buffer) -> Rect {
    let (frame, last_row) = layout::split_off_status(buffer.area);
    buffer.set_style(buffer.area, theme.text);
    let inner = popup(frame, title, "", theme.focus, theme, buffer);
    chrome::hints(frame, hints, 1, theme, buffer);
    status.render(last_row, buffer);
    inner
}
