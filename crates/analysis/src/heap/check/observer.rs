//! The memory check's observer: hands each hit of a scan to the part that needs it.
//!
//! An instruction comes as a step and then its accesses. Those are checked with the tags that the registers
//! had before it, and its own effect on the tags is applied when the next tick begins. Nothing is checked
//! inside an allocator, and one that is *opaque* (a library's, which moves no pointers) is not even followed.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::StringRead;
use raconteur_core::timeline::{Context, Hit, StackId};
use raconteur_core::trace::{Backing, Cause, Effect, Event, Mapping};
use rustc_hash::FxHashMap;

use super::chunks::ChunkMap;
use super::pointers::{Execution, PointerTracker};
use super::provenance::Provenance;
use super::routines::{Routine, Routines, reads_its_argument, reads_past};
use super::variables::VariableTracker;
use super::violations::{MemoryAccess, Misuse, ViolationKind, Violations};
use crate::Run;
use crate::decode_cache::DecodeCache;
use crate::heap::allocators::Nesting;
use crate::heap::specs::argument;
use crate::heap::stack_search::StackSearch;
use crate::heap::{AllocatorRole, ChunkId, HeapLog, call_tick};

/// The bytes at the start of a freed chunk in which allocators keep their lists.
const FREE_LIST_LINKS: u64 = 16;
/// A longer string is not searched for its terminator.
const LONGEST_STRING: u64 = 1 << 24;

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

pub struct CheckObserver<'a> {
    heap: &'a HeapLog,
    chunks: ChunkMap<'a>,
    code: DecodeCache<'a>,
    routines: Routines<'a>,
    pointers: PointerTracker,
    pub variables: VariableTracker<'a>,
    nesting: Nesting,
    allocator_calls: StackSearch,
    pub violations: Violations,
    strings: FxHashMap<StackId, StringOverread>,
    /// The number of chunks that have been returned.
    allocated: u32,
    /// Whether the replay left out some instructions.
    pub has_gaps: bool,
    /// The instructions that have been followed.
    pub followed: u64,
    /// The current instruction, by its index in `code`. It is followed once all its accesses are known.
    running: Option<(usize, Execution)>,
}

