//! Source code, with the story's notes at its lines and values beside the current one.

use raconteur_session::source_line;
use std::ops::Range;
use std::path::Path;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows};
use super::view::PaneView;
use super::{chain, values};
use crate::tui::appearance::text;
use crate::tui::appearance::theme::badge;
use crate::tui::state::UiState;
use crate::tui::story::SUSPECT;
use crate::tui::view_model::{CodePlace, ValueRow};

pub fn caption(view: &PaneView) -> String {
    let name = view.state.open_file.as_deref().and_then(Path::file_name);
    match name.map(|name| name.to_string_lossy()) {
        Some(name) if view.state.lacks_source() => format!("{name} is missing or changed: disassembly"),
        Some(name) => name.into_owned(),
        None if view.state.lacks_source() => "no debug info: disassembly".into(),
        None => String::new(),
    }
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let file = view.state.open_file.as_deref().zip(view.state.open_lines());
    let Some((path, lines)) = file else { return ListRows::none() };
    let digits = lines.len().to_string().len().max(2);
    ListRows::new(lines.len(), move |index| {
        ListRow::new(line(view, path, index, &lines[index], digits)).copy(&lines[index])
    })
}

/// The columns that the lines' counts take.
pub fn margin(state: &UiState) -> usize {
    if state.shows_counts() { "999k×".width() } else { 0 }
}

/// How often a line ran. One with no code has no count.
fn runs(view: &PaneView, path: &Path, number: u32) -> Span<'static> {
    let count = view.state.line_counts.get(path).and_then(|counts| counts.get(&number));
    let words = count.filter(|_| view.state.shows_counts()).map(|&count| text::short_count(count) + "×");
    let style = if count == Some(&0) { view.theme.dim } else { view.theme.user_code };
    Span::styled(format!("{:>1$}", words.unwrap_or_default(), margin(view.state)), style)
}

/// The known values that `code` names, bad pointers first.
pub fn values_named<'a>(state: &'a UiState, code: &str) -> Vec<&'a ValueRow> {
    let known = |name: &str| state.details.values.iter().find(|value| value.depth == 0 && value.name == name);
    let mut named: Vec<_> = source_line::named_in(code).into_iter().filter_map(known).collect();
    named.sort_by_key(|value| value.alarm().is_none());
    named
}

fn line(view: &PaneView, path: &Path, index: usize, code: &str, digits: usize) -> Line<'static> {
    let (theme, state) = (view.theme, view.state);
    let number = index as u32 + 1;
    let is_current = state.current_line() == Some((path, number));
    let mut line =
        view.gutter(&CodePlace::Line(path.into(), number), format!("{number:>digits$}"), is_current);
    if let Some((letter, _)) = chain::at_line(view, path, number) {
        line.spans.pop();
        line.extend([letter, Span::styled(if is_current { "▶ " } else { "  " }, theme.focus)]);
    }
    line.spans.insert(0, runs(view, path, number));
    let room = view.width().saturating_sub(line.width());
    let code = code.trim_end();
    let start = text::fitting(code, state.pan);
    let width = code[start..].width();
    let note = [Detail::Full, Detail::Verb, Detail::Number]
        .map(|detail| note(view, path, number, detail))
        .into_iter()
        .reduce(|longer, shorter| if width + longer.width() <= room { longer } else { shorter })
        .unwrap_or_default();
    line.extend(fitted(view, path, index, code, (start, room.saturating_sub(note.width()))));
    line.extend(note.spans);
    if !is_current {
        return line;
    }
    add_values(view, &mut line, code);
    as_current(view, line)
}

/// `code` from its byte `start` on, highlighted, and cut to `room` columns.
pub fn fitted(
    view: &PaneView,
    path: &Path,
    index: usize,
    code: &str,
    (start, room): (usize, usize),
) -> Line<'static> {
    let is_cut = code[start..].width() > room;
    let end = start + text::fitting(&code[start..], room.saturating_sub(usize::from(is_cut)));
    let mut line = highlighted(view, path, index, code, start..end);
    line.extend(is_cut.then(|| Span::styled("…", view.theme.dim)));
    line
}

