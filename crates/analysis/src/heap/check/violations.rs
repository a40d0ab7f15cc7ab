//! The accesses to the heap that were wrong, grouped by chunk.

use raconteur_core::model::{AddrRange, Tick};
use raconteur_core::timeline::MemoryAccess;
use rustc_hash::FxHashMap;

use crate::heap::ChunkId;

/// A bug in a loop has a violation for each turn. The earliest and the latest are kept.
const MAX_VIOLATIONS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ViolationKind {
    /// The chunk had been freed.
    UseAfterFree,
    /// The access was outside the chunk, in nobody's memory.
    OutOfBounds,
    /// The access was made from the chunk's pointer, but lay wholly in another live chunk.
    /// Arithmetic that is not followed can do that rightly, so alone it proves nothing.
    InOtherChunk,
    /// A stale pointer to the chunk was freed.
    DoubleFree,
}

/// What is wrong with one access. The fields are those of [`Violation`].
#[derive(Clone, Copy)]
pub struct Misuse {
    pub kind: ViolationKind,
    pub chunk: ChunkId,
    pub is_tracked: bool,
}

/// All the accesses that misuse one chunk in one way.
#[derive(Clone, Copy, Debug)]
pub struct Violation {
    pub kind: ViolationKind,
    pub chunk: ChunkId,
    /// The pointer is known to have come from `chunk`. Otherwise that is a guess from the address.
    pub is_tracked: bool,
    pub first: MemoryAccess,
    pub first_write: Option<MemoryAccess>,
    pub last: MemoryAccess,
    pub count: u64,
    /// From the lowest byte wrongly read, or written, to the highest.
    pub read: Option<AddrRange>,
    pub written: Option<AddrRange>,
}

impl Violation {
    pub fn new(
        kind: ViolationKind,
        chunk: ChunkId,
        is_tracked: bool,
        access: MemoryAccess,
        wrong: AddrRange,
    ) -> Violation {
        let (first, last, first_write) = (access, access, access.writes.then_some(access));
        let (read, written) = if access.writes { (None, Some(wrong)) } else { (Some(wrong), None) };
        Violation { kind, chunk, is_tracked, first, first_write, last, count: 1, read, written }
    }

    fn add(&mut self, access: MemoryAccess, wrong: AddrRange) {
        let touched = if access.writes { &mut self.written } else { &mut self.read };
        *touched = Some(touched.map_or(wrong, |earlier| earlier.hull(wrong)));
        self.first_write = self.first_write.or(access.writes.then_some(access));
        self.last = access;
        self.count += 1;
    }

    /// Whether a load of `range` at `tick` was one of these accesses, or read what one of them wrote.
    pub fn taints(&self, range: AddrRange, tick: Tick) -> bool {
        let touches = |touched: Option<AddrRange>| touched.is_some_and(|touched| touched.overlaps(range));
        (touches(self.read) && (self.first.tick..=self.last.tick).contains(&tick))
            || (touches(self.written) && self.first_write.is_some_and(|write| write.tick < tick))
    }
}

#[derive(Default)]
pub struct Violations {
    list: Vec<Violation>,
    indices: FxHashMap<(ViolationKind, ChunkId), usize>,
    /// How many were dropped for want of room that might alone have shown a mistake.
    pub dropped: usize,
}

impl Violations {
    /// `wrong` is the part of the access that is at fault.
    pub fn note(
        &mut self,
        Misuse { kind, chunk, is_tracked }: Misuse,
        access: MemoryAccess,
        wrong: AddrRange,
    ) {
        // An overflow that goes on into the next chunk is the same overflow.
        let overran = kind == ViolationKind::InOtherChunk
            && self.indices.contains_key(&(ViolationKind::OutOfBounds, chunk));
        let kind = if overran { ViolationKind::OutOfBounds } else { kind };
        if let Some(&index) = self.indices.get(&(kind, chunk)) {
            self.list[index].is_tracked |= is_tracked;
            return self.list[index].add(access, wrong);
        }
        if self.list.len() == MAX_VIOLATIONS {
            let middle = self.list.drain(MAX_VIOLATIONS / 4..MAX_VIOLATIONS * 3 / 4);
            self.dropped += middle.filter(|violation| violation.kind != ViolationKind::InOtherChunk).count();
            self.indices =
                self.list.iter().enumerate().map(|(index, s)| ((s.kind, s.chunk), index)).collect();
        }
        self.indices.insert((kind, chunk), self.list.len());
        self.list.push(Violation::new(kind, chunk, is_tracked, access, wrong));
    }

    /// In the order of their first accesses.
    pub fn into_vec(mut self) -> Vec<Violation> {
        self.list.sort_by_key(|violation| violation.first.tick);
        self.list
    }
}
