//! The timeline's lane for each thread, and the row that joins the accesses of the chosen race.
//!
//! ```text
//! thread 2   ━━━━R━━·········································━━━━U━━━━
//! race           ╰───── changed meanwhile ─────┬─────────────────╯
//! thread 3   ·······━━━━━━━━━━━━━━━━━━━━━━━━━━━W━━━━━━━━━━━━━·········
//! ```

use raconteur_core::model::ThreadId;
use ratatui::style::Style;

use super::race::letter_style;
use super::track::Track;
use super::view::PaneView;
use crate::tui::race::Race;

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Thread(ThreadId),
    /// It lies below the thread of the race's first access, and above the other.
    Join,
}

/// The rows without which the chosen race cannot be drawn.
pub fn rows_for_race(view: &PaneView) -> usize {
    view.state.race_here().map_or(0, |race| race.threads().len() + 1)
}

/// The race's lanes, and then the others. With too little `room`, the current thread keeps its lane, and then
/// those that run in the window.
pub fn choose(view: &PaneView, room: usize) -> Vec<Lane> {
    let (state, overview) = (view.state, &view.state.run.overview);
    let racing =
        state.race_here().filter(|_| rows_for_race(view) <= room).map(Race::threads).unwrap_or_default();
    let mut lanes: Vec<Lane> = racing.iter().copied().map(Lane::Thread).collect();
    if !lanes.is_empty() {
        lanes.insert(1, Lane::Join);
    }
    let current = state.position.as_ref().map(|position| position.thread);
    let others = overview.turns.keys().filter(|thread| overview.turns.len() > 1 && !racing.contains(thread));
    let mut others: Vec<ThreadId> = others.copied().collect();
    others.sort_by_cached_key(|&thread| (Some(thread) != current, !overview.runs_in(thread, state.window)));
    others.truncate(room - lanes.len());
    others.sort();
    lanes.into_iter().chain(others.into_iter().map(Lane::Thread)).collect()
}

/// Its label, the label's style, and its cells.
pub fn track(view: &PaneView, lane: Lane) -> (String, Style, Track) {
    let (theme, state, columns) = (view.theme, view.state, view.time_columns());
    let Lane::Thread(thread) = lane else {
        return ("race".into(), theme.danger, Track::filled(columns, ' ', Style::new()));
    };
    let is_current = state.position.as_ref().is_some_and(|position| position.thread == thread);
    let style = if is_current { theme.accent } else { theme.dim };
    let cell = |column| match state.run.overview.runs_in(thread, state.window.slice(column, columns)) {
        true => ('━', style),
        false => ('·', theme.border),
    };
    (format!("thread {thread}"), style, Track((0..columns).map(cell).collect()))
}

/// The column of each access. Those in the window are pushed apart where they would share one.
fn columns_of(view: &PaneView, race: &Race) -> Vec<usize> {
    let (window, columns) = (view.state.window, view.time_columns());
    let mut free = 0;
    let place = |(index, tick)| {
        let last = columns.saturating_sub(race.accesses.len() - index);
        let column = window.column(tick, columns).max(free).min(last);
        free = column + usize::from(window.contains(tick));
        column
    };
    race.ticks().enumerate().map(place).collect()
}

/// The index of the access whose letter is in `column`, or next to it.
pub fn access_near(view: &PaneView, column: usize) -> Option<usize> {
    let race = view.state.race_here()?;
    let distances = columns_of(view, race).into_iter().map(|own| own.abs_diff(column)).enumerate();
    let shown = distances
        .filter(|&(index, distance)| distance <= 1 && view.state.window.contains(race.accesses[index].tick));
    shown.min_by_key(|&(_, distance)| distance).map(|(index, _)| index)
}

/// Puts the race's letters and its join over whatever else the `track` of `lane` shows.
pub fn draw_race(view: &PaneView, lane: Lane, track: &mut Track) {
    let Some(race) = view.state.race_here() else { return };
    let Lane::Thread(thread) = lane else { return draw_join(view, race, track) };
    for (index, (access, column)) in race.accesses.iter().zip(columns_of(view, race)).enumerate() {
        if access.thread == thread && view.state.window.contains(access.tick) {
            let style = letter_style(view, view.state.current_access() == Some(index));
            track.write(column, &access.letter.to_string(), style);
        }
    }
}

fn draw_join(view: &PaneView, race: &Race, track: &mut Track) {
    let (window, style, columns) = (view.state.window, view.theme.danger, columns_of(view, race));
    let (first, last) = (columns[0], columns[columns.len() - 1]);
    track.write(first, &"─".repeat(last.saturating_sub(first)), style);
    for (index, (access, &column)) in race.accesses.iter().zip(&columns).enumerate() {
        let corners = if access.thread == race.accesses[0].thread {
            ["╰", "┴", "╯"]
        } else {
            ["╭", "┬", "╮"]
        };
        let symbol = match index {
            _ if access.tick < window.first => "‹",
            _ if access.tick > window.last => "›",
            0 => corners[0],
            _ if index + 1 == columns.len() => corners[2],
            _ => corners[1],
        };
        track.write(column, symbol, style);
    }
    // The words go in the widest gap of the line, or else beside it.
    let words = format!(" {} ", race.fault);
    let gap = columns.windows(2).map(|pair| pair[0] + 1..pair[1]).max_by_key(|gap| gap.len());
    let inside = gap.and_then(|gap| Some(gap.start + gap.len().checked_sub(words.len() + 2)? / 2 + 1));
    let after = Some(last + 1).filter(|start| start + words.len() <= track.0.len());
    if let Some(start) = inside.or(after).or(first.checked_sub(words.len())) {
        track.write(start, &words, style);
    }
}
