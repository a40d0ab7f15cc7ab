//! Decides which thread runs when.
//!
//! If two threads wrote the same memory at once, replay could not know who came first. So each address space
//! has one *turn*, and only the thread that holds it may change the program's state. The order of threads is
//! then all there is to log: a `Switch` event at each tick where the turn changes hands. Address spaces run
//! in parallel, except those with shared memory, which need the one *shared turn* as well.
//!
//! A thread gives up its turn in three ways:
//!
//! - Its *slice* ends. Translated code counts ticks against a budget, so no timer has to interrupt it. The
//!   check is compiled in only once someone could be waiting.
//! - It runs `pause`, as a spin lock does.
//! - It makes a syscall that may block. The kernel then writes to scratch memory, which is copied to the
//!   program's buffers when the thread next has the turn.
//!
//! Threads that want a turn wait in one queue, and the first that may run is taken. Under `--chaos` the
//! choice and the length of each slice are random, and `guided` may hold a thread back on purpose.
//!
//! Say A blocks in `read` at tick 900 while B waits. The log has a switch to B at 900. When the data comes,
//! A joins the queue. B's slice ends at tick 5,000, say: the log has a switch to A there, and the `read` at
//! 5,001.

use raconteur_core::model::Pid;
use raconteur_core::trace::{Cause, Channel};

use super::error::Handled;
use super::supervisor::{StopHandler, Supervisor};
use super::task::{NextTurn, Task, TaskState};

/// About a millisecond.
const SLICE: u64 = 1 << 22;
/// What a syscall or an emulated instruction takes from a slice: less than its true time, so that
/// switches stay rare beside them.
const STOP_COST: u64 = 1 << 14;

impl Supervisor<'_> {
    /// Lets every thread run that may.
    pub fn give_turns(&mut self) -> Handled {
        while let Some(index) = self.choose() {
            let Some(tid) = self.ready.remove(index) else { break };
            self.with_task(tid, |handler| handler.take_turn())?;
        }
        Ok(())
    }

    /// The place in the queue of the thread that runs next, if any may.
    fn choose(&mut self) -> Option<usize> {
        self.end_stalled_holds();
        let queue =
            self.ready.iter().enumerate().filter_map(|(index, tid)| Some((index, self.tasks.get(tid)?)));
        let mut runnable = queue.filter(|(_, task)| self.may_run(task));
        if self.chaos.is_none() {
            return runnable.next().map(|(index, _)| index);
        }
        let is_starved =
            |task: &Task| self.spaces.get(&task.stream).is_some_and(|it| task.starved_until > it.tick);
        let rank = |task: &Task| if task.guidance.goes_first { 0 } else { 1 + u8::from(is_starved(task)) };
        let mut ranked: Vec<_> = runnable.map(|(index, task)| (index, rank(task))).collect();
        let best = ranked.iter().map(|&(_, rank)| rank).min()?;
        ranked.retain(|&(_, rank)| rank == best);
        self.chaos.as_mut()?.pick(&ranked).map(|&(index, _)| index)
    }

    /// Whether a thread in the queue could take its turn now.
    pub fn may_run(&self, task: &Task) -> bool {
        let Some(space) = self.spaces.get(&task.stream) else { return false };
        let waits_for_output =
            matches!(task.state, TaskState::Ready(NextTurn::Write(channel)) if self.outputs.is_busy(channel));
        let waits_for_sharers = space.sharing && self.shared_turn.is_some();
        let is_held = task.guidance.hold.is_some();
        space.holder.is_none() && !waits_for_output && !waits_for_sharers && !is_held
    }

    /// See [`RunLength::work`](super::RunLength::work).
    pub fn work(&self) -> u64 {
        self.ticks + self.stops * STOP_COST
    }

    pub fn adopt(&mut self, task: Task) {
        self.newborn.remove(&task.tid());
        self.ready.push_back(task.tid());
        self.tasks.insert(task.tid(), Box::new(task));
    }

    /// Takes a thread out of every queue.
    pub fn forget(&mut self, tid: Pid) {
        self.ready.retain(|&waiting| waiting != tid);
        self.outputs.release(tid);
        self.io.abandon(tid, &mut self.events);
    }
}

