//! An integer that was passed where a library's function takes a pointer, as for `%s` or by `scanf`
//! with no `&`. The value is not at fault, so where it came from does not matter.

use raconteur_core::Result;
use raconteur_core::arch::{Operand, Word};
use raconteur_core::model::SeverityLevel::Medium;
use raconteur_core::model::{BugClass, Gpr, GuestAddr};
use raconteur_core::symbols::runtime_names::TAKES_FORMAT;

use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::FailureSlice;
use crate::investigate::case::Case;
use crate::slice::ValueSource;

pub fn applies(case: &Case<'_>) -> bool {
    case.final_state.is_refused_access() && case.final_state.allocator_call.is_none()
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (failure, used) = (case.analysis::<FailureSlice>()?, case.scene(case.final_tick())?);
    let (Some(slice), Some(callee)) = (&failure.slice, &used.callee) else { return Ok(vec![]) };
    let passing = slice.transfers.iter().position(|transfer| transfer.step.tick < used.user_tick);
    let Some(index) = passing.filter(|_| !slice.follows_index && used.user_tick < used.tick) else {
        return Ok(vec![]);
    };
    let step = slice.transfers[index].step;
    let set = case.walker.code.at(step.pc, step.tick).operand(0);
    let Some(Operand::Register { word: Word::Gpr(gpr), size: 4, .. }) = set else { return Ok(vec![]) };
    let value = case.run.registers(used.user_tick)?[gpr];
    // A null, and the address of a global in a program that is not relocated, are set in 32 bits too.
    let is_constant = index + 1 == slice.transfers.len() && slice.source == ValueSource::Constant;
    let is_short_pointer =
        is_constant && (value == 0 || case.run.is_readable(GuestAddr(value), step.tick)?);
    if !Gpr::CALL_ARGUMENTS.contains(&gpr) || is_short_pointer {
        return Ok(vec![]);
    }
    let (call, number) = (case.user_scene(used.tick)?, value as i32);
    let has_format = TAKES_FORMAT.has(callee);
    let summary = format!(
        "The call to {callee} {call} passes the 32-bit integer {number} where {} a pointer. It was used as an address, and the program {}.",
        if has_format { "its format asks for" } else { "the function takes" },
        case.ending()
    );
    let why = format!("This call passes an integer where {callee} needs a pointer.");
    let bug = if has_format { BugClass::FORMAT_STRING } else { BugClass::WILD_POINTER };
    let told = format!(
        "Followed the refused address back to an argument of {callee}, which was set in 32 bits {call}."
    );
    let finding = Finding::new(bug, Bearing::Symptom, summary)
        .blame(&call, why)
        .severity(Medium, "With another value, the access would succeed on memory that was not meant.")
        .evidence("function", callee)
        .evidence("value", number)
        .tell(step.tick, told);
    Ok(vec![if has_format { finding } else { finding.shows_at(&used) }])
}
