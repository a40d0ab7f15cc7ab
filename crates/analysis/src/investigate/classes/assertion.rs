//! An assertion that did not hold.

use raconteur_core::model::{BugClass, GuestAddr};
use raconteur_core::symbols::runtime_names::{ASSERTION_FAILURE, VERBOSE_ABORT};
use raconteur_core::timeline::Frame;
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;
use crate::printed::last_words;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let Some((call, condition)) = failed_assertion(case)? else { return Ok(vec![]) };
    let scene = case.scene_of_call(&call, case.final_tick())?;
    let named = |text| format!("The assertion {}", prose::quote(text));
    let subject = condition.as_deref().map_or("An assertion".into(), named);
    let summary =
        format!("{subject} did not hold {}{}, so the program aborted.", scene.with_caller(), scene.inside());
    let finding = Finding::new(BugClass::ASSERTION_FAILURE, Bearing::Symptom, summary)
        .blame(&scene, format!("{subject} fails here."))
        .evidence("condition", condition)
        .tell(scene.tick, format!("The abort was raised by an assertion {scene}."));
    Ok(vec![finding])
}

/// The open call that reports an assertion, and the condition's text.
fn failed_assertion(case: &mut Case<'_>) -> Result<Option<(Frame, Option<String>)>> {
    let state = case.final_state.clone();
    let open = ASSERTION_FAILURE.rows().find_map(|(text, names)| Some((state.call_to(names)?, text)));
    if let Some((call, text)) = open {
        let registers = case.run.registers(call.tick)?;
        let read = |position| case.run.string(GuestAddr(registers.argument(position)), 1024, call.tick);
        let condition = text.filter(|_| call.is_dated).map(read).transpose()?;
        return Ok(Some((call, condition.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))));
    }
    // libc++ prints `FILE:LINE: assertion CONDITION failed: WHY`.
    let Some(call) = state.call_to(VERBOSE_ABORT) else { return Ok(None) };
    let words = last_words(&mut case.run, call.tick)?.unwrap_or_default();
    let condition = words.split_once(" assertion ").and_then(|(_, rest)| rest.split_once(" failed"));
    Ok(condition.map(|(condition, _)| (call, Some(condition.to_owned()))))
}
