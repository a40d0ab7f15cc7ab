//! Who holds a lock and who waits for one, as far as the timeline shows it.

use raconteur_core::model::{ThreadId, Tick};
use raconteur_session::{LockLane, LockSpan, LockState, TickRange};

#[derive(Debug, Default)]
pub struct LockView {
    /// Those of the window, or of the one before it until they come.
    pub lanes: Vec<LockLane>,
    /// The holds and waits at one tick, oldest first.
    pub at: (Tick, Vec<LockSpan>),
}

impl LockView {
    /// The most that `thread` has to do with a lock in `slice`: a wait counts more than a hold.
    pub fn state_in(&self, thread: ThreadId, slice: TickRange) -> Option<LockState> {
        let lane = self.lanes.iter().find(|lane| lane.thread == thread)?;
        *lane.states.over(slice)?.iter().max()?
    }

    pub fn has_wait(&self) -> bool {
        self.lanes.iter().any(|lane| lane.states.buckets.contains(&Some(LockState::Waiting)))
    }

    /// The lock that `thread` waits for at `tick`, or else those that it holds.
    pub fn of(&self, thread: ThreadId, tick: Tick) -> Vec<&LockSpan> {
        let own = self.at.1.iter().filter(|span| span.thread == thread && self.at.0 == tick);
        let (waits, holds): (Vec<_>, _) = own.partition(|span| span.state == LockState::Waiting);
        if waits.is_empty() { holds } else { waits }
    }

    /// The first wait at `tick`, with the threads that hold its lock.
    pub fn contended(&self, tick: Tick) -> Option<(&LockSpan, Vec<ThreadId>)> {
        let (waits, holds): (Vec<_>, Vec<_>) =
            self.at.1.iter().partition(|span| span.state == LockState::Waiting);
        let wait = waits.into_iter().next().filter(|_| self.at.0 == tick)?;
        Some((wait, holds.iter().filter(|hold| hold.lock == wait.lock).map(|hold| hold.thread).collect()))
    }
}
