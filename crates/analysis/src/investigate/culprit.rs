//! What the ending depended on. A mistake explains the ending if it touched one of these loads.

use std::ops::ControlFlow;
use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::arch::{RegisterSet, Word};
use raconteur_core::model::Tick;

use super::Case;
use super::finale::{Fault, FaultKind};
use crate::heap::AllocatorCall;
use crate::slice::{ExecutedStep, Slice, SliceMode, StepKind, ValueLocation, influences};

/// How far before an abort the branch that led to it is looked for, and how long a dying allocator is followed.
const REACH: u64 = 200_000;

#[derive(Default)]
pub struct Culprit {
    /// The way that the bad value came: the refused address or divisor, or the pointer being freed.
    pub slice: Option<Slice>,
    /// The loads that fed that value, or the decision to give up. Those of the trail come first.
    pub loads: Vec<ExecutedStep>,
}

impl Case<'_> {
    pub(super) fn culprit(&mut self) -> Result<Rc<Culprit>> {
        if let Some(known) = &self.culprit {
            return Ok(known.clone());
        }
        let finale = self.finale.clone();
        let mut culprit = match (self.fatal_allocator_call(), &finale.fault) {
            (Some(call), _) => self.behind_allocator(call)?,
            (None, Some(fault)) => self.behind_fault(fault)?,
            (None, None) if finale.is_crash() => self.behind_decision()?,
            (None, None) => Culprit::default(),
        };
        let transfers = culprit.slice.iter().flat_map(|slice| &slice.transfers);
        let in_slice = transfers
            .filter(|transfer| transfer.from.is_some())
            .map(|transfer| ExecutedStep { load: transfer.from, ..transfer.step });
        culprit.loads.splice(0..0, in_slice.collect::<Vec<_>>());
        Ok(self.culprit.insert(Rc::new(culprit)).clone())
    }

    fn behind_fault(&mut self, fault: &Fault) -> Result<Culprit> {
        let slice = match fault.kind {
            FaultKind::Access { operand, .. } => {
                self.slicer(SliceMode::BadAddress).follow_address(&operand, fault.tick)?
            }
            FaultKind::Jump { from, .. } => self.slicer(SliceMode::BadAddress).follow(from, fault.tick)?,
            FaultKind::Division { from, .. } => self.slicer(SliceMode::Value).follow(from, fault.tick)?,
        };
        let (registers, place) = fault.inputs();
        let load =
            place.and_then(|place| if let ValueLocation::Memory(range) = place { Some(range) } else { None });
        let mut loads = influences(&mut self.run, &mut self.walker, fault.tick, registers, load)?;
        if load.is_some() {
            let (tick, thread, pc) = (fault.tick, self.finale.thread, fault.pc());
            loads
                .insert(0, ExecutedStep { tick, thread, pc, load, store: None, kind: StepKind::Instruction });
        }
        Ok(Culprit { slice: Some(slice), loads })
    }

    /// An allocator gives up over something that it read, or over the pointer that it was given.
    fn behind_allocator(&mut self, call: AllocatorCall) -> Result<Culprit> {
        let mut culprit = Culprit::default();
        if let Some(gpr) = self.heap.allocator(&call).role.released_register() {
            culprit.slice =
                Some(self.slicer(SliceMode::Object).follow(ValueLocation::gpr(call.thread, gpr), call.tick)?);
            let pointer = RegisterSet::of(Word::Gpr(gpr));
            culprit.loads = influences(&mut self.run, &mut self.walker, call.tick, pointer, None)?;
        }
        let ticks = call.tick..self.finale.tick.min(self.run.reach_on(call.tick, REACH));
        self.walker.walk::<()>(&mut self.run, call.thread, ticks, |step, _| {
            culprit.loads.extend(step.load.map(|_| *step));
            ControlFlow::Continue(())
        })?;
        Ok(culprit)
    }

    /// An assertion, a throw or a call to `abort` is reached through a branch in the user's code.
    fn behind_decision(&mut self) -> Result<Culprit> {
        let raised = self.scene(self.finale.tick)?.user_tick;
        let Some(branch) = self.last_user_branch(raised)? else { return Ok(Culprit::default()) };
        let loads = influences(&mut self.run, &mut self.walker, branch.tick, RegisterSet::FLAGS, None)?;
        Ok(Culprit { slice: None, loads })
    }

    fn last_user_branch(&mut self, before: Tick) -> Result<Option<ExecutedStep>> {
        let (symbols, ticks) = (self.run.symbols, self.run.reach_back(before, REACH)..before);
        self.walker.find(&mut self.run, self.finale.thread, ticks, |step, decoded| {
            decoded.is_conditional_branch() && symbols.is_user(step.pc, step.tick)
        })
    }
}
