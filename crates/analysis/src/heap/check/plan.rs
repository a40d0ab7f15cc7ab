//! What the replay is told before it keeps shadow memory: the heap's whole history, and whose code is whose.

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::{SymbolKind, Symbols};
use raconteur_core::timeline::{AllocatorEntry, ChunkChange, CodeFacts, InheritedChunk};
use rustc_hash::FxHashMap;

use crate::heap::{AllocatorRole, ChunkId, HeapLog};

pub struct SymbolFacts<'a>(pub &'a Symbols);

impl CodeFacts for SymbolFacts<'_> {
    fn is_user(&self, pc: GuestAddr, tick: Tick) -> bool {
        self.0.is_user(pc, tick)
    }

    fn is_global(&self, address: GuestAddr, tick: Tick) -> bool {
        self.0.symbol_at(address, tick).is_some_and(|symbol| symbol.kind == SymbolKind::Variable)
    }

    fn keeps_frame_pointer(&self, pc: GuestAddr, tick: Tick) -> bool {
        self.0.is_user(pc, tick) && self.0.is_unoptimised(pc, tick)
    }
}

pub fn allocator_entries(heap: &HeapLog) -> Vec<AllocatorEntry> {
    let entries = heap.allocators.lasting().map(|allocator| AllocatorEntry {
        entry: allocator.entry,
        released: allocator.role.released_register(),
        result_through: match allocator.role {
            AllocatorRole::AllocThrough { out, .. } => Gpr::CALL_ARGUMENTS.get(usize::from(out)).copied(),
            _ => None,
        },
    });
    entries.collect()
}

pub fn inherited_chunks(heap: &HeapLog) -> Vec<InheritedChunk> {
    let at_start = heap
        .iter()
        .take_while(|(_, record)| record.is_inherited() && Some(record.returned) == heap.late_start);
    let mut chunks = Vec::from_iter(at_start.map(|(id, record)| InheritedChunk {
        chunk: id.0,
        range: record.range(),
        limit: record.possible_range().end,
    }));
    chunks.sort_unstable_by_key(|chunk| chunk.range.start);
    chunks
}

/// Every allocation and free, in time order. A chunk that `realloc` resizes where it lies keeps the number of the
/// first chunk at that place, so that old pointers to it still work.
pub fn chunk_changes(heap: &HeapLog) -> impl Iterator<Item = ChunkChange> {
    let mut numbers: FxHashMap<ChunkId, u32> = FxHashMap::default();
    // By the tick of a `realloc` that is under way, the size of its old chunk.
    let mut old_sizes: FxHashMap<Tick, u64> = FxHashMap::default();
    // An inherited chunk has no known edges to guard, and nothing unset.
    let changes = heap.changes().filter(|&(_, id, is_freed)| is_freed || !heap.get(id).is_inherited());
    changes.map(move |(tick, id, is_freed)| {
        let (record, range) = (heap.get(id), heap.usable_range(id));
        if is_freed {
            let chunk = numbers.remove(&id).unwrap_or(id.0);
            if record.freed.is_some_and(|call| heap.allocator(&call).role.resizes()) {
                old_sizes.insert(tick, if record.has_known_size() { range.len() } else { u64::MAX });
                numbers.extend(heap.resized.get(&id).map(|&successor| (successor, chunk)));
            }
            return ChunkChange { tick, chunk, range, is_freed, unset: AddrRange::new(range.start, 0) };
        }
        let allocator = heap.allocator(&record.allocated);
        let kept = allocator.role.resizes().then(|| old_sizes.remove(&record.allocated.tick)).flatten();
        let set = if allocator.leaves_unset { kept.unwrap_or(0).min(record.size) } else { record.size };
        let chunk = numbers.get(&id).copied().unwrap_or(id.0);
        let unset = AddrRange::new(record.address + set, record.size - set);
        ChunkChange { tick, chunk, range, is_freed, unset }
    })
}
