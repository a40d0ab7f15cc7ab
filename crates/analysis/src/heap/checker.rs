//! The memory check's observer: takes the hits of a scan, and notes the accesses that are wrong.

use iced_x86::Register;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::timeline::{Context, Hit, StackId};
use raconteur_core::trace::{Backing, Cause, Effect, Event, Mapping};
use rustc_hash::FxHashMap;

use super::allocators::argument;
use super::calls::Nesting;
use super::judge::{Judge, Verdict};
use super::pointers::{Pointers, Ran};
use super::references::References;
use super::routines::{Reading, Routine, Routines, reads_its_argument};
use super::stack_search::StackSearch;
use super::suspects::Suspects;
use super::tag::Tag;
use super::{Access, AllocatorRole, ChunkId, HeapLog, Offence, call_tick};
use crate::Run;
use crate::origin::{Flows, Operand};

/// The bytes at the start of a freed chunk in which allocators keep their lists.
const FREE_LIST_LINKS: u64 = 16;
/// A longer string is not searched for its terminator.
const LONGEST_STRING: u64 = 1 << 24;

/// A naturally aligned read cannot fault, so word-at-a-time code makes one at a chunk's tail on purpose.
fn reads_last_word(access: &Access, chunk: AddrRange) -> bool {
    let range = access.range;
    !access.writes
        && matches!(range.len(), 4 | 8 | 16 | 32)
        && range.start.0.is_multiple_of(range.len())
        && chunk.overlaps(range)
}

/// A call to the likes of `strlen` that read past the end of a chunk.
struct Measured {
    chunk: ChunkId,
    called: Tick,
    reading: Reading,
    access: Access,
}

pub struct Checker<'a> {
    heap: &'a HeapLog,
    judge: Judge<'a>,
    flows: Flows<'a>,
    routines: Routines<'a>,
    pointers: Pointers,
    pub references: References<'a>,
    nesting: Nesting,
    allocator_calls: StackSearch,
    pub suspects: Suspects,
    strings: FxHashMap<StackId, Measured>,
    /// The number of chunks that have been returned.
    born: u32,
    /// Whether rr left out some instructions.
    pub has_gaps: bool,
    /// The instructions that have been followed.
    pub followed: u64,
    /// The current instruction's flow. It is followed once all its accesses are known.
    running: Option<(usize, Ran)>,
}

