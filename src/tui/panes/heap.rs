//! The lives of heap chunks as bars on the timeline's axis, under the bytes that are live.

use raconteur_core::model::{Chunk, Tick};
use ratatui::style::Style;
use ratatui::text::Line;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::track::{Track, bar, label_width};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::view_model::HeapView;

pub fn caption(view: &PaneView) -> String {
    let Some(heap) = &view.state.heap else { return String::new() };
    let filter = match view.state.heap_filter.as_str() {
        "" => String::new(),
        filter => format!(" matching “{filter}”"),
    };
    let live = match extremes(&levels(view)) {
        Some((low, peak)) if low < peak => format!(" · {} to {} live", text::bytes(low), text::bytes(peak)),
        Some((_, peak)) => format!(" · {} live", text::bytes(peak)),
        None => String::new(),
    };
    format!("{} chunk{}{filter}{live}", heap.total, if heap.total == 1 { "" } else { "s" })
}

/// The most bytes that are live in each column.
fn levels(view: &PaneView) -> Vec<Option<u64>> {
    let (state, columns) = (view.state, view.time_columns());
    let level =
        |column| state.heap.as_ref()?.live.over(state.window.slice(column, columns))?.iter().copied().max();
    (0..columns).map(level).collect()
}

fn extremes(levels: &[Option<u64>]) -> Option<(u64, u64)> {
    let known = || levels.iter().flatten().copied();
    known().min().zip(known().max().filter(|&peak| peak > 0))
}

/// The row of live bytes, if the chunks can spare one. It runs from the lowest level in view, or a
/// small change would not show on a large heap.
pub fn header(view: &PaneView) -> Option<Line<'static>> {
    view.state.heap.as_ref().filter(|heap| view.height() > heap.total.min(2))?;
    let levels = levels(view);
    let (low, peak) = extremes(&levels)?;
    let cell = |level: &Option<u64>| {
        let height = |level: u64| 1 + (u128::from(level - low) * 6).div_ceil(u128::from(peak - low).max(1));
        (bar(level.filter(|&level| level > 0).map_or(0, height) as usize, 0), view.theme.library_code)
    };
    let mut track = Track(levels.iter().map(cell).collect());
    add_cursor(view, &mut track);
    Some(track.line(view.area, "live bytes", view.theme.dim))
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    match &view.state.heap {
        None => view.notice("Chunks show here once the heap has been read."),
        Some(HeapView { failure: Some(why), .. }) => view.notice(why),
        Some(heap) if heap.total == 0 => view.notice("No chunks in this stretch of the run."),
        Some(heap) => ListRows::new(heap.total, |index| match heap.chunk(index) {
            Some(chunk) => row(view, chunk),
            None => ListRow::new(Line::styled(" …", view.theme.dim)),
        }),
    }
}

fn row(view: &PaneView, chunk: &Chunk) -> ListRow {
    let (theme, state) = (view.theme, view.state);
    let context = state.report_here().and_then(|report| report.heap_context.as_ref());
    let is_guilty = state.guilty_allocation() == Some(chunk.key());
    let mut reallocs = context.iter().flat_map(|heap| &heap.reallocs_spanning_gap);
    let reuses = reallocs.any(|reuse| reuse.tick == chunk.allocated_tick);
    let (style, role) = match () {
        () if is_guilty => (theme.danger, "the guilty chunk"),
        () if reuses => (theme.warning, "reuses its memory"),
        () if chunk.is_live_at(state.cursor) => (theme.user_code, ""),
        () => (theme.dim, ""),
    };
    let mut track = Track::filled(view.time_columns(), ' ', Style::new());
    if let Some((freed, heap)) = chunk.freed_tick.zip(context).filter(|_| is_guilty) {
        let dangling = [freed, freed + heap.free_to_use_ticks];
        stretch(view, &mut track, dangling, ["╌", "╌", "✗"], &["dangling"], style);
    }
    let address = chunk.address.to_string();
    let described = if role.is_empty() { address.clone() } else { format!("{role}, {address}") };
    let life = [chunk.allocated_tick, chunk.freed_tick.unwrap_or(Tick(u64::MAX))];
    let labels = [&*described, role, if is_guilty { "guilty" } else { "" }];
    stretch(view, &mut track, life, [if chunk.is_inherited() { "━" } else { "┣" }, "━", "┫"], &labels, style);
    add_cursor(view, &mut track);

    let size = text::bytes(chunk.size);
    let site = if chunk.is_inherited() { "earlier" } else { chunk.allocated_at.as_str() };
    let site = text::cut_start(site, label_width(view.area).saturating_sub(size.len() + 1));
    let label = format!("{size} {site}");
    let next =
        chunk.freed_tick.filter(|_| state.cursor == chunk.allocated_tick).unwrap_or(chunk.allocated_tick);
    ListRow::new(track.line(view.area, &label, style))
        .link(RowLink::Tick(next))
        .item(RowItem::word_at(chunk.address, Some(chunk.address)))
        .copy(address)
}

/// Draws a bar from tick to tick, with the first of `labels` that fits inside it.
fn stretch(
    view: &PaneView,
    track: &mut Track,
    [from, to]: [Tick; 2],
    [start, body, end]: [&str; 3],
    labels: &[&str],
    style: Style,
) {
    let (window, columns) = (view.state.window, track.0.len());
    if to < window.first || from > window.last {
        return;
    }
    let (first, last) = (window.column(from, columns), window.column(to, columns));
    track.write(first, &body.repeat(last - first + 1), style);
    if let Some(label) = labels.iter().find(|label| !label.is_empty() && label.len() + 6 <= last - first) {
        track.write(first + (last - first - label.len()) / 2, &format!(" {label} "), style);
    }
    if window.contains(from) {
        track.write(first, start, style);
    }
    if window.contains(to) {
        track.write(last, if first == last && start != body { "╋" } else { end }, style);
    }
}

fn add_cursor(view: &PaneView, track: &mut Track) {
    let state = view.state;
    let column = state.window.column(state.cursor, track.0.len());
    let is_plain = |symbol: char| !symbol.is_ascii_graphic() && !"┣┫╋✗".contains(symbol);
    if state.window.contains(state.cursor) && track.0.get(column).is_some_and(|cell| is_plain(cell.0)) {
        track.0[column] = ('┃', view.theme.focus);
    }
}
