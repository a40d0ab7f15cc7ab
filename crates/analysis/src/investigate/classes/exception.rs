//! A C++ exception that nothing caught.

use raconteur_core::model::{BugClass, GuestAddr};
use raconteur_core::symbols::demangle;
use raconteur_core::symbols::runtime_names::{END_CATCH, FIRST_THROW, TERMINATE, THROW};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::Channel;
use raconteur_core::{Result, prose};

use super::wording::clause;
use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;
use crate::printed::{last_words, printed};

pub fn applies(case: &Case<'_>) -> bool {
    let state = &case.final_state;
    state.has_failed() && state.call_to(THROW).or(state.call_to(TERMINATE)).is_some()
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    // The default handler throws the exception again to print it, after `std::terminate` is called.
    let given_up = case.final_state.call_to(TERMINATE).map_or(case.final_tick(), |call| call.tick);
    let in_flight = case.final_state.call_to(THROW).filter(|call| call.tick < given_up);
    let (thread, throws, ends) =
        (case.final_state.thread, case.entries_of(FIRST_THROW), case.entries_of(END_CATCH));
    let throws = case.calls_at(&throws, given_up)?;
    // One that is thrown again may have been thrown first on another thread.
    let throw = throws.iter().rfind(|call| call.thread == thread).or(in_flight.and(throws.last()));
    let Some(throw) = throw else {
        let earlier = case.final_state.call_to(THROW).filter(|call| !call.is_dated);
        return earlier.iter().map(|call| thrown_before_start(case, call)).collect();
    };
    if in_flight.is_none()
        && case.calls_at(&ends, given_up)?.iter().any(|end| end.thread == thread && end.tick > throw.tick)
    {
        return Ok(vec![]);
    }
    let scene = case.scene(throw.tick)?;
    // A `type_info` is a vtable pointer and then the mangled name (Itanium C++ ABI, 2.9.5).
    let name = case.run.word(GuestAddr(throw.arguments[1]) + 8, throw.tick)?.unwrap_or(0);
    let name = String::from_utf8_lossy(&case.run.string(GuestAddr(name), 1024, throw.tick)?).into_owned();
    let name = demangle(&format!("_ZTS{}", name.trim_start_matches('*')));
    let name = name.strip_prefix("typeinfo name for ").unwrap_or("an unknown type");
    let printed = printed(&mut case.run, Channel::Stderr, throw.tick)?.text();
    // libstdc++ prints `what():  TEXT`, and libc++ `exception of type NAME: TEXT`.
    let what = printed.rsplit_once("what():").or_else(|| printed.rsplit_once(&format!("type {name}:")));
    let what = what.and_then(|(_, rest)| rest.lines().next()).map(str::trim);
    let (saying, place, inside) =
        (clause(" saying ", what.map(prose::quote)), scene.with_caller(), scene.inside());
    let summary = format!(
        "An exception of type {name}{saying} was thrown {place}{inside}. No handler took it, so std::terminate ended the program."
    );
    let count = prose::count(throws.len() as u64, "throw");
    let finding = Finding::new(BugClass::UNCAUGHT_EXCEPTION, Bearing::Symptom, summary)
        .blame(&scene, format!("The {name} that is thrown here is never handled."))
        .evidence("type", name)
        .evidence("what", what)
        .tell(throw.tick, format!("The abort came from std::terminate; the last of {count} was {scene}."));
    Ok(vec![finding])
}

/// Its type was in the arguments of `throw`, which the trace does not have.
fn thrown_before_start(case: &mut Case<'_>, throw: &Frame) -> Result<Finding> {
    let (scene, words) =
        (case.scene_of_call(throw, case.final_tick())?, last_words(&mut case.run, throw.tick)?);
    let summary = format!(
        "An exception had been thrown {} when the trace starts. No handler took it, so std::terminate ended the program{}. The cause lies before the trace.",
        scene.with_caller(),
        clause(", saying ", words.as_deref().map(prose::quote)),
    );
    Ok(Finding::new(BugClass::UNCAUGHT_EXCEPTION, Bearing::Symptom, summary).only_shows_at(&scene))
}
