//! Phrases that the stories of several classes share.

use std::fmt::Display;

use raconteur_core::model::Tick;
use raconteur_core::prose;

use crate::heap::MemoryAccess;
use crate::investigate::case::Case;

/// A sentence that ends the story of a mistake made at `tick`.
pub fn aftermath(case: &Case<'_>, tick: Tick, explains_ending: bool) -> String {
    let (ending, state) = (case.ending(), &case.final_state);
    match (explains_ending, state.signal, case.sanitizer.reports.first()) {
        (true, None, Some(report)) => {
            format!("{} stopped the program there.", report.printed.reporter)
        }
        (true, Some(info), _) if tick == state.tick => {
            format!("That access crashed the program with {}.", info.signal)
        }
        (true, ..) => {
            let delay = prose::count(state.tick.since(tick), "tick");
            let said = clause(", saying ", state.allocator_words.as_deref().map(prose::quote));
            format!("As a result, {delay} later the program {ending}{said}.")
        }
        (false, ..) if state.is_crash() => "No link from this to the crash was found.".into(),
        (false, ..) => format!("Nothing caught it, and the program {ending}."),
    }
}

/// A part of a sentence that is left out if there is nothing to follow its `opening`.
pub fn clause(opening: &str, rest: Option<impl Display>) -> String {
    rest.map(|rest| format!("{opening}{rest}")).unwrap_or_default()
}

/// `read` or `written`.
pub fn participle(access: &MemoryAccess) -> &'static str {
    if access.writes { "written" } else { "read" }
}

pub fn noun(access: &MemoryAccess) -> &'static str {
    if access.writes { "write" } else { "read" }
}
