//! The accesses that the memory check objects to, grouped by chunk.

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use rustc_hash::FxHashMap;

use super::ChunkId;

/// A bug in a loop has a suspect for each turn. The earliest and the latest are kept.
const MAX_SUSPECTS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offence {
    /// The chunk had been freed.
    Stale,
    /// The access was outside the chunk, in nobody's memory.
    Outside,
    /// The access was made from the chunk's pointer, but lay wholly in another live chunk.
    /// Arithmetic that is not followed can do that rightly, so alone it proves nothing.
    Astray,
    /// A stale pointer to the chunk was freed.
    FreedAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub range: AddrRange,
    pub writes: bool,
    pub by_kernel: bool,
}

/// All the accesses that commit one offence against one chunk.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    pub offence: Offence,
    pub chunk: ChunkId,
    /// The pointer is known to have come from `chunk`. Otherwise that is a guess from the address.
    pub is_tracked: bool,
    pub first: Access,
    pub first_write: Option<Access>,
    pub last: Access,
    pub count: u64,
    /// From the lowest byte wrongly read, or written, to the highest.
    pub read: Option<AddrRange>,
    pub written: Option<AddrRange>,
}

impl Suspect {
    pub fn new(
        offence: Offence,
        chunk: ChunkId,
        is_tracked: bool,
        access: Access,
        wrong: AddrRange,
    ) -> Suspect {
        let (first, last) = (access, access);
        let mut suspect = Suspect {
            offence,
            chunk,
            is_tracked,
            first,
            first_write: None,
            last,
            count: 0,
            read: None,
            written: None,
        };
        suspect.add(access, wrong);
        suspect
    }

    fn add(&mut self, access: Access, wrong: AddrRange) {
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
pub struct Suspects {
    list: Vec<Suspect>,
    indices: FxHashMap<(Offence, ChunkId), usize>,
    /// How many were dropped for want of room that might alone have shown a mistake.
    pub dropped: usize,
}

impl Suspects {
    /// `wrong` is the part of the access that offends.
    pub fn note(
        &mut self,
        offence: Offence,
        chunk: ChunkId,
        is_tracked: bool,
        access: Access,
        wrong: AddrRange,
    ) {
        let overran = offence == Offence::Astray && self.indices.contains_key(&(Offence::Outside, chunk));
        let offence = if overran { Offence::Outside } else { offence };
        if let Some(&index) = self.indices.get(&(offence, chunk)) {
            self.list[index].is_tracked |= is_tracked;
            return self.list[index].add(access, wrong);
        }
        if self.list.len() == MAX_SUSPECTS {
            let middle = self.list.drain(MAX_SUSPECTS / 4..MAX_SUSPECTS * 3 / 4);
            self.dropped += middle.filter(|suspect| suspect.offence != Offence::Astray).count();
            self.indices =
                self.list.iter().enumerate().map(|(index, s)| ((s.offence, s.chunk), index)).collect();
        }
        self.indices.insert((offence, chunk), self.list.len());
        self.list.push(Suspect::new(offence, chunk, is_tracked, access, wrong));
    }

    /// In the order of their first accesses.
    pub fn into_vec(mut self) -> Vec<Suspect> {
        self.list.sort_by_key(|suspect| suspect.first.tick);
        self.list
    }
}
