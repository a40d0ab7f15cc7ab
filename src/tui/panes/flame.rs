//! The calls of the current thread on the timeline's axis: a row for each depth, and a bar for each call.

use raconteur_core::prose::count;
use raconteur_session::FlameSpan;
use ratatui::style::Style;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::track::{Track, label_width, time_area};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::appearance::theme::badge;
use crate::tui::state::UiState;

/// The spans in view at each depth, in time order, from the outermost that is the user's.
pub fn levels(state: &UiState) -> Vec<Vec<&FlameSpan>> {
    let (thread, window) = (state.position.as_ref().map(|position| position.thread), state.window);
    let spans = state.flame.iter().flatten().flatten().filter(|span| {
        Some(span.thread) == thread && span.range.first <= window.last && window.first <= span.range.last
    });
    let top = spans.clone().min_by_key(|span| (!span.is_user, span.depth)).map_or(0, |span| span.depth);
    let mut levels: Vec<Vec<&FlameSpan>> = Vec::new();
    for span in spans.filter(|span| span.depth >= top) {
        let depth = (span.depth - top) as usize;
        levels.resize(levels.len().max(depth + 1), Vec::new());
        levels[depth].push(span);
    }
    levels.iter_mut().for_each(|level| level.sort_by_key(|span| span.range.first));
    levels
}

/// The index of the span of a level that is selected: the nearest to where the user last pointed, or to the cursor.
pub fn chosen(state: &UiState, level: &[&FlameSpan]) -> Option<usize> {
    let at = state.flame_tick.unwrap_or(state.cursor);
    (0..level.len())
        .min_by_key(|&index| level[index].range.first.since(at) + at.since(level[index].range.last))
}

pub fn column_under(view: &PaneView, x: u16) -> usize {
    usize::from(x.saturating_sub(time_area(view.area).x))
}

pub fn caption(view: &PaneView) -> String {
    let levels = levels(view.state);
    let level = view.selected.and_then(|row| levels.get(row).or(levels.last()));
    let Some(span) = level.and_then(|level| level.get(chosen(view.state, level)?)) else {
        return String::new();
    };
    let name = text::function(&span.function, view.width() / 4);
    format!("{name} · {} · {} ticks", count(span.calls, "call"), text::count(span.range.ticks()))
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    match &view.state.flame {
        None => view.notice("Calls show here once the run has been read."),
        Some(Err(why)) => view.notice(why),
        Some(Ok(_)) => {
            let levels = levels(view.state);
            let selected = view.selected.map(|row| row.min(levels.len().saturating_sub(1)));
            ListRows::new(levels.len(), move |index| row(view, &levels[index], selected == Some(index)))
        }
    }
}

fn row(view: &PaneView, level: &[&FlameSpan], is_selected: bool) -> ListRow {
    let (state, columns) = (view.state, view.time_columns());
    let chosen = chosen(state, level).map(|index| level[index]);
    let mut track = Track::filled(columns, ' ', Style::new());
    let lit = chosen.filter(|_| is_selected).map(|span| (span, badge(view.theme.title)));
    for (span, style) in level.iter().map(|&span| (span, colour(view, span).reversed())).chain(lit) {
        let [first, last] =
            [span.range.first, span.range.last].map(|tick| state.window.column(tick, columns));
        let width = last - first + 1;
        let name = if width > 3 {
            format!("▏{}", text::function(&span.function, width - 1))
        } else {
            "▏".into()
        };
        let name = name.replace(|c: char| !c.is_ascii() && !"▏…".contains(c), "?");
        track.write(first, &text::pad(&name, width), style);
    }
    // The labels are the stack at the cursor.
    let open = level.iter().find(|span| span.range.contains(state.cursor));
    let label = open.map(|span| text::function(&span.function, label_width(view.area))).unwrap_or_default();
    let line = track.line(view.area, &label, open.map_or(Style::new(), |span| colour(view, span)));
    ListRow::new(line)
        .unlit()
        .link(chosen.map(|span| RowLink::Call(span.range)))
        .item(chosen.map(|span| RowItem::Function(span.function.to_string())))
        .copy(chosen.map(|span| span.function.to_string()).unwrap_or_default())
}

/// A function has the same colour wherever it is.
fn colour(view: &PaneView, span: &FlameSpan) -> Style {
    let theme = view.theme;
    let colours = [theme.user_code, theme.function, theme.keyword, theme.string, theme.number];
    let sum: usize = span.function.bytes().map(usize::from).sum();
    if span.is_user { colours[sum % colours.len()] } else { theme.dim }
}
