//! An integer that was passed where a library's function takes a pointer, as for `%s` or by `scanf`
//! with no `&`. The value is not at fault, so where it came from does not matter.

use raconteur_core::Result;
use raconteur_core::arch::Word;
use raconteur_core::model::{BugClass, Gpr, GuestAddr, SeverityLevel};

use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::FailureSlice;
use crate::investigate::case::Case;
use crate::investigate::investigator::Investigator;
use crate::slice::ValueSource;

pub struct Mistyped;

impl Investigator for Mistyped {
    fn name(&self) -> &str {
        "mistyped-argument"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        case.final_state.is_refused_access() && case.final_state.allocator_call.is_none()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let (failure, used) = (case.analysis::<FailureSlice>()?, case.scene(case.final_tick())?);
        let Some((slice, callee)) = failure.slice.as_ref().zip(used.callee.as_ref()) else {
            return Ok(vec![]);
        };
        let passing = slice.transfers.iter().position(|transfer| transfer.step.tick < used.user_tick);
        let Some(index) = passing.filter(|_| !slice.follows_index && used.user_tick < used.tick) else {
            return Ok(vec![]);
        };
        let step = slice.transfers[index].step;
        let register = case.walker.code.at(step.pc, step.tick).instruction.op0_register();
        let is_argument = |&gpr: &Gpr| Word::of(register) == Some(Word::Gpr(gpr));
        let Some(position) = Gpr::CALL_ARGUMENTS.iter().position(is_argument) else { return Ok(vec![]) };
        let value = case.run.registers(used.user_tick)?[Gpr::CALL_ARGUMENTS[position]];
        // A null, and the address of a global in a program that is not relocated, are set in 32 bits too.
        let is_constant = index + 1 == slice.transfers.len() && slice.source == ValueSource::Constant;
        let is_short_pointer =
            is_constant && (value == 0 || case.run.is_readable(GuestAddr(value), step.tick)?);
        if !register.is_gpr32() || is_short_pointer {
            return Ok(vec![]);
        }
        let (call, number) = (case.user_scene(used.tick)?, value as i32);
        let has_format = callee.ends_with("printf") || callee.ends_with("scanf");
        let summary = format!(
            "The call to {callee} {call} passes the 32-bit integer {number} where {} a pointer. It was used as an address, and the program {}.",
            if has_format { "its format asks for" } else { "the function takes" },
            case.ending()
        );
        let why = format!("This call passes an integer where {callee} needs a pointer.");
        let finding = match has_format {
            true => Finding::new(BugClass::FORMAT_STRING, Bearing::Symptom, summary).blame(&call, why),
            false => Finding::new(BugClass::WILD_POINTER, Bearing::Symptom, summary)
                .blame(&call, why)
                .shows_at(&used),
        };
        Ok(vec![
            finding
                .severity(SeverityLevel::Medium, "With another value, the access would succeed on memory that was not meant.")
                .evidence("function", callee)
                .evidence("value", number)
                .tell(step.tick, format!("Followed the refused address back to an argument of {callee}, which was set in 32 bits {call}.")),
        ])
    }
}
