//! Finds a canary, a return address or a saved register that something overwrote. It needs no debug info.
//!
//! Each of these slots is filled once, as its function begins, and must hold the same when it is used. Three
//! signs point to one that did not: a call to `__stack_chk_fail`, an open call whose return address is not the
//! one that it pushed, and a `ret` or a `pop` near the end whose slot was last written through a pointer.
//! That function's call is then replayed with a watch on the slot, and the write after the filling is to blame.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::CANARY_FAILURE;
use raconteur_core::timeline::Frame;
use raconteur_core::trace::Backing;
use serde::Serialize;

use super::failure_slice::FailureSlice;
use crate::MemoryWrite;
use crate::investigate::case::{Analysis, Case};
use crate::slice::{ExecutedStep, StepKind};

/// Frames that returned longer ago than this are not examined.
const REACH: u64 = 250_000;
const MAX_OPEN_FRAMES: usize = 256;

/// What a slot of a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SlotKind {
    Canary,
    ReturnAddress,
    SavedRegister,
}

/// A slot of a frame, and the write that overwrote it.
#[derive(Clone, Copy)]
pub struct SmashedSlot {
    pub slot: SlotKind,
    pub range: AddrRange,
    /// The entry of the function whose frame it is.
    pub owner: GuestAddr,
    pub return_slot: GuestAddr,
    /// A tick at which the frame was whole.
    pub intact: Tick,
    pub write: MemoryWrite,
    /// When the slot was used, or else when the run ended.
    pub detected: Tick,
    pub doubt: Option<&'static str>,
}

/// The overwritten canary, return address or saved register to report, if the run has one.
pub struct StackSmash(pub Option<SmashedSlot>);

impl Analysis for StackSmash {
    fn compute(case: &mut Case<'_>) -> Result<StackSmash> {
        find_smash(case).map(StackSmash)
    }
}

fn find_smash(case: &mut Case<'_>) -> Result<Option<SmashedSlot>> {
    if let Some(failure) = case.final_state.call_to(CANARY_FAILURE) {
        return if failure.is_dated { canary(case, &failure) } else { Ok(None) };
    }
    // Coroutines reuse stacks of their own, so with no crash only the main thread's is believed.
    let mappings = &case.run.history.final_mappings;
    let on_main_stack = |smash: &SmashedSlot| {
        mappings.find(smash.range.start).is_some_and(|mapping| mapping.backing == Backing::Stack)
    };
    let open = open_frame(case)?.filter(|smash| case.final_state.is_crash() || on_main_stack(smash));
    // One overflow takes the saved registers on its way to the return address, which says more.
    let is_earlier = |closed: &SmashedSlot| open.is_none_or(|open| closed.detected < open.write.tick);
    Ok(closed_frame(case)?.filter(is_earlier).or(open))
}

/// The last thing that a function reads before it calls `__stack_chk_fail`, other than the
/// thread's reference value, is its canary.
fn canary(case: &mut Case<'_>, failure: &Frame) -> Result<Option<SmashedSlot>> {
    let ticks = case.run.reach_back(failure.tick, 32)..failure.tick;
    let check = case.walker.find(&mut case.run, case.final_state.thread, ticks, |_, decoded| {
        decoded.load.is_some_and(|load| !load.is_thread_local && load.size == 8)
    })?;
    let Some(range) = check.and_then(|step| step.load) else { return Ok(None) };
    smash_of(case, SlotKind::Canary, range, failure.tick)
}

/// A call that has not returned, and whose return address is no longer the one that it pushed.
fn open_frame(case: &mut Case<'_>) -> Result<Option<SmashedSlot>> {
    let tick = case.final_state.fault.as_ref().map_or(case.final_tick(), |fault| fault.tick);
    let (calls, sp) = (case.run.calls(tick)?, case.run.registers(tick)?.sp());
    for call in calls.iter().rev().take(MAX_OPEN_FRAMES) {
        let decoded = case.walker.code.at(call.site, call.tick);
        let (is_call, expected) = (decoded.is_call(), decoded.next_pc().0);
        if is_call
            && call.return_slot >= sp
            && case.run.word(call.return_slot, tick)?.is_some_and(|word| word != expected)
        {
            let range = AddrRange::new(call.return_slot, 8);
            return overwritten(case, SlotKind::ReturnAddress, range, call, tick);
        }
    }
    Ok(None)
}

