//! The help screen, made from the key map.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::popup::popup;
use crate::tui::appearance::text;
use crate::tui::panes::list::draw_lines;
use crate::tui::settings::UiSettings;
use crate::tui::settings::keymap::{BINDINGS, Binding};

const KEYS_WIDTH: usize = 8;
const COLUMN_WIDTH: u16 = 38;

const INTRODUCTION: &str = "The run is recorded, so you can go to any moment of it, backward as easily as \
    forward. A tick names one moment. Press 1 to 9 for the suspects and then the story's other moments, and Enter on a row to go where it leads.";

const LEGEND: &str = "On the timeline:  ┃ you are here   ◆ mark   a b c from a suspect to the failure   ● break or watch   ○ if its condition holds   • a row of the table   ! signal   » output   ═ holds a lock   ╌ waits for one   R W F L U a race's read, write, free, lock and use";

/// Draws the help from line `scroll` on, and keeps `scroll` within it.
pub fn draw(area: Rect, scroll: &mut usize, settings: &UiSettings, buffer: &mut Buffer) {
    let theme = settings.theme();
    let columns = (area.width.saturating_sub(4) / COLUMN_WIDTH).clamp(1, 3);
    let width = columns * COLUMN_WIDTH;
    let mut lines: Vec<Line> = text::wrap(INTRODUCTION, width.into()).into_iter().map(Line::from).collect();
    lines.extend(side_by_side(settings, columns.into()));
    lines.push(Line::default());
    lines.extend(text::wrap(LEGEND, width.into()).into_iter().map(|line| Line::styled(line, theme.dim)));

    let area = area.centered(Constraint::Length(width + 4), Constraint::Length(lines.len() as u16 + 2));
    let hidden = (lines.len() + 2).saturating_sub(area.height.into());
    *scroll = (*scroll).min(hidden);
    let footer = if hidden > 0 { "↑↓ scroll  Esc close" } else { "Esc close" };
    let inner = popup(area, "Help", footer, theme.focus, theme, buffer);
    draw_lines(&lines[(*scroll).min(lines.len())..], inner, buffer);
}

/// The groups of keys, each put into the column that is shortest so far.
fn side_by_side(settings: &UiSettings, count: usize) -> Vec<Line<'static>> {
    let mut columns: Vec<Vec<Line>> = vec![Vec::new(); count];
    for group in BINDINGS.chunk_by(|a, b| a.group == b.group) {
        if let Some(column) = columns.iter_mut().min_by_key(|column| column.len()) {
            let heading = Span::styled(group[0].group, settings.theme().title).underlined();
            column.extend([Line::default(), heading.into()]);
            column.extend(group.iter().map(|binding| entry(binding, settings)));
        }
    }
    let height = columns.iter().map(Vec::len).max().unwrap_or(0);
    let joined = |row: usize| {
        let mut line = Line::default();
        for (index, column) in columns.iter().enumerate() {
            line.push_span(" ".repeat((index * usize::from(COLUMN_WIDTH)).saturating_sub(line.width())));
            line.extend(column.get(row).into_iter().flat_map(|entry| entry.spans.clone()));
        }
        line
    };
    (0..height).map(joined).collect()
}

fn entry(binding: &Binding, settings: &UiSettings) -> Line<'static> {
    let keys: Vec<String> = settings.keymap.keys(binding.action).map(|key| key.to_string()).collect();
    let keys = Some(keys.join(" ")).filter(|all| all.chars().count() <= KEYS_WIDTH);
    let keys = keys.unwrap_or_else(|| settings.keymap.label(binding.action));
    Span::styled(text::pad(&keys, KEYS_WIDTH + 1), settings.theme().accent) + binding.help.into()
}
