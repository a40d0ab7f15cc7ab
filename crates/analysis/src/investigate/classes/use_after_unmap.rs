//! A pointer that was good until `munmap` or `dlclose` took its memory away.

use raconteur_core::Result;
use raconteur_core::model::SeverityLevel::High;
use raconteur_core::model::site_key::ALLOCATED_AT;
use raconteur_core::model::{BugClass, GuestAddr, Tick};
use raconteur_core::timeline::{Hit, Probes};
use raconteur_core::trace::Effect;

use super::wording::{aftermath, clause};
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::analyses::FailureSlice;
use crate::investigate::case::{Case, FaultKind};
use crate::slice::{Slice, ValueSource};

/// Memory that an allocator unmapped is left to the investigators of the heap.
pub fn applies(case: &Case<'_>) -> bool {
    let was_mapped = |address| {
        case.run.history.mappings.iter().any(|(_, mapping)| mapping.range.contains(address))
            && case.heap.owner_of(address, case.final_tick()).is_none()
    };
    case.final_state.fault.is_some() && case.final_state.fault_address().is_some_and(was_mapped)
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (state, failure) = (case.final_state.clone(), case.analysis::<FailureSlice>()?);
    let (Some(fault), Some(address), Some(slice)) = (&state.fault, state.fault_address(), &failure.slice)
    else {
        return Ok(vec![]);
    };
    let mapped = match slice.source {
        ValueSource::BeforeStart { value, .. }
            if !slice.follows_index && was_mapped_at_start(case, GuestAddr(value), address) =>
        {
            None
        }
        _ => match mapped_at(case, slice, address) {
            None => return Ok(vec![]),
            mapped => mapped.filter(|&tick| case.run.history.late_start().is_none_or(|start| tick > start)),
        },
    };
    if case.run.mapping(address, fault.tick)?.is_some() {
        return Ok(vec![]);
    }
    let takes_it = |effect: &Effect| match *effect {
        Effect::Unmap(range) | Effect::Remap { from: range, .. } => range.contains(address),
        _ => false,
    };
    let is_it = |hit: Hit<'_>| matches!(hit, Hit::Event(event) if event.effects.iter().any(takes_it));
    let unmapped = case.run.latest(
        mapped.unwrap_or(case.run.history.start)..fault.tick,
        &Probes::default(),
        |hit, _| is_it(hit),
    )?;
    let Some(unmapped) = unmapped else { return Ok(vec![]) };
    let made = mapped.map(|tick| case.user_scene(tick)).transpose()?;
    let (freed, used) = (case.user_scene(unmapped)?, case.scene(fault.tick)?);
    let whence = made.as_ref().map_or("before the trace starts".into(), Scene::to_string);
    let verb = match fault.kind {
        FaultKind::Access { writes: true, .. } => "written",
        FaultKind::Access { .. } => "read",
        _ => "called",
    };
    let (mapper, unmapper) = (
        clause(" by ", made.as_ref().and_then(|made| made.callee.as_ref())),
        clause(" by ", freed.callee.as_ref()),
    );
    let (place, site, aftermath) = (freed.with_caller(), used.site(), aftermath(case, state.tick, true));
    let summary = format!(
        "The memory at {address} was mapped{mapper} {whence}, and unmapped{unmapper} {place}. A pointer into it was kept, and it was {verb} {used:#}. {aftermath}"
    );
    let why = format!("The memory is unmapped here while a pointer into it lives on, to be used at {site}.");
    let told = format!("Followed the refused address back to a mapping that was made {whence}.");
    let finding =
        Finding::new(BugClass::USE_AFTER_FREE, Bearing::Cause(fault.tick), summary).blame(&freed, why);
    let finding = made
        .iter()
        .fold(finding, |finding, made| finding.site(ALLOCATED_AT, made))
        .shows_at(&used)
        .severity(High, "A later mapping may take the address, and then the access succeeds.")
        .evidence("address", address)
        .evidence("unmapped_by", &freed.callee)
        .tell(made.map_or(case.run.history.start, |made| made.tick), told)
        .tell(freed.tick, format!("That mapping was removed {freed}."));
    Ok(vec![finding])
}

/// When the mapping was made that the pointer came from, if that held `address`. A pointer that ran
/// off one mapping into the place of another was never good.
fn mapped_at(case: &Case<'_>, slice: &Slice, address: GuestAddr) -> Option<Tick> {
    let made = slice.transfers.last().filter(|_| !slice.follows_index)?.step.tick;
    let mut holders = case.run.history.mappings.iter().filter(|(_, mapping)| mapping.range.contains(address));
    match (slice.source, case.run.symbols.module_at(address, made + 1)) {
        (_, Some(module)) => holders
            .rfind(|&&(tick, _)| tick <= made + 1 && !module.is_executable)
            .map(|&(tick, _)| tick.back(1)),
        (ValueSource::SyscallResult(_), None) => holders.any(|&(tick, _)| tick == made + 1).then_some(made),
        _ => None,
    }
}

/// Whether one mapping held both `pointer` and `address` when the trace starts.
fn was_mapped_at_start(case: &Case<'_>, pointer: GuestAddr, address: GuestAddr) -> bool {
    let history = case.run.history;
    let mut first = history.mappings.iter().take_while(|&&(tick, _)| tick == history.start);
    first.any(|(_, mapping)| mapping.range.contains(pointer) && mapping.range.contains(address))
}
