//! Zooms and moves the window: the stretch of the run that the timeline and the heap show. `whole` is the trace's.

use raconteur_core::model::Tick;
use raconteur_session::TickRange;

/// The narrowest window: wide enough that every instruction has columns of its own.
const NARROWEST: u64 = 16;

/// Shows `first` to `last` with some room on both sides.
pub fn around(first: Tick, last: Tick, whole: TickRange) -> TickRange {
    let margin = (last.since(first) / 8).max(NARROWEST);
    TickRange { first: first.back(margin).max(whole.first), last: (last + margin).min(whole.last) }
}

/// A window of `ticks` in which `anchor` stays where it is on the screen.
pub fn resized(window: TickRange, ticks: u64, anchor: Tick, whole: TickRange) -> TickRange {
    let ticks = ticks.max(NARROWEST);
    let anchor = anchor.clamp(window.first, window.last);
    let before = u128::from(anchor.since(window.first)) * u128::from(ticks - 1)
        / u128::from((window.ticks() - 1).max(1));
    placed(anchor.back(before as u64), ticks, whole)
}

/// The same zoom, moved if need be so that `tick` shows with some room ahead of it.
pub fn following(window: TickRange, tick: Tick, whole: TickRange) -> TickRange {
    let ticks = window.ticks();
    match tick {
        _ if window.contains(tick) => window,
        _ if tick < window.first => placed(tick.back(ticks / 3), ticks, whole),
        _ => placed(tick.back(ticks - ticks / 3 - 1), ticks, whole),
    }
}

fn placed(first: Tick, ticks: u64, whole: TickRange) -> TickRange {
    let last = (first.max(whole.first) + (ticks - 1)).min(whole.last);
    TickRange { first: last.back(ticks - 1).max(whole.first), last }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn zooming_and_following_keep_the_cursor_in_view(start in 0..1u64 << 40, length in 0..1u64 << 40, a: u64, b: u64, ticks in 0..1u64 << 41) {
            let whole = TickRange { first: Tick(start), last: Tick(start + length) };
            let [a, b] = [a, b].map(|offset| whole.first + offset % whole.ticks());
            let zoomed = resized(whole, ticks, a, whole);
            prop_assert!(zoomed.contains(a) && whole.contains(zoomed.first) && whole.contains(zoomed.last));
            let moved = following(zoomed, b, whole);
            prop_assert!(moved.contains(b) && moved.ticks() == zoomed.ticks());
        }
    }
}
