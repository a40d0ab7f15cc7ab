//! The run in time: an overview, the call depth, a lane for each thread, and an axis of events.

use std::ops::Range;

use raconteur_core::model::Tick;
use raconteur_session::TickRange;
use ratatui::style::Style;
use ratatui::text::Line;

use super::track::{Track, bar, time_area};
use super::view::PaneView;
use super::{chain, lanes, plot};
use crate::tui::appearance::text;
use crate::tui::appearance::theme::badge;

/// A shorter pane has no row to spare for the overview.
const ROWS_FOR_OVERVIEW: usize = 3;

pub fn caption(view: &PaneView) -> String {
    let (shown, whole) = (view.state.window, view.state.run.overview.ticks);
    let total = text::count(whole.ticks());
    let locks = lanes::caption(view).map(|words| words + " · ").unwrap_or_default();
    let late =
        view.state.run.overview.starts_late.then(|| format!(" · starts mid-run, at tick {}", whole.first));
    let late = late.unwrap_or_default();
    if shown == whole {
        return format!("{locks}all {total} ticks{late}");
    }
    let mut map = String::new();
    if !has_overview(view) && locks.is_empty() {
        let lit = whole.column(shown.first, 12)..=whole.column(shown.last, 12);
        map.extend((0..12).map(|column| if lit.contains(&column) { '━' } else { '·' }).chain([' ']));
    }
    format!("{locks}{map}{} of {total} ticks{late}", text::count(shown.ticks()))
}

pub fn lines(view: &PaneView) -> Vec<Line<'static>> {
    let (theme, state) = (view.theme, view.state);
    let columns = view.time_columns();
    let mut lines = Vec::new();
    if has_overview(view) {
        let label = if state.run.overview.starts_late { "whole trace" } else { "whole run" };
        lines.push(overview(view).line(view.area, label, theme.dim));
    }
    let room = view.height().saturating_sub(lines.len() + 1);
    let plotted = state.table.as_ref().filter(|table| table.has_plot());
    let usual = room.saturating_sub(1 + room / 6 + usize::from(plotted.is_some()));
    let lanes = lanes::choose(view, usual.max(lanes::least_rows(view)).min(room));
    let room = room - lanes.len();
    let mut tracks = plotted.map_or_else(Vec::new, |table| plot::tracks(view, table, room - room / 4));
    let plot_rows = tracks.len();
    tracks.extend(depth(view, room - tracks.len()));
    let above_lanes = tracks.len();
    tracks.extend(lanes.iter().map(|&lane| lanes::track(view, lane)));
    let lowest = tracks.len();
    for ((label, style, mut track), row) in tracks.into_iter().zip(1..) {
        if state.window.contains(state.cursor) {
            let column = state.window.column(state.cursor, columns);
            // The plot's bar there is the value that the user came to see.
            let bar = track.0.get(column).filter(|cell| row <= plot_rows && cell.0 != ' ');
            track.write(column, &bar.map_or('┃', |cell| cell.0).to_string(), theme.focus);
        }
        if row == lowest {
            chain::draw_letters(view, &mut track);
        }
        if row > above_lanes {
            lanes::draw_race(view, lanes[row - above_lanes - 1], &mut track);
        }
        lines.push(track.line(view.area, &label, style));
    }
    lines.push(axis(view).line(view.area, "moments", theme.dim));
    lines
}

/// The tick under the mouse, and whether it is that of a moment, a mark or an access, and not just nearby.
pub fn tick_under(view: &PaneView, x: u16, y: u16) -> (Tick, bool) {
    let (state, columns) = (view.state, view.time_columns());
    let column = usize::from(x.saturating_sub(time_area(view.area).x)).min(columns.saturating_sub(1));
    if has_overview(view) && y == view.area.y {
        return (state.run.overview.ticks.slice(column, columns).first, false);
    }
    let slice = state.window.slice(column, columns);
    let label = labels(view).into_iter().find(|(_, span)| span.contains(&column));
    let moment = label.map(|(index, _)| state.moments[index].tick);
    let event = || events(view, slice).map(|(tick, ..)| tick);
    let access = || Some(state.race_here()?.accesses[lanes::access_near(view, column)?].tick);
    match if y + 1 == view.area.bottom() { moment.or_else(event) } else { access() } {
        Some(tick) => (tick, true),
        None => (slice.first, false),
    }
}

fn has_overview(view: &PaneView) -> bool {
    let has_plot = view.state.table.as_ref().is_some_and(|table| table.has_plot());
    view.height() >= ROWS_FOR_OVERVIEW + 2 * usize::from(has_plot) + lanes::least_rows(view)
}

fn overview(view: &PaneView) -> Track {
    let (theme, state, columns) = (view.theme, view.state, view.time_columns());
    let whole = state.run.overview.ticks;
    let mut track = Track::filled(columns, '·', theme.border);
    let (first, last) = (whole.column(state.window.first, columns), whole.column(state.window.last, columns));
    track.write(first, &"━".repeat(last - first + 1), theme.accent);
    if last > first + 2 || !state.window.contains(state.cursor) {
        track.write(whole.column(state.cursor, columns), "┃", theme.focus);
    }
    track
}

