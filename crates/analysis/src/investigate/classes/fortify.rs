//! An overflow that `_FORTIFY_SOURCE` stopped. Its class follows from where the buffer lies.

use raconteur_core::model::SeverityLevel::Medium;
use raconteur_core::model::{BugClass, GuestAddr};
use raconteur_core::symbols::runtime_names::FORTIFIED_BUFFER;
use raconteur_core::{Result, prose};

use super::chunk_story::Allocation;
use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let state = case.final_state.clone();
    // A static build calls `__memcpy_chk_avx_unaligned` by that name.
    let checked = state.named_calls.iter().filter(|(_, call)| call.is_dated).find_map(|(name, call)| {
        let (function, _) = name.strip_prefix("__")?.split_once("_chk")?;
        Some((name, call, function, FORTIFIED_BUFFER.get(function)??))
    });
    let Some((name, call, function, argument)) = checked else { return Ok(vec![]) };
    let (registers, scene) = (case.run.registers(call.tick)?, case.scene(call.tick)?);
    let buffer = GuestAddr(registers.argument(argument));
    let is_live = |&chunk: &_| !case.heap.get(chunk).is_freed_by(call.tick);
    let chunk = case.heap.owner_of(buffer, call.tick).filter(is_live);
    let allocation = chunk.map(|chunk| Allocation::of(case, chunk)).transpose()?;
    let variable = if allocation.is_some() { None } else { case.variable_at(buffer, call.tick)? };
    let (bug, place) = match &allocation {
        Some(chunk) => (BugClass::HEAP_BUFFER_OVERFLOW, format!("the chunk allocated {}", chunk.whence())),
        None if case.run.symbols.module_at(buffer, call.tick).is_some() => {
            (BugClass::GLOBAL_BUFFER_OVERFLOW, "a global".into())
        }
        None if buffer >= registers.sp() && case.run.is_readable(buffer, call.tick)? => {
            (BugClass::STACK_BUFFER_OVERFLOW, "a buffer on the stack".into())
        }
        None => return Ok(vec![]),
    };
    let target = variable.as_ref().map_or(place.clone(), |variable| {
        format!("`{}`, {place} of {}", variable.name, prose::size(variable.range.len()))
    });
    let summary = format!(
        "A call to {function} {scene} was given more to write than fits in {target}. The check that _FORTIFY_SOURCE added saw that, and aborted the program before the buffer ran over."
    );
    let mut finding = Finding::new(bug.clone(), Bearing::Cause(call.tick), summary)
        .blame(&scene, format!("This call to {function} does not fit in its buffer."))
        .severity(
            Medium,
            "The fortified call stops the program in time, but a build without that check is overwritten.",
        )
        .evidence("unsafe_call", function)
        .evidence("stopped_by", "_FORTIFY_SOURCE")
        .evidence("buffer", variable.as_ref().map(|variable| &variable.name))
        .evidence("buffer_size", variable.as_ref().map(|variable| variable.range.len()))
        .evidence("corrupted_function", variable.and_then(|variable| variable.function))
        .tell(call.tick, format!("The abort came from {name}, whose destination, {buffer}, is {target}."));
    if bug == BugClass::STACK_BUFFER_OVERFLOW {
        finding = finding.shows_at(&case.scene(state.tick)?);
    }
    Ok(vec![allocation.iter().fold(finding, |finding, allocation| allocation.attach(finding))])
}
