//! How the recorded run failed, so that an [experiment](super::experiments) can be held against it.

use raconteur_core::model::{BugClass, GuestAddr, Signal, Tick};
use raconteur_core::symbols::runtime_names::ASAN_ON_ERROR;
use raconteur_core::timeline::{Change, ExperimentEnding};
use raconteur_core::trace::crashed;

use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;

/// The failures that a program raises itself.
pub const RAISED: [BugClass; 4] =
    [BugClass::ASSERTION_FAILURE, BugClass::UNCAUGHT_EXCEPTION, BugClass::RUST_PANIC, BugClass::ABORT];

pub struct Failure {
    /// How a run with no change may end.
    endings: Vec<ExperimentEnding>,
    /// By this tick it had failed. `None` for a hang.
    pub tick: Option<Tick>,
    /// The program chose to give up, as an assertion or a sanitizer does.
    pub is_raised: bool,
    /// They end a run as soon as it is known to fail. Printing a sanitizer's report takes longer than most runs.
    pub traps: Vec<(GuestAddr, Change)>,
}

impl Failure {
    /// `None` if the way in which the run ended does not show `finding`, and so cannot tell a good run from a bad one.
    pub fn of(case: &Case<'_>, finding: &Finding) -> Option<Failure> {
        use ExperimentEnding::*;
        if finding.bug == BugClass::HANG {
            return Some(Failure {
                endings: vec![Runaway, Deadlocked],
                tick: None,
                is_raised: false,
                traps: Vec::new(),
            });
        }
        let (state, sanitizer) = (&case.final_state, &case.sanitizer);
        let status = state.exit_status.filter(|&status| status != 0);
        let is_aside = matches!(finding.bearing, Bearing::Aside(_)) && finding.test_started.is_none();
        if is_aside || !(crashed(&case.run.history.ending) || status.is_some()) {
            return None;
        }
        let report = sanitizer.reports.first().filter(|_| sanitizer.was_stopped_by_asan());
        let hooks = report.into_iter().flat_map(|_| case.run.symbols.lookup_linkage_name(ASAN_ON_ERROR));
        let traps = Vec::from_iter(hooks.map(|hook| (hook.range.start, Change::Trap)));
        let trapped = traps.first().map(|_| Signal(libc::SIGTRAP));
        let signals = state.signal.map(|info| info.signal).into_iter().chain(trapped);
        Some(Failure {
            endings: signals.map(Killed).chain(status.map(Exited)).collect(),
            tick: Some(trapped.and(report).map_or(case.run.end(), |report| report.tick)),
            is_raised: RAISED.contains(&finding.bug) || !sanitizer.reports.is_empty(),
            traps,
        })
    }

    pub fn recurs(&self, ending: &ExperimentEnding) -> bool {
        self.endings.contains(ending)
    }
}
