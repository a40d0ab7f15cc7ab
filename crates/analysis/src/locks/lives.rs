//! How long the memory of a lock lasts.
//!
//! `std::mutex` and Rust's locks are made and destroyed with no call. So a lock is taken to live as long as the
//! chunk or the frame that it lies in, and whatever has its address after that is another lock.

use std::collections::BTreeMap;

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Context, Frame};
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use crate::heap::{ChunkRecord, HeapLog};

/// How far below its return address the innermost frame's variables are looked for.
const LARGEST_FRAME: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub enum Life {
    /// That of a global, or of memory that is no chunk and no stack.
    Lasting,
    Chunk {
        allocated: Tick,
        freed: Option<Tick>,
    },
    Frame {
        thread: ThreadId,
        depth: usize,
        called: Tick,
    },
}

impl Life {
    pub fn start(self) -> Tick {
        match self {
            Life::Lasting => Tick::ZERO,
            Life::Chunk { allocated: start, .. } | Life::Frame { called: start, .. } => start,
        }
    }
}

/// It must be asked in the order of the run.
pub struct Lives<'a> {
    /// The chunks that are still to be allocated.
    coming: &'a [ChunkRecord],
    /// The live ones by address, and some that have been freed.
    chunks: BTreeMap<GuestAddr, &'a ChunkRecord>,
    /// The open calls of each live thread, as its last turn ended.
    stacks: FxHashMap<ThreadId, Vec<Frame>>,
    exits: FxHashMap<ThreadId, Tick>,
}

impl<'a> Lives<'a> {
    pub fn new(heap: &'a HeapLog, history: &History) -> Lives<'a> {
        let exits = history.threads.iter().filter_map(|life| Some((life.id, life.ended?))).collect();
        Lives { coming: heap.records(), chunks: BTreeMap::new(), stacks: FxHashMap::default(), exits }
    }

    pub fn end_turn(&mut self, context: &Context<'_>) {
        if self.exits.get(&context.thread).is_some_and(|&exit| exit <= context.tick) {
            self.stacks.remove(&context.thread);
            return;
        }
        let (kept, open) = (self.stacks.entry(context.thread).or_default(), context.frames());
        let unchanged = kept.iter().zip(open).rposition(|(old, new)| old.tick == new.tick);
        kept.truncate(unchanged.map_or(0, |last| last + 1));
        kept.extend(&open[kept.len()..]);
    }

    pub fn of(&mut self, address: GuestAddr, context: &Context<'_>) -> Life {
        if let Some(chunk) = self.chunk_at(address, context.tick) {
            return Life::Chunk { allocated: chunk.returned, freed: chunk.freed.map(|call| call.tick) };
        }
        let in_stack = |thread| {
            let frames = self.frames(thread, context);
            frames.last().filter(|innermost| innermost.return_slot <= address + LARGEST_FRAME)?;
            let depth = frames.iter().rposition(|frame| frame.return_slot > address)?;
            Some((frames[depth].return_slot, Life::Frame { thread, depth, called: frames[depth].tick }))
        };
        let threads = self.stacks.keys().copied().chain([context.thread]);
        threads.filter_map(in_stack).min_by_key(|(slot, _)| *slot).map_or(Life::Lasting, |(_, life)| life)
    }

    pub fn is_over(&self, life: Life, context: &Context<'_>) -> bool {
        match life {
            Life::Lasting => false,
            Life::Chunk { freed, .. } => freed.is_some_and(|freed| freed < context.tick),
            Life::Frame { thread, depth, called } => {
                self.frames(thread, context).get(depth).is_none_or(|frame| frame.tick != called)
            }
        }
    }

    fn frames<'f>(&'f self, thread: ThreadId, context: &'f Context<'_>) -> &'f [Frame] {
        if thread == context.thread {
            context.frames()
        } else {
            self.stacks.get(&thread).map_or(&[], Vec::as_slice)
        }
    }

    fn chunk_at(&mut self, address: GuestAddr, tick: Tick) -> Option<&'a ChunkRecord> {
        let allocated;
        (allocated, self.coming) = self.coming.split_at(self.coming.partition_point(|it| it.returned < tick));
        self.chunks.extend(allocated.iter().filter(|it| !it.is_freed_by(tick)).map(|it| (it.address, it)));
        loop {
            let (&start, &nearest) = self.chunks.range(..=address).next_back()?;
            if !nearest.is_freed_by(tick) {
                return Some(nearest).filter(|chunk| chunk.holds(address));
            }
            self.chunks.remove(&start);
        }
    }
}
