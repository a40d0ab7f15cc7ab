//! The tests that failed, as a test program's framework saw them.

use raconteur_core::Result;

use crate::failed_tests::{FailedTest, failed_tests};
use crate::investigate::case::{Analysis, Case};

/// The tests that failed in a test program, in time order.
pub struct FailedTests(pub Vec<FailedTest>);

impl Analysis for FailedTests {
    fn compute(case: &mut Case<'_>) -> Result<FailedTests> {
        failed_tests(&mut case.run).map(FailedTests)
    }
}