impl<'a> CheckObserver<'a> {
    pub fn new<'p: 'a>(run: &Run<'p>, heap: &'a HeapLog) -> CheckObserver<'a> {
        let brk = run.history.mappings.iter().filter(|(_, mapping)| mapping.backing == Backing::Heap);
        CheckObserver {
            heap,
            chunks: ChunkMap::new(heap, brk.map(|(_, mapping)| mapping.range).reduce(AddrRange::hull)),
            code: DecodeCache::new(run.symbols),
            routines: Routines::new(run.symbols),
            pointers: PointerTracker::new(),
            variables: VariableTracker::new(run.symbols),
            nesting: Nesting::default(),
            allocator_calls: StackSearch::default(),
            violations: Violations::default(),
            strings: FxHashMap::default(),
            allocated: 0,
            has_gaps: false,
            followed: 0,
            running: None,
        }
    }

    pub fn observe(&mut self, hit: Hit<'_>, context: &mut Context<'_>) {
        let tick = context.tick;
        self.retire_before(tick);
        self.pointers.switch_to(context.thread);
        match hit {
            Hit::Step { .. } if self.nesting.is_in_opaque(&self.heap.allocators, context.thread) => {}
            Hit::Step { pc } => {
                if self.variables.needs_sweep() {
                    self.variables.sweep(self.pointers.tags());
                }
                self.followed += 1;
                let decoded = self.code.index_of(pc, tick);
                self.running = Some((decoded, Execution { tick, load: None, store: None }));
                self.variables.step(self.code.by_index(decoded), context, |gpr| self.pointers.tag_in(gpr));
            }
            Hit::Access { pc, range, reads, writes, by_kernel } => {
                if by_kernel && writes {
                    self.pointers.forget_memory(range);
                } else if let Some((_, ran)) = self.running.as_mut().filter(|_| !by_kernel) {
                    ran.load = ran.load.or(reads.then_some(range));
                    ran.store = ran.store.or(writes.then_some(range));
                }
                if self.nesting.outermost(context.thread).is_none() && !range.is_empty() {
                    self.access(MemoryAccess { tick, pc, range, writes, by_kernel }, context);
                }
            }
            Hit::Entered { entry, arguments } => self.enter(entry, arguments, context),
            Hit::Left { entered, .. } => self.leave(entered, context),
            Hit::Event(event) => self.event(event, context),
            Hit::Gap => {
                self.has_gaps = true;
                self.forget_pointers();
            }
            _ => {}
        }
    }

    fn retire_before(&mut self, tick: Tick) {
        if let Some((decoded, ran)) = self.running.take_if(|(_, ran)| ran.tick < tick) {
            self.pointers.follow(self.code.by_index(decoded), &ran, self.heap, &mut self.variables);
        }
    }

    /// Some instructions went unseen, so no pointer is known any more.
    fn forget_pointers(&mut self) {
        self.running = None;
        self.pointers.forget_all();
        self.variables.close_library_calls();
    }

    /// A scan ended before the run did, so the returns of the calls that are open will not be seen.
    pub fn end_scan(&mut self) {
        self.nesting = Nesting::default();
        self.forget_pointers();
    }

    fn is_in_allocator(&mut self, context: &Context<'_>) -> bool {
        self.allocator_calls.innermost(context, |call| self.heap.allocators.take_part_in(call)).is_some()
    }

    fn note_allocations_before(&mut self, tick: Tick) {
        while self.heap.records().get(self.allocated as usize).is_some_and(|next| next.returned < tick) {
            self.chunks.note_allocation(ChunkId(self.allocated));
            self.allocated += 1;
        }
    }

    /// The chunk that the access's pointer came from. If that was a variable, it is noted there.
    fn trace_pointer(&mut self, access: MemoryAccess, context: &Context<'_>) -> Option<ChunkId> {
        let decoded = self.code.by_index(self.running?.0);
        let operand = if access.writes { &decoded.store } else { &decoded.load };
        let operand = operand.as_ref().filter(|_| !access.by_kernel);
        let tag = operand.map_or(Provenance::NONE, |operand| self.pointers.tag_of_address(operand));
        // A mask says which bytes are really touched, and it is not known here.
        if !decoded.is_masked() {
            // `read` and its like take their buffer second.
            let guess = if access.by_kernel { self.pointers.tag_in(Gpr::SYSCALL_ARGUMENTS[1]) } else { tag };
            self.variables.access(access, guess, operand, context);
        }
        tag.chunk()
    }

    fn access(&mut self, access: MemoryAccess, context: &mut Context<'_>) {
        self.note_allocations_before(access.tick);
        let pointer = self.trace_pointer(access, context);
        let Some(misuse) = self.chunks.check(&access, pointer) else { return };
        // Calls to allocators are seen only where pointers are followed.
        if self.is_in_allocator(context) || self.heap.allocators.hold(access.pc, access.tick) {
            return;
        }
        if !self.is_exempt(&access, misuse, context) {
            self.report(access, misuse);
        } else if misuse.is_tracked && misuse.kind != ViolationKind::UseAfterFree && !access.writes {
            self.note_string(access, misuse.chunk, context);
        }
    }

    /// Reading past a chunk is right only if the string ended inside it, which an observer cannot
    /// see. So the latest such call from each stack is kept, to be looked at afterwards.
    fn note_string(&mut self, access: MemoryAccess, chunk: ChunkId, context: &mut Context<'_>) {
        let (decoded, MemoryAccess { pc, tick, .. }) = (self.code.at(access.pc, access.tick), access);
        if let Routine::Measuring(reading) = self.routines.at(pc, decoded, context.frames(), tick) {
            let (called, stack) = (call_tick(context), context.stack());
            if self.strings.get(&stack).is_none_or(|known| known.called != called) {
                self.strings.insert(stack, StringOverread { chunk, called, reading, access });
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
            for start in reading.pointers.iter().map(|&position| GuestAddr(registers.argument(position))) {
                let text = AddrRange { start, end: bounds.end };
                if bounds.contains(start)
                    && text.len() <= LONGEST_STRING
                    && reads_past(reading, &run.bytes(text, called)?, &registers)
                {
                    let misuse = Misuse { kind: ViolationKind::OutOfBounds, chunk, is_tracked: true };
                    self.violations.note(misuse, access, AddrRange::new(bounds.end, 1));
                }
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
                && self.pointers.aliased.contains(&misuse.chunk)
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
        self.violations.note(misuse, access, wrong);
    }

    /// Checks the access that the processor refused, which no scan shows.
    pub fn check_fault(&mut self, fault: MemoryAccess, context: &Context<'_>) {
        let thread = context.thread;
        self.retire_before(fault.tick);
        self.pointers.switch_to(thread);
        self.note_allocations_before(fault.tick);
        if self.heap.unfinished.iter().all(|call| call.thread != thread || call.tick > fault.tick)
            && self.nesting.outermost(thread).is_none()
        {
            let ran = Execution { tick: fault.tick, load: None, store: None };
            self.running = Some((self.code.index_of(fault.pc, fault.tick), ran));
            let pointer = self.trace_pointer(fault, context);
            if let Some(misuse) = self.chunks.check(&fault, pointer) {
                self.report(fault, misuse);
            }
        }
    }

    /// Finds the second free of a chunk whose address has a new owner, which the heap's log cannot tell.
    fn enter(&mut self, entry: GuestAddr, arguments: [u64; 6], context: &mut Context<'_>) {
        let entered =
            self.nesting.enter(&self.heap.allocators, context.thread, entry, context.tick, arguments);
        let Some((call, 0)) = entered else { return };
        let role = self.heap.allocators.get(call.function).role;
        let Some(chunk) = role.released_register().and_then(|gpr| self.pointers.tag_in(gpr).chunk()) else {
            return;
        };
        let tick = call_tick(context);
        let chunk = self.heap.resized_by(chunk, tick);
        let record = self.heap.get(chunk);
        if record.is_freed_by(tick)
            && role.released(&arguments) == Some(record.address.0)
            && !self.pointers.aliased.contains(&chunk)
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

    /// Drops the tags that an unseen allocator may have overwritten, and tags its result.
    fn leave(&mut self, entered: Tick, context: &Context<'_>) {
        let Some((call, depth)) = self.nesting.leave(context.thread, entered) else { return };
        let allocator = self.heap.allocators.get(call.function);
        if allocator.is_opaque {
            self.pointers.forget_scratch_registers();
            if let Some(freed) = allocator.role.released(&call.arguments) {
                self.pointers.forget_memory(AddrRange::new(GuestAddr(freed), FREE_LIST_LINKS));
            }
        }
        if depth > 0 {
            return;
        }
        self.note_allocations_before(context.tick);
        if self.heap.records().get(self.allocated as usize).is_some_and(|next| next.returned == context.tick)
        {
            let through = match allocator.role {
                AllocatorRole::AllocThrough { out, .. } => Some(GuestAddr(argument(&call.arguments, out))),
                _ => None,
            };
            if allocator.is_opaque {
                self.pointers.forget_memory(self.heap.get(ChunkId(self.allocated)).range());
            }
            self.pointers.note_allocation(ChunkId(self.allocated), through);
        }
    }

    fn event(&mut self, event: &Event, context: &Context<'_>) {
        self.note_allocations_before(event.tick);
        if matches!(event.cause, Cause::Signal(_)) {
            self.pointers.forget_registers();
        }
        for effect in &event.effects {
            match *effect {
                Effect::Registers(_) => self.pointers.forget_registers(),
                Effect::Zero(range) => self.pointers.forget_pages(range),
                Effect::Unmap(range) => self.code.forget(range, event.tick),
                Effect::Map(Mapping { range, .. }) | Effect::Remap { to: range, .. } => {
                    self.pointers.forget_pages(range);
                    if self.nesting.outermost(event.thread).is_none() && !self.is_in_allocator(context) {
                        self.chunks.note_foreign(range);
                    }
                }
                _ => {}
            }
        }
    }
}
