//! A run as a slice reads it: steps, in segments.

use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr, Tick};

use super::activations::ActivationId;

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
pub(super) const WAS_TAKEN: u64 = 2;

impl Step {
    /// Whether the values that this conditional jump compared were equal.
    pub fn were_equal(&self) -> bool {
        self.value & WERE_EQUAL != 0
    }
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

impl Segment {
    pub(super) fn within(&self, ticks: Range<Tick>) -> &[Step] {
        let index = |tick: Tick| self.steps.partition_point(|step| step.tick < tick.min(self.ticks.end));
        &self.steps[index(ticks.start)..index(ticks.end.max(ticks.start))]
    }

    pub(super) fn details_of_last(&mut self) -> Option<&mut Details> {
        let index = self.steps.len().checked_sub(1)?;
        if self.details.last().is_none_or(|&(last, _)| last != index) {
            self.details.push((index, Details::default()));
        }
        self.details.last_mut().map(|(_, details)| details)
    }
}
