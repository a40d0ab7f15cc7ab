//! The timeline's lane for each thread, and the row that joins the accesses of the chosen race.
//!
//! ```text
//! thread 2        ━━══ R ══━━·······················╌╌╌╌╌╌╌╌╌═════ U ══━━
//! race                 ╰───── changed meanwhile ─────┬─────────────╯
//! thread 3 ═ mu   ···········━━━━━━━━━━━━━━━━━━═════ W ══════━━··········
//! ```
//!
//! A lane is `━` while its thread runs, `═` while it holds a lock, and `╌` while it waits for one.

use raconteur_core::model::ThreadId;
use raconteur_core::prose::list;
use raconteur_session::LockState;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::race::letter_style;
use super::track::{Track, label_width};
use super::view::PaneView;
use crate::tui::race::{Race, brief_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Thread(ThreadId),
    /// It lies below the thread of the race's first access, and above the other.
    Join,
}

/// The rows without which the chosen race cannot be drawn.
fn rows_for_race(view: &PaneView) -> usize {
    view.state.race_here().map_or(0, |race| race.threads().len() + 1)
}

/// The rows that come before the overview and the call depth: a race's, or two if one thread waits for another.
pub fn least_rows(view: &PaneView) -> usize {
    rows_for_race(view).max(2 * usize::from(view.state.locks.has_wait()))
}

/// The race's lanes, and then the others. With too little `room`, the current thread keeps its lane, and then
/// those that hold a lock or wait for one, and then those that run in the window.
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
    let is_free = |thread| state.locks.of(thread, state.cursor).is_empty();
    others.sort_by_cached_key(|&it| (Some(it) != current, is_free(it), !overview.runs_in(it, state.window)));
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
    let cell = |column| {
        let slice = state.window.slice(column, columns);
        match (state.locks.state_in(thread, slice), state.run.overview.runs_in(thread, slice)) {
            (Some(LockState::Waiting), _) => ('╌', theme.warning),
            (Some(_), true) => ('═', theme.success),
            (Some(_), false) => ('═', theme.dim),
            (None, true) => ('━', style),
            (None, false) => ('·', theme.border),
        }
    };
    let locks = state.locks.of(thread, state.cursor);
    let names = locks.iter().map(|span| brief_name(&span.name)).collect::<Vec<_>>().join(", ");
    let told = match locks.first().map(|span| span.state) {
        Some(LockState::Waiting) => format!("{thread} ╌ {names}"),
        Some(_) => format!("{thread} ═ {names}"),
        None => thread.to_string(),
    };
    // The lock's name matters more than the word.
    let label = Some(format!("thread {told}"))
        .filter(|whole| whole.width() <= label_width(view.area))
        .unwrap_or(told);
    (label, style, Track((0..columns).map(cell).collect()))
}

/// Who waits for whom at the cursor, or else what the lanes' symbols for locks mean, if any show.
pub fn caption(view: &PaneView) -> Option<String> {
    let Some((wait, holders)) = view.state.locks.contended(view.state.cursor) else {
        return (!view.state.locks.lanes.is_empty()).then(|| "═ holds a lock  ╌ waits".into());
    };
    let holders: Vec<_> = holders.iter().map(ToString::to_string).collect();
    let held = if holders.is_empty() { String::new() } else { format!(", held by {}", list(&holders)) };
    Some(format!("thread {} waits for {}{held}", wait.thread, brief_name(&wait.name)))
}

/// The column of each access. Those in the window are pushed apart and off the edges, to leave room for their letters.
fn columns_of(view: &PaneView, race: &Race) -> Vec<usize> {
    let (window, columns) = (view.state.window, view.time_columns());
    let mut free = 1;
    let place = |(index, tick)| {
        let last = columns.saturating_sub(2 * (race.accesses.len() - index));
        let column = window.column(tick, columns).max(free).min(last);
        free = column + 2 * usize::from(window.contains(tick));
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
            track.write(column.saturating_sub(1), &format!(" {} ", access.letter), style);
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
