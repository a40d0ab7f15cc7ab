//! Memory that was used after it was freed.

use raconteur_core::model::SeverityLevel::{self, Critical, High};
use raconteur_core::model::{AllocEvent, BugClass, Tick};
use raconteur_core::{Result, prose};

use super::chunk_story::{StaleChunk, access_scene, allocator_message};
use super::missing_order;
use super::wording::{aftermath, noun, participle};
use crate::finding::{Finding, Scene};
use crate::heap::{BadFree, MemoryAccess, Violation, ViolationKind};
use crate::investigate::analyses::{
    BadFrees, HeapError, HeapErrors, WrongFree, pointer_slice, stale_free_of,
};
use crate::investigate::case::Case;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let found = case.analysis::<HeapErrors>()?;
    for error in found.errors.iter().filter(|error| error.violation.kind == ViolationKind::UseAfterFree) {
        // If a second free of an older chunk at this address freed this one, the bug is that double free.
        if stale_free_of(case, error.violation.chunk)?.is_none() && !is_on_way_to_second_free(case, error)? {
            findings.extend(describe(case, error)?);
        }
    }
    findings.extend(found.dangling_at_start.map(|access| freed_before_start(case, &access)).transpose()?);
    Ok(findings)
}

fn freed_before_start(case: &mut Case<'_>, access: &MemoryAccess) -> Result<Finding> {
    let used = access_scene(case, access)?;
    let summary = format!(
        "Memory that had been freed before the trace starts was {} {used:#}: the pointer was there at the start, and an allocator has handed that memory out since. {} The cause lies before the trace.",
        participle(access),
        aftermath(case, access.tick, true),
    );
    Ok(Finding::mistake(BugClass::USE_AFTER_FREE, access.tick, true, summary)
        .only_shows_at(&used)
        .severity(High, "The stale pointer leads into memory that has a new owner.")
        .access(access.writes, access.range.len())
        .evidence("used_in", &used.callee))
}

/// A function such as `fclose` reads its object before it frees it. Called twice, that is a double free.
fn is_on_way_to_second_free(case: &mut Case<'_>, error: &HeapError) -> Result<bool> {
    let used = error.violation.first.tick;
    let Some(free) = case.heap.bad_frees.iter().map(|bad| bad.call.tick).find(|&tick| tick > used) else {
        return Ok(false);
    };
    let is_second =
        |(bad, wrong): &(BadFree, _)| bad.call.tick == free && matches!(wrong, WrongFree::Second(_));
    let [used, free] =
        [case.scene(used)?, case.scene(free)?].map(|scene| (scene.user_tick, scene.site().clone()));
    Ok(used == free && case.analysis::<BadFrees>()?.0.iter().any(is_second))
}

fn describe(case: &mut Case<'_>, error: &HeapError) -> Result<Option<Finding>> {
    let (violation, access) = (&error.violation, &error.violation.first);
    let used = access_scene(case, access)?;
    let Some(chunk) = StaleChunk::of(case, violation.chunk, used.tick)? else { return Ok(None) };
    let (gap, offset) = (&chunk.gap, access.range.start.offset_from(chunk.allocation.record.address));
    let summary = format!(
        "{} A pointer to it was kept, and {gap} after the free the chunk was {} at offset {offset} {used:#}. {}",
        chunk.told("memory"),
        participle(access),
        aftermath(case, access.tick, error.explains_ending),
    );
    let why =
        format!("The chunk is freed here while a pointer to it lives on, to be used at {}.", used.site());
    let (level, reason) = severity(case, error, chunk.reclaimer.is_some());
    let kept = where_kept(case, violation, chunk.free.tick)?;

    let finding = Finding::mistake(BugClass::USE_AFTER_FREE, access.tick, error.explains_ending, summary);
    let use_told = format!(
        "The first use after that is a {} of {} at offset {offset}, {used:#}, {gap} later.",
        noun(access),
        prose::size(access.range.len())
    );
    let reclaim_told = chunk.reclaimer.iter().map(|AllocEvent { tick, function, site, size, .. }| {
        let size = prose::size(*size);
        (*tick, format!("{function} handed the same memory out again at {site}, as a chunk of {size}."))
    });
    let finding = chunk
        .blame(case, finding, why)?
        .shows_at(&used)
        .severity(level, reason)
        .access(access.writes, access.range.len())
        .evidence("offset", offset)
        .evidence("used_in", &used.callee)
        .evidence("stale_accesses", violation.count)
        .evidence("pointer_kept_at", kept.as_ref().map(Scene::site))
        .evidence("reclaimed_by", &chunk.reclaimer)
        .evidence("tcache_bin", chunk.tcache_bin(case))
        .evidence("allocator_message", allocator_message(case))
        .tell_all(kept.iter().map(|kept| {
            (kept.tick, format!("The copy of the pointer that outlives the chunk was stored {kept}."))
        }))
        .tell(chunk.freed.tick, format!("The chunk was {}.", chunk.freeing()))
        .tell_all(reclaim_told)
        .tell(used.tick, use_told);
    let finding = missing_order::add_to(finding, case, chunk.free.tick, &used)?;
    Ok(Some(finding.likely_if(error.doubt)))
}

/// The store of the copy that was in memory while the chunk was freed: the one that was not cleared.
fn where_kept(case: &mut Case<'_>, violation: &Violation, freed: Tick) -> Result<Option<Scene>> {
    if !case.sanitizer.reports.is_empty() {
        return Ok(None);
    }
    let Some(slice) = pointer_slice(case, &violation.first)? else { return Ok(None) };
    let kept = slice.transfers.iter().find(|transfer| transfer.step.tick < freed && transfer.to.is_some());
    let Some(step) = kept.map(|transfer| transfer.step) else { return Ok(None) };
    let is_only_saved = case.walker.code.at(step.pc, step.tick).saved_register().is_some();
    (!is_only_saved).then(|| case.scene(step.tick)).transpose()
}

fn severity(case: &Case<'_>, error: &HeapError, was_reclaimed: bool) -> (SeverityLevel, &'static str) {
    let jumped = case.final_state.fault.as_ref().is_some_and(|fault| fault.is_for_call);
    match (error.explains_ending && jumped, error.violation.written.is_some(), was_reclaimed) {
        (true, ..) => (
            Critical,
            "The target of a call is taken from freed memory, so whoever refills it steers the program.",
        ),
        (_, true, true) => (Critical, "The stale pointer writes into memory that has a new owner."),
        (_, true, false) => {
            (High, "The stale pointer writes to freed memory, where the allocator keeps its lists.")
        }
        (_, false, true) => (High, "The stale pointer reads another object's data as if it were its own."),
        (_, false, false) => {
            (High, "The stale pointer reads freed memory, which any later allocation may refill.")
        }
    }
}
