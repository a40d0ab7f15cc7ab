//! Moves rr's replay to any tick, and remembers the states that it has stepped through.

use std::collections::BTreeSet;
use std::rc::Rc;

use raconteur_core::model::{GuestAddr, Progress, Registers, Tick};
use raconteur_core::trace::{AddressMap, SpanEnd, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use super::frames::Stacks;
use super::link::{Connect, Halt, Link, Trap};
use super::loops::{Leap, STEPS_BEFORE_LEAP, uncounted};
use super::spans::{MOST_STATES, SLOT, Spans, looks_ahead, tick_of};
use crate::error::{EngineError, Result};

/// After this many seeks rr is started afresh, to be rid of their checkpoints.
const MOST_SEEKS: u32 = 400;
/// About 80 MB of registers.
const MOST_KEPT_STATES: usize = 500_000;
/// Fewer steps than this are quicker than a seek.
const NEAR: usize = 40;

/// The states of a slot, or its last ones.
pub type States = Rc<[Registers]>;

/// States, and the leaps among them by the index of the state before.
type Walked = (Vec<Registers>, Vec<(usize, Rc<Leap>)>);

/// Called at each state that is stepped through, while the replay is there.
pub type Visit<'a> = dyn FnMut(&mut Walker) -> Result<()> + 'a;

pub struct Walker {
    pub progress: Progress,
    pub spans: Rc<Spans>,
    pub code: Code,
    pub stacks: Stacks,
    connect: Box<Connect>,
    link: Option<Link>,
    /// The slot that the replay is in and how many steps it has made there, if that is known.
    place: Option<(u64, usize)>,
    slots: FxHashMap<u64, States>,
    kept_states: usize,
    /// The mask of each masked instruction that has been stepped through.
    pub masks: FxHashMap<Tick, u64>,
    /// By the tick of the last state before each.
    pub leaps: FxHashMap<Tick, Rc<Leap>>,
    /// The mappings in the span with this index.
    mapped: Option<usize>,
    pub map: AddressMap,
}

impl Walker {
    pub fn new(connect: Box<Connect>, spans: Rc<Spans>, trace: Trace) -> Walker {
        Walker {
            progress: Progress::default(),
            spans,
            code: Code::new(trace),
            stacks: Stacks::default(),
            connect,
            link: None,
            place: None,
            slots: FxHashMap::default(),
            kept_states: 0,
            masks: FxHashMap::default(),
            leaps: FxHashMap::default(),
            mapped: None,
            map: AddressMap::default(),
        }
    }

    pub fn link(&mut self) -> Result<&mut Link> {
        let link = self.link.as_mut().filter(|link| !link.is_broken);
        let link = link.ok_or_else(|| EngineError::Rr("rr's replay was lost; try again".into()))?;
        link.progress = self.progress.clone();
        Ok(link)
    }

    /// The link, for a move that the walker does not follow.
    pub fn leave(&mut self) -> Result<&mut Link> {
        self.place = None;
        self.link()
    }

    pub fn auxv(&mut self) -> Result<Vec<u8>> {
        // A forked child's own replay is the one that will be needed.
        let last = self.spans.all.last().map(|span| span.rr.pid);
        let first = self.spans.all.iter().position(|span| Some(span.rr.pid) == last).unwrap_or(0);
        self.connect_for(first)?;
        self.link()?.auxv()
    }

    pub fn map_at(&mut self, slot: u64) -> &AddressMap {
        let index = self.spans.index_of(slot);
        let from = self.mapped.filter(|&mapped| mapped <= index).unwrap_or_else(|| {
            self.map = AddressMap::default();
            self.spans.start.iter().for_each(|effect| self.map.apply(effect));
            0
        });
        let effects = self.spans.all[from..index].iter().flat_map(|span| &span.event.effects);
        effects.for_each(|effect| self.map.apply(effect));
        self.mapped = Some(index);
        &self.map
    }

    pub fn known(&self, slot: u64) -> Option<States> {
        self.slots.get(&slot).cloned()
    }

    /// All the states of `slot`. There may be none where rr cannot stop.
    pub fn states(&mut self, slot: u64) -> Result<States> {
        self.known(slot).map_or_else(|| self.walk(slot, &mut |_| Ok(())), Ok)
    }

    /// The state that `tick` stands for, with its own tick.
    pub fn state(&mut self, tick: Tick) -> Result<(Tick, Registers)> {
        let (slot, index, states) = self.find(tick)?;
        let tick = if (slot, index) == (0, 0) { Tick::ZERO } else { tick_of(slot, states.len() - 1 - index) };
        Ok((tick, states[index]))
    }

    fn find(&mut self, tick: Tick) -> Result<(u64, usize, States)> {
        let tick = tick.min(self.spans.end());
        let mut slot = tick.0 / SLOT;
        let mut states = self.states(slot)?;
        let left = tick_of(slot, 0).since(tick) as usize;
        if left < states.len() {
            return Ok((slot, states.len() - 1 - left, states));
        }
        // The very first state is tick 0, so that a recording starts there.
        if (1..SLOT).contains(&tick.0) && left > MOST_STATES && states.len() > 1 {
            return Ok((0, 1, states));
        }
        let ahead = looks_ahead(tick);
        // The last slot of a span always has a state.
        while states.is_empty() && ahead {
            slot += 1;
            states = self.states(slot)?;
        }
        if ahead {
            return Ok((slot, 0, states));
        }
        self.find(Tick(slot * SLOT - 1))
    }

    /// Moves the replay to the state that `tick` stands for, and gives that state's tick.
    pub fn go_to(&mut self, tick: Tick) -> Result<Tick> {
        let (slot, index, _) = self.find(tick)?;
        self.reach(slot, index)?;
        self.map_at(slot);
        Ok(self.state(tick)?.0)
    }

    fn reach(&mut self, slot: u64, index: usize) -> Result<()> {
        let done = match self.place() {
            Some((at, done)) if at == slot && done <= index => done,
            _ => self.enter(slot).map(|()| 0)?,
        };
        self.place = None;
        let done = self.run_toward(slot, done, index)?;
        let len = self.known(slot).map_or(0, |states| states.len());
        for at in done..index {
            match self.leaps.get(&tick_of(slot, len.saturating_sub(at + 1))).cloned() {
                Some(leap) => self.leap(slot, &leap)?,
                None => self.step(slot)?,
            }
        }
        self.place = Some((slot, index));
        Ok(())
    }

    /// Runs from state `done` to the last by `goal` that a breakpoint can find, and gives where it is.
    fn run_toward(&mut self, slot: u64, done: usize, goal: usize) -> Result<usize> {
        let Some(states) = self.known(slot).filter(|_| goal > done + NEAR) else { return Ok(done) };
        // A slot's very last state may be one that rr does not stop at.
        let (mut seen, way) = (FxHashSet::default(), done..=goal.min(states.len() - 2));
        let firsts = way.filter(|&index| seen.insert(states[index].pc));
        let Some(index) = firsts.last().filter(|&index| index > done + NEAR) else { return Ok(done) };
        let (spans, link) = (self.spans.clone(), self.link()?);
        link.run(&BTreeSet::from([Trap::Code(states[index].pc)]))?;
        let is_there = spans.slot_of(&link.sight) == slot && link.sight.registers.gprs == states[index].gprs;
        if is_there && link.sight.registers.pc == states[index].pc {
            return Ok(index);
        }
        self.enter(slot)?;
        self.place = None;
        Ok(0)
    }

    fn place(&self) -> Option<(u64, usize)> {
        self.place.filter(|_| self.link.as_ref().is_some_and(|link| !link.is_broken))
    }

    /// Moves the replay to the first state of `slot`.
    pub fn enter(&mut self, slot: u64) -> Result<()> {
        let spans = self.spans.clone();
        let index = spans.index_of(slot);
        let span = &spans.all[index];
        let is_near = |(at, done): (u64, usize)| {
            at + 1 == slot && self.known(at).is_some_and(|states| states.len() < done + NEAR)
        };
        match self.place() {
            Some(place) if place == (slot, 0) => return Ok(()),
            _ if slot == span.slots.start => self.enter_span(index)?,
            Some(place) if is_near(place) => self.step_out_of(slot - 1)?,
            // Asked for a count that outlasts an event, rr goes to after the event.
            _ if slot == span.last_slot() => self.step_out_of(slot - 1)?,
            _ => {
                self.connect_for(index)?;
                let link = self.leave()?;
                // rr counts in its current thread, and looks for the count from its current event.
                let at = spans.of(spans.slot_of(&link.sight));
                let is_inside = (at.rr.first_event..=at.rr.last_event).contains(&link.sight.event);
                if !(is_inside && at.rr.tid == span.rr.tid && link.sight.halt != Halt::End) {
                    link.seek_event(span.rr.first_event - 1)?;
                }
                link.seek_branches(span.rr.first_branch + (slot - span.slots.start))?;
            }
        }
        self.place = Some((slot, 0));
        Ok(())
    }

    fn enter_span(&mut self, index: usize) -> Result<()> {
        let spans = self.spans.clone();
        let span = &spans.all[index];
        let before = index.checked_sub(1).map(|index| &spans.all[index]);
        let Some(before) = before.filter(|before| span.rr.is_buffered && before.rr.pid == span.rr.pid) else {
            self.connect_for(index)?;
            return self.leave()?.seek_event(span.rr.first_event - 1);
        };
        // rr makes no checkpoint just before buffered syscalls, and so cannot seek there.
        let last = self.states(before.last_slot())?.len() - 1;
        self.reach(before.last_slot(), last)?;
        let link = self.leave()?;
        while link.sight.halt != Halt::End
            && (link.sight.event <= before.rr.last_event || link.sight.halt == Halt::Signal)
        {
            link.step(span.rr.tid)?;
        }
        Ok(())
    }

    /// rr serves one process, so the past that a child inherits needs a replay of its own.
    fn connect_for(&mut self, index: usize) -> Result<()> {
        let rr = &self.spans.all[index].rr;
        if self
            .link
            .as_ref()
            .is_none_or(|link| link.is_broken || link.pid != rr.pid || link.seeks > MOST_SEEKS)
        {
            (self.link, self.place) = (None, None);
            let wire = (self.connect)(rr.pid, rr.first_event - 1, &self.progress)?;
            self.link = Some(Link::open(wire, rr.pid, self.progress.clone())?);
        }
        Ok(())
    }

    /// Moves the replay to the first state after `slot`.
    pub fn step_out_of(&mut self, slot: u64) -> Result<()> {
        let spans = self.spans.clone();
        if slot == spans.of(slot).last_slot() {
            return self.enter(slot + 1);
        }
        match self.known(slot) {
            Some(states) => self.reach(slot, states.len().saturating_sub(1))?,
            None => _ = self.walk(slot, &mut |_| Ok(()))?,
        }
        if spans.slot_of(&self.leave()?.sight) <= slot {
            self.step(slot)?;
        }
        Ok(())
    }

    /// One instruction. The processor steps a `rep` one round at a time, so that is run to its end.
    fn step(&mut self, slot: u64) -> Result<()> {
        let (spans, before) = (self.spans.clone(), self.link()?.sight);
        self.link()?.step(spans.of(slot).rr.tid)?;
        let after = self.link()?.sight;
        if (after.registers.pc, after.event) == (before.registers.pc, before.event) {
            let instruction = self.instruction(after.registers.pc, slot).instruction;
            if instruction.is_string_instruction() {
                self.link()?.run(&BTreeSet::from([Trap::Code(GuestAddr(instruction.next_ip()))]))?;
            }
        }
        Ok(())
    }

    /// Steps through all of `slot`.
    pub fn walk(&mut self, slot: u64, visit: &mut Visit<'_>) -> Result<States> {
        self.enter(slot)?;
        let states = self.walk_noting_masks(slot, true, visit)?.ok_or_else(too_long)?;
        let sight = self.link()?.sight;
        if self.spans.slot_of(&sight) == slot {
            self.place = Some((slot, states.len() - 1));
        }
        if self.kept_states > MOST_KEPT_STATES {
            (self.slots, self.kept_states) = (FxHashMap::default(), 0);
        }
        self.kept_states += states.len();
        self.slots.insert(slot, states.clone());
        Ok(states)
    }

    /// Steps through the rest of `slot`, from the first time that the pc is reached in it. `None` if
    /// that is long enough to hold a leap, which only a walk from the start can place.
    pub fn walk_on(&mut self, slot: u64, visit: &mut Visit<'_>) -> Result<Option<States>> {
        self.walk_noting_masks(slot, false, visit)
    }

    fn walk_noting_masks(
        &mut self,
        slot: u64,
        may_leap: bool,
        visit: &mut Visit<'_>,
    ) -> Result<Option<States>> {
        let (mut masks, mut index, tid) = (Vec::new(), 0, self.spans.of(slot).rr.tid);
        let states = self.step_through(slot, may_leap, &mut |walker| {
            let pc = walker.link()?.sight.registers.pc;
            let mask = walker.instruction(pc, slot).instruction.op_mask();
            if mask != iced_x86::Register::None {
                masks.push((index, walker.link()?.register_file(tid)?.mask(mask.number())));
            }
            index += 1;
            visit(walker)
        })?;
        let Some((states, leaps)) = states else { return Ok(None) };
        let tick = |index: usize| tick_of(slot, states.len() - 1 - index);
        self.masks.extend(masks.into_iter().map(|(index, mask)| (tick(index), mask)));
        self.leaps.extend(leaps.into_iter().map(|(index, leap)| (tick(index), leap)));
        Ok(Some(states.into()))
    }

    fn step_through(&mut self, slot: u64, may_leap: bool, visit: &mut Visit<'_>) -> Result<Option<Walked>> {
        let spans = self.spans.clone();
        let span = spans.of(slot);
        let is_last = slot == span.last_slot();
        let (mut states, mut leaps) = (Vec::new(), Vec::new());
        let (mut seen, mut last_new, mut first_turn) = (FxHashSet::default(), 0, None);
        self.map_at(slot);
        loop {
            let sight = self.leave()?.sight;
            let now = spans.slot_of(&sight);
            if now != slot || sight.halt == Halt::End {
                self.place = Some((now, 0)).filter(|_| now == slot + 1 && !is_last);
                if is_last && (states.is_empty() || span.rr.end == SpanEnd::Interrupt) {
                    states.push(span.rr.registers);
                }
                return Ok(Some((states, leaps)));
            }
            visit(self)?;
            if is_last && span.ends_with(&sight.registers) {
                let is_resumed = span.rr.end == SpanEnd::Resumption;
                states.push(if is_resumed { span.rr.registers } else { sight.registers });
                return Ok(Some((states, leaps)));
            }
            if seen.insert(sight.registers.pc) {
                last_new = states.len();
            }
            states.push(sight.registers);
            if states.len() == if may_leap { MOST_STATES } else { STEPS_BEFORE_LEAP } {
                return Ok(None);
            } else if states.len() > last_new + STEPS_BEFORE_LEAP {
                // What an earlier leap left out may be the rest of an outer loop.
                let turns = &states[*first_turn.get_or_insert(last_new + 1)..];
                let leap = self.plan_leap(slot, turns)?;
                self.leap(slot, &leap)?;
                leaps.push((states.len() - 1, leap));
                last_new = states.len();
            } else {
                self.step(slot)?;
            }
        }
    }
}

fn too_long() -> EngineError {
    uncounted(&format!("{MOST_STATES} instructions"))
}
