//! Watched memory: a rough filter for translated code, and the exact test for the supervisor.

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::timeline::Watch;

use crate::layout::{Area, Slot, WIDEST_FILTERED_ACCESS, WIDEST_LOOKED_UP_ACCESS};

#[derive(Debug, Default)]
pub struct Watches {
    /// Each sorted, with no overlaps.
    reads: Vec<AddrRange>,
    writes: Vec<AddrRange>,
    /// Two spans that cover them all. Whatever else is logged costs time, but is not reported.
    spans: [(u64, u64); 2],
}

impl Watches {
    pub fn new(watches: &[Watch]) -> Watches {
        let those = |wanted: fn(&Watch) -> bool| {
            merged(watches.iter().filter(|watch| wanted(watch)).map(|watch| watch.range).collect())
        };
        let all = those(|_| true);
        let widest_gap = (1..all.len()).max_by_key(|&index| all[index].start.offset_from(all[index - 1].end));
        let (low, high) = all.split_at(widest_gap.unwrap_or(all.len()));
        let span = |ranges: &[AddrRange]| {
            let start =
                ranges.first().map_or(0, |first| first.start.0.saturating_sub(WIDEST_FILTERED_ACCESS));
            (start, ranges.last().map_or(0, |last| last.end.0 - start))
        };
        Watches {
            reads: those(|watch| watch.reads),
            writes: those(|watch| watch.writes),
            spans: [span(low), span(high)],
        }
    }

    pub fn any_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    pub fn any_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn are_everywhere(&self) -> bool {
        self.spans[0] == (0, u64::MAX)
    }

    pub fn slots(&self) -> [(Slot, u64); 4] {
        let [(start, len), (second, second_len)] = self.spans;
        [
            (Slot::WATCH_START, start),
            (Slot::WATCH_LEN, len),
            (Slot::WATCH_GAP, second.wrapping_sub(start)),
            (Slot::WATCH_SECOND_LEN, second_len),
        ]
    }

    /// The contents of [`Area::watch_table`], if translated code looks there.
    pub fn table(&self) -> Option<Vec<u8>> {
        ((self.any_reads() || self.any_writes()) && !self.are_everywhere()).then(|| {
            let mut table = vec![1; Area::WATCH_TABLE_LEN as usize];
            for range in self.reads.iter().chain(&self.writes) {
                let starts = range.start.0.saturating_sub(WIDEST_LOOKED_UP_ACCESS - 1)..range.end.0;
                starts.take(table.len()).for_each(|start| table[usize::from(start as u16)] = 0);
            }
            table
        })
    }

    /// The address that the filter logged as `offset`.
    pub fn address(&self, offset: u64) -> GuestAddr {
        GuestAddr(self.spans[0].0) + offset
    }

    pub fn sees(&self, access: AddrRange, reads: bool, writes: bool) -> bool {
        let touches = |ranges: &[AddrRange]| {
            ranges
                .get(ranges.partition_point(|range| range.end <= access.start))
                .is_some_and(|range| range.overlaps(access))
        };
        (writes && touches(&self.writes)) || (reads && touches(&self.reads))
    }
}

fn merged(mut ranges: Vec<AddrRange>) -> Vec<AddrRange> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    ranges
}