/// A `ret` or a `pop` that took something other than what the matching `call` or `push` had put there.
fn closed_frame(case: &mut Case<'_>) -> Result<Option<SmashedSlot>> {
    let mut taken: BTreeMap<GuestAddr, (ExecutedStep, Option<Gpr>)> = BTreeMap::new();
    let mut spoiled: Vec<(ExecutedStep, Option<Gpr>)> = Vec::new();
    let ticks = case.run.reach_back(case.final_tick(), REACH)..case.final_tick();
    case.walker.walk::<()>(&mut case.run, case.final_state.thread, ticks, |step, decoded| {
        let is_spill = step.kind == StepKind::Instruction
            && decoded.store.is_some_and(|to| to.base == Some(Gpr::STACK_POINTER) && to.index.is_none());
        let restored = decoded.restored_register();
        match (step.load, step.store) {
            (Some(load), _) if decoded.is_return() || restored.is_some() => {
                taken.insert(load.start, (*step, restored));
            }
            // Pushes and spills put a slot there; only a write through a pointer or an index runs over one.
            (_, Some(store)) if is_spill => _ = taken.remove(&store.start),
            (_, Some(store)) if !store.is_empty() => {
                let overlapped = GuestAddr(store.start.0.saturating_sub(7))..store.end;
                spoiled.extend(taken.extract_if(overlapped, |_, _| true).map(|(_, taker)| taker));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    // Unwinders and coroutine switches rewrite their own frames on purpose.
    spoiled.retain(|(step, _)| case.run.symbols.is_user(step.pc, step.tick));
    spoiled.sort_by_key(|(step, register)| (register.is_some(), step.tick));
    for (step, register) in spoiled.into_iter().take(8) {
        let slot = if register.is_some() { SlotKind::SavedRegister } else { SlotKind::ReturnAddress };
        let Some(range) = step.load else { continue };
        if let Some(mut smash) = smash_of(case, slot, range, step.tick)? {
            let fed_crash = case.analysis::<FailureSlice>()?.loads.iter().any(|load| load.tick == step.tick);
            if case.final_state.is_crash() && slot == SlotKind::SavedRegister && !fed_crash {
                smash.doubt =
                    Some("That the crash followed from this is inferred from how soon after it came.");
            }
            return Ok(Some(smash));
        }
    }
    Ok(None)
}

/// `range` is a slot of the function that runs at `used`.
fn smash_of(
    case: &mut Case<'_>,
    slot: SlotKind,
    range: AddrRange,
    used: Tick,
) -> Result<Option<SmashedSlot>> {
    let calls = case.run.calls(used)?;
    match calls.iter().rfind(|call| !call.tail_jump) {
        Some(call) if slot != SlotKind::ReturnAddress || call.return_slot == range.start => {
            overwritten(case, slot, range, call, used)
        }
        _ => Ok(None),
    }
}

fn overwritten(
    case: &mut Case<'_>,
    slot: SlotKind,
    range: AddrRange,
    call: &Frame,
    detected: Tick,
) -> Result<Option<SmashedSlot>> {
    let writes = case.run.writes(range, call.tick..detected, 64)?;
    // A function that was reached by a tail jump may find the slot used by the one before it.
    let is_filling = |write: &MemoryWrite, case: &mut Case<'_>| {
        let decoded = case.walker.code.at(write.pc, write.tick);
        write.range == range && (decoded.is_call() || decoded.saved_register().is_some())
    };
    let filled = match slot {
        SlotKind::Canary => last_canary_store(case, &writes, range)?,
        _ => writes.iter().rposition(|write| is_filling(write, case)),
    };
    let (intact, write) = match (filled.map(|index| &writes[index..]), writes.first()) {
        (Some([filling, write, ..]), _) => (filling.tick + 1, *write),
        (None, Some(&write)) if !call.is_dated && was_intact(case, slot, range, call)? => (call.tick, write),
        _ => return Ok(None),
    };
    // Tail jumps hand a frame from one function to the next, so the one to name is the one that had it then.
    let calls = case.run.calls(write.tick)?;
    let owner = calls.iter().rfind(|open| open.return_slot == call.return_slot).unwrap_or(call).target;
    let has_changed = case.run.word(range.start, intact)? != case.run.word(range.start, detected)?;
    let return_slot = call.return_slot;
    let smash = SmashedSlot { slot, range, owner, return_slot, intact, write, detected, doubt: None };
    Ok(has_changed.then_some(smash))
}

/// Whether a slot that was filled before the trace starts still held that value there.
fn was_intact(case: &mut Case<'_>, slot: SlotKind, range: AddrRange, call: &Frame) -> Result<bool> {
    let expected = match slot {
        SlotKind::Canary => case.run.word(case.final_state.registers.canary_address(), case.final_tick())?,
        SlotKind::ReturnAddress => Some(case.walker.code.at(call.site, call.tick).next_pc().0),
        // Nothing says what it should hold, or even that it was a saved register.
        SlotKind::SavedRegister => return Ok(case.final_state.is_crash()),
    };
    Ok(case.run.word(range.start, call.tick)? == expected)
}

/// The write that put the thread's reference value into the slot.
fn last_canary_store(case: &mut Case<'_>, writes: &[MemoryWrite], range: AddrRange) -> Result<Option<usize>> {
    let reference = case.run.word(case.final_state.registers.canary_address(), case.final_tick())?;
    for (index, write) in writes.iter().enumerate().filter(|(_, write)| write.range == range) {
        if case.run.word(range.start, write.tick + 1)? == reference {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
