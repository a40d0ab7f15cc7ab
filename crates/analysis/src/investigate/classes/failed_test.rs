//! The tests that failed in a test program.

use raconteur_core::model::{Basis, BugClass};
use raconteur_core::symbols::runtime_names::MAIN;
use raconteur_core::{Result, prose};

use super::wording::clause;
use crate::failed_tests::{FailedTest, FailureKind};
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::analyses::FailedTests;
use crate::investigate::case::Case;

/// The mistakes that can give a check a wrong value with no crash.
const MEMORY_MISTAKES: [BugClass; 7] = [
    BugClass::USE_AFTER_FREE,
    BugClass::USE_AFTER_RETURN,
    BugClass::DOUBLE_FREE,
    BugClass::HEAP_BUFFER_OVERFLOW,
    BugClass::STACK_BUFFER_OVERFLOW,
    BugClass::GLOBAL_BUFFER_OVERFLOW,
    BugClass::UNINITIALIZED_READ,
];

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    case.analysis::<FailedTests>()?.0.iter().map(|test| describe(case, test)).collect()
}

fn describe(case: &mut Case<'_>, test: &FailedTest) -> Result<Finding> {
    let scene = case.user_scene(test.tick)?;
    let named = |name: &String| format!("The test {}", prose::quote(name));
    let unnamed = match case.run.history.starts_late {
        true => "A check in no test that began in the trace",
        false => "A check outside any test",
    };
    let subject = test.name.as_ref().map_or(unnamed.into(), named);
    let (bug, event, why) = match test.how {
        FailureKind::Check => (BugClass::ASSERTION_FAILURE, "failed", "This check does not hold."),
        FailureKind::Exception => (
            BugClass::UNCAUGHT_EXCEPTION,
            "failed on an exception that was thrown",
            "The test does not expect the exception that is thrown here.",
        ),
        FailureKind::Panic => {
            (BugClass::RUST_PANIC, "panicked", "The panic that fails the test begins here.")
        }
        FailureKind::Result => (
            BugClass::ASSERTION_FAILURE,
            "failed by returning",
            "The test returns from here, and that fails it.",
        ),
    };
    let message = Some(&test.message).filter(|message| !message.is_empty());
    let saying = clause(": ", message.map(|message| prose::quote_lines(message)));
    let place = if is_in_tests_body(&scene) { format!("at {}", scene.site()) } else { scene.with_caller() };
    let told =
        format!("Replayed the run and watched its test framework: the first test to fail did so {scene}.");
    let summary = format!("{subject} {event} {place}{saying}.");
    let finding = Finding::new(bug, Bearing::Aside(scene.tick), summary)
        .blame(&scene, why)
        .basis(Basis::Symptom)
        .evidence("test", &test.name)
        .evidence("message", message)
        .tell(scene.tick, told);
    // A framework can be told to trap or abort at the first failure.
    let is_fatal = case.final_state.signal.is_some()
        && case.final_state.calls.iter().any(|call| call.tick == scene.tick);
    let bearing = if is_fatal { Bearing::Symptom } else { finding.bearing };
    Ok(Finding { bearing, test_started: Some(test.started), ..finding })
}

/// The body's own name is one that a macro made up. Only `main`, or Rust's closure around it, calls it.
fn is_in_tests_body(scene: &Scene) -> bool {
    let caller = scene.caller().and_then(|caller| caller.function.as_deref());
    caller.is_none_or(|caller| {
        caller == MAIN || caller.split("::{").next() == scene.frame().function.as_deref()
    })
}

/// Lets the first failed test lead, unless something worse ended the run. If that test made a mistake with
/// memory before its check, the mistake leads, and the check is told beside it.
pub fn lead_with_failed_test(findings: &mut [Finding]) {
    let Some(first) = findings.iter().position(|finding| finding.test_started.is_some()) else { return };
    // LeakSanitizer speaks only after the tests have failed the run.
    for leak in findings.iter_mut().filter(|finding| finding.bug == BugClass::MEMORY_LEAK) {
        leak.bearing = Bearing::Remark;
    }
    let (Some(started), Bearing::Aside(failed)) = (findings[first].test_started, findings[first].bearing)
    else {
        return;
    };
    if findings.iter().any(|finding| finding.bearing <= Bearing::Symptom) {
        return;
    }
    let test = findings[first].clone();
    let is_in_test = |finding: &&mut Finding| {
        MEMORY_MISTAKES.contains(&finding.bug)
            && finding.last_scene().is_some_and(|scene| {
                (started..=failed).contains(&scene.tick) && scene.thread == test.sites[0].1.thread
            })
    };
    match findings.iter_mut().filter(is_in_test).min_by_key(|finding| finding.bearing) {
        Some(mistake) => {
            mistake.bearing = Bearing::Symptom;
            mistake.summary =
                format!("{} That was in a test which then failed. {}", mistake.summary, test.summary);
            mistake.evidence.extend(test.evidence);
        }
        None => findings[first].bearing = Bearing::Symptom,
    }
}
