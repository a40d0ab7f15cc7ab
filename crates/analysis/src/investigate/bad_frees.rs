//! Sorts the frees that went wrong into second frees and frees of what was never a chunk.

use raconteur_core::Result;
use raconteur_core::model::Tick;

use super::Case;
use crate::heap::{BadFree, ChunkId, ViolationKind};

/// Each costs two backward slices.
const MAX_EXAMINED: usize = 8;

#[derive(Clone, Copy)]
pub struct SecondFree {
    pub chunk: ChunkId,
    pub tick: Tick,
}

pub enum WrongFree {
    Second(SecondFree),
    /// With the chunk that the pointer lies in or came from.
    Invalid(Option<ChunkId>),
}

impl Case<'_> {
    /// The earliest few and the last, each with whether the run failed inside it.
    pub(super) fn wrong_frees(&mut self) -> Result<Vec<(BadFree, WrongFree, bool)>> {
        let (heap, fatal) = (self.heap.clone(), self.fatal_allocator_call());
        let last = heap.bad_frees.iter().skip(MAX_EXAMINED).next_back();
        let examine =
            |bad: &BadFree| Ok((*bad, self.examine(bad)?, fatal.is_some_and(|open| open == bad.call)));
        heap.bad_frees.iter().take(MAX_EXAMINED).chain(last).map(examine).collect()
    }

    fn examine(&mut self, bad: &BadFree) -> Result<WrongFree> {
        let (origin, owner) =
            (self.chunk_freed_by(&bad.call)?, self.heap.owner_of(bad.address, bad.call.tick));
        let Some(chunk) = origin.or(owner).filter(|&chunk| self.heap.get(chunk).address == bad.address)
        else {
            return Ok(WrongFree::Invalid(origin.or(owner)));
        };
        let earlier = self.stale_free_of(chunk)?;
        Ok(WrongFree::Second(earlier.unwrap_or(SecondFree { chunk, tick: bad.call.tick })))
    }

    /// If `victim` was freed through a stale pointer to an older chunk at its address, that is the mistake.
    pub(super) fn stale_free_of(&mut self, victim: ChunkId) -> Result<Option<SecondFree>> {
        let Some(call) = self.heap.get(victim).freed else { return Ok(None) };
        let errors = self.heap_errors()?;
        let mut violations = errors.iter().map(|error| &error.violation);
        let seen = violations.find(|violation| {
            violation.kind == ViolationKind::DoubleFree && violation.first.tick == call.tick
        });
        let origin = match seen {
            Some(violation) => Some(violation.chunk),
            None => self.chunk_freed_by(&call)?,
        };
        let is_older = |&chunk: &ChunkId| {
            let record = self.heap.get(chunk);
            record.is_freed_by(call.tick) && record.address == self.heap.get(victim).address
        };
        Ok(origin.filter(is_older).map(|chunk| SecondFree { chunk, tick: call.tick }))
    }
}
