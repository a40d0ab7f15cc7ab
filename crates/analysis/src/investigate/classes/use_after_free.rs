//! Memory that was used after it was freed.

use raconteur_core::model::{BugClass, SeverityLevel, Tick};
use raconteur_core::{Result, prose};

use crate::heap::{BadFree, Violation, ViolationKind};
use crate::investigate::bad_frees::WrongFree;
use crate::investigate::heap_errors::HeapError;
use crate::investigate::heap_story::{noun, participle};
use crate::investigate::{Bearing, Case, Finding, Investigator, Scene};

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
        for error in
            case.heap_errors()?.iter().filter(|error| error.violation.kind == ViolationKind::UseAfterFree)
        {
            // The owner of a chunk that someone else's second free took away has made no mistake.
            if case.stale_free_of(error.violation.chunk)?.is_none() && !is_on_way_to_second_free(case, error)?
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
        |(bad, wrong, _): &(BadFree, _, _)| bad.call.tick == free && matches!(wrong, WrongFree::Second(_));
    Ok(case.scene(used)?.user_tick == case.scene(free)?.user_tick
        && case.wrong_frees()?.iter().any(is_second))
}

fn describe(case: &mut Case<'_>, error: &HeapError) -> Result<Option<Finding>> {
    let (violation, access) = (&error.violation, &error.violation.first);
    let birth = case.birth(violation.chunk)?;
    let Some(free) = birth.record.freed else { return Ok(None) };
    let (freed, used) = (case.free_scene(free.tick)?, case.access_scene(access)?);
    let context = case.heap_context(&birth, &freed, used.tick);
    let reclaimer = context.reallocs_spanning_gap.last().cloned();
    let (by, offset) = (case.freed_by(&freed), access.range.start.offset_from(birth.record.address));
    let gap = prose::count(context.free_to_use_ticks, "tick");
    let reclaimed =
        reclaimer.as_ref().map(|event| format!(" Its memory was then handed out again at {}.", event.site));
    let summary = format!(
        "{} and freed{by} {}.{} A pointer to it was kept, and {gap} after the free the chunk was {} at offset {offset} {used}{}. {}",
        birth.told(),
        freed.with_caller(),
        reclaimed.unwrap_or_default(),
        participle(access),
        used.inside(),
        case.aftermath(access.tick, error.explains_ending)?,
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
        "The first use after that is a {} of {} at offset {offset}, {used}{}, {gap} later.",
        noun(access),
        prose::size(access.range.len()),
        used.inside()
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
    let finding = birth
        .attach(finding.root_cause("freed_at", &freed, why))
        .site("used_at", &used)
        .severity(level, reason)
        .evidence("access", noun(access))
        .evidence("access_size", access.range.len())
        .evidence("offset", offset)
        .evidence("used_in", &used.callee)
        .evidence("stale_accesses", violation.count)
        .evidence("pointer_kept_at", kept.as_ref().map(Scene::site))
        .evidence("reclaimed_by", &reclaimer)
        .evidence("tcache_bin", case.tcache_bin(&birth.record))
        .evidence("allocator_message", case.allocator_message())
        .tell_all(kept.iter().map(|kept| {
            (kept.tick, format!("The copy of the pointer that outlives the chunk was stored {kept}."))
        }))
        .tell(freed.tick, format!("The chunk was freed{by} {}.", freed.with_caller()))
        .tell_all(reclaim_told)
        .tell(used.tick, use_told);
    Ok(Some(finding.likely_if(error.doubt).with_heap(context).behind_wrappers(case.wrappers_of(&freed)?)))
}

/// The store of the copy that was in memory while the chunk was freed: the one that was not cleared.
fn where_kept(case: &mut Case<'_>, violation: &Violation, freed: Tick) -> Result<Option<Scene>> {
    if !case.objections.is_empty() {
        return Ok(None);
    }
    let Some(slice) = case.pointer_slice(&violation.first)? else { return Ok(None) };
    let Some(transfer) =
        slice.transfers.iter().find(|transfer| transfer.step.tick < freed && transfer.to.is_some())
    else {
        return Ok(None);
    };
    let is_only_saved = case.walker.code.at(transfer.step.pc, transfer.step.tick).saved_register().is_some();
    (!is_only_saved).then(|| case.scene(transfer.step.tick)).transpose()
}

fn severity(case: &Case<'_>, error: &HeapError, was_reclaimed: bool) -> (SeverityLevel, &'static str) {
    let jumped = case.finale.fault.as_ref().is_some_and(|fault| fault.is_for_call);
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
