//! Variables, watch expressions and registers, with what changed and what pointers point into.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::view_model::ValueRow;

pub fn locals<'a>(view: &'a PaneView) -> ListRows<'a> {
    let state = view.state;
    match &state.details.values[..] {
        [] if state.frame().is_none() => ListRows::none(),
        [] if state.details_position.is_none() => view.notice("Values are on their way…"),
        [] if state.frame().is_some_and(|frame| !frame.is_user) => view.notice("This is a library's code."),
        [] if state.current_line().is_none() => {
            view.notice("No debug info here. Build with -g to see variables.")
        }
        [] => view.notice("No variables here."),
        values => ListRows::new(values.len(), move |index| row(view, &values[index], 0)),
    }
}

/// Says so if the variables are not those of now.
pub fn caveat(view: &PaneView) -> Option<Line<'static>> {
    let words = format!("as they were at tick {}", view.state.details.as_of?);
    Some(Line::styled(format!(" {}", text::cut(&words, view.width().saturating_sub(1))), view.theme.warning))
}

pub fn registers<'a>(view: &'a PaneView) -> ListRows<'a> {
    let registers = &view.state.details.registers;
    ListRows::new(registers.len(), move |index| row(view, &registers[index], 3))
}

fn row(view: &PaneView, value: &ValueRow, name_width: usize) -> ListRow {
    if value.is_notice {
        return view.paragraph(&format!("No variables: {}", value.value), view.theme.dim).copy(&value.value);
    }
    let (theme, state) = (view.theme, view.state);
    let changed = state.has_changed(value);
    let fold = match value.unfolds {
        true if state.is_unfolded(&value.key) => "▾ ",
        true => "▸ ",
        false => "  ",
    };
    let indent = " ".repeat((2 * value.depth).min(view.width() / 3));
    let name = text::cut(&format!("{:name_width$}", value.name), view.width() / 2);
    let line = Line::from(vec![
        Span::styled(if changed { "•" } else { " " }, theme.warning),
        Span::styled(format!("{indent}{fold}"), theme.dim),
        Span::styled(name, if value.is_watch { theme.keyword } else { theme.function }),
    ]);
    let room = |line: &Line| view.width().saturating_sub(line.width());
    let mut lines = vec![line];
    if !value.value.is_empty() {
        let style = match () {
            () if !value.is_available => theme.dim,
            () if changed => theme.changed,
            () => Style::new(),
        };
        lines[0].push_span(Span::styled(joint(value), theme.dim));
        // Only an address that is known to be sound may lose digits: those of a wild one are the evidence.
        let shown = match value.target.as_ref().filter(|target| !target.is_alarming) {
            Some(sound) => short_of(&value.value, room(&lines[0]).saturating_sub(sound.words.width() + 3)),
            None => value.value.clone(),
        };
        let address = shown.split(' ').next().filter(|word| word.trim_start_matches('@').starts_with("0x"));
        let needed = address.map_or(0, |address| address.len() + usize::from(address.len() < shown.len()));
        if needed > room(&lines[0]) {
            lines.push(Line::from(" ".repeat((indent.len() + 5).min(view.width().saturating_sub(needed)))));
        }
        if let Some(line) = lines.last_mut() {
            line.push_span(Span::styled(text::cut(&shown, room(line)), style));
        }
    }
    let as_of = value.as_of.map(|tick| format!(" at tick {tick}"));
    let class =
        value.dynamic_type.as_ref().map(|name| format!(" → {}", text::function(name, view.width() / 2)));
    for (words, style) in [(as_of, theme.dim.italic()), (class, theme.type_name)] {
        let Some(words) = words else { continue };
        if lines.last().is_some_and(|line| words.width() > room(line)) {
            lines.push(Line::from(format!("    {indent}")));
        }
        lines.last_mut().into_iter().for_each(|line| line.push_span(Span::styled(words.clone(), style)));
    }
    if let Some(target) = &value.target {
        let words = format!(" → {}", target.words);
        // A warning is worth a line of its own.
        if target.is_alarming && lines.last().is_some_and(|line| words.width() > room(line)) {
            lines.push(Line::from(format!("  {indent}")));
        }
        if let Some(line) = lines.last_mut().filter(|line| room(line) > 8) {
            let style = if target.is_alarming { theme.danger } else { theme.dim };
            line.push_span(Span::styled(text::cut(&words, room(line)), style));
        }
    }
    let type_name = text::clean(&value.type_name);
    if let Some(gap) = room(&lines[0]).checked_sub(type_name.width() + 1).filter(|&gap| gap >= 2) {
        lines[0].push_span(Span::styled(" ".repeat(gap) + &type_name, theme.dim));
    }
    let (points_to, at) = (value.points_to, value.as_of);
    let item = value.expression.clone().map(|expression| RowItem::Value { expression, points_to, at });
    ListRow::tall(lines)
        .link(value.unfolds.then(|| RowLink::Fold(value.key.clone())).or(at.map(RowLink::Tick)))
        .item(item)
        .copy(&value.value)
}

/// What stands between the name and the value.
pub fn joint(value: &ValueRow) -> &'static str {
    match value.as_of {
        Some(_) => " was ",
        None if value.is_entry => " → ",
        None => " = ",
    }
}

/// A value that is too wide gives up the high digits of its address, which say the least.
fn short_of(value: &str, columns: usize) -> String {
    const DIGITS_KEPT: usize = 5;
    let digits = value.trim_start_matches('@').strip_prefix("0x").unwrap_or_default();
    let count = digits.find(|digit: char| !digit.is_ascii_hexdigit()).unwrap_or(digits.len());
    match count.checked_sub(DIGITS_KEPT) {
        Some(dropped @ 4..) if value.width() > columns => format!("…{}", &digits[dropped..]),
        _ => value.to_owned(),
    }
}
