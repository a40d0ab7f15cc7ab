//! Whose turn it is in an experiment.
//!
//! A thread that must wait rests before its `syscall` instruction, as in a recording, and makes the call again at
//! its next turn. A futex may wake its waiter for no reason (futex(2)), so no queues are needed: a waiter gets a
//! turn once the futex's word has changed. Time passes only when nobody can run.

use std::collections::{BTreeMap, BTreeSet};

use raconteur_core::model::{GuestAddr, Pid, ThreadId};
use raconteur_core::timeline::ExperimentEnding;

use crate::replay::machine::Machine;

pub enum Wait {
    Futex {
        word: GuestAddr,
        value: u32,
        is_timed: bool,
    },
    /// Nothing can answer the syscall with this name.
    Unanswered(String),
}

#[derive(Default)]
pub struct Threads {
    waits: BTreeMap<ThreadId, Wait>,
    exited: BTreeSet<Pid>,
    /// That of the last thread to exit.
    status: i32,
    /// The thread whose wait has run out of time.
    timed_out: Option<ThreadId>,
    pub started: usize,
}

impl Threads {
    pub fn block(&mut self, thread: ThreadId, wait: Wait) {
        self.waits.insert(thread, wait);
    }

    pub fn note_exit(&mut self, tid: Pid, status: i32) {
        self.exited.insert(tid);
        self.status = status;
    }

    /// Whether a futex with this value is the one that the kernel clears when a thread exits. Where each thread
    /// has that word is not in the trace, but it holds the thread's id (set_tid_address(2)).
    pub fn names_exited_thread(&self, value: u32) -> bool {
        self.exited.contains(&Pid(value as i32))
    }

    pub fn has_timed_out(&mut self, thread: ThreadId) -> bool {
        self.timed_out.take_if(|timed_out| *timed_out == thread).is_some()
    }

    /// The next thread that can run, which may be the current one, or else how the experiment ends.
    pub fn next(&mut self, machine: &Machine, held: Option<ThreadId>) -> Result<ThreadId, ExperimentEnding> {
        let alive = machine.state.threads.iter().filter(|(_, thread)| !thread.exited).map(|(&id, _)| id);
        let mut in_turn = Vec::from_iter(alive);
        in_turn.sort_by_key(|&id| id <= machine.state.current);
        let can_run = |id: &&ThreadId| match self.waits.get(id) {
            None => Some(**id) != held,
            Some(&Wait::Futex { word, value, .. }) => {
                futex_value(machine, word) != Some(value) || self.names_exited_thread(value)
            }
            Some(Wait::Unanswered(_)) => false,
        };
        let unanswered = self.waits.values().find_map(|wait| match wait {
            Wait::Unanswered(name) => Some(name.clone()),
            Wait::Futex { .. } => None,
        });
        let is_timed =
            |id: &&ThreadId| matches!(self.waits.get(id), Some(Wait::Futex { is_timed: true, .. }));
        let next = match (in_turn.iter().find(can_run), unanswered, in_turn.iter().find(is_timed)) {
            (Some(&next), ..) => next,
            (_, Some(name), _) => return Err(ExperimentEnding::LeftTheRecording(name)),
            (_, _, Some(&next)) => *self.timed_out.insert(next),
            _ if in_turn.is_empty() => return Err(ExperimentEnding::Exited(self.status)),
            _ => return Err(ExperimentEnding::Deadlocked),
        };
        self.waits.remove(&next);
        Ok(next)
    }
}

pub fn futex_value(machine: &Machine, word: GuestAddr) -> Option<u32> {
    let mut bytes = [0; 4];
    machine.process.memory.read_exact(word, &mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
}
