//! Recognises a reference count by what is done with it: it falls from 1 to 0, that is tested, and its object goes.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::arch::{DataFlow, Decoded, Operand};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};

use crate::Run;
use crate::slice::dynamic::{ActivationId, Step, Trail};

/// A count lies among its object's first words, or in a header just before them.
const BEFORE: u64 = 32;
const AFTER: u64 = 64;
/// The load, the sum, the store and the test of one update are within this many ticks of each other.
const UPDATE: u64 = 16;
/// The ticks that a destructor may take before its object goes.
const DESTRUCTION: u64 = 1 << 14;
/// The ticks between the store of a pointer and the taking of its reference.
const TAKING: u64 = 2000;

/// Where the count of an object that is no chunk may lie.
pub fn header_of(object: GuestAddr) -> AddrRange {
    AddrRange { start: GuestAddr(object.0.saturating_sub(BEFORE)), end: object + AFTER }
}

/// The last step of `ticks` that took a count in `header` from 1 to 0 and had that tested.
pub fn last_release(trail: &Trail<'_>, header: AddrRange, ticks: Range<Tick>) -> Option<Step> {
    let accesses: Vec<_> = trail.kept_steps(ticks).filter(|step| header.contains(step.address)).collect();
    accesses.into_iter().rfind(|step| is_release(trail, step)).copied()
}

/// The same for a chunk, if that is why it was freed.
pub fn release_behind_free(trail: &Trail<'_>, chunk: AddrRange, freed: Tick) -> Option<Step> {
    let (release, free) = (
        last_release(trail, chunk, freed.back(DESTRUCTION)..freed)?,
        trail.kept_steps(freed.back(1)..freed).next()?,
    );
    trail.activations.is_within(free.activation, releaser(trail, &release)).then_some(release)
}

/// Whether the call that made the `release` went on to store the object's address, as in a list of free ones.
pub fn recycles(trail: &mut Trail<'_>, run: &mut Run<'_>, release: &Step, object: GuestAddr) -> Result<bool> {
    let (steps, call) =
        (trail.steps(run, release.tick..release.tick + DESTRUCTION)?, releaser(trail, release));
    let own = object.0.saturating_sub(BEFORE)..=object.0;
    Ok(steps.iter().take_while(|step| trail.activations.is_within(step.activation, call)).any(|step| {
        let outline = trail.outline(step);
        (outline.store_size, outline.input_size) == (8, Some(8))
            && own.contains(&step.value)
            && trail.stores_outside_frame(step)
    }))
}

/// Whether the `count` went up near `tick`, under that call or while its arguments were made.
pub fn is_raised_by(
    trail: &mut Trail<'_>,
    run: &mut Run<'_>,
    count: GuestAddr,
    (call, tick): (ActivationId, Tick),
) -> Result<bool> {
    let called = trail.activations[call].opened.map_or(tick, |(frame, _)| frame.tick);
    let steps = trail.steps(run, tick.back(TAKING)..tick + TAKING)?;
    let last_test = steps.iter().rfind(|step| step.tick < called && trail.outline(step).is_conditional);
    let arguments = last_test.map_or(called, |test| test.tick)..called;
    let (mut known, mut raised) = (None, 0);
    for step in steps.iter().filter(|step| step.address == count) {
        let (outline, value) = (trail.outline(step), step.value as i32);
        let change = match (outline.store_size > 0, outline.load_size > 0) {
            (false, _) => 0,
            // An update whose size is not seen gets the benefit of the doubt.
            (true, true) => increment(trail.decoded(step)).unwrap_or(1),
            (true, false) => known.map_or(1, |known| value.wrapping_sub(known).signum()),
        };
        known = Some(value);
        if trail.activations.is_within(step.activation, call) || arguments.contains(&step.tick) {
            raised += i64::from(change);
        }
    }
    Ok(raised > 0)
}

/// What the instruction adds to its first operand, if it says so itself.
pub fn increment(decoded: &Decoded) -> Option<i32> {
    let DataFlow::Sum { subtracts, .. } = decoded.data_flow else { return None };
    let Operand::Constant(by) = decoded.operand(1)? else { return None };
    Some(if subtracts { (by as i32).wrapping_neg() } else { by as i32 })
}

/// The call that acted on the release. A helper may have made it, and only returned the verdict.
fn releaser(trail: &Trail<'_>, release: &Step) -> ActivationId {
    let mut after = trail.kept_steps(release.tick..release.tick + UPDATE);
    after.find(|step| trail.outline(step).is_conditional).map_or(release.activation, |test| test.activation)
}

fn is_release(trail: &Trail<'_>, access: &Step) -> bool {
    let holds = |step: &Step, number| trail.outline(step).input_size.is_some() && step.value as u32 == number;
    let (outline, decoded) = (trail.outline(access), trail.decoded(access));
    let after = || trail.kept_steps(access.tick + 1..access.tick + UPDATE);
    let was_one = match (outline.load_size > 0, outline.store_size > 0) {
        // An atomic exchange gives back the count as it was.
        (true, true) if outline.input_size.is_none() => after().take(2).any(|step| holds(step, 1)),
        (true, true) => holds(access, 1) && increment(decoded).is_none_or(|by| by == -1),
        // An optimiser does not store the 0 in what is about to be freed.
        (true, false) => {
            holds(access, 1)
                && after().take(2).any(|step| holds(step, 1) && increment(trail.decoded(step)) == Some(-1))
        }
        (false, _) => {
            let before = || trail.kept_steps(access.tick.back(UPDATE)..access.tick);
            matches!(decoded.main_input(), Some(Operand::Register { .. }))
                && holds(access, 0)
                && before().any(|step| step.address == access.address && holds(step, 1))
        }
    };
    was_one && after().any(|step| trail.outline(step).is_conditional)
}
