//! The dynamic slices of a case, and the seeds that several of its askers share.

use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::Tick;

use super::{Case, FaultKind};
use crate::slice::dynamic::{self, Criterion, DynamicSlice, Seed};

impl Case<'_> {
    /// What `seeds` depended on. The same seeds are sliced only once.
    pub(crate) fn dynamic_slice(&mut self, seeds: &[Seed]) -> Result<Rc<DynamicSlice>> {
        if let Some(known) = self.slices.iter().find(|known| known.seeds == seeds) {
            return Ok(known.clone());
        }
        let slice = Rc::new(dynamic::slice(&mut self.run, &mut self.trail, seeds)?);
        self.slices.push(slice.clone());
        Ok(slice)
    }

    /// The address, the target or the divisor that the processor refused.
    pub(crate) fn fault_seed(&self) -> Option<Seed> {
        let fault = self.final_state.fault.as_ref()?;
        let criterion = match fault.kind {
            FaultKind::Access { .. } if fault.decoded.repeats() => Criterion::Registers(fault.decoded.reads),
            FaultKind::Access { operand, .. } => Criterion::Registers(operand.registers()),
            FaultKind::Jump { .. } | FaultKind::Division { .. } => Criterion::FirstOperand,
        };
        Some(Seed { tick: fault.tick, criterion, weight: 1.0 })
    }

    /// The decision to give up that `tick` follows from. Within the user's innermost call, that is the first call
    /// of a function that cannot return, such as the one with which `unwrap` panics. Or else it is the user's call.
    pub(crate) fn decision_seed(&mut self, tick: Tick) -> Result<Seed> {
        let called = self.scene(tick)?.user_tick;
        let calls = self.run.undated_calls(tick)?;
        let last_resort = calls.iter().filter(|call| call.tick >= called).find(|call| {
            self.trail.structure(call.target, call.tick).is_some_and(|function| !function.can_return)
        });
        let tick = last_resort.map_or(Ok(called), |call| self.run.date(call))?;
        Ok(Seed { tick, criterion: Criterion::Reached, weight: 1.0 })
    }
}
