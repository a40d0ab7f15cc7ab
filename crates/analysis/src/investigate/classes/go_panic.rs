//! A panic or a fatal error of Go's runtime that no fault lies behind.

use raconteur_core::model::BugClass;
use raconteur_core::{Result, prose};

use super::wording::clause;
use crate::finding::{Bearing, Finding};
use crate::go;
use crate::investigate::case::Case;

/// The messages of Go's runtime that get a class other than `go-panic`.
const KINDS: [(&str, BugClass); 4] = [
    ("runtime error: integer divide by zero", BugClass::DIVIDE_BY_ZERO),
    ("runtime error: invalid memory address or nil pointer", BugClass::NULL_DEREFERENCE),
    ("stack overflow", BugClass::STACK_EXHAUSTION),
    ("all goroutines are asleep", BugClass::DEADLOCK),
];

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let Some(death) = go::death(&mut case.run)? else { return Ok(vec![]) };
    let known = KINDS.into_iter().find(|(words, ..)| death.message.starts_with(words));
    let bug = known.map_or(BugClass::GO_PANIC, |(_, bug)| bug);
    let key = bug.failure_key();
    let scene = death.raised.map(|tick| case.scene(tick)).transpose()?;
    let event = if death.is_panic { "The program panicked" } else { "Go's runtime gave up" };
    let place = clause(" ", scene.as_ref());
    let summary = format!("{event}{place}: {}. It then {}.", prose::quote(&death.message), case.ending());
    let finding = Finding::new(bug, Bearing::Symptom, summary).evidence("message", &death.message);
    let Some(scene) = scene else { return Ok(vec![finding.shows_at(&case.scene(death.tick)?)]) };
    let why = "This is the innermost line of the user's in the runtime's traceback.";
    let told = format!("Read the runtime's traceback, and went to the last run of its line {scene}.");
    Ok(vec![finding.root_cause(key, &scene, why).tell(scene.tick, told)])
}
