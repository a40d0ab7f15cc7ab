//! Follows pointers in the supervisor, from a scan of every instruction. It is for where the replay cannot keep
//! shadow memory, and knows nothing of unset bytes.
//!
//! An instruction comes as a step and then its accesses. Those are checked with the tags that the registers
//! had before it, and its own effect on the tags is applied when the next tick begins. Nothing is checked
//! inside an allocator, and one that is *opaque* (a library's, which moves no pointers) is not even followed.

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Hit, MemoryAccess};
use raconteur_core::trace::{Cause, Effect, Event, Mapping};

use super::judge::HeapJudge;
use super::pointers::{Execution, PointerTracker};
use super::provenance::Provenance;
use super::variables::VariableTracker;
use crate::heap::allocators::Nesting;
use crate::heap::specs::argument;
use crate::heap::{AllocatorRole, ChunkId, HeapLog};

/// The bytes at the start of a freed chunk in which allocators keep their lists.
const FREE_LIST_LINKS: u64 = 16;

pub struct StepObserver<'j, 'a> {
    heap: &'a HeapLog,
    judge: &'j mut HeapJudge<'a>,
    pointers: PointerTracker,
    pub variables: VariableTracker<'a>,
    nesting: Nesting,
    /// Whether the replay left out some instructions.
    pub has_gaps: bool,
    /// The current instruction, by its index in the judge's code. It is followed once all its accesses are known.
    running: Option<(usize, Execution)>,
}

impl<'j, 'a> StepObserver<'j, 'a> {
    pub fn new(symbols: &'a Symbols, judge: &'j mut HeapJudge<'a>) -> Self {
        StepObserver {
            heap: judge.heap,
            judge,
            pointers: PointerTracker::new(),
            variables: VariableTracker::new(symbols),
            nesting: Nesting::default(),
            has_gaps: false,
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
                let decoded = self.judge.code.index_of(pc, tick);
                self.running = Some((decoded, Execution { tick, load: None, store: None }));
                self.variables
                    .step(self.judge.code.by_index(decoded), context, |gpr| self.pointers.tag_in(gpr));
            }
            Hit::Access { pc, range, reads, writes, by_kernel } => {
                if by_kernel && writes {
                    self.pointers.forget_memory(range);
                } else if let Some((_, ran)) = self.running.as_mut().filter(|_| !by_kernel) {
                    ran.load = ran.load.or(reads.then_some(range));
                    ran.store = ran.store.or(writes.then_some(range));
                }
                if self.nesting.outermost(context.thread).is_none() && !range.is_empty() {
                    let access = MemoryAccess { tick, pc, range, writes, by_kernel };
                    let pointer = self.trace_pointer(access, context);
                    self.judge.access(access, pointer, false, context);
                }
            }
            Hit::Entered { entry, arguments } => self.enter(entry, arguments, context),
            Hit::Left { entered, .. } => self.leave(entered, context),
            Hit::Event(event) => self.event(event, context),
            Hit::Gap => self.note_gap(),
            _ => {}
        }
    }

    fn retire_before(&mut self, tick: Tick) {
        if let Some((decoded, ran)) = self.running.take_if(|(_, ran)| ran.tick < tick) {
            let decoded = self.judge.code.by_index(decoded);
            self.judge.aliased.extend(self.pointers.aliased_by(decoded, &ran, self.heap));
            self.pointers.follow(decoded, &ran, &mut self.variables);
        }
    }

    /// Some instructions went unseen, so no pointer is known any more.
    pub fn note_gap(&mut self) {
        (self.running, self.has_gaps) = (None, true);
        self.pointers.forget_all();
        self.variables.close_library_calls();
    }

    /// The chunk that the access's pointer came from. If that was a variable, it is noted there.
    fn trace_pointer(&mut self, access: MemoryAccess, context: &Context<'_>) -> Option<ChunkId> {
        let decoded = self.judge.code.by_index(self.running?.0);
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

    /// The same for the access that the processor refused, which no scan shows.
    pub fn trace_fault(&mut self, fault: MemoryAccess, context: &Context<'_>) -> Option<ChunkId> {
        self.retire_before(fault.tick);
        self.pointers.switch_to(context.thread);
        let ran = Execution { tick: fault.tick, load: None, store: None };
        self.running = Some((self.judge.code.index_of(fault.pc, fault.tick), ran));
        self.trace_pointer(fault, context)
    }

    fn enter(&mut self, entry: GuestAddr, arguments: [u64; 6], context: &mut Context<'_>) {
        let entered =
            self.nesting.enter(&self.heap.allocators, context.thread, entry, context.tick, arguments);
        let Some((call, 0)) = entered else { return };
        let role = self.heap.allocators.get(call.function).role;
        let chunk = role.released_register().and_then(|gpr| self.pointers.tag_in(gpr).chunk());
        if let Some((chunk, value)) = chunk.zip(role.released(&arguments)) {
            self.judge.release(entry, GuestAddr(value), chunk, context);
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
        let is_result = |&chunk: &ChunkId| depth == 0 && self.heap.get(chunk).returned == context.tick;
        if let Some(chunk) = self.heap.next_after(context.tick).filter(is_result) {
            let through = match allocator.role {
                AllocatorRole::AllocThrough { out, .. } => Some(GuestAddr(argument(&call.arguments, out))),
                _ => None,
            };
            if allocator.is_opaque {
                self.pointers.forget_memory(self.heap.get(chunk).range());
            }
            self.pointers.note_allocation(chunk, through);
        }
    }

    fn event(&mut self, event: &Event, context: &Context<'_>) {
        self.judge.event(event, context);
        if matches!(event.cause, Cause::Signal(_)) {
            self.pointers.forget_registers();
        }
        for effect in &event.effects {
            match *effect {
                Effect::Registers(_) => self.pointers.forget_registers(),
                Effect::Zero(range)
                | Effect::Map(Mapping { range, .. })
                | Effect::Remap { to: range, .. } => {
                    self.pointers.forget_pages(range);
                }
                _ => {}
            }
        }
    }
}
