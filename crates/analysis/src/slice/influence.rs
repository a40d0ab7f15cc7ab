//! Everything in memory that a value depended on: operands, and the pointers that led to them.
//!
//! This is a full backward data slice, over a short stretch. It keeps the registers and bytes that are *live*,
//! which means still to be explained. An instruction that writes a live one makes its own inputs live instead.
//! After `x = a[i] + b`, a slice for `x` finds the loads of `a[i]`, `a`, `i` and `b`.

use raconteur_core::Result;
use raconteur_core::arch::RegisterSet;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use rustc_hash::FxHashSet;

use super::{BackwardWalker, ExecutedStep, StepKind};
use crate::{Run, break_if};

/// How far back dependencies are followed. Further back, only the value's own slice is.
const REACH: u64 = 60_000;
/// Of a longer access, only the first bytes are followed.
const WIDEST_ACCESS: u64 = 256;

/// The loads, newest first, that fed `registers` and `memory` as they are at `tick`.
pub fn influences<'a>(
    run: &mut Run<'a>,
    walker: &mut BackwardWalker<'a>,
    tick: Tick,
    registers: RegisterSet,
    memory: Option<AddrRange>,
) -> Result<Vec<ExecutedStep>> {
    let bytes = |range: AddrRange| range.start.0..range.start.0 + range.len().min(WIDEST_ACCESS);
    // Every local is found through the stack pointer, whose history explains nothing.
    let ignored = RegisterSet::from(Gpr::STACK_POINTER);
    let mut live = registers.without(ignored);
    let mut live_bytes: FxHashSet<u64> = memory.into_iter().flat_map(bytes).collect();
    let mut loads = Vec::new();
    let thread = run.history.thread_at(tick);
    let ticks = run.reach_back(tick, REACH)..tick;
    walker.walk(run, thread, ticks, |step, decoded| {
        let wanted = live_bytes.len();
        match step.store {
            Some(store) if store.len() > WIDEST_ACCESS => {
                live_bytes.retain(|&byte| !store.contains(GuestAddr(byte)))
            }
            Some(store) => bytes(store).for_each(|byte| _ = live_bytes.remove(&byte)),
            None => {}
        }
        if live.intersects(decoded.writes) || live_bytes.len() < wanted {
            live = live.without(decoded.writes);
            if step.kind == StepKind::Instruction {
                live |= decoded.reads.without(ignored);
            }
            if let Some(load) = step.load {
                live_bytes.extend(bytes(load));
                loads.push(*step);
            }
        }
        break_if(live == RegisterSet::NONE && live_bytes.is_empty())
    })?;
    Ok(loads)
}
