//! A chunk that was freed twice.

use raconteur_core::model::{BugClass, SeverityLevel};
use raconteur_core::{Result, prose};

use crate::heap::ViolationKind;
use crate::investigate::bad_frees::{SecondFree, WrongFree};
use crate::investigate::{Bearing, Case, Finding, Investigator};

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
        for (_, wrong, is_fatal) in case.wrong_frees()? {
            if let WrongFree::Second(second) = wrong {
                frees.push((second, is_fatal));
            }
        }
        for error in case.heap_errors()?.iter() {
            let (chunk, tick) = (error.violation.chunk, error.violation.first.tick);
            let second = match error.violation.kind {
                ViolationKind::DoubleFree => {
                    Some(case.stale_free_of(chunk)?.unwrap_or(SecondFree { chunk, tick }))
                }
                ViolationKind::UseAfterFree => case.stale_free_of(chunk)?,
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
    let birth = case.birth(again.chunk)?;
    let Some(free) = birth.record.freed else { return Ok(None) };
    let (first, second) = (case.free_scene(free.tick)?, case.free_scene(again.tick)?);
    let context = case.heap_context(&birth, &first, second.tick);
    let reclaimer = context.reallocs_spanning_gap.last().cloned();
    let was_caught = case.fatal_allocator_call().is_some_and(|open| open.tick == again.tick);
    let (by, gap) = (case.freed_by(&first), prose::count(context.free_to_use_ticks, "tick"));
    let aftermath = match (was_caught, case.allocator_message()) {
        (true, Some(message)) => {
            format!("The allocator noticed, and aborted with {}.", prose::quote(&message))
        }
        _ => case.aftermath(again.tick, explains_ending)?,
    };
    let reclaimed =
        reclaimer.as_ref().map(|event| format!(" Its address was then handed out again at {}.", event.site));
    let summary = format!(
        "{} and freed{by} {}.{} The old pointer was kept, and {gap} later it was freed again{} {}. {aftermath}",
        birth.told(),
        first.with_caller(),
        reclaimed.unwrap_or_default(),
        case.freed_by(&second),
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
    let finding = birth
        .attach(finding.root_cause("first_free_at", &first, why))
        .site("second_free_at", &second)
        .severity(level, reason)
        .evidence("caught_by_allocator", was_caught)
        .evidence("allocator_message", case.allocator_message())
        .evidence("tcache_bin", case.tcache_bin(&birth.record))
        .evidence("reclaimed_by", &reclaimer)
        .tell(first.tick, format!("The chunk was first freed{by} {}.", first.with_caller()))
        .tell_all(reclaim_told)
        .tell(
            second.tick,
            format!("A pointer from that same allocation was freed again {}.", second.with_caller()),
        );
    Ok(Some(finding.with_heap(context).behind_wrappers(case.wrappers_of(&first)?)))
}
