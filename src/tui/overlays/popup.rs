//! A frame on top of the panes, and the one that shows a failure.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use crate::tui::appearance::text;
use crate::tui::appearance::theme::Theme;
use crate::tui::panes::list::draw_lines;
use crate::tui::view_model::ErrorNotice;

/// Clears `area`, frames it with `title` above and `keys` below, and returns the room inside.
pub fn popup(area: Rect, title: &str, keys: &str, style: Style, theme: &Theme, buffer: &mut Buffer) -> Rect {
    let spaced = |words: &str| if words.is_empty() { String::new() } else { format!(" {words} ") };
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(style)
        .style(theme.text)
        .padding(Padding::horizontal(1))
        .title(Line::from(vec!["─".into(), Span::styled(spaced(&text::clean(title)), style.bold())]))
        .title_bottom(Line::from(vec!["─".into(), Span::styled(spaced(keys), theme.dim)]));
    let inner = block.inner(area);
    Clear.render(area, buffer);
    block.render(area, buffer);
    inner
}

/// The lowest part of `area` that holds a frame around `rows`.
pub fn along_bottom(area: Rect, rows: usize) -> Rect {
    let height = (rows + 2).min(usize::from(area.height)) as u16;
    Rect { y: area.bottom() - height, height, ..area }
}

/// It appears where the prompt does.
pub fn draw_failure(failure: &ErrorNotice, area: Rect, theme: &Theme, buffer: &mut Buffer) {
    let wrapped = text::wrap(&failure.why, usize::from(area.width).saturating_sub(4));
    let lines: Vec<Line> = wrapped.into_iter().take(8).map(Line::from).collect();
    let title = format!("✗ {}", failure.what);
    let inner = popup(along_bottom(area, lines.len()), &title, "", theme.danger, theme, buffer);
    draw_lines(&lines, inner, buffer);
}
