//! A value that was never set, and that decided a branch, an address or a syscall.

use raconteur_core::Result;
use raconteur_core::model::BugClass;
use raconteur_core::model::SeverityLevel::{High, Medium};
use raconteur_core::model::site_key::CREATED_AT;
use raconteur_core::prose;
use raconteur_core::timeline::Usage;

use super::chunk_story::allocation_scene;
use super::wording::aftermath;
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::analyses::{Creator, UnsetOrigin, UnsetRead, UnsetReads};
use crate::investigate::case::Case;

/// A function reaches the body of its own code within so many instructions of the call, through the PLT.
const LONGEST_ENTRY: u64 = 3;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    case.analysis::<UnsetReads>()?.reads.iter().map(|read| describe(case, read)).collect()
}

fn describe(case: &mut Case<'_>, read: &UnsetRead) -> Result<Finding> {
    let UnsetRead { used, origin, explains_ending, is_doubtful } = *read;
    // A chunk is released by the call, and not by the allocator's first instruction.
    let scene =
        if used.usage == Usage::Release { case.user_scene(used.tick)? } else { case.scene(used.tick)? };
    let (first_read, memory) = (case.scene(origin.read)?, Memory::of(case, &origin)?);
    let Memory { created, subject, variable, offset } = &memory;
    let (role, level, reason) = match used.usage {
        Usage::Branch => {
            ("decided a branch", Medium, "The program's course depends on whatever was there before.")
        }
        Usage::Syscall => {
            ("was passed to the kernel", Medium, "Whatever was there before can leave the process.")
        }
        Usage::Address => {
            ("was used as an address", High, "The access goes wherever the old contents point.")
        }
        Usage::Target => ("was jumped to", High, "The jump goes wherever the old contents point."),
        Usage::Release => ("was freed as a pointer", High, "Whatever the old contents point to is freed."),
    };
    let story = match first_read.site() == scene.site() {
        true => format!("Its value {role} {scene:#}."),
        false => format!("It was read {first_read:#}, and that value {role} {scene:#}."),
    };
    let summary =
        format!("{subject} was never set. {story} {}", aftermath(case, scene.tick, explains_ending));
    let bearing = if explains_ending { Bearing::Cause(origin.read) } else { Bearing::Remark };
    let why = format!("A value that was never set {role} here; its memory comes from {}.", created.site());
    let doubt = "The code is optimised, so that the source makes this branch too is inferred.";
    Ok(Finding::new(BugClass::UNINITIALIZED_READ, bearing, summary)
        .blame(&scene, why)
        .site(CREATED_AT, created)
        .severity(level, reason)
        .evidence("variable", variable)
        .evidence("offset", offset)
        .evidence("unset_address", origin.address)
        .evidence("first_read_tick", origin.read)
        .tell(created.tick, format!("{subject} held nothing at first."))
        .tell(origin.read, format!("Nothing had written it when it was read {first_read:#}."))
        .tell(scene.tick, format!("Followed that value until it {role} {scene:#}."))
        .likely_if(is_doubtful.then_some(doubt)))
}

/// The byte that was never set, as a person would name it.
struct Memory {
    created: Scene,
    /// It begins a sentence.
    subject: String,
    variable: Option<String>,
    offset: Option<u64>,
}

impl Memory {
    fn of(case: &mut Case<'_>, origin: &UnsetOrigin) -> Result<Memory> {
        match origin.creator {
            Creator::Chunk(chunk) => {
                let record = *case.heap.get(chunk);
                let (created, offset) =
                    (allocation_scene(case, &record.allocated)?, origin.address.offset_from(record.address));
                let size = prose::size(record.size);
                let subject = format!("Offset {offset} of the chunk of {size} that was allocated {created}");
                Ok(Memory { created, subject, variable: None, offset: Some(offset) })
            }
            Creator::Frame(called) => {
                let mut created = case.scene(called + 1)?;
                for tick in (2..=LONGEST_ENTRY).map(|steps| (called + steps).min(origin.read)) {
                    created = if created.callee.is_some() { case.scene(tick)? } else { created };
                }
                let (variable, function) =
                    (case.variable_at(origin.address, origin.read)?, created.function());
                let offset =
                    variable.as_ref().map(|variable| origin.address.offset_from(variable.range.start));
                let subject = match variable.as_ref().zip(offset) {
                    Some((variable, _)) if variable.range.len() <= 8 => {
                        format!("`{}`, a local of {function},", variable.name)
                    }
                    Some((variable, offset)) => {
                        format!("Offset {offset} of `{}`, a local of {function},", variable.name)
                    }
                    None => format!("A local of {function}"),
                };
                Ok(Memory { created, subject, variable: variable.map(|variable| variable.name), offset })
            }
        }
    }
}
