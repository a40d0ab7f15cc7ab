//! What the program printed, in its own colours, with a cursor on one character of the selected line.

use std::ops::Range;

use raconteur_core::prose::counted;
use raconteur_session::OutputLine;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthChar;

use super::list::{ListRow, ListRows, RowLink};
use super::source::find_all;
use super::view::PaneView;
use crate::tui::appearance::colours::{self, Glyph};
use crate::tui::appearance::text;
use crate::tui::settings::keymap::Action;
use crate::tui::state::UiState;

/// A line is wrapped anew for each frame, so a longer one ends in a note of what is left.
const MOST_GLYPHS: usize = 1 << 14;

/// A colour that was set at most so many lines before still holds.
const COLOUR_REACH: usize = 32;

/// The columns before a line's text. With several processes, they hold its pid.
fn gutter(state: &UiState) -> usize {
    let pids = state.run.lanes.iter().flat_map(|lanes| &lanes.lanes).map(|lane| lane.pid).max();
    3 + pids.map_or(0, |pid| pid.to_string().len() + 1)
}

pub fn caption(view: &PaneView) -> String {
    let run = &view.state.run;
    match view.selected.filter(|_| !run.output.is_empty()) {
        Some(index) => {
            let number = index.min(run.output.len() - 1) + 1;
            format!("line {} of {}", run.output_before + number, run.output_before + run.output.len())
        }
        None => String::new(),
    }
}

/// Says so if the list begins after the output does.
pub fn header(view: &PaneView) -> Option<Line<'static>> {
    let count = Some(view.state.run.output_before).filter(|&count| count > 0)?;
    let [top, up] = [Action::Top, Action::Up].map(|action| view.keymap.label(action));
    let words =
        format!(" Not listed yet: {}. {top} and then {up} lists more.", counted(count, "earlier line"));
    Some(Line::styled(text::cut(&words, view.width()), view.theme.warning))
}

/// About how many lines the output takes in a pane of this width. It counts no further than `most`.
pub fn height(state: &UiState, width: u16, most: usize) -> usize {
    let room = usize::from(width).saturating_sub(gutter(state) + 1).max(1);
    let lines = state.run.output.iter().take(most).map(|line| line.text.len().div_ceil(room).max(1));
    lines.sum::<usize>() + usize::from(state.run.output_before > 0)
}

/// What the program has yet to write at the cursor is faint.
pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let output = &view.state.run.output;
    if output.is_empty() {
        return view.notice("The program wrote nothing to stdout or stderr.");
    }
    ListRows::new(output.len(), move |index| row(view, index, &output[index]))
}

/// The glyphs of the line at `index`.
pub fn glyphs(state: &UiState, index: usize) -> Vec<Glyph> {
    let Some(line) = state.run.output.get(index) else { return Vec::new() };
    let mut style = Style::new();
    for earlier in &state.run.output[index.saturating_sub(COLOUR_REACH)..index] {
        if (earlier.pid, earlier.stream) == (line.pid, line.stream) && earlier.text.contains('\x1b') {
            colours::glyphs(&earlier.text, &mut style).take(MOST_GLYPHS).for_each(drop);
        }
    }
    colours::glyphs(&line.text, &mut style).take(MOST_GLYPHS).collect()
}

/// The words and numbers of a line. A number keeps its sign and its fraction.
pub fn words(glyphs: &[Glyph]) -> Vec<Range<usize>> {
    let is = |index: usize, test: fn(&char) -> bool| glyphs.get(index).is_some_and(|it| test(&it.symbol));
    let is_inside = |index: usize| match glyphs[index].symbol {
        '.' => is(index + 1, char::is_ascii_digit),
        '-' => is(index + 1, char::is_ascii_digit) && !is(index.wrapping_sub(1), char::is_ascii_alphanumeric),
        other => other.is_alphanumeric() || other == '_',
    };
    let mut words: Vec<Range<usize>> = Vec::new();
    for index in (0..glyphs.len()).filter(|&index| is_inside(index)) {
        match words.last_mut().filter(|word| word.end == index) {
            Some(word) => word.end += 1,
            None => words.push(index..index + 1),
        }
    }
    words
}

