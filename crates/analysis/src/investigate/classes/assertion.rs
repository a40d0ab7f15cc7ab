//! An assertion that did not hold.

use raconteur_core::model::{BugClass, Gpr, GuestAddr};
use raconteur_core::timeline::Frame;
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;
use crate::investigate::investigator::Investigator;

/// The functions that `assert` and its relatives call, with the register that holds the condition's text.
const HANDLERS: [(&str, Option<Gpr>); 6] = [
    ("__assert_fail", Some(Gpr::Rdi)),
    ("__assert", Some(Gpr::Rdi)),
    ("__assert_perror_fail", None),
    ("std::__glibcxx_assert_fail", Some(Gpr::Rcx)),
    ("g_assertion_message_expr", Some(Gpr::R8)),
    ("g_assertion_message", None),
];

/// libc++'s hardened modes print `FILE:LINE: assertion CONDITION failed: WHY` from here. It is in a
/// namespace that each vendor names.
const VERBOSE_ABORT: &str = "::__libcpp_verbose_abort";

pub struct Assertion;

impl Investigator for Assertion {
    fn name(&self) -> &str {
        "assertion-failure"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        case.final_state.has_failed()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let Some((call, condition)) = failed_assertion(case)? else { return Ok(vec![]) };
        let scene = case.scene(call.tick)?;
        let subject = condition
            .as_ref()
            .map_or("An assertion".into(), |text| format!("The assertion {}", prose::quote(text)));
        let summary = format!(
            "{subject} did not hold {}{}, so the program aborted.",
            scene.with_caller(),
            scene.inside()
        );
        Ok(vec![
            Finding::new(BugClass::ASSERTION_FAILURE, Bearing::Symptom, summary)
                .blame(&scene, format!("{subject} fails here."))
                .evidence("condition", condition)
                .tell(call.tick, format!("The abort was raised by an assertion {scene}.")),
        ])
    }
}

/// The open call that reports an assertion, and the condition's text.
fn failed_assertion(case: &mut Case<'_>) -> Result<Option<(Frame, Option<String>)>> {
    let state = case.final_state.clone();
    if let Some((call, text)) =
        HANDLERS.iter().find_map(|&(name, text)| Some((state.call_to(&[name])?, text)))
    {
        let registers = case.run.registers(call.tick)?;
        let condition =
            text.map(|gpr| case.run.string(GuestAddr(registers[gpr]), 1024, call.tick)).transpose()?;
        return Ok(Some((call, condition.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))));
    }
    let Some(&(_, call)) = state.named_calls.iter().find(|(name, _)| name.ends_with(VERBOSE_ABORT)) else {
        return Ok(None);
    };
    let words = case.run.last_words(call.tick)?.unwrap_or_default();
    let condition = words.split_once(" assertion ").and_then(|(_, rest)| rest.split_once(" failed"));
    Ok(condition.map(|(condition, _)| (call, Some(condition.to_owned()))))
}
