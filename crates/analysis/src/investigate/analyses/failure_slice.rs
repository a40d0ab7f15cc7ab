//! What the failure depended on: the loads of memory that fed it.
//!
//! A run may hold many mistakes, and only those that touched one of these loads explain its ending. The
//! slice starts from whatever went wrong last:
//!
//! | the run ended by | the slice starts from |
//! |---|---|
//! | a fault | the refused address, jump target or divisor |
//! | an allocator that gave up | the pointer that it was given, and all that it read |
//! | an assertion, a throw or `abort` | the user's last branch before it |
//!
//! For a fault in `node->next->id`, the loads are those of `node->next` and of `node`, and then those of
//! the places that each was copied from.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::arch::RegisterSet;
use raconteur_core::model::{AddrRange, Tick};

use crate::heap::AllocatorCall;
use crate::investigate::case::{Analysis, Case, Fault, FaultKind};
use crate::slice::{ExecutedStep, Slice, SliceMode, StepKind, ValueLocation, influences};

/// How far before an abort the branch that led to it is looked for, and how long a dying allocator is followed.
const REACH: u64 = 200_000;

/// What the failure depended on. It is empty for a run that did not fail.
#[derive(Default)]
pub struct FailureSlice {
    /// The way that the bad value came: the refused address or divisor, or the pointer being freed.
    pub slice: Option<Slice>,
    /// The loads that fed that value, or the decision to give up. Those of the slice come first.
    pub loads: Vec<ExecutedStep>,
}

impl Analysis for FailureSlice {
    fn compute(case: &mut Case<'_>) -> Result<FailureSlice> {
        let state = case.final_state.clone();
        let mut failure = match (case.final_state.allocator_call, &state.fault) {
            (Some(call), _) => behind_allocator(case, call)?,
            (None, Some(fault)) => behind_fault(case, fault)?,
            (None, None) if state.is_crash() => behind_decision(case)?,
            (None, None) => FailureSlice::default(),
        };
        let transfers = failure.slice.iter().flat_map(|slice| &slice.transfers);
        let in_slice = transfers
            .filter(|transfer| transfer.from.is_some())
            .map(|transfer| ExecutedStep { load: transfer.from, ..transfer.step });
        failure.loads.splice(0..0, in_slice.collect::<Vec<_>>());
        Ok(failure)
    }
}

impl FailureSlice {
    /// The memory that each of the loads read, and when.
    pub fn loaded(&self) -> impl Iterator<Item = (AddrRange, Tick)> {
        self.loads.iter().filter_map(|step| Some((step.load?, step.tick)))
    }
}

fn behind_fault(case: &mut Case<'_>, fault: &Fault) -> Result<FailureSlice> {
    let (mode, from) = match fault.kind {
        FaultKind::Access { operand, .. } => {
            let slice = case.slicer(SliceMode::BadAddress).follow_address(&operand, fault.tick)?;
            let loads = influences(&mut case.run, &mut case.walker, fault.tick, operand.registers(), None)?;
            return Ok(FailureSlice { slice: Some(slice), loads });
        }
        FaultKind::Jump { from, .. } => (SliceMode::BadAddress, from),
        FaultKind::Division { from, .. } => (SliceMode::Value, from),
    };
    let slice = case.slicer(mode).follow(from, fault.tick)?;
    let load = if let ValueLocation::Memory(range) = from { Some(range) } else { None };
    let mut loads = influences(&mut case.run, &mut case.walker, fault.tick, fault.decoded.reads, load)?;
    if load.is_some() {
        let (tick, thread, pc) = (fault.tick, case.final_state.thread, fault.decoded.pc());
        loads.insert(0, ExecutedStep { tick, thread, pc, load, store: None, kind: StepKind::Instruction });
    }
    Ok(FailureSlice { slice: Some(slice), loads })
}

/// An allocator gives up over something that it read, or over the pointer that it was given.
fn behind_allocator(case: &mut Case<'_>, call: AllocatorCall) -> Result<FailureSlice> {
    let mut failure = FailureSlice::default();
    if let Some(gpr) = case.heap.allocator(&call).role.released_register() {
        failure.slice = Some(case.slice_pointer(call.thread, gpr, call.tick)?);
        let pointer = RegisterSet::from(gpr);
        failure.loads = influences(&mut case.run, &mut case.walker, call.tick, pointer, None)?;
    }
    let ticks = call.tick..case.final_tick().min(case.run.reach_on(call.tick, REACH));
    case.walker.walk::<()>(&mut case.run, call.thread, ticks, |step, _| {
        failure.loads.extend(step.load.map(|_| *step));
        ControlFlow::Continue(())
    })?;
    Ok(failure)
}

/// An assertion, a throw or a call to `abort` is reached through a branch in the user's code.
fn behind_decision(case: &mut Case<'_>) -> Result<FailureSlice> {
    let raised = case.scene(case.final_tick())?.user_tick;
    let Some(branch) = last_user_branch(case, raised)? else { return Ok(FailureSlice::default()) };
    let loads = influences(&mut case.run, &mut case.walker, branch.tick, RegisterSet::FLAGS, None)?;
    Ok(FailureSlice { slice: None, loads })
}

fn last_user_branch(case: &mut Case<'_>, before: Tick) -> Result<Option<ExecutedStep>> {
    let (symbols, ticks) = (case.run.symbols, case.run.reach_back(before, REACH)..before);
    case.walker.find(&mut case.run, case.final_state.thread, ticks, |step, decoded| {
        decoded.is_conditional_branch() && symbols.is_user(step.pc, step.tick)
    })
}
