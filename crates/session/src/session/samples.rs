//! A stretch of a run, divided into equal columns so that a quantity can be plotted over it.

use raconteur_core::model::Tick;

/// The ticks from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TickRange {
    pub first: Tick,
    pub last: Tick,
}

impl TickRange {
    #[inline]
    pub fn ticks(self) -> u64 {
        self.last.since(self.first) + 1
    }

    #[inline]
    pub fn contains(self, tick: Tick) -> bool {
        self.first <= tick && tick <= self.last
    }

    /// The column of `tick` among `columns`. A tick outside gets the nearest edge.
    #[inline]
    pub fn column(self, tick: Tick, columns: usize) -> usize {
        let offset = u128::from(tick.min(self.last).since(self.first));
        (offset * columns as u128 / u128::from(self.ticks())) as usize
    }

    /// The first tick that is in `column` or to its right.
    #[inline]
    pub fn tick_at(self, column: usize, columns: usize) -> Tick {
        self.first + (column as u128 * u128::from(self.ticks())).div_ceil(columns.max(1) as u128) as u64
    }

    /// The ticks that `column` stands for. Zoomed far in, neighbours share one.
    pub fn slice(self, column: usize, columns: usize) -> TickRange {
        let last = self.tick_at(column + 1, columns).back(1);
        TickRange { first: self.tick_at(column, columns).min(last), last }
    }

    /// The earliest tick inside, of `items` that are in time order.
    pub fn first_of<T>(self, items: &[T], tick: impl Fn(&T) -> Tick) -> Option<Tick> {
        let index = items.partition_point(|item| tick(item) < self.first);
        items.get(index).map(tick).filter(|&tick| tick <= self.last)
    }
}

/// A quantity over a range, as its peak in each of some equal buckets.
#[derive(Clone, Debug, Default)]
pub struct Samples<T> {
    pub range: TickRange,
    pub buckets: Vec<T>,
}

impl<T> Samples<T> {
    /// The buckets that overlap `slice`, if it was sampled.
    pub fn over(&self, slice: TickRange) -> Option<&[T]> {
        let bucket = |tick| self.range.column(tick, self.buckets.len());
        let covered = self.range.contains(slice.first) && self.range.contains(slice.last);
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
            let range = TickRange { first: Tick(first), last: Tick(first + (1 << bits)) };
            let tick = range.first + at % range.ticks();
            let column = range.column(tick, columns);
            prop_assert!(column < columns);
            if range.ticks() >= columns as u64 {
                prop_assert!(range.slice(column, columns).contains(tick));
            }
        }
    }
}
