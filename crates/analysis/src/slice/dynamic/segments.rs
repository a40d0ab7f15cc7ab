//! Replays a stretch of the run into steps, and keeps those for a later slice.

use std::ops::Range;
use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::{Context, Hit, LoggedStep, Probes};
use raconteur_core::trace::{Cause, Effect, Event};

use super::activations::ActivationId;
use super::step::{EventKind, Segment, Step, WAS_TAKEN};
use super::trail::Trail;
use crate::{Run, every_step};

/// The most steps that are kept for a later slice: 256 MiB of them.
const KEPT_STEPS: usize = 8 << 20;

impl Trail<'_> {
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

    /// The steps of `ticks`, oldest first. It is for short stretches.
    pub fn steps(&mut self, run: &mut Run<'_>, ticks: Range<Tick>) -> Result<Vec<Step>> {
        let (start, mut end, mut steps) =
            (ticks.start.max(self.heap.loaded), ticks.end.min(run.end()), Vec::new());
        while end > start {
            let segment = self.segment(run, end, end.since(start))?;
            steps.extend(segment.within(start..end).iter().rev());
            end = if segment.follows_gap { start } else { segment.ticks.start };
        }
        steps.reverse();
        Ok(steps)
    }

    /// Those steps of `ticks` that need no replay, oldest first.
    pub fn kept_steps(&self, ticks: Range<Tick>) -> impl Iterator<Item = &Step> {
        let mut segments: Vec<_> = self.kept.iter().collect();
        segments.sort_by_key(|segment| segment.ticks.start);
        segments.into_iter().flat_map(move |segment| segment.within(ticks.clone()))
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
            self.usage[step.instruction as usize].count(step, &self.outlines[step.instruction as usize]);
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
}
