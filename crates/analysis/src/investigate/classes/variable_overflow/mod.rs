//! An access that ran out of a buffer on the stack, or out of a global. It can show in three ways: as an
//! overwritten canary or return address, as a neighbour that the crash depended on, or to the memory check.

mod out_of_bounds;
mod overrun;

use raconteur_core::model::SeverityLevel::{Critical, High};
use raconteur_core::model::{AddrRange, Basis, BugClass, GuestAddr};
use raconteur_core::{Result, prose};

use super::wording::{aftermath, clause};
use crate::MemoryWrite;
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::analyses::{SlotKind, SmashedSlot, StackSmash, VariableErrors};
use crate::investigate::case::{Case, Variable};
use crate::slice::{InputSource, SliceMode, ValueLocation};
use out_of_bounds::{basis_of_overflow, describe_stray};
use overrun::{Overrun, extent_of, fatal_overrun};

pub fn on_stack(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let smash = case.analysis::<StackSmash>()?.0.map(|smash| describe_smash(case, &smash)).transpose()?;
    investigate(case, BugClass::STACK_BUFFER_OVERFLOW, smash)
}

pub fn among_globals(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    investigate(case, BugClass::GLOBAL_BUFFER_OVERFLOW, None)
}

fn investigate(case: &mut Case<'_>, bug: BugClass, smash: Option<Finding>) -> Result<Vec<Finding>> {
    let (on_stack, mut findings) = (bug == BugClass::STACK_BUFFER_OVERFLOW, Vec::from_iter(smash));
    if findings.is_empty()
        && case.final_state.is_crash()
        && let Some(overrun) = fatal_overrun(case, on_stack)?
    {
        findings.push(describe_overrun(case, &overrun, bug.clone())?);
    }
    let found = case.analysis::<VariableErrors>()?;
    for stray in found.errors.iter().filter(|stray| stray.buffer.function.is_some() == on_stack) {
        let finding = describe_stray(case, stray, bug.clone())?;
        if !findings.iter().any(|known| known.sites[0].1.site() == finding.sites[0].1.site()) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

/// `strcpy, called in greet at a.c:7, wrote 55 bytes into the 16 bytes of name`.
fn writing(
    scene: &Scene,
    extent: AddrRange,
    buffer: Option<&Variable>,
    input: Option<&InputSource>,
) -> String {
    let writer = scene.callee.as_ref().map_or("The code".into(), |callee| format!("A call to {callee}"));
    let writer = format!("{writer} {scene}");
    let source = clause(" from ", input.map(|input| &input.source));
    match buffer {
        Some(Variable { name, range, .. }) if range.contains(extent.start) => {
            let (length, room) =
                (prose::size(extent.end.offset_from(range.start)), prose::number(range.len()));
            format!("{writer} filled `{name}` with {length}{source}, where it has room for {room}")
        }
        Some(Variable { name, range, .. }) => {
            let (offset, room) = (extent.start.offset_from(range.start), prose::size(range.len()));
            format!("{writer} wrote at offset {offset} of `{name}`, which has {room}")
        }
        None => format!("{writer} wrote {}{source} on the stack", prose::size(extent.len())),
    }
}

fn input_behind(case: &mut Case<'_>, write: &MemoryWrite, damaged: AddrRange) -> Result<Option<InputSource>> {
    let place = ValueLocation::Memory(write.range.intersect(damaged).unwrap_or(write.range));
    Ok(case.slicer(SliceMode::Value).follow(place, write.tick + 1)?.input(&case.run))
}

fn describe_smash(case: &mut Case<'_>, smash: &SmashedSlot) -> Result<Finding> {
    let SmashedSlot { write, slot, range, return_slot, .. } = *smash;
    let (scene, detected) = (case.scene(write.tick)?, case.scene(smash.detected)?);
    let extent = extent_of(case, &write)?;
    let buffer = case.variable_at(extent.start, write.tick)?;
    let input = input_behind(case, &write, range)?;
    let function = case.run.symbols.frames(smash.owner, write.tick).pop();
    let owner = function.map(|frame| frame.function.unwrap_or(frame.site.to_string())).unwrap_or_default();
    let mut change = |address: GuestAddr| -> Result<[GuestAddr; 2]> {
        let words = [case.run.word(address, smash.intact)?, case.run.word(address, smash.detected)?];
        Ok(words.map(|word| GuestAddr(word.unwrap_or(0))))
    };
    let ([before, after], returns) = (change(range.start)?, change(return_slot)?);
    let what = match slot {
        SlotKind::Canary if returns[0] != returns[1] => "the stack canary and the return address",
        SlotKind::Canary => "the stack canary",
        SlotKind::ReturnAddress => "the return address",
        SlotKind::SavedRegister => "a saved register",
    };
    let (explains, fault) = (case.final_state.is_crash(), case.final_state.fault.as_ref());
    let (site, became) = (detected.site(), prose::word(after.0));
    let has_jumped = fault.is_some_and(|fault| fault.tick == smash.detected && fault.decoded.is_return());
    let aftermath = match slot {
        SlotKind::Canary => {
            format!("As {owner} returned, at {site}, the canary's check failed and aborted the program.")
        }
        SlotKind::ReturnAddress if has_jumped => {
            format!("When {owner} returned, at {site}, it jumped to {became} and crashed.")
        }
        _ => aftermath(case, write.tick, explains),
    };
    let writing = writing(&scene, extent, buffer.as_ref(), input.as_ref());
    let summary = format!("{writing}, and overwrote {what} of {owner}. {aftermath}");
    let (level, reason) = match slot {
        SlotKind::Canary => (
            High,
            "The frame is overwritten, though the canary stops the program before the return address is used.",
        ),
        SlotKind::ReturnAddress => (Critical, "The return address is overwritten, and no canary guards it."),
        SlotKind::SavedRegister => {
            (Critical, "The caller goes on with an overwritten register, and no canary guards it.")
        }
    };
    let canary = (slot == SlotKind::Canary).then_some([before, after]);
    let name = if slot == SlotKind::Canary { "the stack canary" } else { what };
    let looked =
        format!("Looked at {name} of {owner}, at {}: it was {before} and has become {became}.", range.start);
    let watched = format!("Replayed {owner} while watching that slot: it was overwritten {scene:#}.");
    let finding = Finding::mistake(BugClass::STACK_BUFFER_OVERFLOW, write.tick, explains, summary)
        .blame(&scene, format!("This write runs out of its buffer and over {what} of {owner}."))
        .shows_at(&detected)
        .severity(level, reason)
        .evidence("corrupted_function", &owner)
        .evidence("overwritten", slot)
        .evidence("canary_before", canary.map(|[before, _]| before))
        .evidence("canary_after", canary.map(|[_, after]| after))
        .evidence("return_address_before", returns[0])
        .evidence("return_address_after", returns[1])
        .tell(detected.tick, looked)
        .tell(write.tick, watched);
    Ok(with_buffer(finding, &scene, extent, buffer.as_ref(), input).likely_if(smash.doubt))
}

/// An overflow out of one variable into its neighbour, on the stack or among the globals.
fn describe_overrun(case: &mut Case<'_>, overrun: &Overrun, bug: BugClass) -> Result<Finding> {
    let Overrun { write, extent, buffer, victim, is_inferred } = overrun;
    let scene = case.scene(write.tick)?;
    let input = input_behind(case, write, victim.as_ref().map_or(write.range, |victim| victim.range))?;
    let damaged =
        victim.as_ref().map_or("what lies after it".to_owned(), |victim| format!("`{}`", victim.name));
    let writing = writing(&scene, *extent, buffer.as_ref(), input.as_ref());
    let source =
        buffer.as_ref().map_or("a buffer of variable size".to_owned(), |buffer| format!("`{}`", buffer.name));
    let function = buffer.as_ref().or(victim.as_ref()).and_then(|variable| variable.function.as_ref());
    let summary = format!("{writing}, and overwrote {damaged}. {}", aftermath(case, write.tick, true));
    let mut finding = Finding::new(bug, Bearing::Cause(write.tick), summary)
        .blame(&scene, format!("This write runs out of {source} and into {damaged}."))
        .severity(High, "The write changes a neighbouring variable that the program then trusts.")
        .evidence("corrupted_function", function)
        .evidence("corrupted_variable", victim.as_ref().map(|victim| &victim.name))
        .tell(write.tick, format!("The value behind the crash was last written {scene:#}."))
        .tell(write.tick, format!("That write was meant for {source}."));
    if function.is_some() {
        finding = finding.shows_at(&case.scene(case.final_tick())?);
    }
    let doubt =
        "That the write was meant for that array is inferred from the address that it was indexed from.";
    Ok(with_buffer(finding, &scene, *extent, buffer.as_ref(), input).likely_if(is_inferred.then_some(doubt)))
}

fn with_buffer(
    finding: Finding,
    scene: &Scene,
    extent: AddrRange,
    buffer: Option<&Variable>,
    input: Option<InputSource>,
) -> Finding {
    finding
        .basis(buffer.map_or(Basis::Suspected, |buffer| basis_of_overflow(scene, buffer, extent)))
        .evidence("buffer", buffer.map(|buffer| &buffer.name))
        .evidence("buffer_size", buffer.map(|buffer| buffer.range.len()))
        .evidence("bytes_written", extent.len())
        .evidence("unsafe_call", &scene.callee)
        .evidence("input", input)
}
