//! The stretch of the run that the timeline and the heap show, and how it maps to columns.

use raconteur_core::model::Tick;

/// The narrowest window: wide enough that every instruction has columns of its own.
const NARROWEST: u64 = 16;

/// The ticks from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub first: Tick,
    pub last: Tick,
}

impl Window {
    pub fn whole(end: Tick) -> Window {
        Window { first: Tick::ZERO, last: end }
    }

    /// Shows `first` to `last` with some room on both sides.
    pub fn around(first: Tick, last: Tick, end: Tick) -> Window {
        let margin = (last.since(first) / 8).max(NARROWEST);
        Window { first: first.back(margin), last: (last + margin).min(end) }
    }

    pub fn ticks(self) -> u64 {
        self.last.since(self.first) + 1
    }

    pub fn contains(self, tick: Tick) -> bool {
        self.first <= tick && tick <= self.last
    }

    /// The column of `tick` among `columns`. A tick outside gets the nearest edge.
    pub fn column(self, tick: Tick, columns: usize) -> usize {
        let offset = u128::from(tick.min(self.last).since(self.first));
        (offset * columns as u128 / u128::from(self.ticks())) as usize
    }

    /// The first tick that is in `column` or to its right.
    pub fn tick_at(self, column: usize, columns: usize) -> Tick {
        self.first + (column as u128 * u128::from(self.ticks())).div_ceil(columns.max(1) as u128) as u64
    }

    /// The ticks that `column` stands for. Zoomed far in, neighbours share one.
    pub fn slice(self, column: usize, columns: usize) -> Window {
        let last = self.tick_at(column + 1, columns).back(1);
        Window { first: self.tick_at(column, columns).min(last), last }
    }

    /// A window of `ticks` in which `anchor` stays where it is on the screen.
    pub fn resized(self, ticks: u64, anchor: Tick, end: Tick) -> Window {
        let ticks = ticks.max(NARROWEST);
        let anchor = anchor.clamp(self.first, self.last);
        let before = u128::from(anchor.since(self.first)) * u128::from(ticks - 1)
            / u128::from((self.ticks() - 1).max(1));
        Window::placed(anchor.back(before as u64), ticks, end)
    }

    /// The same zoom, moved if need be so that `tick` shows with some room ahead of it.
    pub fn following(self, tick: Tick, end: Tick) -> Window {
        let ticks = self.ticks();
        match tick {
            _ if self.contains(tick) => self,
            _ if tick < self.first => Window::placed(tick.back(ticks / 3), ticks, end),
            _ => Window::placed(tick.back(ticks - ticks / 3 - 1), ticks, end),
        }
    }

    /// The earliest tick inside, of `items` that are in time order.
    pub fn first_of<T>(self, items: &[T], tick: impl Fn(&T) -> Tick) -> Option<Tick> {
        let index = items.partition_point(|item| tick(item) < self.first);
        items.get(index).map(tick).filter(|&tick| tick <= self.last)
    }

    fn placed(first: Tick, ticks: u64, end: Tick) -> Window {
        let last = (first + (ticks - 1)).min(end);
        Window { first: last.back(ticks - 1), last }
    }
}

/// A quantity over a window, as its peak in each of some equal buckets.
#[derive(Clone, Debug, Default)]
pub struct Samples<T> {
    pub window: Window,
    pub buckets: Vec<T>,
}

impl<T> Samples<T> {
    /// The buckets that overlap `slice`, if it was sampled.
    pub fn over(&self, slice: Window) -> Option<&[T]> {
        let bucket = |tick| self.window.column(tick, self.buckets.len());
        let covered = self.window.contains(slice.first) && self.window.contains(slice.last);
        self.buckets.get(bucket(slice.first)..=bucket(slice.last)).filter(|_| covered)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_tick_lies_in_the_slice_of_its_column(first in 0..1u64 << 50, bits in 0..50u32, at: u64, columns in 1..400usize) {
            let window = Window { first: Tick(first), last: Tick(first + (1 << bits)) };
            let tick = window.first + at % window.ticks();
            let column = window.column(tick, columns);
            prop_assert!(column < columns);
            if window.ticks() >= columns as u64 {
                prop_assert!(window.slice(column, columns).contains(tick));
            }
        }

        #[test]
        fn zooming_and_following_keep_the_cursor_in_view(end in 0..1u64 << 40, a: u64, b: u64, ticks in 0..1u64 << 41) {
            let (end, a, b) = (Tick(end), Tick(a % (end + 1)), Tick(b % (end + 1)));
            let zoomed = Window::whole(end).resized(ticks, a, end);
            prop_assert!(zoomed.contains(a) && zoomed.last <= end);
            let moved = zoomed.following(b, end);
            prop_assert!(moved.contains(b) && moved.ticks() == zoomed.ticks());
        }
    }
}
