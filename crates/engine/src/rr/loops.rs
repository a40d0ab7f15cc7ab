//! Runs through a long loop in which rr counts no branch, as its software counters do where all the
//! jumps are short. The first turns are stepped through. The rest have no ticks: they are a *leap*.

use std::collections::BTreeSet;
use std::rc::Rc;

use iced_x86::FlowControl;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, Registers, Tick};
use raconteur_core::trace::SpanEnd;

use super::link::{Halt, Trap};
use super::spans::SLOT;
use super::walker::Walker;
use crate::error::{EngineError, Result};

/// A loop is leapt once this many steps have reached no instruction that is new to the slot.
pub const STEPS_BEFORE_LEAP: usize = 5_000;
/// To learn that a leap never writes some memory, this many of its reads are looked at.
const MOST_READS: u32 = 20_000;

pub struct Leap {
    body: BTreeSet<GuestAddr>,
    /// It branches through a pointer, and so may run more than its body.
    may_stray: bool,
    exits: BTreeSet<Trap>,
    /// All that it can write, if each of its stores has the same address in every turn.
    stores: Option<Vec<AddrRange>>,
    /// Where a watchpoint stops after one of its instructions that store nothing.
    after_loads: BTreeSet<GuestAddr>,
}

impl Leap {
    pub fn may_run(&self, code: &BTreeSet<GuestAddr>) -> bool {
        !code.is_empty() && (self.may_stray || !self.body.is_disjoint(code))
    }
}

impl Walker {
    /// The leap from where the replay is, which `turns` has led to.
    pub fn plan_leap(&mut self, slot: u64, turns: &[Registers]) -> Result<Rc<Leap>> {
        let body: BTreeSet<GuestAddr> = turns.iter().map(|state| state.pc).collect();
        let (mut successors, mut may_stray) = (BTreeSet::new(), false);
        for &pc in &body {
            use FlowControl::*;
            let instruction = self.instruction(pc, slot).instruction;
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                Return => {}
                UnconditionalBranch => successors.extend([target]),
                ConditionalBranch | Call => successors.extend([next, target]),
                IndirectBranch | IndirectCall => may_stray = true,
                _ => successors.extend([next]),
            }
        }
        for site in self.unwind()?.sites() {
            successors.insert(self.instruction(site, slot).instruction.next_ip());
        }
        let code: Vec<_> = body.iter().map(|&pc| self.instruction(pc, slot)).collect();
        let stores =
            turns.last().filter(|_| !may_stray).and_then(|state| Decoded::fixed_stores(&code, state));
        // A `rep` is stopped at its own address, and a call at its target.
        let is_entered_by_store = |pc| {
            code.iter().any(|it| {
                it.repeats() && it.instruction.ip() == pc
                    || it.instruction.near_branch_target() == pc && it.is_call()
            })
        };
        let loads = code.iter().filter(|it| !may_stray && !it.stores()).map(|it| it.instruction.next_ip());
        let after_loads = loads.filter(|&pc| !is_entered_by_store(pc)).map(GuestAddr).collect();
        let is_code = |pc: &GuestAddr| self.map.find(*pc).is_some_and(|found| found.protection.executable());
        let exits = successors.into_iter().map(GuestAddr).filter(|pc| !body.contains(pc)).filter(is_code);
        Ok(Rc::new(Leap { exits: exits.map(Trap::Code).collect(), body, may_stray, stores, after_loads }))
    }

    pub fn leap(&mut self, slot: u64, leap: &Leap) -> Result<()> {
        let spans = self.spans.clone();
        let (span, link) = (spans.of(slot), self.link()?);
        link.run(&leap.exits)?;
        let is_interrupted = slot == span.last_slot() && span.rr.end == SpanEnd::Interrupt;
        match spans.slot_of(&link.sight) == slot && link.sight.halt != Halt::End {
            true => Ok(()),
            false if is_interrupted && link.sight.halt == Halt::Signal => Ok(()),
            // rr does not stop where it preempted the thread.
            false if is_interrupted => link.seek_event(span.rr.last_event),
            false => Err(uncounted("a loop that could not be followed to its end")),
        }
    }

    /// Whether the leap from `tick` may access any of `ranges`, or with no `reads`, may write one.
    ///
    /// rr's write watchpoints miss a write that leaves the value as it was. So every access is a stop,
    /// and its instruction tells which kind it was.
    pub fn leap_touches(
        &mut self,
        tick: Tick,
        leap: &Leap,
        ranges: &[AddrRange],
        reads: bool,
    ) -> Result<bool> {
        let is_watched = |store: &AddrRange| ranges.iter().any(|range| range.overlaps(*store));
        if !reads && leap.stores.as_ref().is_some_and(|stores| !stores.iter().any(is_watched)) {
            return Ok(false);
        }
        let words: Vec<Trap> = ranges.iter().flat_map(|&range| Trap::over(range)).collect();
        let (spans, mut reads_seen) = (self.spans.clone(), 0);
        for words in words.chunks(Trap::WATCHED_WORDS) {
            self.go_to(tick)?;
            let traps = leap.exits.iter().chain(words).copied().collect();
            loop {
                let link = self.leave()?;
                link.run(&traps)?;
                let sight = link.sight;
                if sight.halt != Halt::Watch || spans.slot_of(&sight) != tick.0 / SLOT {
                    break;
                }
                reads_seen += 1;
                if reads
                    || reads_seen > MOST_READS
                    || !leap.after_loads.contains(&sight.registers.pc)
                        && self.code.may_have_written(&self.map, &sight.registers, ranges)
                {
                    return Ok(true);
                }
                if leap.exits.contains(&Trap::Code(sight.registers.pc)) {
                    break;
                }
            }
        }
        Ok(false)
    }
}

/// The error for a question whose answer may lie in the leap from `tick`.
pub fn hidden_by_gap(tick: Tick) -> EngineError {
    uncounted(&format!("the loop that goes on from tick {tick}"))
}

pub fn uncounted(what: &str) -> EngineError {
    EngineError::TooSlowOnRr(format!(
        "rr's software counters counted no branch in {what}, so those moments cannot be told apart; record with the built-in recorder"
    ))
}