/// The glyph that the cursor is on. Until the user moves it, that is the start of the line's last number.
pub fn cursor(state: &UiState, glyphs: &[Glyph]) -> usize {
    let is_number = |word: &Range<usize>| matches!(glyphs[word.start].symbol, '0'..='9' | '-' | '.');
    let last_number = || words(glyphs).into_iter().rfind(is_number).map(|word| word.start);
    state.output_column.or_else(last_number).unwrap_or(0).min(glyphs.len().saturating_sub(1))
}

/// The glyph of the line at `index` that is drawn in screen column `x` of its `part`, once it is wrapped.
pub fn glyph_under(view: &PaneView, index: usize, part: usize, x: u16) -> Option<usize> {
    let glyphs = glyphs(view.state, index);
    let (wanted, mut used) = (usize::from(x.checked_sub(view.area.x + gutter(view.state) as u16)?), 0);
    wrapped(view, &glyphs).get(part)?.clone().find(|&index| {
        used += glyphs[index].symbol.width().unwrap_or(0);
        used > wanted
    })
}

/// Breaks a line where a terminal of the pane's width would.
fn wrapped(view: &PaneView, glyphs: &[Glyph]) -> Vec<Range<usize>> {
    let room = view.width().saturating_sub(gutter(view.state) + 1).max(2);
    let (mut parts, mut start, mut used) = (Vec::new(), 0, 0);
    for (index, glyph) in glyphs.iter().enumerate() {
        let width = glyph.symbol.width().unwrap_or(0);
        if used + width > room {
            parts.push(start..index);
            (start, used) = (index, 0);
        }
        used += width;
    }
    parts.push(start..glyphs.len());
    parts
}

fn row(view: &PaneView, index: usize, line: &OutputLine) -> ListRow {
    let (theme, state) = (view.theme, view.state);
    let is_written = state.has_printed(line);
    let mut glyphs = glyphs(state, index);
    for glyph in &mut glyphs {
        if !is_written {
            glyph.style = theme.dim;
        } else if !theme.has_colours() {
            (glyph.style.fg, glyph.style.bg) = (None, None);
        }
    }
    let shown: String = glyphs.iter().map(|glyph| glyph.symbol).collect();
    let length = state.search.chars().count();
    for start in find_all(&shown, &state.search) {
        let first = shown[..start].chars().count();
        glyphs[first..first + length].iter_mut().for_each(|glyph| glyph.style = theme.matched);
    }
    if view.selected.map(|selected| selected.min(state.run.output.len() - 1)) == Some(index) {
        let at = cursor(state, &glyphs);
        let word = words(&glyphs).into_iter().find(|word| word.contains(&at)).unwrap_or_default();
        glyphs[word].iter_mut().for_each(|glyph| glyph.style = glyph.style.underlined());
        glyphs.iter_mut().skip(at).take(1).for_each(|glyph| glyph.style = theme.focus.reversed().bold());
    }

    let (symbol, style) = if line.stream == "stderr" { ('!', theme.warning) } else { ('»', theme.accent) };
    let whose = if Some(line.pid) == state.run.pid { theme.accent } else { theme.dim };
    let part = |range: Range<usize>| {
        let pid = if range.start > 0 { String::new() } else { line.pid.to_string() };
        let symbol = if range.start > 0 {
            ' '
        } else if is_written {
            symbol
        } else {
            '·'
        };
        let span =
            |run: &[Glyph]| Span::styled(String::from_iter(run.iter().map(|it| it.symbol)), run[0].style);
        let spans = glyphs[range].chunk_by(|a, b| a.style == b.style).map(span);
        let gutter = [
            Span::styled(format!(" {symbol} "), style),
            Span::styled(text::pad(&pid, gutter(state) - 3), whose),
        ];
        Line::from_iter(gutter.into_iter().chain(spans))
    };
    let mut lines: Vec<Line> = wrapped(view, &glyphs).into_iter().map(part).collect();
    if let Some(last) = glyphs.get(MOST_GLYPHS - 1) {
        let left = text::bytes(line.text.len().saturating_sub(last.offset + 1) as u64);
        let words = format!("   … and {left} more; {} copies the line", view.keymap.label(Action::Copy));
        lines.push(Line::styled(words, theme.warning));
    }
    let whole = if glyphs.len() < MOST_GLYPHS { shown } else { line.text.clone() };
    ListRow::tall(lines).link(RowLink::Printed(state.run.output_before + index)).copy(whole)
}
