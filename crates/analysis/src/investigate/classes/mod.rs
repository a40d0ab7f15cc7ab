//! The built-in investigators, one to a file.

mod assertion;
mod bad_value;
mod conversions;
mod deadlock;
mod double_free;
mod exception;
mod failed_test;
mod format_string;
mod fortify;
mod global_overflow;
mod go_panic;
mod heap_overflow;
mod invalid_free;
mod leaks;
mod mistyped;
mod out_of_variable;
mod plain_ending;
mod reported_leaks;
mod rust_panic;
mod sanitizer;
mod smashed_slots;
mod stack_exhaustion;
mod stack_overflow;
mod supply;
mod use_after_free;
mod use_after_return;
mod use_after_unmap;

use std::sync::Arc;

use super::Investigator;
pub use failed_test::lead_with_failed_test;
pub use stack_exhaustion::StackExhaustion;

/// Of two findings with the same bearing, the one from earlier in this list leads.
pub fn built_in() -> Vec<Arc<dyn Investigator>> {
    vec![
        Arc::new(use_after_free::UseAfterFree),
        Arc::new(double_free::DoubleFree),
        Arc::new(invalid_free::InvalidFree),
        Arc::new(heap_overflow::HeapOverflow),
        Arc::new(use_after_return::UseAfterReturn),
        Arc::new(use_after_unmap::UseAfterUnmap),
        Arc::new(format_string::FormatString),
        Arc::new(fortify::Fortify),
        Arc::new(stack_overflow::StackOverflow),
        Arc::new(global_overflow::GlobalOverflow),
        Arc::new(StackExhaustion),
        Arc::new(sanitizer::Sanitizer),
        Arc::new(mistyped::Mistyped),
        Arc::new(bad_value::BadValue),
        Arc::new(assertion::Assertion),
        Arc::new(exception::UncaughtException),
        Arc::new(rust_panic::RustPanic),
        Arc::new(go_panic::GoPanic),
        Arc::new(failed_test::FailedTests),
        Arc::new(deadlock::Deadlock),
        Arc::new(reported_leaks::ReportedLeaks),
        Arc::new(leaks::Leaks),
        Arc::new(plain_ending::PlainEnding),
    ]
}
