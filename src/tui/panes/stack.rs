//! The call stack with library frames and recursion folded, then the other threads and processes.

use std::ops::Range;

use raconteur_core::model::StackFrame;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::jobs::FIRST_DEPTH;
use crate::tui::state::UiState;
use crate::tui::view_model::PositionInfo;

/// So many times as many frames are fetched each time that more are asked for.
const GROWTH: usize = 40;

/// A recursion is folded if it goes through at most so many frames, and repeats at least so many.
const LONGEST_CYCLE: usize = 12;
const FEWEST_REPEATED: usize = 8;
const RECURSION_KEY: &str = "recursion";
const DEEPER_KEY: &str = "frames past ";

/// How many frames to fetch.
pub fn depth_wanted(state: &UiState) -> usize {
    let mut depths = std::iter::successors(Some(FIRST_DEPTH), |depth| depth.checked_mul(GROWTH));
    depths.find(|&depth| !state.is_unfolded(&deeper_key(depth))).unwrap_or(FIRST_DEPTH)
}

/// Goes back to the first frames, so that a step need not fetch a huge stack again.
pub fn forget_depth(state: &mut UiState) {
    state.unfolded.retain(|key| !key.starts_with(DEEPER_KEY));
}

fn deeper_key(depth: usize) -> String {
    format!("{DEEPER_KEY}{depth}")
}

