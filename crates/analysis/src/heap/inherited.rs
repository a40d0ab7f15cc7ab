//! The chunks that were allocated before the trace starts.
//!
//! Nothing lists them, so one becomes known only when an allocator takes it back. It is then *inherited*: it goes
//! into the log as if it had been allocated at the start, and a later use or a second free is seen like any other.
//!
//! glibc keeps a chunk's size in the word before it, which is read as it was at the start. Other allocators keep
//! it where we cannot look. Unless the program asked for it, such a chunk gets the least size that any has, since
//! claiming more could take in a neighbour that is still live. Past that, only a pointer to the chunk shows a misuse.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::StackId;
use raconteur_core::trace::Backing;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{AllocatorCall, BadFree, ChunkId, ChunkRecord, HeapLog};
use crate::run::Run;

/// No general allocator hands out less. A pool may.
const LEAST_SIZE: u64 = 8;
/// How far after the start of a chunk of unknown size its fields are taken to go.
const LARGEST_OBJECT: u64 = 1 << 16;
/// glibc's sizes are multiples of this, and at least twice as much. Their low bits are flags.
const ALIGNMENT: u64 = 16;
const FLAGS: u64 = 7;
const IS_MMAPPED: u64 = 2;

/// The frees of addresses that no allocator had returned in the trace.
#[derive(Default)]
pub struct Sightings {
    frees: Vec<Sighting>,
    /// Every address that has been freed, with whether a custom allocator had it. To free one again is no sighting.
    freed: FxHashSet<(u64, bool)>,
    /// The sizes that allocators gave for addresses which they had not returned.
    sizes: FxHashMap<u64, u64>,
}

struct Sighting {
    free: BadFree,
    /// Some layer of the allocator passed the address to glibc.
    is_glibcs: bool,
    usable: Option<u64>,
}

impl Sightings {
    pub fn was_freed(&self, address: u64, is_custom: bool) -> bool {
        self.freed.contains(&(address, is_custom))
    }

    pub fn note_free(&mut self, address: u64, is_custom: bool) {
        self.freed.insert((address, is_custom));
    }

    pub fn note_size(&mut self, address: u64, size: u64) {
        self.sizes.extend((size > 0).then_some((address, size)));
    }

    pub fn add(&mut self, free: BadFree, is_custom: bool, is_glibcs: bool) {
        self.note_free(free.address.0, is_custom);
        self.frees.push(Sighting { free, is_glibcs, usable: self.sizes.remove(&free.address.0) });
    }

    pub fn note_passed_to_glibc(&mut self, address: u64) {
        if let Some(last) = self.frees.last_mut().filter(|last| last.free.address.0 == address) {
            last.is_glibcs = true;
        }
    }

    /// For a `realloc` that failed.
    pub fn take_back(&mut self, call: AllocatorCall, is_custom: bool) {
        if let Some(index) = self.frees.iter().rposition(|it| it.free.call == call) {
            self.freed.remove(&(self.frees.remove(index).free.address.0, is_custom));
        }
    }
}

impl ChunkRecord {
    pub(super) fn inherited(address: GuestAddr, size: u64, first_seen: AllocatorCall) -> ChunkRecord {
        let allocated = AllocatorCall { is_seen: false, ..first_seen };
        ChunkRecord { address, size, allocated, returned: first_seen.tick, freed: None }
    }

    pub fn has_known_size(&self) -> bool {
        !self.is_inherited() || self.size > LEAST_SIZE
    }

    /// All that a pointer to it may rightly reach. A pointer to a pool's chunk may also be one to the whole pool.
    pub fn possible_range(&self) -> AddrRange {
        let is_open_ended = self.is_inherited() && self.size == LEAST_SIZE;
        AddrRange::new(self.address, if is_open_ended { LARGEST_OBJECT } else { self.size })
    }
}

impl HeapLog {
    /// The inherited chunk into which a pointer from before the start leads.
    pub fn inherited_at(&self, pointer: GuestAddr) -> Option<ChunkId> {
        self.iter().find(|(_, record)| record.is_inherited() && record.holds(pointer)).map(|(id, _)| id)
    }