impl StopHandler<'_, '_> {
    pub fn has_turn(&self) -> bool {
        self.space.holder == Some(self.task.tid())
    }

    fn take_turn(&mut self) -> Handled {
        let tid = self.task.tid();
        self.space.holder = Some(tid);
        self.space.memory.reach_through(Some(tid));
        if self.space.current.0 != self.task.thread {
            let blocked = std::mem::replace(&mut self.space.at_syscall, false);
            self.log(Cause::Switch { to: self.task.thread, blocked }, Vec::new())?;
            if let Some(left) =
                self.all.tasks.get_mut(&self.space.current.1).filter(|left| left.stream == self.space.stream)
            {
                left.registers = self.space.registers;
            }
            self.space.current = (self.task.thread, tid);
            self.space.registers = self.task.registers;
        }
        if self.space.sharing {
            self.all.shared_turn = Some(self.space.stream);
            self.log_shared_changes()?;
        }
        let tick = self.space.tick;
        self.space.slice_end = tick + self.all.chaos.as_mut().map_or(SLICE, |chaos| chaos.slice(tick));
        self.task.guidance.goes_first = false;
        match std::mem::replace(&mut self.task.state, TaskState::Stopped) {
            // An attached thread has left its trap to wait, and must come to it again.
            TaskState::Ready(NextTurn::Write(_) | NextTurn::WriteShared) if !self.all.is_attached() => {
                self.begin_syscall()
            }
            TaskState::Ready(NextTurn::FinishSyscall(pending, returned)) => {
                self.return_from_syscall(*pending, &returned)
            }
            TaskState::Ready(NextTurn::Restart(pending, stop)) => {
                self.space.at_syscall = true;
                self.on_stop_in_syscall(pending, stop)
            }
            TaskState::Ready(NextTurn::Resume(stop)) => self.resume_from(*stop),
            TaskState::Ready(NextTurn::TakeSignal(pending, signal)) => {
                self.on_signal_in_syscall(pending, signal)
            }
            _ => self.run(false),
        }
    }

    /// Lets another thread run. `changes_shared`: its own syscall will change shared memory.
    pub fn release_turn(&mut self, changes_shared: bool) -> Handled {
        self.space.holder = None;
        if self.all.shared_turn == Some(self.space.stream) {
            self.all.shared_turn = None;
            self.remember_shared_if_needed(changes_shared)?;
        }
        if let Some(chaos) = &mut self.all.chaos {
            self.task.starved_until = self.space.tick + chaos.starvation();
        }
        Ok(())
    }

    /// Without this, a thread that polls the clock would keep its turn for seconds.
    pub fn charge_for_stop(&mut self) {
        self.all.stops += 1;
        self.space.slice_end = self.space.slice_end.back(STOP_COST);
    }

    /// Goes to the back of the queue.
    pub fn wait_for_turn(&mut self, next: NextTurn) -> Handled {
        if matches!(next, NextTurn::Run | NextTurn::Write(_) | NextTurn::WriteShared) {
            self.stand_natively()?;
        }
        if self.has_turn() {
            self.release_turn(false)?;
        }
        self.task.state = TaskState::Ready(next);
        self.all.ready.push_back(self.task.tid());
        Ok(())
    }

    /// Takes an output for one write, or else joins the queue for it. Were two writes under way at
    /// once, the trace could not tell which came first.
    pub fn claim_output(&mut self, channel: Channel) -> Handled<bool> {
        if self.all.outputs.is_busy(channel) {
            return self.wait_for_turn(NextTurn::Write(channel)).map(|()| false);
        }
        self.all.outputs.claim(channel, self.task.tid());
        Ok(true)
    }

    /// Whether anyone could be waiting for its turn to end.
    pub fn is_contended(&self) -> bool {
        self.space.members.len() > 1 || self.space.sharing
    }
}
