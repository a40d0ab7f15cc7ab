//! A lane for each process. Each counts its own ticks, so the axis here is the clock, from the run's start to its end.

use std::ops::Range;
use std::time::Duration;

use raconteur_core::prose::counted;
use raconteur_session::{Lane, Lanes};
use ratatui::style::Style;

use super::list::{ListRow, ListRows, RowLink};
use super::track::{Track, label_width, time_area};
use super::view::PaneView;
use crate::tui::appearance::text;

pub fn caption(view: &PaneView) -> String {
    let (Some(lanes), Some(now)) = (&view.state.run.lanes, view.state.time()) else { return String::new() };
    format!("{} · at {now:.1?} of {:.1?}", counted(lanes.lanes.len(), "process"), lanes.duration)
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let Some(lanes) = &view.state.run.lanes else { return ListRows::none() };
    ListRows::new(lanes.lanes.len(), move |index| row(view, lanes, &lanes.lanes[index]))
}

/// Where a click in screen column `x` of a lane leads.
pub fn link_under(view: &PaneView, index: usize, x: u16) -> Option<RowLink> {
    let (lanes, column) = (view.state.run.lanes.as_ref()?, x.checked_sub(time_area(view.area).x)?);
    let (program, tick) = lanes.place_at(lanes.lanes.get(index)?, stretch(view, lanes, column.into()).start);
    Some(RowLink::TickOf(program, tick))
}

fn stretch(view: &PaneView, lanes: &Lanes, column: usize) -> Range<Duration> {
    let edge = |column: usize| lanes.duration * column as u32 / view.time_columns().max(1) as u32;
    edge(column)..edge(column + 1)
}

/// It is thick where the process ran, and thin where it waited.
fn row(view: &PaneView, lanes: &Lanes, lane: &Lane) -> ListRow {
    let (theme, columns, now) = (view.theme, view.time_columns(), view.state.time().unwrap_or_default());
    let style = if lane.is_selected { theme.accent } else { theme.user_code };
    let cell = |column: usize| {
        let stretch = stretch(view, lanes, column);
        let holds =
            |time: Duration| stretch.contains(&time) || (column + 1 == columns && time >= stretch.end);
        match () {
            () if lane.crashed && holds(lane.life.end) => ('✗', theme.danger),
            () if holds(now) => ('┃', theme.focus),
            () if stretch.end <= lane.life.start || lane.life.end < stretch.start => (' ', Style::new()),
            () if lanes.ticks_during(lane, stretch.clone()) > 0 => ('━', style),
            () => ('╌', theme.dim),
        }
    };
    let pid = lane.pid.to_string();
    let folders =
        lane.name.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
    let name = format!("{}{}", " ".repeat(lane.depth.min(4)), &lane.name[folders..]);
    let label = format!("{} {pid}", text::pad(&name, label_width(view.area).saturating_sub(pid.len() + 1)));
    let (program, tick) = lanes.place_at(lane, now);
    let line = Track((0..columns).map(cell).collect()).line(
        view.area,
        &label,
        if lane.is_selected { style } else { theme.dim },
    );
    ListRow::new(line).link(RowLink::TickOf(program, tick)).copy(pid)
}
