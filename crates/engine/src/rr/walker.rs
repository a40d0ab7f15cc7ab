//! Moves rr's replay to any tick, and remembers the states that it has stepped through.
//!
//! rr can seek only to an event or to a count of branches, which is the start of a slot. So a tick is
//! reached by *entering* its slot and stepping on from there, or by a breakpoint where that is far. Which
//! state a tick names depends on how many the slot has, so a slot is first *walked* to its end, once.

use std::collections::BTreeSet;
use std::rc::Rc;

use raconteur_core::model::{Registers, Tick};
use rustc_hash::{FxHashMap, FxHashSet};

use super::client::{RrStopKind, Trap};
use super::inferior::Inferior;
use super::loops::{SkippedLoop, uncounted};
use super::spans::{MOST_STATES, SLOT, Spans, looks_ahead, tick_of};
use super::stepping::{Stepped, Visit, step_through};
use crate::error::Result;

/// About 80 MB of registers.
const MOST_KEPT_STATES: usize = 500_000;
/// Fewer steps than this are quicker than a seek.
const NEAR: usize = 40;

/// The states of a slot, or its last ones.
pub type States = Rc<[Registers]>;

pub struct Walker {
    pub rr: Inferior,
    pub spans: Rc<Spans>,
    slots: FxHashMap<u64, States>,
    kept_states: usize,
    /// The mask of each masked instruction that has been stepped through.
    pub masks: FxHashMap<Tick, u64>,
    /// By the tick of the last state before each.
    pub skipped_loops: FxHashMap<Tick, Rc<SkippedLoop>>,
}

impl Walker {
    pub fn new(rr: Inferior) -> Walker {
        let (slots, kept_states, masks, skipped_loops) = Default::default();
        Walker { spans: rr.spans.clone(), rr, slots, kept_states, masks, skipped_loops }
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
        self.rr.map_at(slot);
        Ok(self.state(tick)?.0)
    }

    fn reach(&mut self, slot: u64, index: usize) -> Result<()> {
        let done = match self.rr.place() {
            Some((at, done)) if at == slot && done <= index => done,
            _ => self.enter(slot).map(|()| 0)?,
        };
        self.rr.place = None;
        let done = self.run_toward(slot, done, index)?;
        let len = self.known(slot).map_or(0, |states| states.len());
        for at in done..index {
            match self.skipped_loops.get(&tick_of(slot, len.saturating_sub(at + 1))).cloned() {
                Some(skipped) => skipped.skip(&mut self.rr, slot)?,
                None => self.rr.step(slot)?,
            }
        }
        self.rr.place = Some((slot, index));
        Ok(())
    }

    /// Runs from state `done` to the last by `goal` that a breakpoint can find, and gives where it is.
    fn run_toward(&mut self, slot: u64, done: usize, goal: usize) -> Result<usize> {
        let Some(states) = self.known(slot).filter(|_| goal > done + NEAR) else { return Ok(done) };
        // A slot's very last state may be one that rr does not stop at.
        let (mut seen, way) = (FxHashSet::default(), done..=goal.min(states.len() - 2));
        let firsts = way.filter(|&index| seen.insert(states[index].pc));
        let Some(index) = firsts.last().filter(|&index| index > done + NEAR) else { return Ok(done) };
        let (spans, client) = (self.spans.clone(), self.rr.client()?);
        client.run(&BTreeSet::from([Trap::Code(states[index].pc)]))?;
        let is_there =
            spans.slot_of(&client.stop) == slot && client.stop.registers.gprs == states[index].gprs;
        if is_there && client.stop.registers.pc == states[index].pc {
            return Ok(index);
        }
        self.enter(slot)?;
        self.rr.place = None;
        Ok(0)
    }

