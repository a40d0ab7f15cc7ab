//! Finds the writes after which a watchpoint's condition may hold, without asking gdb about each.
//!
//! A probe runs before its instruction, so it cannot see what a write leaves. But the next write's probe
//! can, if the condition depends on the watched object alone. For `watch n if n == 7`, the wanted write is
//! the one before a write that finds 7 there. No write follows the last, so the replay goes to look.

use std::ops::Range;

use raconteur_analysis::{Run, break_if, writes_to};
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Direction, GuestAddr, Registers, Tick};
use raconteur_core::timeline::{Hit, Predicate, Probes};

/// The nearest write to `object` in `range` after which `predicate` is not known to be false.
pub fn nearest(
    run: &mut Run<'_>,
    (range, direction): (Range<Tick>, Direction),
    object: AddrRange,
    predicate: &Predicate,
) -> Result<Option<Tick>> {
    let probes = Probes { pause: true, ..writes_to(object) };
    let is_write = |hit: Hit<'_>| matches!(hit, Hit::Access { writes: true, .. });
    let may_hold = |read: &dyn Fn(GuestAddr) -> Option<u64>| {
        let within = |address| object.contains(address).then(|| read(address)).flatten();
        predicate.holds(&Registers::default(), within) != Some(false)
    };
    let may_hold_after = |run: &mut Run<'_>, write: Tick| -> Result<bool> {
        let state = run.state_at(write + 1)?;
        Ok(may_hold(&|address| {
            let mut word = [0; 8];
            (state.read_memory(address, &mut word) == 8).then(|| u64::from_le_bytes(word))
        }))
    };
    if direction == Direction::Backward {
        let Some(last) = run.last_write(object, range.clone())? else { return Ok(None) };
        if may_hold_after(run, last)? {
            return Ok(Some(last));
        }
        let next = run.latest(range.start..last + 1, &probes, |hit, context| {
            is_write(hit) && may_hold(&|address| context.read_word(address))
        })?;
        return next.map_or(Ok(None), |next| run.last_write(object, range.start..next));
    }
    let (mut last, mut found) = (None, None);
    run.scan(range, &probes, |hit, context| {
        if is_write(hit) && last != Some(context.tick) {
            found = last.replace(context.tick).filter(|_| may_hold(&|address| context.read_word(address)));
        }
        break_if(found.is_some())
    })?;
    match (found, last) {
        (None, Some(last)) => Ok(may_hold_after(run, last)?.then_some(last)),
        _ => Ok(found),
    }
}
