//! Lists the heap's chunks that are live in a stretch of the run, and plots the bytes that they hold.
//!
//! One pass over the heap's log keeps the numbers of the chunks that match, so that turning a page costs no
//! second pass. A chunk must match every word of the filter. `freed >4096 parser.c` lists the chunks of over
//! 4096 bytes that get freed, and that were allocated or freed in parser.c.

use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::heap::{ChunkRecord, HeapLog};
use raconteur_core::Result;
use raconteur_core::model::{Chunk, Tick};
use rustc_hash::FxHashMap;

use super::Session;
use super::samples::{Samples, TickRange};

const BUCKETS: u64 = 2048;
const CHECK_EVERY: u32 = 1 << 16;

/// Which chunks to list.
#[derive(Debug, PartialEq)]
pub struct ChunkQuery {
    pub range: TickRange,
    /// Words: `0xADDRESS`, `>SIZE`, `<SIZE`, `freed`, `leaked`, or a part of a site.
    pub filter: String,
    /// The chunks to list first, even if they are not live in the range, by their [`Chunk::key`]s.
    pub pinned: Vec<Tick>,
}

/// The chunks of a query: the pinned ones, then those allocated or freed in its range, then the rest.
pub struct ChunkList {
    pub query: ChunkQuery,
    pub live_bytes: Samples<u64>,
    log: Arc<HeapLog>,
    /// Indices into the log.
    order: Vec<u32>,
}

impl ChunkList {
    pub fn total(&self) -> usize {
        self.order.len()
    }

    pub fn page(&self, page: Range<usize>) -> Vec<Chunk> {
        let listed = self.order.iter().take(page.end).skip(page.start);
        listed.map(|&index| self.log.describe(&self.log.records()[index as usize])).collect()
    }
}

#[doc(hidden)]
impl Session {
    /// The chunks that `query` asks for. The first question about the heap replays the run.
    pub async fn list_chunks(&mut self, query: ChunkQuery) -> Result<ChunkList> {
        let log = self.heap_log().await?;
        let ChunkQuery { range, filter, pinned } = &query;
        let has_word = |word| (word, log.passes_through(move |site| site.contains(word)));
        let mut words: Vec<(&str, _)> = filter.split_whitespace().map(has_word).collect();
        let ranks: FxHashMap<Tick, usize> = pinned.iter().copied().zip(0..).collect();
        let mut changes = vec![0u64; range.ticks().min(BUCKETS) as usize];
        let (mut leading, mut changing, mut lasting) = (Vec::new(), Vec::new(), Vec::new());
        for (record, index) in log.records().iter().zip(0u32..) {
            if index % CHECK_EVERY == 0 {
                self.progress.check()?;
            }
            let (allocated, freed) = (record.allocated.tick, record.freed.map(|call| call.tick));
            // Inherited chunks share the tick of their allocation, so one is pinned by that of its free.
            let pin = if record.is_inherited() { freed } else { Some(allocated) };
            let (rank, overlaps) = (
                pin.and_then(|tick| ranks.get(&tick)),
                allocated <= range.last && !record.is_freed_by(range.first),
            );
            if !(overlaps || rank.is_some())
                || !words.iter_mut().all(|(word, is_in_site)| matches(record, word, is_in_site))
            {
                continue;
            }
            if overlaps {
                let fall =
                    freed.filter(|&tick| tick <= range.last).map(|tick| (tick, record.size.wrapping_neg()));
                for (tick, change) in fall.into_iter().chain([(allocated, record.size)]) {
                    let bucket = range.column(tick, changes.len());
                    changes[bucket] = changes[bucket].wrapping_add(change);
                }
            }
            match rank {
                Some(&rank) => leading.push((rank, index)),
                None if pin.into_iter().chain(freed).any(|tick| range.contains(tick)) => changing.push(index),
                None => lasting.push(index),
            }
        }
        drop(words);
        leading.sort_unstable();
        let order = leading.into_iter().map(|(_, index)| index).chain(changing).chain(lasting).collect();
        let live_bytes = Samples { range: *range, buckets: running_sums(changes) };
        Ok(ChunkList { query, live_bytes, log, order })
    }
}

fn matches(record: &ChunkRecord, word: &str, is_in_site: impl FnOnce(&ChunkRecord) -> bool) -> bool {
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
        is_in_site(record)
    }
}

/// The bytes that are live at the end of each bucket, from how much they change in each.
fn running_sums(changes: Vec<u64>) -> Vec<u64> {
    let add = |sum: &mut u64, change: u64| {
        *sum = sum.wrapping_add(change);
        Some(*sum)
    };
    changes.into_iter().scan(0, add).collect()
}
