//! Skips a long loop in which rr counts no branch, as its software counters do where all the jumps are short.
//!
//! All of such a loop lies in one slot, and stepping through millions of turns is too slow. So the first
//! turns are stepped through, which shows the loop's body. Then breakpoints go on every way out of it, and rr
//! runs the rest. Those turns get no ticks, and a question whose answer may lie in them is an error.

use std::collections::BTreeSet;
use std::rc::Rc;

use iced_x86::FlowControl;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, Registers, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::SpanEnd;

use super::client::{RrStopKind, Trap};
use super::inferior::Inferior;
use super::unwind::unwind;
use crate::error::{EngineError, Result};
use crate::unwind::Encoded;

/// The rest of a loop is skipped once this many steps have reached no instruction that is new to the slot.
pub const STEPS_BEFORE_SKIP: usize = 5_000;

/// The turns of a loop that are run through, and have no ticks.
pub struct SkippedLoop {
    body: BTreeSet<GuestAddr>,
    /// It branches through a pointer, and so may run more than its body.
    may_stray: bool,
    pub exits: BTreeSet<Trap>,
    /// All that it can write, if each of its stores has the same address in every turn.
    pub stores: Option<Vec<AddrRange>>,
    /// Where a watchpoint stops after one of its instructions that store nothing.
    pub after_loads: BTreeSet<GuestAddr>,
}

impl SkippedLoop {
    pub fn may_run(&self, code: &BTreeSet<GuestAddr>) -> bool {
        !code.is_empty() && (self.may_stray || !self.body.is_disjoint(code))
    }

    /// The rest of the loop that the replay is in, of which `turns` has been stepped through.
    pub fn plan(rr: &mut Inferior, slot: u64, turns: &[Registers]) -> Result<Rc<SkippedLoop>> {
        let body: BTreeSet<GuestAddr> = turns.iter().map(|state| state.pc).collect();
        let (mut successors, mut may_stray) = (BTreeSet::new(), false);
        for &pc in &body {
            use FlowControl::*;
            let instruction = rr.instruction(pc, slot).encoding();
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                Return => {}
                UnconditionalBranch => successors.extend([target]),
                ConditionalBranch | Call => successors.extend([next, target]),
                IndirectBranch | IndirectCall => may_stray = true,
                _ => successors.extend([next]),
            }
        }
        for Frame { site, .. } in unwind(rr)?.frames {
            successors.insert(rr.instruction(site, slot).encoding().next_ip());
        }
        let code: Vec<_> = body.iter().map(|&pc| rr.instruction(pc, slot)).collect();
        let stores =
            turns.last().filter(|_| !may_stray).and_then(|state| Decoded::fixed_stores(&code, state));
        // A `rep` is stopped at its own address, and a call at its target.
        let is_entered_by_store = |pc| {
            code.iter().any(|it| {
                it.repeats() && it.encoding().ip() == pc
                    || it.encoding().near_branch_target() == pc && it.is_call()
            })
        };
        let loads = code.iter().filter(|it| !may_stray && !it.stores()).map(|it| it.encoding().next_ip());
        let after_loads = loads.filter(|&pc| !is_entered_by_store(pc)).map(GuestAddr).collect();
        let exits = successors
            .into_iter()
            .map(GuestAddr)
            .filter(|&pc| !body.contains(&pc) && rr.code.is_executable(pc));
        Ok(Rc::new(SkippedLoop {
            exits: exits.map(Trap::Code).collect(),
            body,
            may_stray,
            stores,
            after_loads,
        }))
    }

    /// Runs from where it was planned to the end of the loop.
    pub fn skip(&self, rr: &mut Inferior, slot: u64) -> Result<()> {
        let spans = rr.spans.clone();
        let (span, client) = (spans.of(slot), rr.client()?);
        client.run(&self.exits)?;
        let is_interrupted = slot == span.last_slot() && span.rr.end == SpanEnd::Interrupt;
        match spans.slot_of(&client.stop) == slot && client.stop.cause != RrStopKind::End {
            true => Ok(()),
            false if is_interrupted && client.stop.cause == RrStopKind::Signal => Ok(()),
            // rr does not stop where it preempted the thread.
            false if is_interrupted => client.seek_event(span.rr.last_event),
            false => Err(uncounted("a loop that could not be followed to its end")),
        }
    }
}

/// The error for a question whose answer may lie in the turns that are skipped after `tick`.
pub fn hidden_by_gap(tick: Tick) -> EngineError {
    uncounted(&format!("the loop that goes on from tick {tick}"))
}

pub fn uncounted(what: &str) -> EngineError {
    EngineError::TooSlowOnRr(format!(
        "rr's software counters counted no branch in {what}, so those moments cannot be told apart; record with the built-in recorder"
    ))
}
