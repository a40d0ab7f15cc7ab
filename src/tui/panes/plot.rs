//! The numbers of the table's selected column, as bars on the timeline's axis.

use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::track::{Track, bar, label_width};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::table::Table;

/// So many rows, the highest first, each with its label. The scale runs from the lowest number in view to the highest.
pub fn tracks(view: &PaneView, table: &Table, rows: usize) -> Vec<(String, Style, Track)> {
    let (window, columns) = (view.state.window, view.time_columns());
    let widen = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
    let range_in =
        |column| table.view.plot.over(window.slice(column, columns))?.iter().flatten().copied().reduce(widen);
    let ranges: Vec<_> = (0..columns).map(range_in).collect();
    let (lowest, highest) = ranges.iter().flatten().copied().reduce(widen).unwrap_or_default();
    let count = ranges.iter().flatten().count() as f64;
    let mean = ranges.iter().flatten().map(|(low, high)| (low + high) / 2.0).sum::<f64>() / count;
    // A column shows whichever of its extremes is the more unusual, so that one stray value is not lost.
    let eighths = |&(low, high): &(f64, f64)| {
        let value = if mean - low > high - mean { low } else { high };
        let share = if highest > lowest { (value - lowest) / (highest - lowest) } else { 0.5 };
        1 + (share * (rows * 8 - 1) as f64).round() as usize
    };
    let name = table.status.columns.get(table.plotted()).map_or("", String::as_str);
    let track = |row: usize| {
        let cell = |range: &Option<_>| (bar(range.as_ref().map_or(0, eighths), row), view.theme.number);
        let (name, number) = match row {
            _ if row + 1 == rows => (name, number(highest)),
            0 => ("", number(lowest)),
            _ => ("", String::new()),
        };
        let name = text::pad(name, label_width(view.area).saturating_sub(number.width() + 1));
        (format!("{name} {number}"), view.theme.number, Track(ranges.iter().map(cell).collect()))
    };
    (0..rows).rev().map(track).collect()
}

/// In at most eight columns.
fn number(value: f64) -> String {
    const WIDTH: usize = 8;
    let forms = [value.to_string(), format!("{value:.3}"), format!("{value:.0}")];
    let is_fit =
        |form: &String| form.len() <= WIDTH && (value == 0.0 || form.contains(|c| ('1'..='9').contains(&c)));
    forms.into_iter().find(is_fit).unwrap_or_else(|| format!("{value:.2e}"))
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn a_label_is_short_and_never_a_false_zero() {
        let labels = [0.0, -13336.0, 1.0 / 3.0, 4.2e9, 1.5e-9].map(number);
        assert_eq!(labels, ["0", "-13336", "0.333", "4.20e9", "1.50e-9"]);
    }
}
