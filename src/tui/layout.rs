//! Where each pane goes, for a screen of any size. Neighbours share their borders.

use ratatui::layout::{Margin, Rect};

use super::panes::Pane;

/// From this width, the report and the narration stand side by side.
const WIDE: u16 = 110;

/// From this width, they have a column of their own.
const VERY_WIDE: u16 = 170;

/// Below this width or height, only the focused pane shows.
const SMALLEST: (u16, u16) = (50, 17);

/// A race on the timeline takes two lanes, the row that joins them, and the axis.
const RACE_ROWS: u16 = 4;

/// A framed part of the screen that shows one of its tabs.
#[derive(Clone, Debug)]
pub struct PaneSlot {
    /// With its border.
    pub area: Rect,
    pub tabs: Vec<Pane>,
    pub shown: Pane,
}

impl PaneSlot {
    pub fn inner(&self) -> Rect {
        self.area.inner(Margin::new(1, 1))
    }
}

/// What the layout depends on, besides the size. None of it changes with a step, so nothing jumps.
pub struct LayoutNeeds<'a> {
    pub moments: u16,
    pub threads: u16,
    pub processes: u16,
    /// Whether the timeline has a race to draw.
    pub has_race: bool,
    /// Whether a chunk is part of the story.
    pub heap_matters: bool,
    pub has_past: bool,
    pub has_plot: bool,
    pub lesson_rows: Option<u16>,
    pub exists: &'a dyn Fn(Pane) -> bool,
    /// How many rows a pane above the source can fill, if that differs from what a story takes.
    pub rows_wanted: &'a dyn Fn(Pane) -> Option<usize>,
    pub disassembly_beside: bool,
    pub maximized: bool,
    /// Panes by when they last had the focus, the focused one first.
    pub recent: &'a [Pane],
}

/// All but the last row of the screen, and that row, which is the status line.
pub fn split_off_status(screen: Rect) -> (Rect, Rect) {
    let frame = Rect { height: screen.height.saturating_sub(1), ..screen };
    (frame, Rect { y: frame.bottom(), height: 1, ..frame }.intersection(screen))
}

/// The slots, in the order in which the focus visits them.
pub fn arrange(area: Rect, needs: &LayoutNeeds) -> Vec<PaneSlot> {
    let cramped = area.width < SMALLEST.0
        || area.height < SMALLEST.1 + needs.lesson_rows.map_or(0, |rows| rows.min(3) + 1);
    let slots = tile(if cramped { Rect::new(0, 0, 80, 40) } else { area }, needs);
    if !(cramped || needs.maximized) {
        return slots;
    }
    // The others stay in the list with no room, so that Tab still reaches them.
    let room = |slot: &PaneSlot| if needs.recent.first() == Some(&slot.shown) { area } else { Rect::ZERO };
    slots.into_iter().map(|slot| PaneSlot { area: room(&slot), ..slot }).collect()
}

fn tile(area: Rect, needs: &LayoutNeeds) -> Vec<PaneSlot> {
    use Pane::*;
    let slot = |area: Rect, tabs: &[Pane]| {
        let tabs: Vec<Pane> = tabs.iter().copied().filter(|&tab| (needs.exists)(tab)).collect();
        let shown = needs.recent.iter().copied().find(|pane| tabs.contains(pane)).unwrap_or(tabs[0]);
        PaneSlot { area, tabs, shown }
    };
    let (findings, journal) = ([Report, Table, Why], [Narration, Output, Marks, Answer]);
    let (lesson, area) = match needs.lesson_rows {
        Some(rows) => {
            let (strip, rest) = split_rows(area, rows.min(area.height - SMALLEST.1 - 1).min(area.height / 4));
            (Some(slot(strip, &[Lesson])), rest)
        }
        None => (None, area),
    };
    let height = area.height;

    let lanes = if needs.threads > 1 { needs.threads.min(height / 10) } else { 0 };
    let plot_rows = if needs.has_plot { height / 20 } else { 0 };
    let timeline_rows = match (height / 8).clamp(2, 6) + lanes + plot_rows {
        _ if !needs.has_past => 1,
        rows if needs.has_race => (rows + u16::from(height >= 30)).max(RACE_ROWS),
        rows => rows,
    };
    let lowest = if needs.heap_matters { [Heap, Processes, Flame] } else { [Processes, Heap, Flame] };
    let heap_rows = match height {
        _ if !needs.has_past => 0,
        _ if slot(area, &lowest).shown == Flame => height / 4,
        _ if slot(area, &lowest).shown == Processes => needs.processes.min(height / 7),
        _ if needs.heap_matters && height >= 19 => (height / 8).clamp(2, 7),
        32.. if !needs.has_plot && !needs.has_race => height / 12,
        _ => 0,
    };
    let (upper, time) = if heap_rows == 0 {
        let (upper, timeline) = split_rows(area, height - timeline_rows - 3);
        (upper, vec![slot(timeline, &[&[Timeline], &lowest[..]].concat())])
    } else {
        let (upper, both) = split_rows(area, height - timeline_rows - heap_rows - 4);
        let (timeline, heap) = split_rows(both, timeline_rows);
        (upper, vec![slot(timeline, &[Timeline]), slot(heap, &lowest)])
    };

    let (usual, most) = (needs.moments + (height / 5).clamp(2, 8) - 1, upper.height / 2 - 1);
    let rows_for = |tabs: &[Pane]| {
        let wanted = (needs.rows_wanted)(slot(upper, tabs).shown).unwrap_or(usual.into());
        wanted.max(2).min(most.into()) as u16
    };
    let (report, journal, work) = if area.width >= VERY_WIDE {
        let share = if slot(upper, &findings).shown == Report { 35 } else { 45 };
        let (story, work) = split_columns(upper, area.width * share / 100);
        let (report, rest) = split_rows(story, story.height * 11 / 20);
        (slot(report, &findings), Some(slot(rest, &journal)), work)
    } else if area.width >= WIDE {
        let (story, work) = split_rows(upper, rows_for(&findings).max(usual.min(most)));
        let (report, rest) = split_columns(story, area.width * 64 / 100);
        (slot(report, &findings), Some(slot(rest, &journal)), work)
    } else {
        let tabs = [&findings[..1], &journal, &findings[1..]].concat();
        let (story, work) = split_rows(upper, rows_for(&tabs));
        (slot(story, &tabs), None, work)
    };
    let mut slots = vec![report];

    let (code, state) = split_columns(work, work.width * 64 / 100);
    if !needs.disassembly_beside {
        slots.push(slot(code, &[Source, Race]));
    } else {
        let (source, disassembly) = if code.width >= 100 {
            split_columns(code, code.width / 2)
        } else {
            split_rows(code, (code.height - 2) / 2)
        };
        slots.extend([slot(source, &[Source, Race]), slot(disassembly, &[Disassembly])]);
    }
    let (stack, values) = split_rows(state, ((state.height - 2) * 2 / 5).min(12));
    slots.extend([slot(stack, &[Stack]), slot(values, &[Locals, Registers, Memory])]);
    slots.into_iter().chain(journal).chain(time).chain(lesson).collect()
}

/// Splits so that the upper part has `rows` inside its border.
fn split_rows(area: Rect, rows: u16) -> (Rect, Rect) {
    let offset = (rows + 1).min(area.height - 1);
    (Rect { height: offset + 1, ..area }, Rect { y: area.y + offset, height: area.height - offset, ..area })
}

fn split_columns(area: Rect, offset: u16) -> (Rect, Rect) {
    (Rect { width: offset + 1, ..area }, Rect { x: area.x + offset, width: area.width - offset, ..area })
}
