//! A Rust panic behind a failed run, also when a `join` caught it. Those of tests are in `failed_test`.

use raconteur_core::model::{BugClass, Moment};
use raconteur_core::symbols::runtime_names::{PANIC_HANDLER, START_UNWINDING};
use raconteur_core::trace::Channel;
use raconteur_core::{Result, prose};

use super::wording::clause;
use crate::executions::entries;
use crate::failed_tests::has_test_framework;
use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::FailedTests;
use crate::investigate::case::Case;
use crate::panics::{PanicText, first_of_chain, is_told_by, panics};
use crate::printed::printed;

/// What `main` exits with after a panic.
const PANIC_STATUS: i32 = 101;
const MAX_PANICS: usize = 32;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let state = case.final_state.clone();
    let all = panics(&mut case.run, state.tick)?;
    let panics = &all[all.len().saturating_sub(MAX_PANICS)..];
    let Some((first, last)) = panics.first().zip(panics.last()) else {
        return Ok(Vec::from_iter(begun_before_start(case)?));
    };
    // An abort is a panic's doing only if it comes from the handling of one.
    let is_in_hook = state.calls.iter().any(|call| call.tick + 1 == last.tick);

    let is_open = is_in_hook || state.call_to(PANIC_HANDLER).is_some();
    if !is_open && (state.signal.is_some() || !case.analysis::<FailedTests>()?.0.is_empty()) {
        return Ok(vec![]);
    }
    let printed = printed(&mut case.run, Channel::Stderr, first.tick)?;
    // The hook has said all when the unwinding starts.
    let unwinder = case.entries_of(START_UNWINDING);
    let unwinds = entries(&mut case.run, &unwinder, first.tick..state.tick)?;
    let mut told = Vec::new();
    for panic in panics {
        let unwind = unwinds.iter().find(|unwind| unwind.thread == panic.thread && unwind.tick > panic.tick);
        let mut own = None;
        let unwound = unwind.map_or(state.tick, |unwind| unwind.tick);
        for text in PanicText::all_in(&printed.during(panic.tick..unwound)) {
            if own.is_none() && is_told_by(&mut case.run, panic, &text)? {
                own = Some(text);
            }
        }
        told.push((panic, own));
    }
    let mut index = first_of_chain(&mut case.run, panics, panics.len() - 1)?;
    let is_own =
        |(_, text): &(_, Option<PanicText>)| !text.as_ref().is_some_and(PanicText::passes_another_on);
    if let Some(own) = told[..=index].iter().rposition(is_own).filter(|&own| own != index) {
        index = first_of_chain(&mut case.run, panics, own)?;
    }
    let (panic, text) = &told[index];
    let sequel = (panic.tick != last.tick).then(|| case.user_scene(last.tick)).transpose()?;
    let sequel = sequel.map(|later| format!(" Another panic followed, {later}.")).unwrap_or_default();
    let (mut scene, message) = (case.user_scene(panic.tick)?, text.as_ref().map(|text| &text.message));
    text.iter().for_each(|text| scene.correct_line(&text.file, text.place.0));
    let saying = clause(": ", message.map(|message| prose::quote_lines(message)));
    let summary =
        format!("The program panicked {}{saying}.{sequel} It then {}.", scene.with_caller(), case.ending());
    let doubt = match case.exit_status() {
        _ if is_open => None,
        Some(PANIC_STATUS) if !has_test_framework(case.run.symbols) => None,
        Some(PANIC_STATUS) => {
            Some("The harness's list of failures could not be read, so a test may have expected this panic.")
        }
        _ => Some("The panic was caught, and that it made the run fail is inferred from the status."),
    };
    let count = prose::count(all.len() as u64, "panic");
    let told = format!("Replayed the run and saw {count}; the one that failed it began {scene}.");
    let finding = Finding::new(BugClass::RUST_PANIC, Bearing::Symptom, summary)
        .blame(&scene, "The panic that fails the run begins here.")
        .evidence("message", message)
        .evidence("panics", all.len())
        .tell(scene.tick, told)
        .likely_if(doubt);
    Ok(vec![finding])
}

/// A panic that is being handled when the trace starts, in a run that then failed as one does.
fn begun_before_start(case: &mut Case<'_>) -> Result<Option<Finding>> {
    let (history, symbols) = (case.run.history, case.run.symbols);
    let ends_so =
        case.exit_status() == Some(PANIC_STATUS) || case.final_state.call_to(PANIC_HANDLER).is_some();
    let Some(tick) = history.late_start().filter(|_| ends_so) else { return Ok(None) };
    for life in history.threads.iter().filter(|life| history.life_of(life.id).contains(&tick)) {
        let at = Moment { tick, thread: life.id };
        let calls = case.run.followed_stack_of(at)?.calls;
        if calls
            .iter()
            .filter_map(|it| symbols.callee(it.site, it.target, tick))
            .any(|it| PANIC_HANDLER.has(&it))
        {
            let scene = case.scene_of_thread(at)?;
            let summary = format!(
                "The program was panicking {} when the trace starts. It then {}.",
                scene.with_caller(),
                case.ending()
            );
            let finding = Finding::new(BugClass::RUST_PANIC, Bearing::Symptom, summary).only_shows_at(&scene);
            return Ok(Some(finding.likely(
                "That this panic failed the run is inferred, and its cause lies before the trace.",
            )));
        }
    }
    Ok(None)
}
