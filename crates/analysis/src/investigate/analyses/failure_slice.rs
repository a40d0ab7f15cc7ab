//! What the failure depended on: the loads of memory that fed it.
//!
//! A run may hold many mistakes, and only those that touched one of these loads explain its ending. The
//! slice starts from whatever went wrong last:
//!
//! | the run ended by | the slice starts from |
//! |---|---|
//! | a fault | the refused address, jump target or divisor |
//! | an allocator that gave up | the pointer that it was given, and all that it read |
//! | an assertion, a throw or `abort` | the branch that led to it |
//!
//! For a fault in `node->next->id`, the loads are those of `node->next` and of `node`, those of the places that
//! each was copied from, and those behind the branches that chose them, in any thread.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Tick};

use crate::heap::AllocatorCall;
use crate::investigate::case::{Analysis, Case, Fault, FaultKind};
use crate::slice::dynamic::{Criterion, Node, NodeKind, Seed};
use crate::slice::{ExecutedStep, Slice, SliceMode, StepKind};

/// How long a dying allocator is followed.
const REACH: u64 = 200_000;

/// What the failure depended on. It is empty for a run that did not fail.
#[derive(Default)]
pub struct FailureSlice {
    /// The way that the bad value came: the refused address or divisor, or the pointer being freed.
    pub slice: Option<Slice>,
    /// The loads that fed that value, or the decision to give up. Those of the slice come first.
    pub loads: Vec<ExecutedStep>,
    /// Those that mattered only through other branches. They can tie a known mistake to the failure, but they
    /// are too many to search for one.
    indirect: Vec<ExecutedStep>,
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
    /// The same as [`FailureSlice::loaded`], with the loads that mattered only through other branches.
    pub fn depended_on(&self) -> impl Iterator<Item = (AddrRange, Tick)> {
        self.loads.iter().chain(&self.indirect).filter_map(|step| Some((step.load?, step.tick)))
    }

    /// The memory that each of the loads read, and when.
    pub fn loaded(&self) -> impl Iterator<Item = (AddrRange, Tick)> {
        self.loads.iter().filter_map(|step| Some((step.load?, step.tick)))
    }
}

fn behind_fault(case: &mut Case<'_>, fault: &Fault) -> Result<FailureSlice> {
    let slice = match fault.kind {
        FaultKind::Access { operand, .. } => {
            case.slicer(SliceMode::BadAddress).follow_address(&operand, fault.tick)?
        }
        FaultKind::Jump { from, .. } => case.slicer(SliceMode::BadAddress).follow(from, fault.tick)?,
        FaultKind::Division { from, .. } => case.slicer(SliceMode::Value).follow(from, fault.tick)?,
    };
    let failure = case.fault_seed().map(|seed| behind(case, seed, seed.tick)).transpose()?;
    Ok(FailureSlice { slice: Some(slice), ..failure.unwrap_or_default() })
}

/// An allocator gives up over something that it read, or over the pointer that it was given.
fn behind_allocator(case: &mut Case<'_>, call: AllocatorCall) -> Result<FailureSlice> {
    let mut failure = FailureSlice::default();
    if let Some(gpr) = case.heap.allocator(&call).role.released_register() {
        let criterion = Criterion::Registers(gpr.into());
        failure = behind(case, Seed { tick: call.tick, criterion, weight: 1.0 }, call.tick)?;
        failure.slice = Some(case.slice_pointer(call.thread, gpr, call.tick)?);
    }
    let ticks = call.tick..case.final_tick().min(case.run.reach_on(call.tick, REACH));
    case.walker.walk::<()>(&mut case.run, call.thread, ticks, |step, _| {
        failure.loads.extend(step.load.map(|_| *step));
        ControlFlow::Continue(())
    })?;
    Ok(failure)
}

/// An assertion, a throw or a call to `abort` is reached through a branch.
fn behind_decision(case: &mut Case<'_>) -> Result<FailureSlice> {
    let scene = case.scene(case.final_tick())?;
    let seed = case.decision_seed(&scene)?;
    behind(case, seed, scene.user_tick)
}

/// The loads behind `seed`, heaviest first. Any after `last` is a library's look at its own frames, and indirect.
fn behind(case: &mut Case<'_>, seed: Seed, last: Tick) -> Result<FailureSlice> {
    let slice = case.dynamic_slice(&[seed])?;
    let mut nodes: Vec<_> = slice.nodes.iter().filter(|node| node.load.is_some()).collect();
    nodes.sort_by(|a, b| b.path.weight.total_cmp(&a.path.weight));
    let executed = |&Node { ref step, load, .. }: &Node| {
        let (thread, pc) = (case.trail.activations[step.activation].thread, case.trail.decoded(step).pc());
        ExecutedStep {
            tick: step.tick,
            thread,
            pc,
            load,
            store: None,
            kind: StepKind::Instruction,
            value: step.value,
        }
    };
    let decision = slice.nodes.iter().find(|node| node.kind == NodeKind::Branch);
    let controls =
        decision.filter(|_| seed.criterion == Criterion::Reached).map_or(0, |node| node.path.controls);
    let (loads, indirect): (Vec<_>, _) =
        nodes.into_iter().partition(|node| node.path.controls <= controls && node.step.tick <= last);
    let [loads, indirect] = [loads, indirect].map(|nodes| nodes.into_iter().map(executed).collect());
    Ok(FailureSlice { slice: None, loads, indirect })
}
