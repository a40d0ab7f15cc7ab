//! The steps of a run, replayed in segments and kept, with what is known of their instructions.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, RegisterSet, sets_frame_pointer};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Hit, LoggedStep, Probes};
use raconteur_core::trace::{Cause, Effect, Event};
use rustc_hash::FxHashMap;

use super::activations::{ActivationId, Activations};
use super::branch_history::BranchHistory;
use super::passing_run::PassingRun;
use super::post_dominators::PostDominators;
use super::value_classes::{ClassCounts, ValueClass};
use crate::decode_cache::DecodeCache;
use crate::heap::HeapLog;
use crate::{Run, every_step};

/// The most steps that are kept for a later slice: 256 MiB of them.
const KEPT_STEPS: usize = 8 << 20;
/// A longer function is taken to have no structure, so that its nearest branch decides.
const LONGEST_FUNCTION: u64 = 1 << 18;

/// One instruction that ran, or one event.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub tick: Tick,
    /// That of its one access to memory, or 0.
    pub address: GuestAddr,
    /// Its main input. For a conditional jump, two bits.
    pub value: u64,
    /// Its index in the trail's code.
    pub instruction: u32,
    pub activation: ActivationId,
}

const WERE_EQUAL: u64 = 1;
const WAS_TAKEN: u64 = 2;

impl Step {
    /// Whether the values that this conditional jump compared were equal.
    pub fn were_equal(&self) -> bool {
        self.value & WERE_EQUAL != 0
    }
}

/// How an instruction has run, over all the steps that were replayed.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub runs: u32,
    pub last: Tick,
    pub classes: ClassCounts,
}

/// What a step did that its instruction and one address do not tell.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub load: Option<AddrRange>,
    pub stores: Vec<AddrRange>,
    pub event: Option<EventKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Syscall,
    SignalEntry,
    SignalReturn,
    Other,
}

#[derive(Default)]
pub struct Segment {
    pub ticks: Range<Tick>,
    pub steps: Vec<Step>,
    /// In order, by the index of their step.
    pub details: Vec<(usize, Details)>,
    /// What came before it cannot be seen step by step.
    pub follows_gap: bool,
}

/// What the sweep asks of every step's instruction, apart from the rest so that it stays in the cache.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub writes: RegisterSet,
    pub load_size: u16,
    pub store_size: u16,
    pub input_size: Option<u8>,
    pub is_conditional: bool,
    /// It is a jump that can go more than one way.
    pub chooses: bool,
    /// The displacement, if it accesses memory as one does a field: by a pointer and a constant.
    pub field: Option<i32>,
    /// It accesses memory that is neither a fixed place in its frame nor a global by name.
    pub uses_pointer: bool,
    pub keeps_frame_pointer: bool,
    next_pc: GuestAddr,
    successor: Option<(GuestAddr, u32)>,
    is_user: Option<bool>,
}

pub struct Trail<'a> {
    pub code: DecodeCache<'a>,
    pub outlines: Vec<Outline>,
    pub usage: Vec<Usage>,
    pub activations: Activations,
    pub branches: BranchHistory,
    pub passing: Option<Arc<PassingRun>>,
    pub heap: Arc<HeapLog>,
    /// The steps at which a branch went a way that it seldom goes.
    pub rare_turns: Vec<Step>,
    pub symbols: &'a Symbols,
    /// The function that the last new instruction was in, and whether it keeps a frame pointer.
    last_function: Option<(AddrRange, bool)>,
    structures: FxHashMap<GuestAddr, Option<Rc<PostDominators>>>,
    kept: Vec<Rc<Segment>>,
}