    /// Measures the chunks that calls from before the start returned, and puts those of `sightings` before all others.
    pub(super) fn inherit(&mut self, run: &mut Run<'_>, sightings: Sightings) -> Result<()> {
        let (start, mut records) = (run.history.start, Vec::new());
        for record in self.records.iter_mut().filter(|record| record.is_inherited()) {
            if self.allocators.get(record.allocated.function).is_glibcs {
                record.size = size_in_header(run, record.address, record.returned)?.unwrap_or(record.size);
            }
        }
        for Sighting { free, is_glibcs, usable } in sightings.frees {
            if self.is_no_chunk(run, &free) || (is_glibcs && !free.address.0.is_multiple_of(ALIGNMENT)) {
                self.bad_frees.push(free);
                continue;
            }
            let measured = if is_glibcs { size_in_header(run, free.address, start)? } else { None };
            let size = measured.or(usable).unwrap_or(self.least_size(&free.call));
            let first_seen = AllocatorCall { tick: start, stack: StackId::EMPTY, ..free.call };
            records.push(ChunkRecord {
                freed: Some(free.call),
                ..ChunkRecord::inherited(free.address, size, first_seen)
            });
        }
        self.bad_frees.sort_by_key(|bad| bad.call.tick);
        let shift = |id: ChunkId| ChunkId(id.0 + records.len() as u32);
        self.usable = self.usable.iter().map(|(&id, &size)| (shift(id), size)).collect();
        self.resized = self.resized.iter().map(|(&old, &new)| (shift(old), shift(new))).collect();
        let count = records.len();
        self.records.splice(0..0, records);
        for old in (0..count as u32).map(ChunkId) {
            self.resized.extend(self.resized_in_place(old).map(|new| (old, new)));
        }
        Ok(())
    }

    pub(super) fn least_size(&self, call: &AllocatorCall) -> u64 {
        if self.allocator(call).is_custom { 1 } else { LEAST_SIZE }
    }

    /// A pool may lie anywhere. Whether an address is inside a known chunk is asked only if the free failed.
    fn is_no_chunk(&self, run: &Run<'_>, &BadFree { call, address }: &BadFree) -> bool {
        let mapping = run.history.final_mappings.find(address);
        let is_off_heap = mapping.is_some_and(|mapping| mapping.backing == Backing::Stack)
            || run.symbols.module_at(address, call.tick).is_some();
        let is_inside_chunk = || {
            let mut earlier = self.records.iter().filter(|record| record.returned < call.tick);
            earlier.any(|record| record.holds(address))
        };
        !self.allocator(&call).is_custom
            && (is_off_heap || (self.unfinished.contains(&call) && is_inside_chunk()))
    }

    /// The chunk that the `realloc` which freed `old` returned, if it has the same address.
    fn resized_in_place(&self, old: ChunkId) -> Option<ChunkId> {
        let ChunkRecord { address, freed, .. } = *self.get(old);
        let call = freed.filter(|call| self.allocator(call).role.resizes())?;
        let mut later = (self.next_after(call.tick + 1)?.0..self.records.len() as u32).map(ChunkId);
        let own = later.find(|&id| self.get(id).allocated.thread == call.thread)?;
        (self.get(own).allocated == call && self.get(own).address == address).then_some(own)
    }
}

/// The usable size of a chunk of glibc's, if its header is sound.
fn size_in_header(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<Option<u64>> {
    let Some(word) = run.word(GuestAddr(address.0.wrapping_sub(8)), tick)? else { return Ok(None) };
    // A chunk with no mapping of its own also has the first word of the next one's header.
    let (size, overhead) = (word & !FLAGS, if word & IS_MMAPPED == 0 { 8 } else { 16 });
    let is_sound = address.0.is_multiple_of(ALIGNMENT)
        && size.is_multiple_of(ALIGNMENT)
        && size >= 2 * ALIGNMENT
        && run.mappings(tick)?.extent(address, size - overhead, |_| true) == size - overhead;
    Ok(is_sound.then(|| size - overhead))
}
