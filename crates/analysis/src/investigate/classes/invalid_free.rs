//! A free of something that no allocator had returned.

use raconteur_core::model::BugClass;
use raconteur_core::model::SeverityLevel::High;
use raconteur_core::trace::Backing;
use raconteur_core::{Result, prose};

use super::chunk_story::{Allocation, allocator_message};
use super::wording::aftermath;
use crate::finding::{Bearing, Finding};
use crate::heap::{BadFree, ChunkId};
use crate::investigate::analyses::{BadFrees, WrongFree};
use crate::investigate::case::Case;

/// A free that the allocator accepts is not reported: its chunk may have come from one of the
/// allocator's functions that is not known here.
pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let frees = case.analysis::<BadFrees>()?;
    match frees.0.iter().find(|(bad, _)| case.final_state.allocator_call == Some(bad.call)) {
        Some((bad, WrongFree::Invalid(chunk))) => Ok(vec![describe(case, bad, *chunk)?]),
        _ => Ok(vec![]),
    }
}

fn describe(case: &mut Case<'_>, bad: &BadFree, chunk: Option<ChunkId>) -> Result<Finding> {
    let (address, tick) = (bad.address, bad.call.tick);
    let (freed, function) = (case.scene(tick)?, case.heap.allocator(&bad.call).name.clone());
    let allocation = chunk.map(|chunk| Allocation::of(case, chunk)).transpose()?;
    let offset = allocation.as_ref().map(|chunk| address.0.wrapping_sub(chunk.record.address.0) as i64);
    let (kind, target) = match (offset, case.variable_at(address, tick)?, case.run.mapping(address, tick)?) {
        (Some(offset), ..) => {
            let side = if offset < 0 { "before" } else { "past" };
            let distance = prose::size(offset.unsigned_abs());
            ("heap", format!("which lies {distance} {side} the start of that chunk"))
        }
        (_, Some(variable), _) => match variable.function {
            Some(function) => ("stack", format!("which is `{}`, on the stack of {function}", variable.name)),
            None => ("static", format!("which is the global `{}`", variable.name)),
        },
        (.., Some(mapping)) if mapping.backing == Backing::Stack => ("stack", "which is on the stack".into()),
        _ if case.run.symbols.module_at(address, tick).is_some() => {
            ("static", "which is static data, such as a string literal".into())
        }
        (.., Some(_)) => ("mapped", "which no allocator returned".into()),
        (.., None) => ("unmapped", "where nothing is mapped".into()),
    };
    let aftermath = match allocator_message(case) {
        Some(message) => format!("The allocator aborted with {}.", prose::quote(&message)),
        None => aftermath(case, tick, true),
    };
    let opening = allocation.as_ref().map(|chunk| format!("{}. ", chunk.told())).unwrap_or_default();
    let mistake = format!("The program called {function} {} on {address}, {target}.", freed.with_caller());
    let summary = format!("{opening}{mistake} {aftermath}");
    let finding = Finding::new(BugClass::INVALID_FREE, Bearing::Cause(tick), summary)
        .blame(&freed, "The pointer that is freed here is not one that an allocator returned.")
        .severity(High, "The allocator takes the bytes before the pointer for its own bookkeeping.")
        .evidence("address", address)
        .evidence("points_to", kind)
        .evidence("offset", offset)
        .evidence("allocator_message", allocator_message(case));
    Ok(allocation.iter().fold(finding, |finding, allocation| allocation.attach(finding)).tell(tick, mistake))
}