/// Adds to the current `line` as many as fit of the values that its `code` names.
pub fn add_values(view: &PaneView, line: &mut Line<'static>, code: &str) {
    // What the line is about to assign to still holds an old value, or rubbish.
    let is_read = |value: &&ValueRow| !code.contains(&format!("{} = ", value.name));
    let named = values_named(view.state, code).into_iter().filter(|_| view.state.details_are_current());
    for value in named.filter(is_read) {
        let words = match value.alarm() {
            Some(alarm) => format!("  {} → {alarm}", value.name),
            None => format!("  {}{}{}", value.name, values::joint(value), value.value),
        };
        let room = view.width().saturating_sub(line.width());
        if words.width() <= room || room >= value.name.len() + 24 {
            line.push_span(Span::styled(text::cut(&words, room.min(48)), view.theme.dim).italic());
        }
    }
}

/// `line` with the current line's background, across the pane.
pub fn as_current(view: &PaneView, mut line: Line<'static>) -> Line<'static> {
    line.push_span(" ".repeat(view.width().saturating_sub(line.width())));
    line.style(view.theme.current_line)
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Full,
    Verb,
    Number,
}

fn note(view: &PaneView, path: &Path, number: u32, detail: Detail) -> Line<'static> {
    let mut note = Line::default();
    for (index, moment) in view.state.moments.iter().enumerate() {
        if moment.line.as_ref().is_some_and(|(file, line)| *line == number && file == path) {
            let style = view.moment_style(index);
            let words = match (detail, view.state.suspect(index)) {
                (Detail::Full, Some(suspect)) if moment.verb == SUSPECT => {
                    format!(" {}", suspect.basis.in_words())
                }
                (Detail::Full, Some(suspect)) => {
                    format!(" {} here: {}", moment.verb, suspect.basis.in_words())
                }
                (Detail::Full, None) => format!(" {} here", moment.verb),
                (Detail::Verb, _) => format!(" {}", moment.verb),
                (Detail::Number, _) => String::new(),
            };
            let gap = if detail == Detail::Full { "  " } else { " " };
            let number = Span::styled(format!(" {} ", index + 1), badge(style));
            note.extend([gap.into(), number, Span::styled(words, style)]);
        }
    }
    if let Some((_, what)) =
        chain::at_line(view, path, number).filter(|_| note.width() == 0 && detail == Detail::Full)
    {
        note.push_span(Span::styled(format!("  {}", text::clean(what)), view.theme.danger));
    }
    note
}

/// The bytes `shown` of a line, styled by its tokens and by the matches of the search.
fn highlighted(view: &PaneView, path: &Path, index: usize, code: &str, shown: Range<usize>) -> Line<'static> {
    let mut styles = vec![Style::new(); shown.end];
    let tokens = view.state.sources.tokens(path, index).into_iter().flatten();
    let tokens = tokens.map(|(range, class)| (range.clone(), class.style(view.theme)));
    let search = view.state.search.as_str();
    let matches =
        find_all(code, search).into_iter().map(|start| (start..start + search.len(), view.theme.matched));
    for (range, style) in tokens.chain(matches) {
        styles[range.start.min(shown.end)..range.end.min(shown.end)].fill(style);
    }
    let mut start = shown.start;
    let span = |run: &[Style]| {
        start += run.len();
        Span::styled(code[start - run.len()..start].to_owned(), run[0])
    };
    styles[shown].chunk_by(Style::eq).map(span).collect()
}

/// Where `search` starts in `code`. Case matters only if the search has a capital.
pub fn find_all(code: &str, search: &str) -> Vec<usize> {
    let starts = |code: &str| code.match_indices(search).map(|(start, _)| start).collect();
    match search {
        "" => Vec::new(),
        _ if search.contains(char::is_uppercase) => starts(code),
        _ => starts(&code.to_ascii_lowercase()),
    }
}