impl<'a> Trail<'a> {
    pub fn new(symbols: &'a Symbols, heap: Arc<HeapLog>) -> Trail<'a> {
        let (branches, outlines, usage, activations, rare_turns, last_function, structures, kept) =
            Default::default();
        let code = DecodeCache::new(symbols);
        Trail {
            code,
            outlines,
            usage,
            activations,
            branches,
            heap,
            rare_turns,
            passing: None,
            symbols,
            last_function,
            structures,
            kept,
        }
    }

    pub fn decoded(&self, step: &Step) -> &Decoded {
        self.code.by_index(step.instruction as usize)
    }

    pub fn outline(&self, step: &Step) -> &Outline {
        &self.outlines[step.instruction as usize]
    }

    pub fn is_user(&mut self, step: &Step) -> bool {
        let pc = self.decoded(step).pc();
        *self.outlines[step.instruction as usize]
            .is_user
            .get_or_insert_with(|| self.symbols.is_user(pc, step.tick))
    }

    /// How often by `end` the branch at `step` had gone the same way, and how often the other.
    pub fn ways(&self, step: &Step, end: Tick) -> [usize; 2] {
        let is_taken = step.value & WAS_TAKEN != 0 || !self.outline(step).is_conditional;
        [is_taken, !is_taken].map(|way| self.branches.times(self.decoded(step).pc(), way, end + 1))
    }

    /// Whether a passing run reached the branch at `step`, and only ever went the other way.
    pub fn parts_from_passing_run(&self, step: &Step) -> bool {
        let (pc, is_taken) = (self.decoded(step).pc(), step.value & WAS_TAKEN != 0);
        self.outline(step).is_conditional
            && self.branches.passed(pc, is_taken) == 0
            && self.branches.passed(pc, !is_taken) > 0
    }

    /// Whether `step` stored to anything but a fixed place in its own frame.
    pub fn stores_outside_frame(&self, step: &Step) -> bool {
        let is_frame = |gpr| is_frame_register(gpr, self.outline(step).keeps_frame_pointer);
        self.decoded(step)
            .store
            .is_some_and(|store| store.index.is_some() || !store.base.is_some_and(is_frame))
    }

    /// The first jump, call or return from `pc` on.
    pub fn next_branch(&mut self, mut pc: GuestAddr, tick: Tick) -> Option<GuestAddr> {
        loop {
            match self.code.at(pc, tick) {
                decoded if !decoded.is_known() => return None,
                decoded if decoded.is_jump() || decoded.is_call() || decoded.is_return() => return Some(pc),
                decoded => pc = decoded.next_pc(),
            }
        }
    }

    /// The structure of the function that begins at `entry`, if its extent is known.
    pub fn structure(&mut self, entry: GuestAddr, tick: Tick) -> Option<Rc<PostDominators>> {
        let read = || {
            let code = self.symbols.extent_at(entry, tick)?;
            let bytes = self.symbols.file_bytes(code, tick).filter(|_| code.len() <= LONGEST_FUNCTION)?;
            Some(Rc::new(PostDominators::new(bytes, code.start)))
        };
        self.structures.entry(entry).or_insert_with(read).clone()
    }

    /// The step that is about to be taken at `tick`, which may never have completed.
    pub fn step_at(&mut self, run: &mut Run<'_>, tick: Tick) -> Result<Step> {
        let (registers, calls) = (run.registers(tick)?, run.calls(tick)?);
        let activation = self.activations.intern(run.history.thread_at(tick), &calls, &self.heap.allocators);
        let mut step = self.begin(registers.pc, tick, activation);
        let decoded = self.decoded(&step);
        step.address = decoded.load.or(decoded.store).map_or(GuestAddr(0), |it| it.range(&registers).start);
        Ok(step)
    }

    /// A segment that holds the tick before `end`. A new one spans about `instructions`.
    pub fn segment(&mut self, run: &mut Run<'_>, end: Tick, instructions: u64) -> Result<Rc<Segment>> {
        if let Some(kept) = self.kept.iter().find(|kept| kept.ticks.contains(&end.back(1))) {
            return Ok(kept.clone());
        }
        let earlier = self.kept.iter().map(|kept| kept.ticks.end).filter(|&it| it < end);
        let start = earlier.fold(run.reach_back(end, instructions).max(self.heap.loaded), Tick::max);
        let segment = Rc::new(self.replay(run, start..end)?);
        if self.kept.iter().map(|kept| kept.steps.len()).sum::<usize>() < KEPT_STEPS {
            self.kept.push(segment.clone());
        }
        Ok(segment)
    }

    fn replay(&mut self, run: &mut Run<'_>, ticks: Range<Tick>) -> Result<Segment> {
        for module in self.symbols.modules().filter(|module| module.alive.end < run.end()) {
            self.forget(module.range, module.alive.start);
        }
        let steps = Vec::with_capacity(ticks.end.since(ticks.start).min(KEPT_STEPS as u64) as usize + 1);
        let mut segment = Segment { ticks: ticks.clone(), steps, ..Segment::default() };
        let probes = Probes { values: true, ..every_step() };
        // One step more shows which way a jump at the end went.
        run.each(ticks.start..ticks.end + 1, &probes, |hit, context| self.note(&mut segment, hit, context))?;
        for step in segment.steps.iter().filter(|step| step.tick < ticks.end) {
            let usage = &mut self.usage[step.instruction as usize];
            (usage.runs, usage.last) = (usage.runs.saturating_add(1), usage.last.max(step.tick));
            if let Some(size) = self.outlines[step.instruction as usize].input_size {
                usage.classes.add(ValueClass::of(step.value, size));
            }
        }
        let turns = self.branches.rare_turns(ticks).filter_map(|tick| {
            segment.steps.binary_search_by_key(&tick, |step| step.tick).ok().map(|index| segment.steps[index])
        });
        self.rare_turns.extend(turns);
        Ok(segment)
    }

    fn note(&mut self, segment: &mut Segment, hit: Hit<'_>, context: &Context<'_>) {
        match (hit, segment.steps.last_mut()) {
            (Hit::Step { pc }, last) => {
                let activation = self.activation_after(last.as_deref(), context);
                let step = self.follow(last, pc, context.tick, activation);
                segment.steps.push(step);
            }
            (Hit::Steps(logged), last) => {
                let activation = self.activation_after(last.as_deref(), context);
                for &LoggedStep { tick, pc, value, range, reads, writes } in logged {
                    let step = self.follow(segment.steps.last_mut(), pc, tick, activation);
                    segment.steps.push(Step { value, ..step });
                    if reads || writes {
                        self.note_access(segment, range, (reads, writes), false);
                    }
                }
            }
            (Hit::Access { range, reads, writes, by_kernel, .. }, Some(step))
                if step.tick == context.tick =>
            {
                self.note_access(segment, range, (reads, writes), by_kernel)
            }
            (Hit::Event(event), _) => self.note_event(segment, event, context),
            (Hit::Gap, _) => {
                *segment = Segment {
                    ticks: context.tick..segment.ticks.end,
                    follows_gap: true,
                    ..Segment::default()
                }
            }
            _ => {}
        }
    }

    /// An access by the segment's last step.
    #[inline(always)]
    fn note_access(
        &self,
        segment: &mut Segment,
        range: AddrRange,
        (reads, writes): (bool, bool),
        by_kernel: bool,
    ) {
        let Some(step) = segment.steps.last_mut() else { return };
        let outline = self.outline(step);
        let is_usual = |does: bool, size: u16| u64::from(size) == u64::from(does) * range.len();
        if !by_kernel && is_usual(reads, outline.load_size) && is_usual(writes, outline.store_size) {
            step.address = range.start;
        } else if let Some(details) = segment.details_of_last() {
            details.load = details.load.or((reads && !by_kernel).then_some(range));
            details.stores.extend(writes.then_some(range));
        }
    }

    fn activation_after(&mut self, last: Option<&Step>, context: &Context<'_>) -> ActivationId {
        let (thread, frames) = (context.thread, context.frames());
        let same =
            last.map(|last| last.activation).filter(|&id| self.activations.is_innermost(id, thread, frames));
        same.unwrap_or_else(|| self.activations.intern(thread, frames, &self.heap.allocators))
    }

    /// The step at `pc` that comes after `last`.
    #[inline(always)]
    fn follow(
        &mut self,
        last: Option<&mut Step>,
        pc: GuestAddr,
        tick: Tick,
        activation: ActivationId,
    ) -> Step {
        let Some(last) = last else { return self.begin(pc, tick, activation) };
        let outline = self.outline(last);
        if outline.is_conditional && last.tick + 1 == tick && outline.next_pc != pc {
            last.value |= WAS_TAKEN;
        }
        // Most instructions are followed by the same one as last time, which saves looking it up.
        match outline.successor.filter(|&(known, _)| known == pc) {
            Some((_, instruction)) => Step { tick, address: GuestAddr(0), value: 0, instruction, activation },
            None => {
                let step = self.begin(pc, tick, activation);
                self.outlines[last.instruction as usize].successor = Some((pc, step.instruction));
                step
            }
        }
    }

    /// Other code may come to lie where an unmapped library was.
    fn forget(&mut self, range: AddrRange, tick: Tick) {
        if self.symbols.module_at(range.start, tick).is_some() {
            self.code.forget(range, tick);
            self.outlines.iter_mut().for_each(|outline| outline.successor = None);
        }
    }

    /// How the instruction at `pc` has run.
    pub fn usage_at(&self, pc: GuestAddr) -> Usage {
        self.code.known(pc).and_then(|index| self.usage.get(index)).copied().unwrap_or_default()
    }

    fn note_event(&mut self, segment: &mut Segment, event: &Event, context: &Context<'_>) {
        if segment.steps.last().is_none_or(|last| last.tick != context.tick) {
            let activation = self.activations.intern(context.thread, context.frames(), &self.heap.allocators);
            segment.steps.push(self.begin(GuestAddr(0), context.tick, activation));
        }
        let Some(details) = segment.details_of_last() else { return };
        details.event = Some(match event.cause {
            Cause::Syscall { number, .. } if i64::from(number) == libc::SYS_rt_sigreturn => {
                EventKind::SignalReturn
            }
            Cause::Syscall { .. } | Cause::Instruction { .. } => EventKind::Syscall,
            Cause::Signal(_) => EventKind::SignalEntry,
            _ => EventKind::Other,
        });
        for effect in &event.effects {
            match *effect {
                Effect::Map(mapping) => details.stores.push(mapping.range),
                Effect::Unmap(range) => self.forget(range, event.tick),
                _ => {}
            }
        }
    }

    fn begin(&mut self, pc: GuestAddr, tick: Tick, activation: ActivationId) -> Step {
        let index = self.code.index_of(pc, tick);
        while self.outlines.len() <= index {
            let outline = self.outline_of(self.outlines.len(), tick);
            self.outlines.push(outline);
            self.usage.push(Usage::default());
        }
        Step { tick, address: GuestAddr(0), value: 0, instruction: index as u32, activation }
    }

    fn outline_of(&mut self, index: usize, tick: Tick) -> Outline {
        let (decoded, symbols) = (self.code.by_index(index), self.symbols);
        if self.last_function.is_none_or(|(code, _)| !code.contains(decoded.pc())) {
            let keeps = |code| (code, symbols.file_bytes(code, tick).is_some_and(sets_frame_pointer));
            self.last_function = symbols.extent_at(decoded.pc(), tick).map(keeps);
        }
        let keeps_frame_pointer = self.last_function.is_some_and(|(_, keeps)| keeps);
        let is_frame = |gpr| is_frame_register(gpr, keeps_frame_pointer);
        let operand = decoded.load.or(decoded.store).filter(|_| decoded.memory.len() == 1);
        let field = operand
            .filter(|it| it.index.is_none() && it.is_plain() && it.base.is_some_and(|it| !is_frame(it)));
        Outline {
            writes: decoded.writes,
            load_size: decoded.load.map_or(0, |load| load.size as u16),
            store_size: decoded.store.map_or(0, |store| store.size as u16),
            input_size: ValueClass::size_of_input(decoded),
            is_conditional: decoded.is_conditional_branch(),
            chooses: decoded.is_conditional_branch() || (decoded.is_jump() && decoded.is_indirect_branch()),
            field: field.map(|field| field.displacement as i32),
            uses_pointer: operand
                .is_some_and(|it| it.index.is_some() || it.base.is_some_and(|it| !is_frame(it))),
            keeps_frame_pointer,
            next_pc: decoded.next_pc(),
            successor: None,
            is_user: None,
        }
    }
}

fn is_frame_register(gpr: Gpr, keeps_frame_pointer: bool) -> bool {
    gpr == Gpr::STACK_POINTER || (gpr == Gpr::FRAME_POINTER && keeps_frame_pointer)
}

impl Segment {
    fn details_of_last(&mut self) -> Option<&mut Details> {
        let index = self.steps.len().checked_sub(1)?;
        if self.details.last().is_none_or(|&(last, _)| last != index) {
            self.details.push((index, Details::default()));
        }
        self.details.last_mut().map(|(_, details)| details)
    }
}
