//! Lays rr's events and counts of branches out on one line of ticks.
//!
//! rr counts branches, not instructions. The states of one thread between two of rr's events are a
//! *span*, and those of a span that share a count are a *slot*. Each slot has [`SLOT`] ticks, and its
//! states take the last of them. Counted from the end, the tick of a breakpoint's hit is found by
//! stepping on to the next branch, with no going back.
//!
//! Say slot 7 has three instructions. Their ticks are 799,997 to 799,999, and 700,000 to 799,996 are unused.

use std::ops::Range;

use raconteur_core::model::{Registers, ThreadId, Tick};
use raconteur_core::trace::{Cause, Effect, Event, RrSpan, SpanEnd, StreamId, Trace};

use super::client::RrStop;
use crate::error::{EngineError, Result};

pub const SLOT: u64 = 100_000;
/// The most states in a slot.
pub const MOST_STATES: usize = 50_000;
/// An unused tick this near the start of its slot was reached by adding to an earlier one, and so
/// stands for the next state. Any other stands for the state before.
const JUST_AFTER: u64 = 1_000;
/// The flags that instructions set.
const STATUS_FLAGS: u64 = 0x8d5;

/// Where a search back over about `instructions` from `tick` should end. Each instruction is a round
/// trip to rr, so it is a shorter way than on a built-in recording.
pub fn reach_back(tick: Tick, instructions: u64) -> Tick {
    Tick((tick.0 / SLOT).saturating_sub((instructions / 128).clamp(2, 500)) * SLOT)
}

/// The tick of the state that has `left` more after it in `slot`.
pub fn tick_of(slot: u64, left: usize) -> Tick {
    Tick((slot + 1) * SLOT - 1 - left as u64)
}

/// Whether an unused `tick` stands for the state after it.
pub fn looks_ahead(tick: Tick) -> bool {
    tick.0 % SLOT < JUST_AFTER || tick.0 < SLOT
}

pub struct Span {
    pub rr: RrSpan,
    pub slots: Range<u64>,
    /// What its last state leads to.
    pub event: Event,
    /// The change of thread that follows.
    pub switch: Option<Event>,
}

impl Span {
    pub fn last_slot(&self) -> u64 {
        self.slots.end - 1
    }

    /// Whether a state of the last slot is the last.
    pub fn ends_with(&self, state: &Registers) -> bool {
        let last = &self.rr.registers;
        match self.rr.end {
            SpanEnd::Syscall | SpanEnd::Blocked => state.pc == last.pc,
            SpanEnd::Interrupt => {
                (state.pc, state.gprs) == (last.pc, last.gprs)
                    && (state.flags ^ last.flags) & STATUS_FLAGS == 0
            }
            SpanEnd::Resumption => true,
            SpanEnd::Trap => false,
        }
    }

    /// Whether a state is one at which an instruction runs, and not only an event.
    pub fn runs_at(&self, tick: Tick) -> bool {
        tick != self.event.tick || !matches!(self.rr.end, SpanEnd::Interrupt | SpanEnd::Blocked)
    }
}

pub struct Spans {
    /// The effects that build the first state.
    pub start: Vec<Effect>,
    /// Never empty.
    pub all: Vec<Span>,
}

impl Spans {
    pub fn read(trace: &Trace, stream: StreamId) -> Result<Spans> {
        let (mut start, mut all) = (Vec::new(), Vec::<Span>::new());
        let mut events = trace.lineage(stream)?;
        let unfit =
            || EngineError::Rr("the index of this rr trace is damaged; remove its raconteur.journal".into());
        while let Some(mut event) = events.next_event()? {
            match (event.effects.pop_if(|last| matches!(last, Effect::RrSpan(_))), all.last_mut()) {
                (Some(Effect::RrSpan(rr)), before) => {
                    let slots = before.map_or(0, |before| before.slots.end)..event.tick.0 / SLOT + 1;
                    if slots.end.checked_sub(slots.start + 1) != Some(rr.branches) {
                        return Err(unfit());
                    }
                    all.push(Span { rr: *rr, slots, event, switch: None });
                }
                (_, None) => start.extend(event.effects),
                (_, Some(span)) if matches!(event.cause, Cause::Switch { .. }) => {
                    span.switch = Some(event);
                }
                _ => {}
            }
        }
        if all.is_empty() { Err(unfit()) } else { Ok(Spans { start, all }) }
    }

    pub fn end(&self) -> Tick {
        self.all.last().map_or(Tick::ZERO, |last| last.event.tick)
    }

    pub fn index_of(&self, slot: u64) -> usize {
        self.all.partition_point(|span| span.slots.end <= slot).min(self.all.len() - 1)
    }

    pub fn of(&self, slot: u64) -> &Span {
        &self.all[self.index_of(slot)]
    }

    pub fn at(&self, tick: Tick) -> &Span {
        self.of(tick.0 / SLOT)
    }

    /// `u64::MAX` past the end.
    pub fn slot_of(&self, stop: &RrStop) -> u64 {
        match self.all.get(self.all.partition_point(|span| span.rr.last_event < stop.event)) {
            Some(span) if stop.event < span.rr.first_event => span.slots.start,
            Some(span) => {
                span.slots.start + stop.branches.saturating_sub(span.rr.first_branch).min(span.rr.branches)
            }
            None => u64::MAX,
        }
    }

    /// The registers of a thread that waits in a syscall at `tick`. It rests before the instruction,
    /// as in a built-in recording.
    pub fn resting_registers(&self, thread: ThreadId, tick: Tick) -> Option<Registers> {
        let last =
            self.all[..self.index_of(tick.0 / SLOT)].iter().rfind(|span| span.event.thread == thread)?;
        (last.rr.end == SpanEnd::Blocked).then_some(last.rr.registers)
    }
}
