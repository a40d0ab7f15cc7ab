//! Memory that was used after it was freed.

use raconteur_core::model::{BugClass, SeverityLevel, Tick};
use raconteur_core::{Result, prose};

use super::chunk_story::{
    Allocation, access_scene, allocator_message, free_scene, freed_by, heap_context, tcache_bin, wrappers_of,
};
use super::wording::{aftermath, noun, participle};
use crate::finding::{Bearing, Finding, Scene};
use crate::heap::{BadFree, Violation, ViolationKind};
use crate::investigate::analyses::{
    BadFrees, HeapError, HeapErrors, WrongFree, pointer_slice, stale_free_of,
};
use crate::investigate::case::Case;
use crate::investigate::investigator::Investigator;

pub struct UseAfterFree;

impl Investigator for UseAfterFree {
    fn name(&self) -> &str {
        "use-after-free"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.heap.records().is_empty()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for error in case
            .analysis::<HeapErrors>()?
            .errors
            .iter()
            .filter(|error| error.violation.kind == ViolationKind::UseAfterFree)
        {
            // The owner of a chunk that someone else's second free took away has made no mistake.
            if stale_free_of(case, error.violation.chunk)?.is_none()
                && !is_on_way_to_second_free(case, error)?
            {
                findings.extend(describe(case, error)?);
            }
        }
        Ok(findings)
    }
}

/// A function such as `fclose` reads its object before it frees it. Called twice, that is a double free.
fn is_on_way_to_second_free(case: &mut Case<'_>, error: &HeapError) -> Result<bool> {
    let used = error.violation.first.tick;
    let Some(free) = case.heap.bad_frees.iter().map(|bad| bad.call.tick).find(|&tick| tick > used) else {
        return Ok(false);
    };
    let is_second =
        |(bad, wrong): &(BadFree, _)| bad.call.tick == free && matches!(wrong, WrongFree::Second(_));
    Ok(case.scene(used)?.user_tick == case.scene(free)?.user_tick
        && case.analysis::<BadFrees>()?.0.iter().any(is_second))
}

fn describe(case: &mut Case<'_>, error: &HeapError) -> Result<Option<Finding>> {
    let (violation, access) = (&error.violation, &error.violation.first);
    let allocation = Allocation::of(case, violation.chunk)?;
    let Some(free) = allocation.record.freed else { return Ok(None) };
    let (freed, used) = (free_scene(case, free.tick)?, access_scene(case, access)?);
    let context = heap_context(case, &allocation, &freed, used.tick);
    let reclaimer = context.reallocs_spanning_gap.last().cloned();
    let (by, offset) = (freed_by(&freed), access.range.start.offset_from(allocation.record.address));
    let gap = prose::count(context.free_to_use_ticks, "tick");
    let reclaimed =
        reclaimer.as_ref().map(|event| format!(" Its memory was then handed out again at {}.", event.site));
    let summary = format!(
        "{} and freed{by} {}.{} A pointer to it was kept, and {gap} after the free the chunk was {} at offset {offset} {used:#}. {}",
        allocation.told(),
        freed.with_caller(),
        reclaimed.unwrap_or_default(),
        participle(access),
        aftermath(case, access.tick, error.explains_ending),
    );
    let why =
        format!("The chunk is freed here while a pointer to it lives on, to be used at {}.", used.site());
    let (level, reason) = severity(case, error, reclaimer.is_some());
    let kept = where_kept(case, violation, free.tick)?;

    let finding = Finding::new(
        BugClass::USE_AFTER_FREE,
        Bearing::of_mistake(access.tick, error.explains_ending),
        summary,
    );
    let use_told = format!(
        "The first use after that is a {} of {} at offset {offset}, {used:#}, {gap} later.",
        noun(access),
        prose::size(access.range.len())
    );
    let reclaim_told = reclaimer.iter().map(|event| {
        (
            event.tick,
            format!(
                "{} handed the same memory out again at {}, as a chunk of {}.",
                event.function,
                event.site,
                prose::size(event.size)
            ),
        )
    });
    let finding = allocation
        .attach(finding.blame(&freed, why))
        .shows_at(&used)
        .severity(level, reason)
        .evidence("access", noun(access))
        .evidence("access_size", access.range.len())
        .evidence("offset", offset)
        .evidence("used_in", &used.callee)
        .evidence("stale_accesses", violation.count)
        .evidence("pointer_kept_at", kept.as_ref().map(Scene::site))
        .evidence("reclaimed_by", &reclaimer)
        .evidence("tcache_bin", tcache_bin(case, &allocation.record))
        .evidence("allocator_message", allocator_message(case))
        .tell_all(kept.iter().map(|kept| {
            (kept.tick, format!("The copy of the pointer that outlives the chunk was stored {kept}."))
        }))
        .tell(freed.tick, format!("The chunk was freed{by} {}.", freed.with_caller()))
        .tell_all(reclaim_told)
        .tell(used.tick, use_told);
    Ok(Some(finding.likely_if(error.doubt).with_heap(context).behind_wrappers(wrappers_of(case, &freed)?)))
}

/// The store of the copy that was in memory while the chunk was freed: the one that was not cleared.
fn where_kept(case: &mut Case<'_>, violation: &Violation, freed: Tick) -> Result<Option<Scene>> {
    if !case.sanitizer.reports.is_empty() {
        return Ok(None);
    }
    let Some(slice) = pointer_slice(case, &violation.first)? else { return Ok(None) };
    let Some(transfer) =
        slice.transfers.iter().find(|transfer| transfer.step.tick < freed && transfer.to.is_some())
    else {
        return Ok(None);
    };
    let is_only_saved = case.walker.code.at(transfer.step.pc, transfer.step.tick).saved_register().is_some();
    (!is_only_saved).then(|| case.scene(transfer.step.tick)).transpose()
}

fn severity(case: &Case<'_>, error: &HeapError, was_reclaimed: bool) -> (SeverityLevel, &'static str) {
    let jumped = case.final_state.fault.as_ref().is_some_and(|fault| fault.is_for_call);
    match (error.explains_ending && jumped, error.violation.written.is_some(), was_reclaimed) {
        (true, ..) => (
            SeverityLevel::Critical,
            "The target of a call is taken from freed memory, so whoever refills it steers the program.",
        ),
        (_, true, true) => {
            (SeverityLevel::Critical, "The stale pointer writes into memory that has a new owner.")
        }
        (_, true, false) => (
            SeverityLevel::High,
            "The stale pointer writes to freed memory, where the allocator keeps its lists.",
        ),
        (_, false, true) => {
            (SeverityLevel::High, "The stale pointer reads another object's data as if it were its own.")
        }
        (_, false, false) => (
            SeverityLevel::High,
            "The stale pointer reads freed memory, which any later allocation may refill.",
        ),
    }
}
