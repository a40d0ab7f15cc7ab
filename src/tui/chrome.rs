//! What surrounds the panes: borders, tabs, key hints and the status line.

use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Widget};
use unicode_width::UnicodeWidthStr;

use super::appearance::text;
use super::appearance::theme::{Theme, badge};
use super::layout::PaneSlot;
use super::panes::Pane;
use super::state::UiState;
use super::view_model::Agent;

/// How often a spinner turns, and so how often a busy screen is drawn.
pub const BEAT: Duration = Duration::from_millis(100);

pub fn spinner(elapsed: Duration) -> char {
    ['◐', '◓', '◑', '◒'][(elapsed.as_millis() / BEAT.as_millis() / 2 % 4) as usize]
}

pub fn borders(slots: &[PaneSlot], focus: Pane, theme: &Theme, buffer: &mut Buffer) {
    let plain = theme.text.patch(theme.border);
    let lit = theme.text.remove_modifier(theme.border.add_modifier).patch(theme.focus);
    let block = Block::bordered().border_type(BorderType::Rounded).merge_borders(MergeStrategy::Fuzzy);
    for (is_focused, style) in [(false, plain), (true, lit)] {
        for slot in slots.iter().filter(|slot| (slot.shown == focus) == is_focused) {
            block.clone().border_style(style).render(slot.area, buffer);
        }
    }
}

/// Where each tab's name lies on the slot's top border. If not all fit, the shown one does.
pub fn tabs(slot: &PaneSlot) -> Vec<(Pane, Rect)> {
    let width = |pane: &Pane| pane.name().len() as u16 + 2;
    let mut shown = &slot.tabs[..];
    while shown.len() > 1 && shown.iter().map(width).sum::<u16>() + 3 > slot.area.width {
        shown = if shown.last() == Some(&slot.shown) { &shown[1..] } else { &shown[..shown.len() - 1] };
    }
    let mut x = slot.area.x + 2;
    let place = |pane: &Pane| {
        x += width(pane);
        (*pane, Rect::new(x - width(pane), slot.area.y, width(pane), 1).intersection(slot.area))
    };
    shown.iter().map(place).collect()
}

pub fn title(slot: &PaneSlot, caption: &str, focus: Pane, theme: &Theme, buffer: &mut Buffer) {
    let tabs = tabs(slot);
    for &(pane, area) in &tabs {
        let style = match pane {
            _ if pane == focus => badge(theme.focus),
            _ if pane == slot.shown => theme.title,
            _ => theme.dim,
        };
        on_border(area, Line::styled(format!(" {} ", pane.name()), style), theme, buffer);
    }
    let used = tabs.last().map_or(slot.area.x, |(_, area)| area.right());
    let room = slot.area.right().saturating_sub(used + 5);
    if !caption.is_empty() && room >= 8 {
        let caption = format!(" {} ", text::cut(caption, room.into()));
        let width = caption.width() as u16;
        let area = Rect::new(slot.area.right() - 2 - width, slot.area.y, width, 1);
        on_border(area, Line::styled(caption, theme.dim), theme, buffer);
    }
}

/// Arrows on the right border for rows that are scrolled out of sight.
pub fn more(slot: &PaneSlot, (above, below): (bool, bool), theme: &Theme, buffer: &mut Buffer) {
    let inner = slot.inner();
    for (shown, y, arrow) in [(above, inner.y, "↑"), (below, inner.bottom().saturating_sub(1), "↓")] {
        if let Some(cell) = buffer.cell_mut((inner.right(), y)).filter(|_| shown) {
            cell.set_symbol(arrow).set_style(theme.dim);
        }
    }
}

/// As many hints as fit on the bottom border of `frame`. The last `always` are never dropped.
pub fn hints(frame: Rect, hints: &[(String, &str)], always: usize, theme: &Theme, buffer: &mut Buffer) {
    let room = frame.width.saturating_sub(4);
    let mut hints: Vec<_> = hints.iter().filter(|(keys, _)| !keys.is_empty()).collect();
    let width = |hints: &[&(String, &str)]| {
        hints.iter().map(|(keys, what)| keys.width() + what.len() + 3).sum::<usize>()
    };
    while width(&hints) > room.into() && hints.len() > always {
        hints.remove(hints.len() - always - 1);
    }
    let spans = |(keys, what): &&(String, &str)| {
        [Span::styled(format!(" {keys}"), theme.accent).bold(), Span::styled(format!(" {what} "), theme.dim)]
    };
    let area = Rect::new(frame.x + 2, frame.bottom().saturating_sub(1), room.min(width(&hints) as u16), 1);
    on_border(area.intersection(frame), hints.iter().flat_map(spans).collect(), theme, buffer);
}

/// The last row: where the cursor is, and then what is happening or has just happened.
pub fn status(area: Rect, state: &UiState, message: &str, style: Style, theme: &Theme, buffer: &mut Buffer) {
    let mut line = Line::default();
    if let Some(position) = &state.position {
        line.push_span(Span::styled(format!(" tick {} ", state.cursor), badge(theme.accent)));
        // While a seek is under way the tick is already the new one, and the place is not.
        let place = if position.tick == state.cursor { theme.title } else { theme.dim };
        line.push_span(Span::styled(format!(" {}", text::clean(&position.site)), place));
        if let Some(function) = &position.function {
            let room = usize::from(area.width) / if message.is_empty() { 3 } else { 5 };
            line.push_span(Span::styled(format!(" in {}", text::function(function, room)), theme.dim));
        }
        if state.run.overview.turns.len() > 1 {
            line.push_span(Span::styled(format!(" · thread {}", position.thread), theme.dim));
        }
        if let Some(Agent { is_followed, site }) = &state.notes.agent {
            let place = if *is_followed { "with you".into() } else { format!("at {}", text::clean(site)) };
            line.push_span(Span::styled(format!(" · agent {place}"), theme.accent));
        }
    }
    let room = usize::from(area.width).saturating_sub(line.width() + 3);
    if message.width() > room && area.y > 0 {
        // It takes the place of the hints, until the next key.
        let words = format!(" {} ", text::cut(message, usize::from(area.width).saturating_sub(6)));
        let border =
            Rect::new(area.x + 2, area.y - 1, area.width.saturating_sub(4), 1).intersection(buffer.area);
        let rest = "─".repeat(usize::from(border.width).saturating_sub(words.width()));
        let spans = vec![Span::styled(words, style), Span::styled(rest, theme.border)];
        on_border(border, spans.into(), theme, buffer);
        return line.render(area, buffer);
    }
    let message = text::cut(message, room);
    line.push_span(" ".repeat(room - message.width().min(room) + 2));
    line.push_span(Span::styled(message, style));
    line.render(area, buffer);
}

fn on_border(area: Rect, line: Line, theme: &Theme, buffer: &mut Buffer) {
    buffer.set_style(area, Style::reset().patch(theme.text));
    line.render(area, buffer);
}