fn depth(view: &PaneView, rows: usize) -> Vec<(String, Style, Track)> {
    let (theme, state, columns) = (view.theme, view.state, view.time_columns());
    let samples: Vec<_> =
        (0..columns).map(|column| state.depth_plot.over(state.window.slice(column, columns))).collect();
    let depths = || samples.iter().flatten().map(|sample| sample.depth as usize);
    let (floor, deepest) = (depths().min().unwrap_or(0).saturating_sub(1), depths().max().unwrap_or(0));
    // A deep recursion must not flatten everything else.
    let scale = |depth: usize| if deepest - floor > 32 { (depth as f64).ln_1p() } else { depth as f64 };
    let track = |row: usize| {
        let cells = samples.iter().map(|sample| {
            let Some(sample) = sample else { return (' ', Style::new()) };
            let share = scale(sample.depth as usize - floor) / scale((deepest - floor).max(4));
            let eighths = ((share * (rows * 8) as f64).ceil() as usize).max(1);
            (bar(eighths, row), if sample.user { theme.user_code } else { theme.library_code })
        });
        let (label, style) = match (rows - 1 - row, rows) {
            (0, _) => ("call depth", theme.dim),
            (1, 3..) => ("█ your code", theme.user_code),
            _ => ("", theme.dim),
        };
        (label.to_owned(), style, Track(cells.collect()))
    };
    (0..rows).rev().map(track).collect()
}

/// The most notable event in `slice`, with its symbol.
fn events(view: &PaneView, slice: TickRange) -> Option<(Tick, char, Style)> {
    let (theme, state) = (view.theme, view.state);
    let marks = state.notes.marks.iter().filter(|mark| Some(mark.pid) == state.run.pid);
    let mark = marks.map(|mark| mark.tick).find(|&tick| slice.contains(tick));
    let first_of = |ticks: &[Tick]| slice.first_of(ticks, |&tick| tick);
    (mark.map(|tick| (tick, '◆', theme.success)))
        .or_else(|| first_of(&state.run.overview.signals).map(|tick| (tick, '!', theme.warning)))
        .or_else(|| first_of(&state.breakpoint_hits.certain).map(|tick| (tick, '●', theme.danger)))
        .or_else(|| first_of(&state.breakpoint_hits.possible).map(|tick| (tick, '○', theme.dim)))
        .or_else(|| first_of(&state.run.output_ticks).map(|tick| (tick, '»', theme.text)))
}

fn axis(view: &PaneView) -> Track {
    let (theme, state, columns) = (view.theme, view.state, view.time_columns());
    let mut track = Track::filled(columns, '─', theme.border);
    chain::draw_span(view, &mut track);
    let mut last_event = None;
    for column in 0..columns {
        let hits =
            state.table.as_ref().and_then(|table| table.view.hits.over(state.window.slice(column, columns)));
        if hits.is_some_and(|hits| hits.iter().any(|&count| count > 0)) {
            track.0[column] = ('•', theme.number);
        }
        if let Some((tick, symbol, style)) = events(view, state.window.slice(column, columns))
            && last_event.replace(tick) != Some(tick)
        {
            track.0[column] = (symbol, style);
        }
    }
    let labels = labels(view);
    for (position, (index, span)) in labels.iter().enumerate() {
        let moment = &state.moments[*index];
        let style = view.moment_style(*index);
        let number = index + 1;
        if !state.window.contains(moment.tick) {
            let is_before = moment.tick < state.window.first;
            let pointer = if is_before { format!("‹{number} ") } else { format!(" {number}›") };
            track.write(span.start, &pointer, style);
            continue;
        }
        track.write(span.start, &format!(" {number} "), badge(style));
        let verb = format!(" {} ", moment.verb);
        let next = labels.get(position + 1).map_or(columns, |(_, next)| next.start);
        let is_clear = |start: usize| track.0[start..start + verb.len()].iter().all(is_bare);
        if span.end + verb.len() <= next && is_clear(span.end) {
            track.write(span.end, &verb, style);
        } else if let Some(start) = span.start.checked_sub(verb.len()).filter(|&start| is_clear(start)) {
            track.write(start, &verb, style);
        }
    }
    let cursor = state.window.column(state.cursor, columns);
    if state.window.contains(state.cursor) && track.0.get(cursor).is_some_and(|it| is_bare(it) || it.0 == '•')
    {
        track.0[cursor] = ('▲', theme.focus);
    }
    track
}

fn is_bare(cell: &(char, Style)) -> bool {
    matches!(cell.0, '─' | '━')
}

/// The columns of each moment's number in time order, pushed apart where they would cover each other.
fn labels(view: &PaneView) -> Vec<(usize, Range<usize>)> {
    const WIDTH: usize = 3;
    let (state, columns) = (view.state, view.time_columns());
    let count = state.moments_here().len().min(9).min(columns / WIDTH);
    let mut free = 0;
    let mut order: Vec<_> = (0..count).collect();
    order.sort_by_key(|&index| state.moments[index].tick);
    let place = |(position, index): (usize, usize)| {
        let wanted = state.window.column(state.moments[index].tick, columns).saturating_sub(1);
        let start = wanted.max(free).min(columns - (count - position) * WIDTH);
        free = start + WIDTH;
        (index, start..free)
    };
    order.into_iter().enumerate().map(place).collect()
}
