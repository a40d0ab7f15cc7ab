//! What a sanitizer reported, where the heap's log has nothing to add.

use raconteur_core::model::{Basis, BugClass};
use raconteur_core::{Result, prose};

use super::chunk_story::Allocation;
use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::HeapErrors;
use crate::investigate::case::{Case, SanitizerReport};
use crate::logs::StackRole;
use crate::runtimes::has_sanitized_heap;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    // A signal has an investigator of its own.
    let signalled = case.final_state.signal.map(|_| case.final_tick());
    let is_own = |report: &&SanitizerReport| signalled.is_none_or(|tick| report.tick <= tick);
    // So have a leak, and an access that the heap's log can tell the story of.
    let found = has_sanitized_heap(case.run.symbols).then(|| case.analysis::<HeapErrors>()).transpose()?;
    let errors = found.iter().flat_map(|found| &found.errors);
    let told: Vec<_> = errors.map(|error| error.violation.first.tick).collect();
    let is_untold = |report: &&SanitizerReport| !report.is_leak() && !told.contains(&report.tick);
    let output = case.sanitizer.clone();
    output.reports.iter().filter(is_own).filter(is_untold).map(|report| describe(case, report)).collect()
}

fn describe(case: &mut Case<'_>, placed: &SanitizerReport) -> Result<Finding> {
    let SanitizerReport { tick, printed: report } = placed;
    let (bug, sanitizer, severity) = (report.class(), report.reporter, report.severity());
    let scene = case.user_scene(*tick)?;
    let (complaint, place, ending) = (prose::quote(report.complaint()), scene.with_caller(), case.ending());
    let summary = format!("{sanitizer} reported {complaint} {place}. The program then {ending}.");
    let bearing = if placed.is_fatal(&mut case.run)? { Bearing::Symptom } else { Bearing::Aside(scene.tick) };
    let mut keys = report.site_roles().filter(|(_, role)| *role == StackRole::Event).map(|(key, _)| key);
    let why = format!("{sanitizer} objects to what is done here.");
    let told = format!("Went to the moment at which {sanitizer} wrote its report: the program was {scene}.");
    let doubt =
        "The threads did not meet in this run, so the deadlock is inferred from the order of their locks.";
    let finding = Finding::new(bug.clone(), bearing, summary)
        .root_cause(keys.next().unwrap_or(bug.failure_key()), &scene, why)
        .basis(basis_of(&bug))
        .likely_if((bug == BugClass::LOCK_ORDER_INVERSION).then_some(doubt))
        .severity(severity.level, severity.why)
        .evidence("sanitizer", sanitizer.to_string())
        .evidence("message", report.complaint())
        .evidence("access", report.access_kind())
        .evidence("access_size", report.access.map(|range| range.len()))
        .evidence("buffer", report.variable.as_ref().filter(|_| bug.is_overflow()))
        .evidence("corrupted_function", owner_of_frame(case, placed).filter(|_| bug.is_overflow()))
        .tell(scene.tick, told);
    let finding = keys.fold(finding, |finding, key| finding.site(key, &scene));
    let chunk = report.access.and_then(|range| case.heap.owner_of(range.start, *tick));
    Ok(match chunk.filter(|_| bug == BugClass::DATA_RACE) {
        Some(chunk) => Allocation::of(case, chunk)?.attach(finding),
        None => finding,
    })
}

/// AddressSanitizer names the function whose frame holds an address by a stack of one entry.
fn owner_of_frame(case: &Case<'_>, report: &SanitizerReport) -> Option<String> {
    let stack = report.printed.stack(StackRole::Other).filter(|stack| stack.frames.len() == 1)?;
    case.run
        .symbols
        .frames(stack.frames[0].address, report.tick)
        .pop()
        .filter(|frame| frame.is_user)?
        .function
}

/// A sanitizer sees the wrong access. It does not see who made the index, the pointer or the unset value.
fn basis_of(bug: &BugClass) -> Basis {
    let is_only_use = [
        BugClass::UNINITIALIZED_READ,
        BugClass::NULL_DEREFERENCE,
        BugClass::WILD_POINTER,
        BugClass::DIVIDE_BY_ZERO,
        BugClass::USE_AFTER_FREE,
        BugClass::USE_AFTER_RETURN,
    ];
    if is_only_use.contains(bug) { Basis::Symptom } else { Basis::Suspected }
}
