//! The threads that are there when a trace starts.
//!
//! No earlier access is seen, so they need no order among them to begin with. But one may be inside a function of a
//! lock, as on a condition variable, and nothing tells which lock it will come out with. Until it is back in the
//! program's code, it is put after all other threads at each of its turns. That can hide a race, but never make one.

use raconteur_core::model::{ThreadId, Tick};
use raconteur_core::timeline::LoggedStep;

use super::Detector;

impl Detector<'_> {
    pub fn adopt_threads(&mut self, in_lock_calls: Vec<ThreadId>) {
        let (history, start) = (self.history, self.history.start);
        for life in history.threads.iter().filter(|life| life.started == start) {
            let is_first = life.id == history.thread_at(start) || life.is_vfork_child;
            self.lanes
                .insert(life.id, if is_first { self.lane } else { self.clocks.spawn(self.lane, start) });
        }
        self.in_lock_calls = in_lock_calls;
    }

    /// `thread` takes `step`.
    #[inline]
    pub(super) fn note_running(&mut self, thread: ThreadId, step: &LoggedStep) {
        if self.in_lock_calls.contains(&thread) && self.symbols.is_user(step.pc, step.tick) {
            self.in_lock_calls.retain(|&other| other != thread);
        }
    }

    /// The turn of `thread` begins.
    pub(super) fn order_after_unseen_wait(&mut self, thread: ThreadId, tick: Tick) {
        if self.in_lock_calls.contains(&thread) {
            self.lanes.values().for_each(|&other| self.clocks.order((other, tick), (self.lane, tick)));
        }
    }
}
