//! Decides which of the accesses that look wrong are mistakes with the heap, whoever followed their pointers.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::StringRead;
use raconteur_core::timeline::{Context, MemoryAccess};
use raconteur_core::trace::{Backing, Effect, Event, Mapping};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chunks::ChunkMap;
use super::routines::{Routine, Routines, read_past, reads_its_argument};
use super::violations::{Misuse, ViolationKind, Violations};
use crate::Run;
use crate::decode_cache::DecodeCache;
use crate::heap::stack_search::StackSearch;
use crate::heap::{ChunkId, HeapLog, call_tick};

/// The calls of a string routine are told apart by so many of the innermost open calls.
const CALLERS: usize = 3;

/// A naturally aligned read cannot fault, so word-at-a-time code makes one at a chunk's tail on purpose.
fn reads_last_word(access: &MemoryAccess, chunk: AddrRange) -> bool {
    let range = access.range;
    !access.writes
        && matches!(range.len(), 4 | 8 | 16 | 32)
        && range.start.0.is_multiple_of(range.len())
        && chunk.overlaps(range)
}

/// A call to the likes of `strlen` that read past the end of a chunk.
struct StringOverread {
    chunk: ChunkId,
    called: Tick,
    reading: StringRead,
    access: MemoryAccess,
}

pub struct HeapJudge<'a> {
    pub heap: &'a HeapLog,
    pub code: DecodeCache<'a>,
    pub routines: Routines<'a>,
    pub violations: Violations,
    /// Freed chunks whose address the program compared with a pointer to their successor. It, or
    /// the compiler, may rightly use one for the other from then on.
    pub aliased: FxHashSet<ChunkId>,
    chunks: ChunkMap<'a>,
    allocator_calls: StackSearch,
    strings: FxHashMap<[Option<GuestAddr>; CALLERS], StringOverread>,
    /// The number of chunks that `chunks` has been told of.
    allocated: u32,
}

