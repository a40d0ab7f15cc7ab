//! Long stretches in which some memory is known not to be written. Analyses follow the same value
//! back again and again, and each search could cost a whole replay.

use std::ops::Range;

use raconteur_core::model::{AddrRange, Tick};

/// A shorter stretch is searched again in no time.
const SHORTEST: u64 = 1 << 20;

#[derive(Default)]
pub struct Unwritten(Vec<(AddrRange, Range<Tick>)>);

impl Unwritten {
    /// The last write to any of `ranges` in `ticks`. `search` is asked about the parts that are not known.
    pub fn last_write<E>(
        &mut self,
        ranges: &[AddrRange],
        ticks: Range<Tick>,
        mut search: impl FnMut(Range<Tick>) -> Result<Option<Tick>, E>,
    ) -> Result<Option<Tick>, E> {
        let (mut end, mut found) = (ticks.end, None);
        while found.is_none() && end > ticks.start {
            let known = self.latest_of_all(ranges, ticks.start..end).unwrap_or(ticks.start..ticks.start);
            if known.end < end {
                found = search(known.end..end)?;
            }
            end = known.start;
        }
        let quiet = found.map_or(ticks.start, |write| write + 1)..ticks.end;
        if quiet.end.since(quiet.start) >= SHORTEST {
            self.0.extend(ranges.iter().map(|&range| (range, quiet.clone())));
        }
        Ok(found)
    }

    /// What the latest known stretches of all `ranges` have in common.
    fn latest_of_all(&self, ranges: &[AddrRange], ticks: Range<Tick>) -> Option<Range<Tick>> {
        ranges.iter().try_fold(ticks, |common, &range| {
            let own = self.latest(range, common.clone())?;
            Some(own.start.max(common.start)..own.end.min(common.end))
        })
    }

    fn latest(&self, range: AddrRange, ticks: Range<Tick>) -> Option<Range<Tick>> {
        let covering = self.0.iter().filter(|(known, _)| known.hull(range) == *known).map(|(_, quiet)| quiet);
        let overlapping = covering.filter(|quiet| quiet.start < ticks.end && ticks.start < quiet.end);
        overlapping.max_by_key(|quiet| quiet.end).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use raconteur_core::model::GuestAddr;

    #[test]
    fn a_quiet_stretch_is_searched_once() {
        const MILLION: u64 = 1_000_000;
        let (mut unwritten, writes) = (Unwritten::default(), [Tick(5), Tick(9 * MILLION)]);
        let mut ask = |len, end| {
            let mut searched = 0;
            let found =
                unwritten.last_write(&[AddrRange::new(GuestAddr(64), len)], Tick(0)..Tick(end), |ticks| {
                    searched += ticks.end.since(ticks.start);
                    Ok::<_, ()>(writes.into_iter().rfind(|write| ticks.contains(write)))
                });
            (found.unwrap().map(|tick| tick.0), searched)
        };
        assert_eq!(ask(8, 8 * MILLION), (Some(5), 8 * MILLION));
        assert_eq!(ask(4, 8 * MILLION + 10), (Some(5), 10 + 6));
        assert_eq!(ask(8, 7 * MILLION), (Some(5), 6));
        assert_eq!(ask(8, 10 * MILLION), (Some(9 * MILLION), 2 * MILLION));
        assert_eq!(ask(16, 8 * MILLION), (Some(5), 8 * MILLION));
    }

    #[test]
    fn several_ranges_skip_only_what_is_quiet_in_all() {
        let [a, b, c] = [0, 64, 128].map(|start| AddrRange::new(GuestAddr(start), 8));
        let mut unwritten = Unwritten(vec![(a, Tick(10)..Tick(90)), (b, Tick(30)..Tick(100))]);
        let mut searched = |ranges: &[AddrRange]| {
            let mut all = Vec::new();
            let found = unwritten.last_write(ranges, Tick(0)..Tick(100), |ticks| {
                all.push((ticks.start.0, ticks.end.0));
                Ok::<_, ()>(None)
            });
            found.map(|_| all).unwrap()
        };
        assert_eq!(searched(&[a, b]), [(90, 100), (0, 30)]);
        assert_eq!(searched(&[a, c]), [(0, 100)]);
    }
}
