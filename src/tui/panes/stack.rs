//! The call stack with library frames and recursion folded, then the other threads and processes.

use std::ops::Range;

use raconteur_core::model::StackFrame;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::View;
use super::list::{Door, Row, Rows, Subject};
use crate::tui::facts::Scene;
use crate::tui::look::text;
use crate::tui::state::State;

/// So many frames are fetched at first, and [`GROWTH`] times as many each time that more are asked for.
pub const FIRST_DEPTH: usize = 200;
const GROWTH: usize = 40;

/// A recursion is folded if it goes through at most so many frames, and repeats at least so many.
const LONGEST_CYCLE: usize = 12;
const FEWEST_REPEATED: usize = 8;
const RECURSION_KEY: &str = "recursion";
const DEEPER_KEY: &str = "frames past ";

/// How many frames to fetch.
pub fn depth_wanted(state: &State) -> usize {
    let mut depths = std::iter::successors(Some(FIRST_DEPTH), |depth| depth.checked_mul(GROWTH));
    depths.find(|&depth| !state.is_unfolded(&deeper_key(depth))).unwrap_or(FIRST_DEPTH)
}

/// Goes back to the first frames, so that a step need not fetch a huge stack again.
pub fn forget_depth(state: &mut State) {
    state.unfolded.retain(|key| !key.starts_with(DEEPER_KEY));
}

fn deeper_key(depth: usize) -> String {
    format!("{DEEPER_KEY}{depth}")
}

enum Entry {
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
pub fn selected_row(state: &State) -> Option<usize> {
    let scene = state.scene.as_ref()?;
    entries(state, scene)
        .iter()
        .position(|entry| matches!(entry, Entry::Frame(index) if *index == scene.frame))
}

pub fn rows<'a>(view: &'a View) -> Rows<'a> {
    let Some(scene) = &view.state.scene else { return Vec::new().into() };
    let entries = entries(view.state, scene);
    Rows::new(entries.len(), move |index| row(view, scene, &entries[index]))
}

/// The length of the cycle that `frames` begin with, and how many frames then repeat it.
fn recursion(frames: &[StackFrame]) -> Option<(usize, usize)> {
    let is_same = |(a, b): &(&StackFrame, &StackFrame)| a.address == b.address && a.function == b.function;
    (1..=LONGEST_CYCLE).find_map(|cycle| {
        let repeated = frames.iter().zip(frames.get(cycle..)?).take_while(is_same).count();
        (repeated >= FEWEST_REPEATED.max(cycle)).then_some((cycle, repeated))
    })
}

fn add_frames(
    state: &State,
    scene: &Scene,
    Range { mut start, end }: Range<usize>,
    entries: &mut Vec<Entry>,
) {
    for run in scene.frames[start..end].chunk_by(|a, b| a.is_user == b.is_user) {
        let indices = start..start + run.len();
        start = indices.end;
        if run[0].is_user
            || run.len() == 1
            || indices.contains(&scene.frame)
            || state.is_unfolded("library frames")
        {
            entries.extend(indices.map(Entry::Frame));
        } else {
            entries.push(Entry::Folded { outermost: indices.end - 1, count: run.len() });
        }
    }
}

fn entries(state: &State, scene: &Scene) -> Vec<Entry> {
    let (mut entries, mut listed, mut index) = (Vec::new(), 0, 0);
    while index < scene.frames.len() && !state.is_unfolded(RECURSION_KEY) {
        let (cycle, repeated) = recursion(&scene.frames[index..]).unwrap_or((1, 0));
        let repeats = index + cycle..index + cycle + repeated;
        if repeated > 0 && !repeats.contains(&scene.frame) {
            add_frames(state, scene, listed..repeats.start, &mut entries);
            entries.push(Entry::Repeats(repeated));
            listed = repeats.end;
        }
        index = repeats.end;
    }
    add_frames(state, scene, listed..scene.frames.len(), &mut entries);
    entries.extend(scene.has_more_frames.then_some(Entry::Deeper));
    if state.details.threads.len() > 1 {
        entries.push(Entry::Heading("Threads"));
        entries.extend((0..state.details.threads.len()).map(Entry::Thread));
    }
    if state.run.processes.len() > 1 {
        entries.push(Entry::Heading("Processes"));
        entries.extend((0..state.run.processes.len()).map(Entry::Process));
    }
    entries
}

fn row(view: &View, scene: &Scene, entry: &Entry) -> Row {
    let (theme, state) = (view.theme, view.state);
    let function = |index: usize, beside: &str| {
        let room = view.width().saturating_sub(5);
        let name = scene.frames[index].function.as_deref().unwrap_or("?");
        text::function(name, room.saturating_sub(beside.width()).max(room / 2))
    };
    match *entry {
        Entry::Frame(index) => {
            let frame = &scene.frames[index];
            let style = if frame.is_user { theme.function } else { theme.dim };
            let number = if view.width() >= 36 { format!("{index} ") } else { String::new() };
            Row::new(two_sided(
                view,
                pointer(index == scene.frame),
                &format!("{number}{}", function(index, &format!("{number}{}", frame.site))),
                style,
                frame.site.as_str(),
            ))
            .door(Door::Frame(index))
            .subject(frame.function.clone().map(Subject::Function))
        }
        Entry::Folded { outermost, count } => {
            let folded = format!("{count} {}frames", if view.width() >= 36 { "library " } else { "" });
            // Nothing of the user's called the outermost frames.
            let is_start = outermost + 1 == scene.frames.len() && !scene.has_more_frames;
            let name = if is_start { "start-up".into() } else { function(outermost, &folded) };
            Row::new(two_sided(view, '▸', &name, theme.dim, &folded))
                .door(Door::Fold("library frames".into()))
        }
        Entry::Repeats(count) => {
            Row::new(two_sided(view, '▸', "recursion", theme.dim, &format!("{count} frames")))
                .door(Door::Fold(RECURSION_KEY.into()))
        }
        Entry::Deeper => Row::new(Line::styled(" ▸ more frames", theme.dim))
            .door(Door::Fold(deeper_key(depth_wanted(state)))),
        Entry::Heading(words) => Row::new(Line::styled(format!(" {words}"), theme.title)),
        Entry::Thread(index) => {
            let (thread, place) = &state.details.threads[index];
            let line = two_sided(
                view,
                pointer(*thread == scene.thread),
                &format!("thread {thread}"),
                Style::new(),
                &text::function(place, view.width().saturating_sub(15)),
            );
            Row::new(line).door(Door::Thread(*thread))
        }
        Entry::Process(index) => {
            let (pid, command) = &state.run.processes[index];
            let line = two_sided(
                view,
                pointer(Some(*pid) == state.run.pid),
                command,
                Style::new(),
                &pid.to_string(),
            );
            Row::new(line).door(Door::Process(*pid))
        }
    }
}

fn pointer(is_current: bool) -> char {
    if is_current { '▶' } else { ' ' }
}

fn two_sided(view: &View, symbol: char, left: &str, style: Style, right: &str) -> Line<'static> {
    let (room, current) = (view.width().saturating_sub(5), symbol == pointer(true));
    let right = text::cut_start(right, room.saturating_sub(left.width()).max(room / 2));
    let left = Span::styled(text::pad(left, room.saturating_sub(right.width())), style);
    Line::from(vec![
        Span::styled(format!(" {symbol} "), if current { view.theme.focus } else { view.theme.dim }),
        if current { left.bold() } else { left },
        Span::styled(format!(" {right}"), view.theme.dim),
    ])
}
