//! A chunk that was freed twice.

use raconteur_core::model::BugClass;
use raconteur_core::model::SeverityLevel::{Critical, High};
use raconteur_core::{Result, prose};

use super::chunk_story::{StaleChunk, allocator_message, free_scene, freed_by};
use super::wording::aftermath;
use crate::finding::{Finding, Scene};
use crate::heap::ViolationKind;
use crate::investigate::analyses::{BadFrees, HeapErrors, SecondFree, WrongFree, stale_free_of};
use crate::investigate::case::Case;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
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
                Some(stale_free_of(case, chunk)?.unwrap_or(SecondFree { chunk: Some(chunk), tick }))
            }
            ViolationKind::UseAfterFree => stale_free_of(case, chunk)?,
            ViolationKind::OutOfBounds | ViolationKind::InOtherChunk => None,
        };
        frees.extend(second.map(|second| (second, error.explains_ending)));
    }
    frees.sort_by_key(|&(second, explains)| (second.tick, !explains));
    frees.dedup_by_key(|(second, _)| second.tick);
    frees.into_iter().filter_map(|(second, explains)| describe(case, second, explains).transpose()).collect()
}

fn describe(case: &mut Case<'_>, again: SecondFree, explains_ending: bool) -> Result<Option<Finding>> {
    let second = free_scene(case, again.tick)?;
    let Some(chunk) = again.chunk else {
        return Ok(Some(first_before_start(case, &second, explains_ending)));
    };
    let Some(chunk) = StaleChunk::of(case, chunk, second.tick)? else { return Ok(None) };
    let was_caught = case.final_state.allocator_call.is_some_and(|open| open.tick == again.tick);
    let (gap, freed_again) = (&chunk.gap, second.with_caller());
    let aftermath = match (was_caught, allocator_message(case)) {
        (true, Some(message)) => {
            format!("The allocator noticed, and aborted with {}.", prose::quote(&message))
        }
        _ => aftermath(case, again.tick, explains_ending),
    };

    let (life, by) = (chunk.told("address"), freed_by(&second));
    let summary = format!(
        "{life} The old pointer was kept, and {gap} later it was freed again{by} {freed_again}. {aftermath}"
    );
    let why =
        format!("The chunk is freed here, but the pointer is kept and freed again at {}.", second.site());
    let (level, reason) = match was_caught {
        true => (High, "The allocator caught this second free, but one after the chunk's reuse would pass."),
        false => (
            Critical,
            "The allocator accepted the second free, so it can give the same memory to two owners.",
        ),
    };
    let finding = Finding::mistake(BugClass::DOUBLE_FREE, again.tick, explains_ending, summary);
    let reclaim_told = chunk.reclaimer.iter().map(|event| {
        (event.tick, format!("{} handed the same address out again at {}.", event.function, event.site))
    });
    let finding = chunk
        .blame(case, finding, why)?
        .shows_at(&second)
        .severity(level, reason)
        .evidence("caught_by_allocator", was_caught)
        .evidence("allocator_message", allocator_message(case))
        .evidence("tcache_bin", chunk.tcache_bin(case))
        .evidence("reclaimed_by", &chunk.reclaimer)
        .tell(chunk.freed.tick, format!("The chunk was first {}.", chunk.freeing()))
        .tell_all(reclaim_told)
        .tell(second.tick, format!("A pointer from that same allocation was freed again {freed_again}."));
    Ok(Some(finding))
}

fn first_before_start(case: &Case<'_>, second: &Scene, explains_ending: bool) -> Finding {
    let summary = format!(
        "A chunk that had been freed before the trace starts was freed again {}: the pointer was there at the start, and an allocator has handed that memory out since. {} The cause lies before the trace.",
        second.with_caller(),
        aftermath(case, second.tick, explains_ending),
    );
    Finding::mistake(BugClass::DOUBLE_FREE, second.tick, explains_ending, summary)
        .only_shows_at(second)
        .severity(High, "The second free takes memory from its new owner.")
        .evidence("allocator_message", allocator_message(case))
}
