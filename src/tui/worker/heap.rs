//! Picks the chunks of a window out of the whole heap log, in one pass.

use raconteur_analysis::heap::{ChunkRecord, HeapLog};
use raconteur_core::model::{Cancelled, Progress, Tick};
use raconteur_core::timeline::StackId;
use rustc_hash::FxHashMap;

use crate::tui::facts::HeapView;
use crate::tui::window::{Samples, Window};

const BUCKETS: u64 = 2048;
const CHECK_EVERY: u32 = 1 << 16;

/// Whether a stack's site holds a word. Millions of chunks share a few stacks.
type SiteMatches<'a> = FxHashMap<(StackId, &'a str), bool>;

/// Which chunks to list.
#[derive(PartialEq)]
pub struct Selection {
    pub window: Window,
    pub filter: String,
    /// The ticks that allocated the chunks of the story, which come first wherever they are.
    pub told: Vec<Tick>,
}

/// The chunks of a selection, kept as numbers so that turning a page costs no second pass.
pub struct Listing {
    pub selection: Selection,
    /// Indices into the log: the story, what is allocated or freed in the window, then the rest.
    order: Vec<u32>,
    live: Samples<u64>,
}

impl Listing {
    pub fn of(log: &HeapLog, selection: Selection, progress: &Progress) -> Result<Listing, Cancelled> {
        let Selection { window, filter, told } = &selection;
        let (words, mut sites): (Vec<&str>, _) =
            (filter.split_whitespace().collect(), SiteMatches::default());
        let ranks: FxHashMap<Tick, usize> = told.iter().copied().zip(0..).collect();
        let mut live = LiveBytes::new(*window);
        let (mut story, mut changing, mut lasting) = (Vec::new(), Vec::new(), Vec::new());
        for (record, index) in log.records().iter().zip(0u32..) {
            if index % CHECK_EVERY == 0 {
                progress.check()?;
            }
            let (allocated, freed) = (record.allocated.tick, freed(record));
            let (rank, overlaps) =
                (ranks.get(&allocated), allocated <= window.last && !record.is_freed_by(window.first));
            if !(overlaps || rank.is_some())
                || !words.iter().all(|word| matches(log, record, word, &mut sites))
            {
                continue;
            }
            if overlaps {
                live.add(record.size, allocated, freed);
            }
            match rank {
                Some(&rank) => story.push((rank, index)),
                None if window.contains(allocated) || freed.is_some_and(|tick| window.contains(tick)) => {
                    changing.push(index)
                }
                None => lasting.push(index),
            }
        }
        story.sort_unstable();
        let order = story.into_iter().map(|(_, index)| index).chain(changing).chain(lasting).collect();
        Ok(Listing { selection, order, live: live.finish() })
    }

    /// That page, or the last, with its two neighbours.
    pub fn view(&self, log: &HeapLog, page: usize) -> HeapView {
        let total = self.order.len();
        let first = page.min(total / HeapView::PAGE).saturating_sub(1) * HeapView::PAGE;
        let shown = self.order[first..].iter().take(3 * HeapView::PAGE);
        let chunks = shown.map(|&index| log.describe(&log.records()[index as usize])).collect();
        HeapView { total, chunks, first, live: self.live.clone(), failure: None }
    }
}

fn freed(record: &ChunkRecord) -> Option<Tick> {
    record.freed.as_ref().map(|call| call.tick)
}

fn matches<'a>(log: &HeapLog, record: &ChunkRecord, word: &'a str, sites: &mut SiteMatches<'a>) -> bool {
    let number = |prefix, radix| u64::from_str_radix(word.strip_prefix(prefix)?, radix).ok();
    if let Some(address) = number("0x", 16) {
        address.wrapping_sub(record.address.0) < record.size.max(1)
    } else if let Some(size) = number(">", 10) {
        record.size > size
    } else if let Some(size) = number("<", 10) {
        record.size < size
    } else if word == "freed" || word == "leaked" {
        record.freed.is_some() == (word == "freed")
    } else {
        let mut calls = record.freed.iter().chain([&record.allocated]);
        calls.any(|call| {
            *sites.entry((call.stack, word)).or_insert_with(|| log.site(call).as_str().contains(word))
        })
    }
}

/// The bytes that are live at the end of each bucket, as differences until the last step.
struct LiveBytes {
    window: Window,
    changes: Vec<u64>,
}

impl LiveBytes {
    fn new(window: Window) -> LiveBytes {
        LiveBytes { window, changes: vec![0; window.ticks().min(BUCKETS) as usize] }
    }

    fn add(&mut self, size: u64, allocated: Tick, freed: Option<Tick>) {
        let freed = freed.filter(|&tick| tick <= self.window.last).map(|tick| (tick, size.wrapping_neg()));
        for (tick, change) in freed.into_iter().chain([(allocated, size)]) {
            let bucket = self.window.column(tick, self.changes.len());
            self.changes[bucket] = self.changes[bucket].wrapping_add(change);
        }
    }

    fn finish(self) -> Samples<u64> {
        let running = |sum: &mut u64, change: u64| {
            *sum = sum.wrapping_add(change);
            Some(*sum)
        };
        Samples { window: self.window, buckets: self.changes.into_iter().scan(0, running).collect() }
    }
}
