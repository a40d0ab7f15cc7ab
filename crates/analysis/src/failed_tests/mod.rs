//! The tests that failed in a test program, each at the check that failed it.
//!
//! A framework goes on after a failure and only exits with a status at the end, so the ending says
//! nothing. Nor is every failed check a failure: a test may expect it. So each framework is asked at
//! the place where it counts a failure, one to a file.

mod catch2;
mod doctest;
mod failure;
mod gtest;
mod libtest;
mod strings;

use raconteur_core::Result;
use raconteur_core::symbols::Symbols;

use crate::Run;
pub use failure::{FailedTest, FailureKind};

/// Whether a process has a framework, and if so which of its tests failed.
type Framework = (fn(&Symbols) -> bool, fn(&mut Run<'_>) -> Result<Vec<FailedTest>>);

const FRAMEWORKS: [Framework; 4] = [
    (gtest::is_in, gtest::failures),
    (catch2::is_in, catch2::failures),
    (doctest::is_in, doctest::failures),
    (libtest::is_in, libtest::failures),
];

pub fn has_test_framework(symbols: &Symbols) -> bool {
    FRAMEWORKS.iter().any(|(is_in, _)| is_in(symbols))
}

/// In the order in which the framework lists them.
pub fn failed_tests(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    let (symbols, mut failed) = (run.symbols, Vec::new());
    for (_, failures) in FRAMEWORKS.iter().filter(|(is_in, _)| is_in(symbols)) {
        failed.extend(failures(run)?);
    }
    Ok(failed)
}
