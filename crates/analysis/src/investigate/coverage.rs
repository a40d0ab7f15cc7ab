//! Keeps account of what each check saw, so that a report never passes a run that was not looked at.

use std::ops::Range;
use std::time::Duration;

use raconteur_core::model::{Coverage, Progress, Tick};
use raconteur_core::prose;
use raconteur_core::trace::{CutReason, Ending, is_installed};

use super::classes::StackExhaustion;
use super::{Case, Investigator};
use crate::Run;
use crate::heap::{CheckScope, MemoryCheck};

/// Accesses to the heap, judged by their addresses.
pub const HEAP: &str = "heap";
/// The same, judged by the chunks that their pointers came from.
pub const POINTERS: &str = "pointers";
/// Accesses to variables on the stack and to globals.
pub const STACK: &str = "stack";
/// The recording itself.
pub const RUN: &str = "run";

pub const TO_CHECK_ALL: &str = "--check-whole-run lifts that limit";

/// A check may take this long, and a second more for each [`TICKS_PER_SECOND`] of the run.
const BASE_TIME: Duration = Duration::from_secs(120);
const TICKS_PER_SECOND: u64 = 10_000_000;
const TIME_ON_RR: Duration = Duration::from_secs(300);

/// What the checks of one process may spend, and what they have seen.
pub struct Checks {
    /// Nothing is left out for the sake of time.
    pub is_whole_run: bool,
    /// The time that each may take.
    pub time: Option<Duration>,
    pub progress: Progress,
    /// The names of the investigators that failed.
    pub unfinished: Vec<String>,
    pub coverage: Vec<Coverage>,
}

impl Checks {
    pub fn new(run: &Run<'_>, is_whole_run: bool, progress: Progress) -> Checks {
        let time = match run.sees_everything() {
            true => BASE_TIME + Duration::from_secs(run.end().0 / TICKS_PER_SECOND),
            false => TIME_ON_RR,
        };
        let time = (!is_whole_run).then_some(time);
        Checks { is_whole_run, time, progress, unfinished: Vec::new(), coverage: Vec::new() }
    }

    /// Of two entries for one check, the first that is incomplete stands.
    pub fn note(&mut self, entry: Coverage) {
        match self.coverage.iter_mut().find(|known| known.check == entry.check) {
            Some(known) if known.complete => *known = entry,
            Some(_) => {}
            None => self.coverage.push(entry),
        }
    }

    /// The limit on a kind of work, unless the whole run is to be checked.
    pub fn at_most(&self, limit: usize) -> usize {
        if self.is_whole_run { usize::MAX } else { limit }
    }

    /// The reasons for which checks are incomplete, each once.
    pub fn gaps(&self) -> Vec<&str> {
        let mut gaps = Vec::new();
        for why in self.coverage.iter().filter_map(|entry| entry.why.as_deref()) {
            if !gaps.contains(&why) {
                gaps.push(why);
            }
        }
        gaps
    }
}

/// For a run whose accesses were not judged at all.
pub fn unchecked_memory(why: &str) -> [Coverage; 3] {
    [HEAP, POINTERS, STACK].map(|check| Coverage::skipped(check, why))
}

impl Case<'_> {
    pub(super) fn scope(&self) -> CheckScope {
        let has_hung = self.run.history.ending == Ending::CutShort(CutReason::Timeout);
        match self.checks.is_whole_run {
            true => CheckScope::WholeRun,
            // A recursion without end explains itself, and may have taken billions of ticks.
            false if StackExhaustion.matches(self) => CheckScope::Minimal,
            false if self.finale.is_crash() || has_hung => CheckScope::Tail,
            false => CheckScope::HeadAndTail,
        }
    }

    /// Notes that `check` saw the whole run, but did not look into all that it saw.
    pub(super) fn note_shortfall(&mut self, check: &str, why: String) {
        self.checks.note(Coverage::partial(check, Tick::ZERO..self.finale.tick, why));
    }

    pub(super) fn note_memory_check(&mut self, check: &MemoryCheck) {
        if self.heap.is_narrowed {
            let why = match self.run.progress.is_wrapping_up() {
                true => "The report was stopped early, before memory was checked.",
                false => {
                    "Memory was not checked, since rr cannot follow so many allocations; the built-in recorder can."
                }
            };
            return unchecked_memory(why).into_iter().for_each(|entry| self.checks.note(entry));
        }
        let (end, symbols) = (self.finale.tick, self.run.symbols);
        let head = Tick::ZERO..check.followed_until;
        let length = |ticks: &Range<Tick>| ticks.end.since(ticks.start);
        let followed = check.tail.clone().filter(|tail| length(tail) >= length(&head)).unwrap_or(head);
        let why = self.why_partial(check);
        for (name, seen) in [(HEAP, check.judged.clone()), (POINTERS, followed.clone())] {
            let is_whole = seen == (Tick::ZERO..end) && check.failure.is_none();
            self.checks.note(if is_whole {
                Coverage::whole(name, end)
            } else {
                Coverage::partial(name, seen, &why)
            });
        }
        if self.heap.allocators.iter().next().is_none() && symbols.user_functions().is_empty() {
            let why =
                "The heap was not checked, since the program has no symbols by which to find its allocator.";
            [HEAP, POINTERS].into_iter().for_each(|name| self.checks.note(Coverage::skipped(name, why)));
        }
        // Nobody expects the variables of a shell or of the system's Python to be known.
        let unknown = symbols.unknown_variables().into_iter().find(|unknown| !is_installed(&unknown.module));
        self.checks.note(match unknown {
            _ if !self.run.sees_everything() => Coverage::skipped(
                STACK,
                "On rr the stack and the globals are not checked; the built-in recorder checks them.",
            ),
            Some(unknown) => Coverage::partial(STACK, followed, unknown.to_string()),
            None if followed == (Tick::ZERO..end) && check.failure.is_none() => Coverage::whole(STACK, end),
            None => Coverage::partial(STACK, followed, why),
        });
    }

    pub(super) fn why_partial(&self, check: &MemoryCheck) -> String {
        let resumed = check.tail.as_ref().map_or(self.finale.tick, |tail| tail.start);
        let [stopped, from, to] =
            [check.judged.end, check.followed_until, resumed].map(|tick| prose::number(tick.0));
        match &check.failure {
            Some(failure) => format!("The memory check ended at tick {stopped}, since {failure}."),
            None if check.judged.start > Tick::ZERO => {
                format!("Memory was checked only from tick {to}; {TO_CHECK_ALL}.")
            }
            None if self.run.sees_everything() => {
                format!("Pointers were not followed from tick {from} to tick {to}; {TO_CHECK_ALL}.")
            }
            None => format!(
                "On rr the heap is checked only near the end, here from tick {to}, and not in long loops; the built-in recorder checks all of it."
            ),
        }
    }

    /// Notes whether the recording holds all that the program would have done.
    pub(super) fn note_recording(&mut self) {
        let why = match &self.run.history.ending {
            Ending::CutShort(CutReason::SizeLimit | CutReason::Unsupported(_) | CutReason::RecorderLost) => {
                "The recording ends before the program would have."
            }
            Ending::Killed(info) if info.signal.0 == libc::SIGKILL => {
                "The program was killed before it was done, as the kernel kills one that takes too much memory."
            }
            _ => return,
        };
        self.note_shortfall(RUN, why.into());
    }
}
