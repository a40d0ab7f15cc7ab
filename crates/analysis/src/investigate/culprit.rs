//! What the ending depended on. A mistake explains the ending if it touched one of these loads.

use std::ops::ControlFlow;
use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::Tick;

use super::Case;
use super::finale::{Fault, FaultKind};
use crate::heap::Call;
use crate::origin::{Aim, Cell, Place, RegisterSet, Step, StepKind, Trail, influences};

/// How far before an abort the branch that led to it is looked for, and how long a dying allocator is followed.
const REACH: u64 = 200_000;

#[derive(Default)]
pub struct Culprit {
    /// The way that the bad value came: the refused address or divisor, or the pointer being freed.
    pub trail: Option<Trail>,
    /// The loads that fed that value, or the decision to give up. Those of the trail come first.
    pub loads: Vec<Step>,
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
        let hops = culprit.trail.iter().flat_map(|trail| &trail.hops);
        let on_trail = hops.filter(|hop| hop.from.is_some()).map(|hop| Step { load: hop.from, ..hop.step });
        culprit.loads.splice(0..0, on_trail.collect::<Vec<_>>());
        Ok(self.culprit.insert(Rc::new(culprit)).clone())
    }

    fn behind_fault(&mut self, fault: &Fault) -> Result<Culprit> {
        let trail = match fault.kind {
            FaultKind::Access { operand, .. } => {
                self.tracer(Aim::BadAddress).follow_address(&operand, fault.tick)?
            }
            FaultKind::Jump { from, .. } => self.tracer(Aim::BadAddress).follow(from, fault.tick)?,
            FaultKind::Division { from, .. } => self.tracer(Aim::Value).follow(from, fault.tick)?,
        };
        let (registers, place) = fault.inputs();
        let load = place.and_then(|place| if let Place::Memory(range) = place { Some(range) } else { None });
        let mut loads = influences(&mut self.run, &mut self.rewind, fault.tick, registers, load)?;
        if load.is_some() {
            let (tick, thread, pc) = (fault.tick, self.finale.thread, fault.pc());
            loads.insert(0, Step { tick, thread, pc, load, store: None, kind: StepKind::Instruction });
        }
        Ok(Culprit { trail: Some(trail), loads })
    }

    /// An allocator gives up over something that it read, or over the pointer that it was given.
    fn behind_allocator(&mut self, call: Call) -> Result<Culprit> {
        let mut culprit = Culprit::default();
        if let Some(gpr) = self.heap.allocator(&call).role.released_register() {
            culprit.trail = Some(self.tracer(Aim::Object).follow(Place::gpr(call.thread, gpr), call.tick)?);
            let pointer = RegisterSet::of(Cell::Gpr(gpr));
            culprit.loads = influences(&mut self.run, &mut self.rewind, call.tick, pointer, None)?;
        }
        let ticks = call.tick..self.finale.tick.min(self.run.reach_on(call.tick, REACH));
        self.rewind.walk::<()>(&mut self.run, call.thread, ticks, |step, _| {
            culprit.loads.extend(step.load.map(|_| *step));
            ControlFlow::Continue(())
        })?;
        Ok(culprit)
    }

    /// An assertion, a throw or a call to `abort` is reached through a branch in the user's code.
    fn behind_decision(&mut self) -> Result<Culprit> {
        let raised = self.scene(self.finale.tick)?.user_tick;
        let Some(branch) = self.last_user_branch(raised)? else { return Ok(Culprit::default()) };
        let loads = influences(&mut self.run, &mut self.rewind, branch.tick, RegisterSet::FLAGS, None)?;
        Ok(Culprit { trail: None, loads })
    }

    fn last_user_branch(&mut self, before: Tick) -> Result<Option<Step>> {
        let (symbols, ticks) = (self.run.symbols, self.run.reach_back(before, REACH)..before);
        self.rewind.find(&mut self.run, self.finale.thread, ticks, |step, flow| {
            flow.is_conditional_branch() && symbols.is_user(step.pc, step.tick)
        })
    }
}
