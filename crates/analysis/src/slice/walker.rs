//! Walks backward over the instructions that ran.
//!
//! A replay only runs forward. So a window of ticks is replayed with every instruction and access logged,
//! and the log is read from its end. A walk that leaves the window gets the one before it, four times as
//! wide. The last write to memory may lie far back, so outside the window a watchpoint looks for it.

use std::ops::{ControlFlow, Range};

use raconteur_core::Result;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Hit, LoggedStep, Probes};
use raconteur_core::trace::Cause;

use crate::decode_cache::DecodeCache;
use crate::{ALL_MEMORY, Run, every_step};

const FIRST_WINDOW: u64 = 1 << 11;
const LARGEST_WINDOW: u64 = 1 << 18;
/// A run of up to this many ticks is one window, which costs less than a few small ones.
const SHORT_RUN: u64 = 1 << 16;

/// One instruction that ran, or one event.
#[derive(Clone, Copy, Debug)]
pub struct ExecutedStep {
    pub tick: Tick,
    pub thread: ThreadId,
    pub pc: GuestAddr,
    pub load: Option<AddrRange>,
    /// For the kernel, from the first byte that it wrote to the last.
    pub store: Option<AddrRange>,
    pub kind: StepKind,
    /// See [`LoggedStep::value`]. It is 0 where the timeline logs none.
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Instruction,
    Syscall(u32),
    SignalEntry,
    /// Some other change that the kernel made.
    Event,
    /// Instructions that could not be seen.
    Gap,
}

pub struct BackwardWalker<'a> {
    pub code: DecodeCache<'a>,
    /// Nothing earlier is looked at.
    floor: Tick,
    window: Range<Tick>,
    /// The window was meant to hold this many instructions.
    width: u64,
    steps: Vec<ExecutedStep>,
}

