//! Logs the reads and writes that may carry bytes from one place in the run to another.
//!
//! A reader of the trace pairs them by counting bytes, and for that it must know in which order the kernel served
//! the calls on one pipe. Processes run in parallel, and their stops reach us in any order. So before a call is
//! made, any rival on the same object is left to finish or to fall asleep, and one that has finished gets its time
//! of ending. No call is ever held back for one that waits.

mod calls;
mod objects;

use raconteur_core::model::Pid;
use raconteur_core::trace::{IoCall, IoDirection, ObjectId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::space::EventLog;
use crate::tracee::{Tracee, procfs};
use objects::{ObjectKind, Objects};

/// Looking at a rival takes a read of `/proc`. Among more than these, the order is left in doubt.
const MOST_RIVALS: usize = 32;
/// The time of ending of a call that is not known to be over.
const NOT_OVER: u64 = u64::MAX;
/// A server goes through sockets and files without end. To forget one costs at most a read whose sender is not known.
const MOST_REMEMBERED: usize = 50_000;

#[derive(Default)]
pub struct IoLog {
    pub objects: Objects,
    /// The regular files that the run has written. Reads of any other are not logged.
    pub written_files: FxHashSet<ObjectId>,
    /// For each thread, the call that it is in. A `splice` both reads and writes.
    open: FxHashMap<Pid, Vec<OpenCall>>,
}

struct OpenCall {
    /// As it would be logged if it never returned.
    call: IoCall,
    kind: ObjectKind,
    fd: i32,
}

impl IoLog {
    /// The thread's call is over, though it may wait long for its turn to be logged.
    pub fn returned(&mut self, tid: Pid, now: u64) {
        self.calls_of(tid).for_each(|call| call.ended = call.ended.min(now));
    }

    /// The thread has stopped for something else than the end of its call.
    pub fn interrupted(&mut self, tid: Pid) {
        self.calls_of(tid).for_each(|call| call.ended = NOT_OVER);
    }

    /// The thread is gone, and nobody will learn how many bytes its call had moved.
    pub fn abandon(&mut self, tid: Pid, events: &mut EventLog<'_>) {
        for OpenCall { call, .. } in self.open.remove(&tid).unwrap_or_default() {
            events.writer.append_io(&IoCall { ended: events.now(), ..call });
        }
    }

    fn calls_of(&mut self, tid: Pid) -> impl Iterator<Item = &mut IoCall> {
        self.open.get_mut(&tid).into_iter().flatten().map(|open| &mut open.call)
    }

    /// The threads that are in a call on `object`, writers first: they wake the readers.
    fn users_of(&self, object: ObjectId) -> Vec<(IoDirection, Pid)> {
        let calls =
            self.open.iter().flat_map(|(&tid, calls)| calls.iter().map(move |open| (&open.call, tid)));
        let on_it = calls.filter(|(call, _)| call.object == object && call.ended == NOT_OVER);
        let mut users: Vec<_> = on_it.map(|(call, tid)| (call.direction, tid)).collect();
        users.sort_by_key(|&(direction, _)| direction == IoDirection::Read);
        users
    }

    /// Before a call: notes which of the others on its object are over, if the order could be in doubt.
    fn settle(&mut self, object: ObjectId, kind: ObjectKind, direction: IoDirection, events: &EventLog<'_>) {
        let users = self.users_of(object);
        let has_rivals = users.len() > 1 || users.iter().any(|&(other, _)| other == direction);
        if (has_rivals || kind == ObjectKind::Fifo) && users.len() <= MOST_RIVALS {
            for (_, tid) in users {
                Tracee(tid).wait_until_still();
                if procfs::state(tid) == Some('t') {
                    self.returned(tid, events.now());
                }
            }
        }
    }
}
