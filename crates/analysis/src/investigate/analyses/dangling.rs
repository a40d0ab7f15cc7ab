//! The uses of stale pointers that the memory check cannot see, but the failure's slice can.
//!
//! The check knows a stale pointer to memory that was handed out again only by its provenance. That is missing before
//! the stretch in which pointers are followed, and for every pointer that is there when a trace starts. So the
//! accesses that fed the failure have their pointers sliced back, and are held against the chunks that those came from.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};

use super::FailureSlice;
use super::heap_errors::pointer_slice;
use crate::heap::{ChunkId, ChunkRecord, MemoryAccess, Violation, ViolationKind};
use crate::investigate::case::Case;
use crate::slice::{ExecutedStep, StepKind, ValueSource};

/// Each costs a backward slice.
const MOST_SLICED: usize = 24;

/// An access through a stale pointer.
#[derive(Clone, Copy, Debug)]
pub enum StaleAccess {
    Known(Violation),
    /// Its chunk was freed before the trace starts.
    DanglingAtStart(MemoryAccess),
}

/// The oldest that fed the failure.
pub fn stale_access_in_slice(case: &mut Case<'_>, failure: &FailureSlice) -> Result<Option<StaleAccess>> {
    let transfers = failure.slice.iter().flat_map(|slice| &slice.transfers);
    let accesses = transfers
        .flat_map(|transfer| [(transfer.step, transfer.from, false), (transfer.step, transfer.to, true)]);
    let mut accesses: Vec<(ExecutedStep, Option<AddrRange>, bool)> =
        accesses.filter(|(_, range, _)| range.is_some()).take(MOST_SLICED).collect();
    let heap = case.heap.clone();
    // A slice may replay the whole run, and memory that was never freed needs none. Before the trace, any may have been.
    let was_freed = |range: AddrRange, tick| {
        let is_it = |(_, chunk): (_, &ChunkRecord)| {
            chunk.possible_range().overlaps(range) && (chunk.is_freed_by(tick) || heap.late_start.is_some())
        };
        (heap.late_start.is_some() || heap.owner_of(range.start, tick).is_some())
            && heap.before(tick).any(is_it)
    };
    let loads = failure.loads.iter().filter_map(|step| Some((*step, step.load?)));
    let loads = loads.take(MOST_SLICED * 4).filter(|(step, load)| was_freed(*load, step.tick));
    for (step, load) in loads.take(MOST_SLICED / 4) {
        let writer = case.walker.last_write(&mut case.run, load, step.tick)?;
        accesses.push((step, Some(load), false));
        let writer = writer.filter(|writer| writer.kind == StepKind::Instruction);
        accesses.extend(writer.map(|writer| (writer, writer.store, true)));
    }
    accesses.sort_by_key(|(step, ..)| std::cmp::Reverse(step.tick));
    accesses.dedup_by_key(|(step, _, writes)| (step.tick, *writes));
    let mut oldest = None;
    for (ExecutedStep { tick, pc, .. }, range, writes) in accesses {
        let Some(range) = range.filter(|&range| was_freed(range, tick)) else { continue };
        let access = MemoryAccess { tick, pc, range, writes, by_kernel: false };
        oldest = examine(case, access)?.or(oldest);
    }
    Ok(oldest)
}

pub fn examine(case: &mut Case<'_>, access: MemoryAccess) -> Result<Option<StaleAccess>> {
    if is_in_allocator(case, access.tick)? {
        return Ok(None);
    }
    let Some(source) = pointer_slice(case, &access)?.map(|slice| slice.source) else { return Ok(None) };
    let Some(chunk) = source.chunk(&case.heap) else {
        let is_dangling = was_dangling_at_start(case, source, access.tick);
        return Ok(is_dangling.then_some(StaleAccess::DanglingAtStart(access)));
    };
    let violation = |chunk| Violation::new(ViolationKind::UseAfterFree, chunk, true, access, access.range);
    Ok(stale_chunk(case, chunk, &access).map(violation).map(StaleAccess::Known))
}

/// An allocator works on freed chunks, and `realloc` reads the old one after the call that frees it has begun.
fn is_in_allocator(case: &mut Case<'_>, tick: Tick) -> Result<bool> {
    let heap = &case.heap;
    Ok(match heap.late_start {
        Some(_) => case.run.calls(tick)?.iter().any(|call| heap.allocators.take_part_in(call)),
        None => heap.next_after(tick).is_some_and(|next| heap.get(next).allocated.tick < tick),
    })
}

fn stale_chunk(case: &Case<'_>, chunk: ChunkId, access: &MemoryAccess) -> Option<ChunkId> {
    let chunk = case.heap.resized_by(chunk, access.tick);
    let record = case.heap.get(chunk);
    (record.is_freed_by(access.tick) && record.possible_range().overlaps(access.range)).then_some(chunk)
}

/// Whether a pointer that was there at the start leads to memory which was free then, since an allocator has handed
/// it out by `tick` with no free before. A pool's chunks are rightly reached from an older pointer to its arena.
pub fn was_dangling_at_start(case: &Case<'_>, source: ValueSource, tick: Tick) -> bool {
    let ValueSource::BeforeStart { value, .. } = source else { return false };
    let mut earlier = case.heap.before(tick).map(|(_, record)| record);
    earlier.find(|record| record.possible_range().contains(GuestAddr(value))).is_some_and(|first| {
        let was_freed_since =
            [first.address, GuestAddr(value)].iter().any(|it| case.heap.other_frees.contains(it));
        !(first.is_inherited() || case.heap.allocator(&first.allocated).is_custom || was_freed_since)
    })
}