impl<'a> BackwardWalker<'a> {
    pub fn new(run: &Run<'a>, floor: Tick) -> BackwardWalker<'a> {
        let (window, width, steps) = Default::default();
        BackwardWalker {
            code: DecodeCache::new(run.symbols),
            floor: floor.max(run.history.start),
            window,
            width,
            steps,
        }
    }

    /// Shows `visit` the steps of `thread` in `ticks`, newest first, until it breaks. Signal
    /// handlers that returned are left out, since they leave the registers as they found them. So is the
    /// loader's binding of a function on its first call, which saves and restores the vector registers.
    pub fn walk<T>(
        &mut self,
        run: &mut Run<'_>,
        thread: ThreadId,
        ticks: Range<Tick>,
        mut visit: impl FnMut(&ExecutedStep, &Decoded) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let ticks = ticks.start.max(self.floor)..ticks.end;
        let (mut before, mut handlers, mut is_binding) = (ticks.end, 0u32, false);
        while let Some(end) = run.end_of_turn(thread, before).filter(|&end| end > ticks.start) {
            self.cover(run, end.back(1))?;
            let steps = &self.steps[..self.steps.partition_point(|step| step.tick < end)];
            for step in steps.iter().rev().take_while(|step| step.tick >= ticks.start) {
                match step.kind {
                    _ if step.thread != thread => {}
                    StepKind::Syscall(number) if i64::from(number) == libc::SYS_rt_sigreturn => handlers += 1,
                    StepKind::Gap => return Ok(None),
                    StepKind::SignalEntry => handlers = handlers.saturating_sub(1),
                    StepKind::Instruction | StepKind::Syscall(_) if handlers == 0 => {
                        let decoded = self.code.at(step.pc, step.tick);
                        is_binding = (is_binding || decoded.restores_vectors()) && !decoded.saves_vectors();
                        if !is_binding && let ControlFlow::Break(found) = visit(step, decoded) {
                            return Ok(Some(found));
                        }
                    }
                    _ => {}
                }
            }
            before = self.window.start;
        }
        Ok(None)
    }

    /// The newest step of `thread` in `ticks` that is `wanted`.
    pub fn find(
        &mut self,
        run: &mut Run<'_>,
        thread: ThreadId,
        ticks: Range<Tick>,
        mut wanted: impl FnMut(&ExecutedStep, &Decoded) -> bool,
    ) -> Result<Option<ExecutedStep>> {
        self.walk(run, thread, ticks, |step, decoded| match wanted(step, decoded) {
            true => ControlFlow::Break(*step),
            false => ControlFlow::Continue(()),
        })
    }

    pub fn step(&mut self, run: &mut Run<'_>, tick: Tick) -> Result<Option<ExecutedStep>> {
        self.cover(run, tick)?;
        Ok(self.steps.binary_search_by_key(&tick, |step| step.tick).ok().map(|index| self.steps[index]))
    }

    /// The last step before `before`, in any thread, that wrote some of `range`.
    pub fn last_write(
        &mut self,
        run: &mut Run<'_>,
        range: AddrRange,
        mut before: Tick,
    ) -> Result<Option<ExecutedStep>> {
        if before <= run.history.start {
            return Ok(None);
        }
        self.cover(run, before.back(1))?;
        let earlier = &self.steps[..self.steps.partition_point(|step| step.tick < before)];
        match earlier.iter().rfind(|step| step.store.is_some_and(|store| store.overlaps(range))) {
            Some(step) if step.kind == StepKind::Instruction => return Ok(Some(*step)),
            // What the kernel or a gap wrote is not known to the byte, so the replay has to decide.
            Some(step) => before = step.tick + 1,
            None => before = before.min(self.window.start),
        }
        match run.last_write(range, self.floor..before)? {
            Some(tick) => self.step(run, tick),
            None => Ok(None),
        }
    }

    /// Makes the window hold `tick`. A walk that goes on and on gets wider and wider windows.
    fn cover(&mut self, run: &mut Run<'_>, tick: Tick) -> Result<()> {
        if self.window.contains(&tick) {
            return Ok(());
        }
        let goes_on = (run.reach_back(self.window.start, self.width)..self.window.start).contains(&tick);
        self.width = if goes_on { (self.width * 4).min(LARGEST_WINDOW) } else { FIRST_WINDOW };
        let is_short =
            run.costs().dense_scans && tick >= self.floor && run.end().since(self.floor) <= SHORT_RUN;
        let window = match is_short {
            true => self.floor..run.end().max(tick) + 1,
            false => run.reach_back(tick + 1, self.width).max(self.floor.min(tick))..tick + 1,
        };
        self.window = Tick::ZERO..Tick::ZERO;
        self.steps.clear();
        let steps = &mut self.steps;
        // With values, it shares its translation with the dynamic slice.
        let probes = Probes { stacks: run.costs().cheap_stacks, values: true, ..every_step() };
        run.each(window.clone(), &probes, |hit, context| {
            let (tick, thread) = (context.tick, context.thread);
            if let Hit::Steps(logged) = hit {
                return steps.extend(logged.iter().map(
                    |&LoggedStep { tick, pc, value, range, reads, writes }| {
                        let (load, store) = (reads.then_some(range), writes.then_some(range));
                        ExecutedStep { tick, thread, pc, load, store, kind: StepKind::Instruction, value }
                    },
                ));
            }
            if steps.last().is_none_or(|last| last.tick != tick) {
                let (pc, kind) = (GuestAddr(0), StepKind::Event);
                steps.push(ExecutedStep { tick, thread, pc, load: None, store: None, kind, value: 0 });
            }
            if let Some(step) = steps.last_mut() {
                step.note(hit);
            }
        })?;
        self.window = window;
        Ok(())
    }
}

impl ExecutedStep {
    fn note(&mut self, hit: Hit<'_>) {
        match hit {
            Hit::Step { pc } => {
                self.pc = pc;
                if self.kind == StepKind::Event {
                    self.kind = StepKind::Instruction;
                }
            }
            Hit::Access { range, reads, writes, by_kernel, .. } => {
                if reads && !by_kernel {
                    self.load = Some(range);
                }
                if writes {
                    self.store = Some(self.store.map_or(range, |earlier| earlier.hull(range)));
                }
            }
            Hit::Gap => (self.kind, self.store) = (StepKind::Gap, Some(ALL_MEMORY)),
            Hit::Event(event) => match event.cause {
                Cause::Syscall { number, .. } => self.kind = StepKind::Syscall(number),
                Cause::Signal(_) => self.kind = StepKind::SignalEntry,
                _ => {}
            },
            _ => {}
        }
    }
}
