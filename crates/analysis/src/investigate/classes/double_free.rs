//! A chunk that was freed twice.

use raconteur_core::model::{BugClass, SeverityLevel};
use raconteur_core::{Result, prose};

use super::chunk_story::{
    Allocation, allocator_message, free_scene, freed_by, heap_context, tcache_bin, wrappers_of,
};
use super::wording::aftermath;
use crate::finding::{Bearing, Finding};
use crate::heap::ViolationKind;
use crate::investigate::analyses::{BadFrees, HeapErrors, SecondFree, WrongFree, stale_free_of};
use crate::investigate::case::Case;
use crate::investigate::investigator::Investigator;

pub struct DoubleFree;

impl Investigator for DoubleFree {
    fn name(&self) -> &str {
        "double-free"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.heap.records().is_empty()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let mut frees: Vec<(SecondFree, bool)> = Vec::new();
        for &(bad, wrong) in &case.analysis::<BadFrees>()?.0 {
            if let WrongFree::Second(second) = wrong {
                frees.push((second, case.final_state.allocator_call == Some(bad.call)));
            }
        }
        for error in case.analysis::<HeapErrors>()?.errors.iter() {
            let (chunk, tick) = (error.violation.chunk, error.violation.first.tick);
            let second = match error.violation.kind {
                ViolationKind::DoubleFree => {
                    Some(stale_free_of(case, chunk)?.unwrap_or(SecondFree { chunk, tick }))
                }
                ViolationKind::UseAfterFree => stale_free_of(case, chunk)?,
                ViolationKind::OutOfBounds | ViolationKind::InOtherChunk => None,
            };
            frees.extend(second.map(|second| (second, error.explains_ending)));
        }
        frees.sort_by_key(|&(second, explains)| (second.tick, !explains));
        frees.dedup_by_key(|(second, _)| second.tick);
        frees
            .into_iter()
            .filter_map(|(second, explains)| describe(case, second, explains).transpose())
            .collect()
    }
}

fn describe(case: &mut Case<'_>, again: SecondFree, explains_ending: bool) -> Result<Option<Finding>> {
    let allocation = Allocation::of(case, again.chunk)?;
    let Some(free) = allocation.record.freed else { return Ok(None) };
    let (first, second) = (free_scene(case, free.tick)?, free_scene(case, again.tick)?);
    let context = heap_context(case, &allocation, &first, second.tick);
    let reclaimer = context.reallocs_spanning_gap.last().cloned();
    let was_caught = case.final_state.allocator_call.is_some_and(|open| open.tick == again.tick);
    let (by, gap) = (freed_by(&first), prose::count(context.free_to_use_ticks, "tick"));
    let aftermath = match (was_caught, allocator_message(case)) {
        (true, Some(message)) => {
            format!("The allocator noticed, and aborted with {}.", prose::quote(&message))
        }
        _ => aftermath(case, again.tick, explains_ending),
    };
    let reclaimed =
        reclaimer.as_ref().map(|event| format!(" Its address was then handed out again at {}.", event.site));
    let summary = format!(
        "{} and freed{by} {}.{} The old pointer was kept, and {gap} later it was freed again{} {}. {aftermath}",
        allocation.told(),
        first.with_caller(),
        reclaimed.unwrap_or_default(),
        freed_by(&second),
        second.with_caller(),
    );
    let why =
        format!("The chunk is freed here, but the pointer is kept and freed again at {}.", second.site());
    let (level, reason) = match was_caught {
        true => (
            SeverityLevel::High,
            "The allocator caught this second free, but one after the chunk's reuse would pass.",
        ),
        false => (
            SeverityLevel::Critical,
            "The allocator accepted the second free, so it can give the same memory to two owners.",
        ),
    };
    let finding =
        Finding::new(BugClass::DOUBLE_FREE, Bearing::of_mistake(again.tick, explains_ending), summary);
    let reclaim_told = reclaimer.iter().map(|event| {
        (event.tick, format!("{} handed the same address out again at {}.", event.function, event.site))
    });
    let finding = allocation
        .attach(finding.blame(&first, why))
        .shows_at(&second)
        .severity(level, reason)
        .evidence("caught_by_allocator", was_caught)
        .evidence("allocator_message", allocator_message(case))
        .evidence("tcache_bin", tcache_bin(case, &allocation.record))
        .evidence("reclaimed_by", &reclaimer)
        .tell(first.tick, format!("The chunk was first freed{by} {}.", first.with_caller()))
        .tell_all(reclaim_told)
        .tell(
            second.tick,
            format!("A pointer from that same allocation was freed again {}.", second.with_caller()),
        );
    Ok(Some(finding.with_heap(context).behind_wrappers(wrappers_of(case, &first)?)))
}
