//! The names of the checks in a report's `coverage`, and the limits that can leave one incomplete.

use std::time::Duration;

use raconteur_core::model::{Coverage, Progress};

use crate::Run;

/// Accesses to the heap, judged by their addresses.
pub(crate) const HEAP: &str = "heap";
/// The same, judged by the chunks that their pointers came from.
pub(crate) const POINTERS: &str = "pointers";
/// Accesses to variables on the stack and to globals.
pub(crate) const STACK: &str = "stack";
/// Uses of bytes that were never set.
pub(crate) const DEFINEDNESS: &str = "definedness";
/// Accesses by several threads to the same memory.
pub(crate) const RACES: &str = "races";
/// The search for what the failure depended on.
pub(crate) const SLICE: &str = "slice";
/// The recording itself.
pub const RUN: &str = "run";

pub const TO_CHECK_ALL: &str = "--check-whole-run lifts that limit";

/// What the checks of one process may spend.
pub(crate) struct Limits {
    /// Nothing is left out for the sake of time.
    pub is_whole_run: bool,
    /// The time that each may take.
    pub time: Option<Duration>,
    pub progress: Progress,
}

impl Limits {
    pub fn new(run: &Run<'_>, is_whole_run: bool, progress: Progress) -> Limits {
        let time = (!is_whole_run).then_some(run.costs().time_for_analysis);
        Limits { is_whole_run, time, progress }
    }

    /// The limit on a kind of work, unless the whole run is to be checked.
    pub fn at_most(&self, limit: usize) -> usize {
        if self.is_whole_run { usize::MAX } else { limit }
    }
}

/// For a run whose accesses were not judged at all.
pub(crate) fn unchecked_memory(why: &str) -> [Coverage; 4] {
    [HEAP, POINTERS, STACK, DEFINEDNESS].map(|check| Coverage::skipped(check, why))
}
