//! Single-steps through a slot, which is the only way to learn how many states it has.

use std::rc::Rc;

use raconteur_core::model::Registers;
use raconteur_core::trace::SpanEnd;
use rustc_hash::FxHashSet;

use super::client::RrStopKind;
use super::inferior::Inferior;
use super::loops::{STEPS_BEFORE_SKIP, SkippedLoop};
use super::spans::MOST_STATES;
use crate::error::Result;
use crate::unwind::Encoded;

/// Called at each state that is stepped through, while the replay is there.
pub type Visit<'a> = dyn FnMut(&mut Inferior) -> Result<()> + 'a;

#[derive(Default)]
pub struct Stepped {
    pub states: Vec<Registers>,
    /// The mask of each masked instruction, by the index of its state.
    pub masks: Vec<(usize, u64)>,
    /// By the index of the last state before each.
    pub loops: Vec<(usize, Rc<SkippedLoop>)>,
}

/// From where the replay is to the end of `slot`. `None` if that is too far.
pub fn step_through(
    rr: &mut Inferior,
    slot: u64,
    may_skip: bool,
    visit: &mut Visit<'_>,
) -> Result<Option<Stepped>> {
    let spans = rr.spans.clone();
    let span = spans.of(slot);
    let is_last = slot == span.last_slot();
    let mut stepped = Stepped::default();
    let Stepped { states, masks, loops } = &mut stepped;
    let (mut seen, mut last_new, mut first_turn) = (FxHashSet::default(), 0, None);
    rr.map_at(slot);
    loop {
        let stop = rr.leave()?.stop;
        let now = spans.slot_of(&stop);
        if now != slot || stop.cause == RrStopKind::End {
            rr.place = Some((now, 0)).filter(|_| now == slot + 1 && !is_last);
            if is_last && (states.is_empty() || span.rr.end == SpanEnd::Interrupt) {
                states.push(span.rr.registers);
            }
            return Ok(Some(stepped));
        }
        let mask = rr.instruction(stop.registers.pc, slot).encoding().op_mask();
        if mask != iced_x86::Register::None {
            masks.push((states.len(), rr.client()?.register_file(span.rr.tid)?.mask(mask.number())));
        }
        visit(rr)?;
        if is_last && span.ends_with(&stop.registers) {
            let is_resumed = span.rr.end == SpanEnd::Resumption;
            states.push(if is_resumed { span.rr.registers } else { stop.registers });
            return Ok(Some(stepped));
        }
        if seen.insert(stop.registers.pc) {
            last_new = states.len();
        }
        states.push(stop.registers);
        if states.len() == if may_skip { MOST_STATES } else { STEPS_BEFORE_SKIP } {
            return Ok(None);
        } else if states.len() > last_new + STEPS_BEFORE_SKIP {
            // What an earlier skip left out may be the rest of an outer loop.
            let skipped = SkippedLoop::plan(rr, slot, &states[*first_turn.get_or_insert(last_new + 1)..])?;
            skipped.skip(rr, slot)?;
            loops.push((states.len() - 1, skipped));
            last_new = states.len();
        } else {
            rr.step(slot)?;
        }
    }
}
