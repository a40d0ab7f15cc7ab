//! The built-in investigators, one to a file. Each turns the results of analyses into the findings of its
//! classes. `chunk_story` and `wording` hold what several of them say.

mod assertion;
mod bad_value;
mod chunk_story;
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
mod mistyped;
mod plain_ending;
mod reported_leaks;
mod rust_panic;
mod sanitizer;
mod stack_exhaustion;
mod use_after_free;
mod use_after_return;
mod use_after_unmap;
mod variable_overflow;
mod wording;

use std::sync::Arc;

use raconteur_core::model::BugClass;

use super::investigator::Investigator;
pub use failed_test::lead_with_failed_test;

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
        Arc::new(variable_overflow::VariableOverflow(BugClass::STACK_BUFFER_OVERFLOW)),
        Arc::new(variable_overflow::VariableOverflow(BugClass::GLOBAL_BUFFER_OVERFLOW)),
        Arc::new(stack_exhaustion::StackExhaustion),
        Arc::new(sanitizer::Sanitizer),
        Arc::new(mistyped::Mistyped),
        Arc::new(bad_value::BadValue),
        Arc::new(assertion::Assertion),
        Arc::new(exception::UncaughtException),
        Arc::new(rust_panic::RustPanic),
        Arc::new(go_panic::GoPanic),
        Arc::new(failed_test::TestFailure),
        Arc::new(deadlock::Deadlock),
        Arc::new(reported_leaks::LeakSanitizer),
        Arc::new(leaks::Leaks),
        Arc::new(plain_ending::PlainEnding),
    ]
}