impl<'a> HeapJudge<'a> {
    pub fn new<'p: 'a>(run: &Run<'p>, heap: &'a HeapLog) -> HeapJudge<'a> {
        let brk = run.history.mappings.iter().filter(|(_, mapping)| mapping.backing == Backing::Heap);
        HeapJudge {
            heap,
            code: DecodeCache::new(run.symbols),
            routines: Routines::new(run.symbols),
            violations: Violations::default(),
            aliased: FxHashSet::default(),
            chunks: ChunkMap::new(heap, brk.map(|(_, mapping)| mapping.range).reduce(AddrRange::hull)),
            allocator_calls: StackSearch::default(),
            strings: FxHashMap::default(),
            allocated: 0,
        }
    }

    pub fn is_in_allocator(&mut self, context: &Context<'_>) -> bool {
        self.allocator_calls.innermost(context, |call| self.heap.allocators.take_part_in(call)).is_some()
    }

    fn note_allocations_before(&mut self, tick: Tick) {
        while self.heap.records().get(self.allocated as usize).is_some_and(|next| next.returned < tick) {
            self.chunks.note_allocation(ChunkId(self.allocated));
            self.allocated += 1;
        }
    }

    /// `pointer` is the chunk that its pointer came from, if that is known. `meets_nul` says that the chunk is
    /// live, and that a string which is read there has ended inside it.
    pub fn access(
        &mut self,
        access: MemoryAccess,
        pointer: Option<ChunkId>,
        meets_nul: bool,
        context: &mut Context<'_>,
    ) {
        // Nearly every call of a string routine comes here.
        match self.routines.known_at(access.pc).filter(|_| meets_nul) {
            Some(Routine::Scanning) => return,
            Some(Routine::Measuring(reading)) if reading.ends_at_nul => return,
            _ => {}
        }
        self.note_allocations_before(access.tick);
        let Some(misuse) = self.chunks.check(&access, pointer) else { return };
        if self.is_in_allocator(context) {
            return;
        }
        if self.is_exempt(&access, misuse, context) {
            if misuse.is_tracked && misuse.kind != ViolationKind::UseAfterFree && !access.writes {
                self.note_string(access, misuse.chunk, meets_nul, context);
            }
        } else if !self.heap.allocators.hold(access.pc, access.tick) {
            self.report(access, misuse);
        }
    }

    /// The access that the processor refused. No routine is excused for it.
    pub fn fault(&mut self, fault: MemoryAccess, pointer: Option<ChunkId>) {
        self.note_allocations_before(fault.tick);
        if let Some(misuse) = self.chunks.check(&fault, pointer) {
            self.report(fault, misuse);
        }
    }

    /// The allocator at `entry` is given `value`, which came from `chunk`. That shows the second free of a chunk
    /// whose address has a new owner, which the heap's log cannot tell.
    pub fn release(&mut self, entry: GuestAddr, value: GuestAddr, chunk: ChunkId, context: &Context<'_>) {
        let tick = call_tick(context);
        let chunk = self.heap.resized_by(chunk, tick);
        let record = self.heap.get(chunk);
        if record.is_freed_by(tick)
            && value == record.address
            && !self.aliased.contains(&chunk)
            && self.routines.runs_for_user(entry, context)
        {
            let range = record.range();
            let access = MemoryAccess { tick, pc: entry, range, writes: true, by_kernel: false };
            self.violations.note(
                Misuse { kind: ViolationKind::DoubleFree, chunk, is_tracked: true },
                access,
                range,
            );
        }
    }

    pub fn event(&mut self, event: &Event, context: &Context<'_>) {
        for effect in &event.effects {
            match *effect {
                Effect::Unmap(range) => self.code.forget(range, event.tick),
                Effect::Map(Mapping { range, .. }) | Effect::Remap { to: range, .. }
                    if !self.is_in_allocator(context) =>
                {
                    self.note_allocations_before(event.tick);
                    self.chunks.note_foreign(range);
                }
                _ => {}
            }
        }
    }

    /// Reading past a chunk is right only if the string ended inside it, which an observer cannot
    /// see. So the latest such call from each chain of callers is kept, to be looked at afterwards.
    fn note_string(
        &mut self,
        access: MemoryAccess,
        chunk: ChunkId,
        meets_nul: bool,
        context: &mut Context<'_>,
    ) {
        let (decoded, MemoryAccess { pc, tick, .. }) = (self.code.at(access.pc, access.tick), access);
        if let Routine::Measuring(reading) = self.routines.at(pc, decoded, context.frames(), tick)
            && !(reading.ends_at_nul && meets_nul)
        {
            // A recursive parser has stacks without number.
            let mut sites =
                context.frames().iter().rev().filter(|call| !call.tail_jump).map(|call| call.site);
            let (called, callers) = (call_tick(context), std::array::from_fn(|_| sites.next()));
            if self.strings.get(&callers).is_none_or(|known| known.called != called) {
                self.strings.insert(callers, StringOverread { chunk, called, reading, access });
            }
        }
    }

    /// Looks where the latest `most` of those calls had to end, at a seek each, and gives the number left out.
    pub fn check_strings(&mut self, run: &mut Run<'_>, most: usize) -> Result<usize> {
        let mut strings: Vec<_> = std::mem::take(&mut self.strings).into_values().collect();
        strings.sort_by_key(|string| string.called);
        let left_out = strings.len().saturating_sub(most);
        for &StringOverread { chunk, called, reading, access } in &strings[left_out..] {
            let (registers, bounds) = (run.registers(called)?, self.heap.usable_range(chunk));
            if read_past(run, reading, &registers, bounds, called)? {
                let misuse = Misuse { kind: ViolationKind::OutOfBounds, chunk, is_tracked: true };
                self.violations.note(misuse, access, AddrRange::new(bounds.end, 1));
            }
        }
        Ok(left_out)
    }

    /// Whether an access that looks wrong was made on purpose, or not on the user's behalf.
    fn is_exempt(&mut self, access: &MemoryAccess, misuse: Misuse, context: &Context<'_>) -> bool {
        let (MemoryAccess { pc, tick, .. }, frames) = (*access, context.frames());
        let decoded = self.code.at(pc, tick);
        let is_stale = misuse.kind == ViolationKind::UseAfterFree;
        let routine_may = match self.routines.at(pc, decoded, frames, tick) {
            Routine::Allocator => true,
            Routine::Scanning | Routine::Measuring(_) if !access.writes => {
                !(is_stale && (misuse.is_tracked || reads_its_argument(decoded, frames, tick)))
            }
            Routine::Exact if !is_stale && reads_last_word(access, self.heap.usable_range(misuse.chunk)) => {
                true
            }
            // A masked load may take bytes that it then ignores.
            _ => !access.writes && decoded.is_masked(),
        };
        routine_may
            || (is_stale
                && misuse.is_tracked
                && self.aliased.contains(&misuse.chunk)
                && self.chunks.check(access, None).is_none())
            || !self.routines.runs_for_user(pc, context)
    }

    fn report(&mut self, access: MemoryAccess, misuse @ Misuse { kind, chunk, .. }: Misuse) {
        let (bounds, mut wrong) = (self.heap.get(chunk).range(), access.range);
        if kind == ViolationKind::OutOfBounds && bounds.contains(wrong.start) {
            wrong.start = bounds.end;
        }
        if kind == ViolationKind::OutOfBounds && access.writes && wrong.start >= bounds.end {
            self.chunks.note_overflow(chunk, access);
        }
        // A pointer that was there at the start got its provenance from its value alone, so it is to be confirmed.
        let is_tracked = misuse.is_tracked && !self.heap.get(chunk).is_inherited();
        self.violations.note(Misuse { is_tracked, ..misuse }, access, wrong);
    }
}
