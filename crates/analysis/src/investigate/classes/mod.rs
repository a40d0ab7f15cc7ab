//! The built-in investigators. Each file turns the results of analyses into the findings of its classes,
//! and has a row in [`BUILT_IN`]. `chunk_story`, `thread_story` and `wording` hold what several of them say.

mod assertion;
mod atomicity;
mod bad_value;
mod chunk_story;
mod data_race;
mod deadlock;
mod double_free;
mod exception;
mod failed_test;
mod format_string;
mod fortify;
mod go_panic;
mod heap_overflow;
mod invalid_free;
mod leaks;
mod lock_order;
mod missing_order;
mod mistyped;
mod plain_ending;
mod rust_panic;
mod sanitizer;
mod stack_exhaustion;
mod thread_story;
mod unset_read;
mod use_after_free;
mod use_after_return;
mod use_after_scope;
mod use_after_unmap;
mod variable_overflow;
mod wording;

use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::symbols::runtime_names::FORTIFY_FAILURE;

use super::case::Case;
use super::investigator::Investigator;
use crate::failed_tests::has_test_framework;
use crate::finding::Finding;
pub use atomicity::describe as describe_atomicity;
pub use data_race::describe as describe_race;
pub use failed_test::lead_with_failed_test;
pub use plain_ending::NO_BUG;
pub use thread_story::{name_and_origin, suspect_both};

/// An investigator that is a row of the table below.
#[derive(Clone, Copy)]
struct BuiltIn(&'static str, fn(&Case<'_>) -> bool, fn(&mut Case<'_>) -> Result<Vec<Finding>>);

/// Each one's name, the runs that it looks at, and its function. Of two findings with the same `Bearing`, the
/// one from the earlier row leads.
const BUILT_IN: &[BuiltIn] = &[
    BuiltIn("use-after-free", has_chunks, use_after_free::investigate),
    BuiltIn("double-free", has_chunks, double_free::investigate),
    BuiltIn("invalid-free", |case| !case.heap.bad_frees.is_empty(), invalid_free::investigate),
    BuiltIn("heap-buffer-overflow", has_chunks, heap_overflow::investigate),
    BuiltIn("use-after-return", |_| true, use_after_return::investigate),
    BuiltIn("use-after-scope", |_| true, use_after_scope::investigate),
    BuiltIn("use-after-unmap", use_after_unmap::applies, use_after_unmap::investigate),
    BuiltIn("format-string", |_| true, format_string::investigate),
    BuiltIn("fortify", |case| case.final_state.call_to(FORTIFY_FAILURE).is_some(), fortify::investigate),
    BuiltIn("stack-buffer-overflow", has_no_asan_report, variable_overflow::on_stack),
    BuiltIn("global-buffer-overflow", has_no_asan_report, variable_overflow::among_globals),
    BuiltIn("stack-exhaustion", |case| case.final_state.is_out_of_stack(), stack_exhaustion::investigate),
    BuiltIn("sanitizer", has_reports, sanitizer::investigate),
    BuiltIn("uninitialized-read", |_| true, unset_read::investigate),
    BuiltIn("mistyped-argument", mistyped::applies, mistyped::investigate),
    BuiltIn("bad-value", is_own_fault, bad_value::investigate),
    BuiltIn("assertion-failure", |case| case.final_state.has_failed(), assertion::investigate),
    BuiltIn("uncaught-exception", exception::applies, exception::investigate),
    BuiltIn("rust-panic", gave_up, rust_panic::investigate),
    BuiltIn("go-panic", gave_up, go_panic::investigate),
    BuiltIn("failed-test", |case| has_test_framework(case.run.symbols), failed_test::investigate),
    BuiltIn("deadlock", deadlock::applies, deadlock::investigate),
    BuiltIn("data-race", |_| true, data_race::investigate),
    BuiltIn("atomicity-violation", |_| true, atomicity::investigate),
    BuiltIn("lock-order-inversion", lock_order::applies, lock_order::investigate),
    BuiltIn("leak-sanitizer", has_reports, leaks::reported),
    BuiltIn("memory-leak", leaks::applies, leaks::investigate),
    BuiltIn("ending", |_| true, plain_ending::investigate),
];

pub fn built_in() -> Vec<Arc<dyn Investigator>> {
    BUILT_IN.iter().map(|&row| Arc::new(row) as _).collect()
}

impl Investigator for BuiltIn {
    fn name(&self) -> &str {
        self.0
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        self.1(case)
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        self.2(case)
    }
}

fn has_chunks(case: &Case<'_>) -> bool {
    !case.heap.records().is_empty()
}

fn has_reports(case: &Case<'_>) -> bool {
    !case.sanitizer.reports.is_empty()
}

fn has_no_asan_report(case: &Case<'_>) -> bool {
    !case.sanitizer.was_stopped_by_asan()
}

/// Whether the fault is outside an allocator. One inside it comes from earlier damage to the heap.
fn is_own_fault(case: &Case<'_>) -> bool {
    case.final_state.fault.is_some() && !case.final_state.is_in_allocator
}

fn gave_up(case: &Case<'_>) -> bool {
    case.final_state.has_failed() && case.final_state.fault.is_none()
}