    /// Moves the replay to the first state of `slot`.
    pub fn enter(&mut self, slot: u64) -> Result<()> {
        let spans = self.spans.clone();
        let index = spans.index_of(slot);
        let span = &spans.all[index];
        let is_near = |(at, done): (u64, usize)| {
            at + 1 == slot && self.known(at).is_some_and(|states| states.len() < done + NEAR)
        };
        match self.rr.place() {
            Some(place) if place == (slot, 0) => return Ok(()),
            _ if slot == span.slots.start => self.enter_span(index)?,
            Some(place) if is_near(place) => self.step_out_of(slot - 1)?,
            // Asked for a count that outlasts an event, rr goes to after the event.
            _ if slot == span.last_slot() => self.step_out_of(slot - 1)?,
            _ => {
                self.rr.connect_for(index)?;
                let client = self.rr.leave()?;
                // rr counts in its current thread, and looks for the count from its current event.
                let at = spans.of(spans.slot_of(&client.stop));
                let is_inside = (at.rr.first_event..=at.rr.last_event).contains(&client.stop.event);
                if !(is_inside && at.rr.tid == span.rr.tid && client.stop.cause != RrStopKind::End) {
                    client.seek_event(span.rr.first_event - 1)?;
                }
                client.seek_branches(span.rr.first_branch + (slot - span.slots.start))?;
            }
        }
        self.rr.place = Some((slot, 0));
        Ok(())
    }

    fn enter_span(&mut self, index: usize) -> Result<()> {
        let spans = self.spans.clone();
        let span = &spans.all[index];
        let before = index.checked_sub(1).map(|index| &spans.all[index]);
        let Some(before) = before.filter(|before| span.rr.is_buffered && before.rr.pid == span.rr.pid) else {
            self.rr.connect_for(index)?;
            return self.rr.leave()?.seek_event(span.rr.first_event - 1);
        };
        // rr makes no checkpoint just before buffered syscalls, and so cannot seek there.
        let last = self.states(before.last_slot())?.len() - 1;
        self.reach(before.last_slot(), last)?;
        let client = self.rr.leave()?;
        while client.stop.cause != RrStopKind::End
            && (client.stop.event <= before.rr.last_event || client.stop.cause == RrStopKind::Signal)
        {
            client.step(span.rr.tid)?;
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
        if spans.slot_of(&self.rr.leave()?.stop) <= slot {
            self.rr.step(slot)?;
        }
        Ok(())
    }

    /// Steps through all of `slot`.
    pub fn walk(&mut self, slot: u64, visit: &mut Visit<'_>) -> Result<States> {
        self.enter(slot)?;
        let states = self.step_through(slot, true, visit)?;
        let states = states.ok_or_else(|| uncounted(&format!("{MOST_STATES} instructions")))?;
        let stop = self.rr.client()?.stop;
        if self.spans.slot_of(&stop) == slot {
            self.rr.place = Some((slot, states.len() - 1));
        }
        if self.kept_states > MOST_KEPT_STATES {
            (self.slots, self.kept_states) = (FxHashMap::default(), 0);
        }
        self.kept_states += states.len();
        self.slots.insert(slot, states.clone());
        Ok(states)
    }

    /// Steps through the rest of `slot`, from the first time that the pc is reached in it. `None` if
    /// that is long enough to hold a skipped loop, which only a walk from the start can place.
    pub fn walk_on(&mut self, slot: u64, visit: &mut Visit<'_>) -> Result<Option<States>> {
        self.step_through(slot, false, visit)
    }

    fn step_through(&mut self, slot: u64, may_skip: bool, visit: &mut Visit<'_>) -> Result<Option<States>> {
        let Some(Stepped { states, masks, loops }) = step_through(&mut self.rr, slot, may_skip, visit)?
        else {
            return Ok(None);
        };
        let tick = |index: usize| tick_of(slot, states.len() - 1 - index);
        self.masks.extend(masks.into_iter().map(|(index, mask)| (tick(index), mask)));
        self.skipped_loops.extend(loops.into_iter().map(|(index, skipped)| (tick(index), skipped)));
        Ok(Some(states.into()))
    }
}
