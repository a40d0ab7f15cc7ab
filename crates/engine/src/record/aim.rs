//! Where a guided recording is to preempt threads, and what it did there.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use raconteur_core::model::ThreadId;

use crate::layout::Slot;

/// Pairs of instructions at which two threads are to be brought together. `guided` has the method.
#[derive(Clone, Debug)]
pub struct Aim {
    /// At most [`Aim::MOST_PAIRS`].
    pub pairs: Vec<StopPair>,
    /// The length of a run in which no thread is held. It is the measure for how long one may be.
    pub usual: RunLength,
}

impl Aim {
    /// Each has two stops, and each stop has an end.
    pub const MOST_PAIRS: usize = Slot::COUNTDOWNS / 4;

    /// The longest that a thread is held. It outlasts any sleep of a usual run.
    pub(super) fn longest_hold(&self) -> RunLength {
        /// Some milliseconds, or 256 rounds of a loop that yields.
        const LEAST_WORK: u64 = 1 << 22;
        let RunLength { work, time } = self.usual;
        RunLength { work: work.saturating_mul(2).max(LEAST_WORK), time: time * 3 / 2 }
    }

    /// No thread is held once the run is this old.
    pub(super) fn last_hold(&self) -> Duration {
        self.usual.time * 4 + Duration::from_millis(500)
    }

    /// How much longer than usual the run may take.
    pub fn longest_delay(&self) -> Duration {
        self.last_hold() + self.longest_hold().time
    }
}

/// Two places whose order may matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StopPair {
    /// When two threads have met, the one at the second goes first more often than not.
    pub stops: [StopPoint; 2],
    /// It always does.
    pub is_one_way: bool,
    pub meeting: Meeting,
}

/// When a thread that comes to one stop of a pair meets one that is held at the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    Always,
    /// If they are about to access the same memory, or that is not known.
    AtSameMemory,
    /// Both stay held until the other threads stall, so that more than two can take part.
    Never,
}

impl StopPair {
    pub fn has_same_places(&self, other: &StopPair) -> bool {
        let [[a, b], theirs] = [self, other].map(|pair| pair.stops.each_ref().map(|stop| &stop.place));
        theirs == [a, b] || theirs == [b, a]
    }
}

/// An instruction before which a thread may be held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StopPoint {
    pub place: CodePlace,
    /// Where the thread has done what matters: after the access, the call or the critical section.
    pub end: CodePlace,
    /// The first of its hits, counted from 1 over all threads, at which one is held.
    pub first_hit: u64,
    /// What to call it: `queue.c:41`.
    pub site: String,
}

/// An instruction, in terms that hold in every run, as an address does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodePlace {
    /// The name of a trace's copy of its file, which is the hash of the contents.
    pub file: OsString,
    pub offset: u64,
}

/// How long a run was, or a part of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunLength {
    /// Ticks, with a charge for each syscall and each `pause`.
    pub work: u64,
    pub time: Duration,
}

/// One time that a thread was held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldThread {
    pub thread: ThreadId,
    pub site: String,
    /// The thread that it met, and the site from which that one went first.
    pub overtaken_by: Option<(ThreadId, String)>,
    /// That thread was held in its turn, soon after.
    pub is_swapped: bool,
}

impl fmt::Display for HeldThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held thread {} before {} ", self.thread, self.site)?;
        match &self.overtaken_by {
            Some((thread, site)) => write!(f, "until thread {thread} had passed {site}")?,
            None => f.write_str("while the others ran")?,
        }
        f.write_str(if self.is_swapped { ", and then held that one" } else { "" })
    }
}