enum StackEntry {
    Frame(usize),
    /// Library frames, shown as the outermost: the one that the user's code called.
    Folded {
        outermost: usize,
        count: usize,
    },
    /// So many frames that repeat those above.
    Repeats(usize),
    Deeper,
    Heading(&'static str),
    Thread(usize),
    Process(usize),
}

/// The row of the selected frame.
pub fn selected_row(state: &UiState) -> Option<usize> {
    let position = state.position.as_ref()?;
    let is_selected = |entry: &_| matches!(entry, StackEntry::Frame(index) if *index == position.frame);
    entries(state, position).iter().position(is_selected)
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let Some(position) = &view.state.position else { return ListRows::none() };
    let entries = entries(view.state, position);
    ListRows::new(entries.len(), move |index| row(view, position, &entries[index]))
}

/// The length of the cycle that `frames` begin with, and how many frames then repeat it.
fn recursion(frames: &[StackFrame]) -> Option<(usize, usize)> {
    let is_same = |(a, b): &(&StackFrame, &StackFrame)| a.address == b.address && a.function == b.function;
    (1..=LONGEST_CYCLE).find_map(|cycle| {
        let repeated = frames.iter().zip(frames.get(cycle..)?).take_while(is_same).count();
        (repeated >= FEWEST_REPEATED.max(cycle)).then_some((cycle, repeated))
    })
}

fn add_frames(state: &UiState, position: &PositionInfo, range: Range<usize>, entries: &mut Vec<StackEntry>) {
    let Range { mut start, end } = range;
    for run in position.frames[start..end].chunk_by(|a, b| a.is_user == b.is_user) {
        let indices = start..start + run.len();
        start = indices.end;
        let is_wanted = indices.contains(&position.frame) || state.is_unfolded("library frames");
        if run[0].is_user || run.len() == 1 || is_wanted {
            entries.extend(indices.map(StackEntry::Frame));
        } else {
            entries.push(StackEntry::Folded { outermost: indices.end - 1, count: run.len() });
        }
    }
}

fn entries(state: &UiState, position: &PositionInfo) -> Vec<StackEntry> {
    let (mut entries, mut listed, mut index) = (Vec::new(), 0, 0);
    while index < position.frames.len() && !state.is_unfolded(RECURSION_KEY) {
        let (cycle, repeated) = recursion(&position.frames[index..]).unwrap_or((1, 0));
        let repeats = index + cycle..index + cycle + repeated;
        if repeated > 0 && !repeats.contains(&position.frame) {
            add_frames(state, position, listed..repeats.start, &mut entries);
            entries.push(StackEntry::Repeats(repeated));
            listed = repeats.end;
        }
        index = repeats.end;
    }
    add_frames(state, position, listed..position.frames.len(), &mut entries);
    entries.extend(position.has_more_frames.then_some(StackEntry::Deeper));
    if state.details.threads.len() > 1 {
        entries.push(StackEntry::Heading("Threads"));
        entries.extend((0..state.details.threads.len()).map(StackEntry::Thread));
    }
    if state.run.processes.len() > 1 {
        entries.push(StackEntry::Heading("Processes"));
        entries.extend((0..state.run.processes.len()).map(StackEntry::Process));
    }
    entries
}

fn row(view: &PaneView, position: &PositionInfo, entry: &StackEntry) -> ListRow {
    let (theme, state) = (view.theme, view.state);
    let function = |index: usize, beside: &str| {
        let room = view.width().saturating_sub(5);
        let name = position.frames[index].function.as_deref().unwrap_or("?");
        text::function(name, room.saturating_sub(beside.width()).max(room / 2))
    };
    match *entry {
        StackEntry::Frame(index) => {
            let frame = &position.frames[index];
            let style = if frame.is_user { theme.function } else { theme.dim };
            let number = if view.width() >= 36 { format!("{index} ") } else { String::new() };
            let name = format!("{number}{}", function(index, &format!("{number}{}", frame.site)));
            two_sided(view, pointer(index == position.frame), &name, style, frame.site.as_str())
                .link(RowLink::Frame(index))
                .item(frame.function.clone().map(RowItem::Function))
        }
        StackEntry::Folded { outermost, count } => {
            let folded = format!("{count} {}frames", if view.width() >= 36 { "library " } else { "" });
            // Nothing of the user's called the outermost frames.
            let is_start = outermost + 1 == position.frames.len() && !position.has_more_frames;
            let name = if is_start { "start-up".into() } else { function(outermost, &folded) };
            two_sided(view, '▸', &name, theme.dim, &folded).link(RowLink::Fold("library frames".into()))
        }
        StackEntry::Repeats(count) => {
            two_sided(view, '▸', "recursion", theme.dim, &format!("{count} frames"))
                .link(RowLink::Fold(RECURSION_KEY.into()))
        }
        StackEntry::Deeper => ListRow::new(Line::styled(" ▸ more frames", theme.dim))
            .link(RowLink::Fold(deeper_key(depth_wanted(state)))),
        StackEntry::Heading(words) => ListRow::new(Line::styled(format!(" {words}"), theme.title)),
        StackEntry::Thread(index) => {
            let (thread, place) = &state.details.threads[index];
            let (name, place) =
                (format!("thread {thread}"), text::function(place, view.width().saturating_sub(15)));
            two_sided(view, pointer(*thread == position.thread), &name, Style::new(), &place)
                .link(RowLink::Thread(*thread))
        }
        StackEntry::Process(index) => {
            let (pid, command) = &state.run.processes[index];
            two_sided(view, pointer(Some(*pid) == state.run.pid), command, Style::new(), &pid.to_string())
                .link(RowLink::Process(*pid))
        }
    }
}

fn pointer(is_current: bool) -> char {
    if is_current { '▶' } else { ' ' }
}

fn two_sided(view: &PaneView, symbol: char, left: &str, style: Style, right: &str) -> ListRow {
    let (room, current) = (view.width().saturating_sub(5), symbol == pointer(true));
    let right = text::cut_start(right, room.saturating_sub(left.width()).max(room / 2));
    let left = Span::styled(text::pad(left, room.saturating_sub(right.width())), style);
    ListRow::new(vec![
        Span::styled(format!(" {symbol} "), if current { view.theme.focus } else { view.theme.dim }),
        if current { left.bold() } else { left },
        Span::styled(format!(" {right}"), view.theme.dim),
    ])
}
