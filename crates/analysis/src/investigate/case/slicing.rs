//! The dynamic slices of a case, and the seeds that several of its askers share.

use std::rc::Rc;

use raconteur_core::model::{Coverage, Tick};
use raconteur_core::{Result, prose};

use super::{Case, FaultKind};
use crate::failed_tests::FailedTest;
use crate::finding::Scene;
use crate::investigate::analyses::FailedTests;
use crate::investigate::coverage::SLICE;
use crate::slice::dynamic::{self, Criterion, DynamicSlice, Seed};

impl Case<'_> {
    /// What `seeds` depended on. The same seeds are sliced only once.
    pub(crate) fn dynamic_slice(&mut self, seeds: &[Seed]) -> Result<Rc<DynamicSlice>> {
        self.leave_out_other_failures(seeds[0].tick)?;
        if let Some(known) = self.slices.iter().find(|known| known.seeds == seeds) {
            return Ok(known.clone());
        }
        let slice = Rc::new(dynamic::slice(&mut self.run, &mut self.trail, seeds)?);
        self.slices.push(slice.clone());
        Ok(slice)
    }

    /// That a line ran in another test which failed too does not speak for it.
    fn leave_out_other_failures(&mut self, tick: Tick) -> Result<()> {
        let (tests, history) = (self.analysis::<FailedTests>()?, self.run.history);
        let has_begun = |test: &FailedTest, tick| {
            test.started <= tick && history.thread_at(test.tick) == history.thread_at(tick)
        };
        let own = tests.0.iter().rfind(|test| has_begun(test, tick)).map(|test| test.tick);
        if tests.0.len() > 1 {
            self.trail.read_branches(&mut self.run)?;
            self.trail.branches.leave_out(|tick| {
                tests
                    .0
                    .iter()
                    .any(|test| Some(test.tick) != own && tick <= test.tick && has_begun(test, tick))
            });
        }
        Ok(())
    }

    /// How much of the run the first slice of a failure saw.
    pub(crate) fn slice_coverage(&self) -> Option<Coverage> {
        let slice = self.slices.first()?;
        let (from, end) = (slice.dense_from, slice.seeds[0].tick);
        let why = format!(
            "The slice read each step from tick {} on, and did not find where the failing value was made before that.",
            prose::number(from.0)
        );
        let mut entry = if slice.is_cut_short {
            Coverage::partial(SLICE, from..end, why)
        } else {
            Coverage::whole(SLICE, end)
        };
        entry.from_tick = if from > self.heap.loaded { from } else { Tick::ZERO };
        Some(entry)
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

    /// The decision to give up that `scene` follows from. Within the user's innermost call, that is the first call
    /// of a function that cannot return, such as the one with which `unwrap` panics. Or else it is the user's call.
    pub(crate) fn decision_seed(&mut self, scene: &Scene) -> Result<Seed> {
        let (tick, called) = (scene.inner_tick, scene.user_tick);
        let calls = self.run.undated_calls(tick)?;
        // An undated call's tick may be any at which it is open, so the user's call is told by its place.
        let own = calls.iter().rposition(|call| call.site == scene.frame().address).unwrap_or(calls.len());
        let last_resort = calls[own..].iter().filter(|call| call.tick >= called).find(|call| {
            self.trail.structure(call.target, call.tick).is_some_and(|function| !function.can_return)
        });
        let tick = match last_resort {
            Some(call) if call.is_dated || !scene.is_in_earlier_call => self.run.date(call)?,
            // The decision was made before the trace starts.
            _ if scene.is_in_earlier_call => tick,
            _ => called,
        };
        Ok(Seed { tick, criterion: Criterion::Reached, weight: 1.0 })
    }
}
