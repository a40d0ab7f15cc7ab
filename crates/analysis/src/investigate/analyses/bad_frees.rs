//! Sorts the frees that went wrong into second frees and frees of what was never a chunk.

use raconteur_core::Result;
use raconteur_core::model::Tick;

use super::dangling::was_dangling_at_start;
use super::heap_errors::HeapErrors;
use crate::heap::{AllocatorCall, BadFree, ChunkId, ViolationKind};
use crate::investigate::case::{Analysis, Case};
use crate::slice::ValueSource;

/// Each costs two backward slices.
const MAX_EXAMINED: usize = 8;

/// A free of a chunk that had been freed before.
#[derive(Clone, Copy)]
pub struct SecondFree {
    /// `None` if the first free lies before the trace starts.
    pub chunk: Option<ChunkId>,
    pub tick: Tick,
}

/// What was wrong with a free.
#[derive(Clone, Copy)]
pub enum WrongFree {
    Second(SecondFree),
    /// With the chunk that the pointer lies in or came from.
    Invalid(Option<ChunkId>),
}

/// The earliest few and the last of the calls that freed something other than a live chunk.
pub struct BadFrees(pub Vec<(BadFree, WrongFree)>);

impl Analysis for BadFrees {
    fn compute(case: &mut Case<'_>) -> Result<BadFrees> {
        let heap = case.heap.clone();
        let last = heap.bad_frees.iter().skip(MAX_EXAMINED).next_back();
        let examined = heap.bad_frees.iter().take(MAX_EXAMINED).chain(last);
        examined.map(|bad| Ok((*bad, examine(case, bad)?))).collect::<Result<_>>().map(BadFrees)
    }
}

fn examine(case: &mut Case<'_>, bad: &BadFree) -> Result<WrongFree> {
    let (source, tick) = (source_of_freed(case, &bad.call)?, bad.call.tick);
    if was_dangling_at_start(case, source, tick) {
        return Ok(WrongFree::Second(SecondFree { chunk: None, tick }));
    }
    let (origin, owner) = (chunk_of(case, source, tick), case.heap.owner_of(bad.address, tick));
    let Some(chunk) = origin.or(owner).filter(|&chunk| case.heap.get(chunk).address == bad.address) else {
        return Ok(WrongFree::Invalid(origin.or(owner)));
    };
    let earlier = stale_free_of(case, chunk)?;
    Ok(WrongFree::Second(earlier.unwrap_or(SecondFree { chunk: Some(chunk), tick })))
}

/// If `victim` was freed through a stale pointer to an older chunk at its address, that is the mistake.
pub fn stale_free_of(case: &mut Case<'_>, victim: ChunkId) -> Result<Option<SecondFree>> {
    let Some(call) = case.heap.get(victim).freed else { return Ok(None) };
    let found = case.analysis::<HeapErrors>()?;
    let mut violations = found.errors.iter().map(|error| &error.violation);
    let seen = violations
        .find(|violation| violation.kind == ViolationKind::DoubleFree && violation.first.tick == call.tick);
    let origin = match seen {
        Some(violation) => Some(violation.chunk),
        None => match source_of_freed(case, &call)? {
            source if was_dangling_at_start(case, source, call.tick) => {
                return Ok(Some(SecondFree { chunk: None, tick: call.tick }));
            }
            source => chunk_of(case, source, call.tick),
        },
    };
    let is_older = |&chunk: &ChunkId| {
        let record = case.heap.get(chunk);
        record.is_freed_by(call.tick) && record.address == case.heap.get(victim).address
    };
    Ok(origin.filter(is_older).map(|chunk| SecondFree { chunk: Some(chunk), tick: call.tick }))
}

/// Where the pointer given to a free came from.
fn source_of_freed(case: &mut Case<'_>, call: &AllocatorCall) -> Result<ValueSource> {
    let Some(gpr) = case.heap.allocator(call).role.released_register() else { return Ok(ValueSource::Lost) };
    Ok(case.slice_pointer(call.thread, gpr, call.tick)?.source)
}

fn chunk_of(case: &Case<'_>, source: ValueSource, tick: Tick) -> Option<ChunkId> {
    source.chunk(&case.heap).map(|chunk| case.heap.resized_by(chunk, tick))
}