impl<'a> Checker<'a> {
    pub fn new<'p: 'a>(run: &Run<'p>, heap: &'a HeapLog) -> Checker<'a> {
        let brk = run.history.mappings.iter().filter(|(_, mapping)| mapping.backing == Backing::Heap);
        Checker {
            heap,
            judge: Judge::new(heap, brk.map(|(_, mapping)| mapping.range).reduce(AddrRange::hull)),
            flows: Flows::new(run.symbols),
            routines: Routines::new(run.symbols),
            pointers: Pointers::new(),
            references: References::new(run.symbols),
            nesting: Nesting::default(),
            allocator_calls: StackSearch::default(),
            suspects: Suspects::default(),
            strings: FxHashMap::default(),
            born: 0,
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
                if self.references.needs_sweep() {
                    self.references.sweep(self.pointers.tags());
                }
                self.followed += 1;
                let flow = self.flows.index_of(pc, tick);
                self.running = Some((flow, Ran { tick, load: None, store: None }));
                self.references.step(self.flows.by_index(flow), context, |gpr| self.pointers.tag_in(gpr));
            }
            Hit::Access { pc, range, reads, writes, by_kernel } => {
                if by_kernel && writes {
                    self.pointers.forget_memory(range);
                } else if let Some((_, ran)) = self.running.as_mut().filter(|_| !by_kernel) {
                    ran.load = ran.load.or(reads.then_some(range));
                    ran.store = ran.store.or(writes.then_some(range));
                }
                if self.nesting.outermost(context.thread).is_none() && !range.is_empty() {
                    self.access(Access { tick, pc, range, writes, by_kernel }, context);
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
        if let Some((flow, ran)) = self.running.take_if(|(_, ran)| ran.tick < tick) {
            self.pointers.follow(self.flows.by_index(flow), &ran, self.heap, &mut self.references);
        }
    }

    /// Some instructions went unseen, so no pointer is known any more.
    fn forget_pointers(&mut self) {
        self.running = None;
        self.pointers.forget_all();
        self.references.close_copies();
    }

    /// A scan ended before the run did, so the returns of the calls that are open will not be seen.
    pub fn end_scan(&mut self) {
        self.nesting = Nesting::default();
        self.forget_pointers();
    }

    fn is_in_allocator(&mut self, context: &Context<'_>) -> bool {
        self.allocator_calls.innermost(context, |call| self.heap.allocators.take_part_in(call)).is_some()
    }

    fn note_births_before(&mut self, tick: Tick) {
        while self.heap.records().get(self.born as usize).is_some_and(|next| next.returned < tick) {
            self.judge.note_birth(ChunkId(self.born));
            self.born += 1;
        }
    }

    fn operand_of(&self, access: &Access) -> Option<Operand> {
        let flow = self.flows.by_index(self.running.filter(|_| !access.by_kernel)?.0);
        if access.writes { flow.store } else { flow.load }
    }

    /// The chunk that the access's pointer came from. If that was a variable, the references hear of it.
    fn trace_pointer(&mut self, access: Access, context: &Context<'_>) -> Option<ChunkId> {
        let operand = self.operand_of(&access);
        let tag = operand.map_or(Tag::PLAIN, |operand| self.pointers.tag_behind(&operand));
        // A mask says which bytes are really touched, and it is not known here.
        let is_masked =
            |(flow, _): (usize, Ran)| self.flows.by_index(flow).instruction.op_mask() != Register::None;
        if self.running.is_some_and(|running| !is_masked(running)) {
            // `read` and its like have their buffer in rsi.
            let guess = if access.by_kernel { self.pointers.tag_in(Gpr::Rsi) } else { tag };
            self.references.access(access, guess, operand, context);
        }
        tag.chunk()
    }

    fn access(&mut self, access: Access, context: &mut Context<'_>) {
        self.note_births_before(access.tick);
        let pointer = self.trace_pointer(access, context);
        let Some(verdict) = self.judge.judge(&access, pointer) else { return };
        // Calls to allocators are seen only where pointers are followed.
        if self.is_in_allocator(context) || self.heap.allocators.hold(access.pc, access.tick) {
            return;
        }
        if !self.is_excused(&access, verdict, context) {
            self.accuse(access, verdict);
        } else if verdict.is_tracked && verdict.offence != Offence::Stale && !access.writes {
            self.note_string(access, verdict.chunk, context);
        }
    }

    /// Reading past a chunk is right only if the string ended inside it, which an observer cannot
    /// see. So the latest such call from each stack is kept, to be looked at afterwards.
    fn note_string(&mut self, access: Access, chunk: ChunkId, context: &mut Context<'_>) {
        let (flow, Access { pc, tick, .. }) = (self.flows.at(access.pc, access.tick), access);
        if let Routine::Measuring(reading) = self.routines.at(pc, flow, context.frames(), tick) {
            let (called, stack) = (call_tick(context), context.stack());
            if self.strings.get(&stack).is_none_or(|known| known.called != called) {
                self.strings.insert(stack, Measured { chunk, called, reading, access });
            }
        }
    }

    /// Looks where the latest `most` of those calls had to end, at a seek each, and gives the number left out.
    pub fn judge_strings(&mut self, run: &mut Run<'_>, most: usize) -> Result<usize> {
        let mut strings: Vec<_> = std::mem::take(&mut self.strings).into_values().collect();
        strings.sort_by_key(|string| string.called);
        let left_out = strings.len().saturating_sub(most);
        for &Measured { chunk, called, reading, access } in &strings[left_out..] {
            let (registers, bounds) = (run.registers(called)?, self.heap.usable_range(chunk));
            for start in reading.pointers.iter().map(|&gpr| GuestAddr(registers[gpr])) {
                let text = AddrRange { start, end: bounds.end };
                if bounds.contains(start)
                    && text.len() <= LONGEST_STRING
                    && reading.runs_past(&run.bytes(text, called)?, &registers)
                {
                    self.suspects.note(Offence::Outside, chunk, true, access, AddrRange::new(bounds.end, 1));
                }
            }
        }
        Ok(left_out)
    }

    fn is_excused(&mut self, access: &Access, verdict: Verdict, context: &Context<'_>) -> bool {
        let (Access { pc, tick, .. }, frames) = (*access, context.frames());
        let flow = self.flows.at(pc, tick);
        let is_stale = verdict.offence == Offence::Stale;
        let routine_may = match self.routines.at(pc, flow, frames, tick) {
            Routine::Allocator => true,
            Routine::Scanning | Routine::Measuring(_) if !access.writes => {
                !(is_stale && (verdict.is_tracked || reads_its_argument(flow, frames, tick)))
            }
            Routine::Exact if !is_stale && reads_last_word(access, self.heap.usable_range(verdict.chunk)) => {
                true
            }
            // A masked load may take bytes that it then ignores.
            _ => !access.writes && flow.instruction.op_mask() != Register::None,
        };
        routine_may
            || (is_stale
                && verdict.is_tracked
                && self.pointers.aliased.contains(&verdict.chunk)
                && self.judge.judge(access, None).is_none())
            || !self.routines.runs_for_user(pc, context)
    }

    fn accuse(&mut self, access: Access, Verdict { offence, chunk, is_tracked }: Verdict) {
        let (bounds, mut wrong) = (self.heap.get(chunk).range(), access.range);
        if offence == Offence::Outside && bounds.contains(wrong.start) {
            wrong.start = bounds.end;
        }
        if offence == Offence::Outside && access.writes && wrong.start >= bounds.end {
            self.judge.note_overflow(chunk, access);
        }
        self.suspects.note(offence, chunk, is_tracked, access, wrong);
    }

    /// Judges the access that the processor refused, which no scan shows.
    pub fn judge_fault(&mut self, fault: Access, context: &Context<'_>) {
        let thread = context.thread;
        self.retire_before(fault.tick);
        self.pointers.switch_to(thread);
        self.note_births_before(fault.tick);
        if self.heap.unfinished.iter().all(|call| call.thread != thread || call.tick > fault.tick)
            && self.nesting.outermost(thread).is_none()
        {
            let ran = Ran { tick: fault.tick, load: None, store: None };
            self.running = Some((self.flows.index_of(fault.pc, fault.tick), ran));
            let pointer = self.trace_pointer(fault, context);
            if let Some(verdict) = self.judge.judge(&fault, pointer) {
                self.accuse(fault, verdict);
            }
        }
    }

    fn enter(&mut self, entry: GuestAddr, arguments: [u64; 6], context: &mut Context<'_>) {
        let entered =
            self.nesting.enter(&self.heap.allocators, context.thread, entry, context.tick, arguments);
        let Some((call, 0)) = entered else { return };
        let role = self.heap.allocators.get(call.function).role;
        let Some(chunk) = role.released_register().and_then(|gpr| self.pointers.chunk_in(gpr)) else {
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
            let access = Access { tick, pc: entry, range, writes: true, by_kernel: false };
            self.suspects.note(Offence::FreedAgain, chunk, true, access, range);
        }
    }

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
        self.note_births_before(context.tick);
        if self.heap.records().get(self.born as usize).is_some_and(|next| next.returned == context.tick) {
            let through = match allocator.role {
                AllocatorRole::AllocThrough { out, .. } => Some(GuestAddr(argument(&call.arguments, out))),
                _ => None,
            };
            if allocator.is_opaque {
                self.pointers.forget_memory(self.heap.get(ChunkId(self.born)).range());
            }
            self.pointers.hand_out(ChunkId(self.born), through);
        }
    }

    fn event(&mut self, event: &Event, context: &Context<'_>) {
        self.note_births_before(event.tick);
        if matches!(event.cause, Cause::Signal(_)) {
            self.pointers.forget_registers();
        }
        for effect in &event.effects {
            match *effect {
                Effect::Registers(_) => self.pointers.forget_registers(),
                Effect::Zero(range) => self.pointers.forget_pages(range),
                Effect::Unmap(range) => self.flows.forget(range, event.tick),
                Effect::Map(Mapping { range, .. }) | Effect::Remap { to: range, .. } => {
                    self.pointers.forget_pages(range);
                    if self.nesting.outermost(event.thread).is_none() && !self.is_in_allocator(context) {
                        self.judge.note_foreign(range);
                    }
                }
                _ => {}
            }
        }
    }
}
