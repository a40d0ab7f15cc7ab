//! An access that ran out of a global.

use raconteur_core::Result;
use raconteur_core::model::BugClass;

use super::out_of_variable::add_excursions;
use super::stack_overflow::describe_overrun;
use crate::investigate::{Case, Finding, Investigator};

pub struct GlobalOverflow;

impl Investigator for GlobalOverflow {
    fn name(&self) -> &str {
        "global-buffer-overflow"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.was_stopped_by_asan()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let overrun = if case.finale.is_crash() { case.fatal_overrun(false)? } else { None };
        let bug = BugClass::GLOBAL_BUFFER_OVERFLOW;
        let fatal = overrun.map(|overrun| describe_overrun(case, &overrun, bug.clone())).transpose()?;
        add_excursions(case, &bug, fatal.into_iter().collect())
    }
}
