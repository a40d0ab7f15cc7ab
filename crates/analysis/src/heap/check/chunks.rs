//! Decides whether one access to the heap is right.
//!
//! If the pointer's provenance is a chunk, the access must lie in that chunk while it is live. Otherwise
//! only the address tells, by a shadow map of the last chunk to lie at each word. An access that fits a live
//! chunk is then right, and one that lies in a freed chunk is a use after free. Any other is blamed on the
//! nearest live chunk: a write at 0x1010 on the chunk of 16 bytes at 0x1000.

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::MemoryAccess;

use super::shadow_memory::ShadowMemory;
use super::violations::{Misuse, ViolationKind};
use crate::heap::{ChunkId, HeapLog};

/// How far from a chunk an access can start and still be blamed on it by its address alone.
const NEAR: i64 = 64;
/// A write that follows an overflow by this much at most is taken to continue it.
const STRIDE: u64 = 256;

pub struct ChunkMap<'a> {
    heap: &'a HeapLog,
    /// The last chunk to lie at each word, as its id plus 1. Pages with no entry are not the heap's.
    owners: ShadowMemory,
    /// The program break, which is the heap's even where no chunk has been yet.
    brk: Option<AddrRange>,
    /// The latest write that ran off the end of a chunk.
    overflow: Option<(ChunkId, MemoryAccess)>,
}

impl<'a> ChunkMap<'a> {
    pub fn new(heap: &'a HeapLog, brk: Option<AddrRange>) -> ChunkMap<'a> {
        ChunkMap { heap, owners: ShadowMemory::default(), brk, overflow: None }
    }

    pub fn note_allocation(&mut self, chunk: ChunkId) {
        let usable = self.heap.usable_range(chunk);
        self.owners.fill(AddrRange::new(usable.start, usable.len().max(1)), chunk.0 + 1);
    }

    /// The program itself mapped something over `range`.
    pub fn note_foreign(&mut self, range: AddrRange) {
        self.owners.forget(range);
    }

    pub fn note_overflow(&mut self, chunk: ChunkId, access: MemoryAccess) {
        self.overflow = Some((chunk, access));
    }

    /// `None` if the access is fine, or is not to the heap.
    pub fn check(&self, access: &MemoryAccess, pointer: Option<ChunkId>) -> Option<Misuse> {
        let misuse = match pointer {
            Some(chunk) => self.by_pointer(access, chunk),
            None => self.by_address(access),
        }?;
        if self.heap.late_start.is_some() { self.beside_unknown_chunks(access, misuse) } else { Some(misuse) }
    }

    /// In a trace that starts late, memory that is in no known chunk may be in one from before the start.
    fn beside_unknown_chunks(&self, access: &MemoryAccess, misuse: Misuse) -> Option<Misuse> {
        let record = self.heap.get(misuse.chunk);
        let distance = record.range().hull(access.range).len() - record.size;
        let is_overflowing =
            self.overflow.is_some_and(|(chunk, earlier)| chunk == misuse.chunk && earlier.pc == access.pc);
        match misuse.kind {
            ViolationKind::UseAfterFree | ViolationKind::DoubleFree => Some(misuse),
            _ if record.is_inherited() => None,
            _ if record.range().overlaps(access.range) || is_overflowing => Some(misuse),
            _ if !misuse.is_tracked => None,
            _ if distance <= NEAR as u64 => Some(misuse),
            _ => Some(Misuse { kind: ViolationKind::InOtherChunk, ..misuse }),
        }
    }

    fn by_pointer(&self, access: &MemoryAccess, mut chunk: ChunkId) -> Option<Misuse> {
        let MemoryAccess { range, tick, .. } = *access;
        if self.heap.get(chunk).is_freed_by(tick) {
            chunk = self.heap.resized_by(chunk, tick);
        }
        let (record, misuse) = (self.heap.get(chunk), |kind| Some(Misuse { kind, chunk, is_tracked: true }));
        if record.is_freed_by(tick) {
            return if record.possible_range().overlaps(range) {
                misuse(ViolationKind::UseAfterFree)
            } else {
                self.by_address(access)
            };
        }
        if self.fits(access, chunk) {
            return None;
        }
        match self.owner(range.start) {
            Some(other) if !self.heap.get(other).is_freed_by(tick) && self.fits(access, other) => {
                misuse(ViolationKind::InOtherChunk)
            }
            _ if self.is_heap(range.start) => misuse(ViolationKind::OutOfBounds),
            _ => misuse(ViolationKind::InOtherChunk),
        }
    }

    fn by_address(&self, access: &MemoryAccess) -> Option<Misuse> {
        let MemoryAccess { range, tick, .. } = *access;
        let guess = |kind, chunk| Some(Misuse { kind, chunk, is_tracked: false });
        let owner = self.owners.get(range.start)?.checked_sub(1).map(ChunkId);
        // A loop that has run off one chunk would look right again as it enters the next.
        if let Some((chunk, earlier)) = self.overflow
            && access.writes
            && earlier.pc == access.pc
            && range.start.0.checked_sub(earlier.range.end.0).is_some_and(|gap| gap <= STRIDE)
            && tick.since(earlier.tick) <= STRIDE
        {
            return guess(ViolationKind::OutOfBounds, chunk);
        }
        let live_owner = owner.filter(|&chunk| !self.heap.get(chunk).is_freed_by(tick));
        if live_owner.is_some_and(|chunk| self.fits(access, chunk)) {
            return None;
        }
        // A pool's chunks need not be aligned, so two of them may share a word.
        let below = self.nearest_live(range.start, -8, tick);
        if below.is_some_and(|chunk| self.fits(access, chunk)) {
            return None;
        }
        match (live_owner, owner) {
            (Some(chunk), _) => guess(ViolationKind::OutOfBounds, chunk),
            (None, Some(chunk)) if self.heap.get(chunk).range().overlaps(range) => {
                guess(ViolationKind::UseAfterFree, chunk)
            }
            _ => {
                guess(ViolationKind::OutOfBounds, below.or_else(|| self.nearest_live(range.start, 8, tick))?)
            }
        }
    }

    fn fits(&self, access: &MemoryAccess, chunk: ChunkId) -> bool {
        let holds = |bounds: AddrRange| bounds.start <= access.range.start && access.range.end <= bounds.end;
        holds(self.heap.get(chunk).range()) || holds(self.heap.usable_range(chunk))
    }

    fn is_heap(&self, address: GuestAddr) -> bool {
        self.owners.get(address).is_some() || self.brk.is_some_and(|brk| brk.contains(address))
    }

    fn owner(&self, address: GuestAddr) -> Option<ChunkId> {
        self.owners.get(address)?.checked_sub(1).map(ChunkId)
    }

    /// The first live chunk from `address` on, in steps of `stride` bytes.
    fn nearest_live(&self, address: GuestAddr, stride: i64, tick: Tick) -> Option<ChunkId> {
        let words = (1..=NEAR / 8).map(|n| GuestAddr(address.0.wrapping_add_signed(n * stride)));
        words.filter_map(|word| self.owner(word)).find(|&chunk| !self.heap.get(chunk).is_freed_by(tick))
    }
}
