//! A local variable that was used after its function had returned.

use raconteur_core::model::BugClass;
use raconteur_core::model::SeverityLevel::High;
use raconteur_core::model::site_key::RETURNED_AT;
use raconteur_core::{Result, prose};

use super::wording::{aftermath, noun, participle};
use crate::finding::Finding;
use crate::heap::AccessAfterReturn;
use crate::investigate::analyses::{CheckedMemory, fed_ending};
use crate::investigate::case::Case;

/// Each costs a few seeks.
const MAX_DESCRIBED: usize = 16;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let memory = case.analysis::<CheckedMemory>()?;
    let accesses = memory.check.iter().flat_map(|check| &check.after_return);
    accesses.rev().take(MAX_DESCRIBED).map(|late| describe(case, late)).collect()
}

fn describe(case: &mut Case<'_>, late: &AccessAfterReturn) -> Result<Finding> {
    let AccessAfterReturn { span, returned, has_written } = late;
    let (access, taken) = (span.first, case.scene(span.taken.tick)?);
    let (returned, used) = (case.scene(*returned)?, case.scene(access.tick)?);
    let variable = case.variable_at(access.range.start, taken.tick)?.map(|variable| variable.name);
    let local = variable.as_ref().map_or("a local variable".to_owned(), |name| format!("the local `{name}`"));
    let explains = fed_ending(case, span, span.extent, *has_written)?;
    let summary = format!(
        "The address of {local} was taken {taken}, and outlived it: its function returned at {}. {} later the variable was {} {used:#}. {}",
        returned.site(),
        prose::count(access.tick.since(returned.tick), "tick"),
        participle(&access),
        aftermath(case, access.tick, explains),
    );
    let site = used.site();
    let why =
        format!("The address of {local} is taken here, and used at {site} after its function has returned.");
    let reason = match has_written {
        true => "The write lands in the frame of whichever call has that part of the stack now.",
        false => "The read takes whatever later calls have left in that part of the stack.",
    };
    Ok(Finding::mistake(BugClass::USE_AFTER_RETURN, access.tick, explains, summary)
        .blame(&taken, why)
        .site(RETURNED_AT, &returned)
        .shows_at(&used)
        .severity(High, reason)
        .evidence("variable", variable)
        .access(access.writes, access.range.len())
        .evidence("used_in", &used.callee)
        .tell(taken.tick, format!("Followed the address of {local} from where it was taken, {taken}."))
        .tell(returned.tick, format!("Its frame ended with the return {returned}."))
        .tell(used.tick, format!("The first use after that is a {} {used:#}.", noun(&access))))
}
