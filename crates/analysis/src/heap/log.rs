//! Every chunk of a run, and the frees that went wrong.

use std::sync::{Mutex, PoisonError};

use raconteur_core::model::{AddrRange, AllocEvent, AllocKind, Chunk, GuestAddr, Site, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{StackId, StackTable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::wrappers::{Requester, Wrappers};
use super::{Allocator, Allocators};

/// Names a chunk of a [`HeapLog`]. Later chunks have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId(pub u32);

/// One call to an allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocatorCall {
    /// The tick of the call instruction, or of the jump that stands for it.
    pub tick: Tick,
    pub thread: ThreadId,
    pub stack: StackId,
    pub(super) function: u16,
    /// Otherwise it was made before the trace starts, and the other fields only stand in for it.
    pub(super) is_seen: bool,
}

/// One allocation, kept small since there may be millions.
#[derive(Clone, Copy, Debug)]
pub struct ChunkRecord {
    pub address: GuestAddr,
    pub size: u64,
    pub allocated: AllocatorCall,
    /// The tick of the allocator's `ret`.
    pub returned: Tick,
    pub freed: Option<AllocatorCall>,
}

impl ChunkRecord {
    pub fn range(&self) -> AddrRange {
        AddrRange::new(self.address, self.size)
    }

    /// Whether it was allocated before the trace starts. Its `size` is then as much as it is known to have.
    pub fn is_inherited(&self) -> bool {
        !self.allocated.is_seen
    }

    /// A chunk of no bytes holds its own address.
    pub fn holds(&self, address: GuestAddr) -> bool {
        self.address == address || self.range().contains(address)
    }

    pub fn is_freed_by(&self, tick: Tick) -> bool {
        self.freed.is_some_and(|freed| freed.tick < tick)
    }
}

/// A call that gave back something that was not a live chunk.
#[derive(Clone, Copy, Debug)]
pub struct BadFree {
    pub call: AllocatorCall,
    pub address: GuestAddr,
}

pub struct HeapLog {
    pub(super) records: Vec<ChunkRecord>,
    /// From the lowest chunk to the highest.
    pub(super) span: Option<AddrRange>,
    /// The first and the last few.
    pub bad_frees: Vec<BadFree>,
    /// The calls that never returned.
    pub unfinished: Vec<AllocatorCall>,
    /// The chunks whose slack the program asked about, and so may use.
    pub(super) usable: FxHashMap<ChunkId, u64>,
    /// Chunks that `realloc` resized where they lay. Old pointers to them still work.
    pub(super) resized: FxHashMap<ChunkId, ChunkId>,
    /// The tick at which the loader handed over, if none of the user's code can have run before.
    /// Slices stop there: the loader's instructions outnumber those of a small program.
    pub loaded: Tick,
    /// The first tick, if the process may have chunks from before it, of which the log has only those that are freed.
    pub late_start: Option<Tick>,
    /// After a late start: what a library freed by itself, with no chunk of the log there.
    pub other_frees: FxHashSet<GuestAddr>,
    /// It has only the chunks at the addresses in question, since following every call was too slow
    /// or the user would not wait.
    pub is_narrowed: bool,
    /// Of a narrowed log with too many calls even so, the tick before which it has none.
    pub cut_before: Option<Tick>,
    pub allocators: Allocators,
    pub(super) stacks: StackTable,
    /// For each stack that was asked about, and those of its callers, the innermost call of the user's.
    pub(super) user_calls: Mutex<FxHashMap<StackId, Option<GuestAddr>>>,
    pub(super) wrappers: Mutex<Wrappers>,
    pub(super) symbols: Symbols,
}

impl HeapLog {
    /// In the order in which the allocators returned them.
    pub fn records(&self) -> &[ChunkRecord] {
        &self.records
    }

    pub fn get(&self, id: ChunkId) -> &ChunkRecord {
        &self.records[id.0 as usize]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ChunkId, &ChunkRecord)> {
        self.before(Tick(u64::MAX))
    }

    /// The chunks that had been returned by `tick`.
    pub fn before(&self, tick: Tick) -> impl DoubleEndedIterator<Item = (ChunkId, &ChunkRecord)> {
        let returned = self.records.partition_point(|record| record.returned < tick);
        self.records[..returned].iter().enumerate().map(|(index, record)| (ChunkId(index as u32), record))
    }

    /// Every allocation and free in time order: its tick, its chunk, and whether it is the free.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (Tick, ChunkId, bool)> {
        let mut frees = Vec::from_iter(self.iter().filter_map(|(id, record)| Some((record.freed?.tick, id))));
        frees.sort_unstable();
        let (mut frees, mut allocations) = (frees.into_iter().peekable(), self.iter().peekable());
        std::iter::from_fn(move || {
            let next = allocations.peek().map_or(Tick(u64::MAX), |(_, record)| record.returned);
            match frees.next_if(|&(tick, _)| tick < next) {
                Some((tick, id)) => Some((tick, id, true)),
                None => allocations.next().map(|(id, _)| (next, id, false)),
            }
        })
    }

    /// The first chunk that was returned at `tick` or later.
    pub fn next_after(&self, tick: Tick) -> Option<ChunkId> {
        let returned = self.records.partition_point(|record| record.returned < tick);
        (returned < self.records.len()).then_some(ChunkId(returned as u32))
    }

    /// The last chunk to hold `address` by `tick`, live or freed.
    pub fn owner_of(&self, address: GuestAddr, tick: Tick) -> Option<ChunkId> {
        self.span.filter(|span| span.start <= address && address <= span.end)?;
        self.before(tick).rfind(|(_, record)| record.holds(address)).map(|(id, _)| id)
    }

    /// The same, with its sites.
    pub fn chunk_at(&self, address: GuestAddr, tick: Tick) -> Option<Chunk> {
        self.owner_of(address, tick).map(|id| self.describe(self.get(id)))
    }

    /// The chunk that `id` had become by `tick`, through calls to `realloc` that did not move it.
    pub fn resized_by(&self, mut id: ChunkId, tick: Tick) -> ChunkId {
        while let Some(&next) = self.resized.get(&id).filter(|&&next| self.get(next).returned < tick) {
            id = next;
        }
        id
    }

    /// The bytes of a chunk that the program may touch.
    pub fn usable_range(&self, id: ChunkId) -> AddrRange {
        let record = self.get(id);
        let usable = self.usable.get(&id).copied().unwrap_or(0);
        AddrRange::new(record.address, usable.max(record.size))
    }

    pub fn allocator(&self, call: &AllocatorCall) -> &Allocator {
        self.allocators.get(call.function)
    }

    /// The call instructions that led to `call`, innermost first.
    pub fn callers(&self, call: &AllocatorCall) -> impl Iterator<Item = GuestAddr> {
        self.stacks.outward(call.stack).map(|(_, site)| site)
    }

    /// The first of them that is the user's. A library that recurses is walked only once.
    pub fn user_caller(&self, call: &AllocatorCall) -> Option<GuestAddr> {
        let mut known = self.user_calls.lock().unwrap_or_else(PoisonError::into_inner);
        let mut walked = Vec::new();
        let found = self.stacks.outward(call.stack).find_map(|(stack, site)| {
            walked.push(stack);
            known.get(&stack).copied().or_else(|| self.symbols.is_user(site, call.tick).then_some(Some(site)))
        });
        known.extend(walked.into_iter().map(|stack| (stack, found.flatten())));
        found.flatten()
    }

    /// The call that wanted the chunk, if `call` allocates and was made by a wrapper.
    pub fn requester(&self, call: &AllocatorCall) -> Option<Requester> {
        self.wrappers.lock().unwrap_or_else(PoisonError::into_inner).requester(self, call)
    }

    /// The user's line that led to `call`. For an allocation, that is outside any wrappers.
    pub fn site(&self, call: &AllocatorCall) -> Site {
        match self.requester(call) {
            _ if !call.is_seen => Site::before_trace(),
            Some(Requester { pc, level }) => self.symbols.frames(pc, call.tick).swap_remove(level).site,
            None => self.free_site(call),
        }
    }

    /// The innermost line of the user's, which is where a chunk is freed, by `realloc` too.
    pub fn free_site(&self, call: &AllocatorCall) -> Site {
        let site = self.symbols.site(self.user_caller(call).or_else(|| self.callers(call).next()), call.tick);
        site.unwrap_or_else(|| Site::at_address(self.allocator(call).entry))
    }

    pub fn describe(&self, record: &ChunkRecord) -> Chunk {
        Chunk {
            address: record.address,
            size: record.size,
            allocator: match record.is_inherited() {
                true => "unknown".into(),
                false => self.allocator(&record.allocated).name.clone(),
            },
            allocated_at: self.site(&record.allocated),
            allocated_tick: record.allocated.tick,
            freed_at: record.freed.map(|freed| self.free_site(&freed)),
            freed_tick: record.freed.map(|freed| freed.tick),
        }
    }

    pub fn event(&self, kind: AllocKind, record: &ChunkRecord, call: &AllocatorCall) -> AllocEvent {
        AllocEvent {
            kind,
            function: self.allocator(call).name.clone(),
            address: record.address,
            size: record.size,
            tick: call.tick,
            thread: call.thread,
            site: self.event_site(kind, call),
        }
    }

    /// A test for calls whose site, as that kind of event, is `wanted`. It looks each stack up only once.
    pub fn is_at(
        &self,
        kind: AllocKind,
        wanted: impl Fn(&str) -> bool,
    ) -> impl FnMut(&AllocatorCall) -> bool {
        let mut known: FxHashMap<StackId, bool> = FxHashMap::default();
        move |call| *known.entry(call.stack).or_insert_with(|| wanted(self.event_site(kind, call).as_str()))
    }

    /// The same, for chunks that were allocated or freed there.
    pub fn passes_through(&self, wanted: impl Fn(&str) -> bool + Copy) -> impl FnMut(&ChunkRecord) -> bool {
        let (mut allocates, mut frees) =
            (self.is_at(AllocKind::Alloc, wanted), self.is_at(AllocKind::Free, wanted));
        move |record| allocates(&record.allocated) || record.freed.as_ref().is_some_and(&mut frees)
    }

    fn event_site(&self, kind: AllocKind, call: &AllocatorCall) -> Site {
        if kind == AllocKind::Free { self.free_site(call) } else { self.site(call) }
    }
}
