//! Who runs when. Only the thread that has its space's turn may change the program's state.

use raconteur_core::model::Pid;
use raconteur_core::trace::{Cause, Channel};

use super::Handled;
use super::supervisor::{Focus, Supervisor};
use super::task::{Next, State, Task};
use crate::tracee::Stop;

/// About a millisecond. Slices are counted in ticks, so that no timer has to interrupt a thread.
const SLICE: u64 = 1 << 22;
/// What a syscall or an emulated instruction takes from a slice: less than its true time, so that
/// switches stay rare beside them.
const STOP_COST: u64 = 1 << 14;

impl Supervisor<'_> {
    /// Lets every thread run that may.
    pub fn give_turns(&mut self) -> Handled {
        while let Some(index) = self.choose() {
            let Some(tid) = self.ready.remove(index) else { break };
            self.with_task(tid, |focus| focus.take_turn())?;
        }
        Ok(())
    }

    /// A place in the queue.
    fn choose(&mut self) -> Option<usize> {
        let (tasks, spaces) = (&self.tasks, &self.spaces);
        let may_run = |task: &Task| {
            let space = spaces.get(&task.stream)?;
            let waits_for_output =
                matches!(task.state, State::Ready(Next::Write(channel)) if self.outputs.is_busy(channel));
            let waits_for_sharers = space.sharing && self.shared_turn.is_some();
            let is_stopped = self.attachments.contains_key(&task.tid());
            (space.holder.is_none() && !waits_for_output && !waits_for_sharers && !is_stopped)
                .then_some(task.starved_until > space.tick)
        };
        let mut runnable =
            self.ready.iter().enumerate().filter_map(|(index, tid)| Some((index, may_run(tasks.get(tid)?)?)));
        let Some(chaos) = &mut self.chaos else { return runnable.next().map(|(index, _)| index) };
        let (starved, fed): (Vec<_>, Vec<_>) = runnable.partition(|&(_, starved)| starved);
        chaos.pick(if fed.is_empty() { &starved } else { &fed }).map(|&(index, _)| index)
    }

    pub fn adopt(&mut self, task: Task) {
        self.newborn.remove(&task.tid());
        self.ready.push_back(task.tid());
        self.tasks.insert(task.tid(), Box::new(task));
    }

    /// Takes a thread out of every queue.
    pub fn forget(&mut self, tid: Pid) {
        self.ready.retain(|&waiting| waiting != tid);
        self.attachments.retain(|&stopped, attachment| stopped != tid && attachment.tracer != tid);
        self.outputs.release(tid);
    }
}

impl Focus<'_, '_> {
    pub fn has_turn(&self) -> bool {
        self.space.holder == Some(self.task.tid())
    }

    fn take_turn(&mut self) -> Handled {
        let tid = self.task.tid();
        self.space.holder = Some(tid);
        self.space.memory.reach_through(Some(tid));
        if self.space.current.0 != self.task.thread {
            let blocked = std::mem::replace(&mut self.space.at_syscall, false);
            self.space.log(
                &mut self.all.journal,
                Cause::Switch { to: self.task.thread, blocked },
                Vec::new(),
            )?;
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
        match std::mem::replace(&mut self.task.state, State::Stopped) {
            State::Ready(Next::Write(_) | Next::WriteShared) => self.begin_syscall(),
            State::Ready(Next::FinishSyscall(pending, returned)) => {
                self.return_from_syscall(*pending, &returned)
            }
            State::Ready(Next::Restart(pending)) => {
                self.space.at_syscall = true;
                self.on_stop_in_syscall(pending, Stop::Trap)
            }
            State::Ready(Next::TakeSignal(pending, signal)) => self.on_signal_in_syscall(pending, signal),
            _ => self.run(false),
        }
    }

    /// Lets another thread run. `changes_shared`: its own syscall will change shared memory.
    pub fn release_turn(&mut self, changes_shared: bool) -> Handled {
        self.space.holder = None;
        if self.all.shared_turn == Some(self.space.stream) {
            self.all.shared_turn = None;
            self.snapshot_shared(changes_shared)?;
        }
        if let Some(chaos) = &mut self.all.chaos {
            self.task.starved_until = self.space.tick + chaos.starvation();
        }
        Ok(())
    }

    /// Without this, a thread that polls the clock would keep its turn for seconds.
    pub fn charge_for_stop(&mut self) {
        self.space.slice_end = self.space.slice_end.back(STOP_COST);
    }

    /// Goes to the back of the queue.
    pub fn wait_for_turn(&mut self, next: Next) -> Handled {
        if self.has_turn() {
            self.release_turn(false)?;
        }
        self.task.state = State::Ready(next);
        self.all.ready.push_back(self.task.tid());
        Ok(())
    }

    /// Takes an output for one write, or else joins the queue for it. Were two writes under way at
    /// once, the trace could not tell which came first.
    pub fn claim_output(&mut self, channel: Channel) -> Handled<bool> {
        if self.all.outputs.is_busy(channel) {
            return self.wait_for_turn(Next::Write(channel)).map(|()| false);
        }
        self.all.outputs.claim(channel, self.task.tid());
        Ok(true)
    }

    /// Whether anyone could be waiting for its turn to end.
    pub fn is_contended(&self) -> bool {
        self.space.members.len() > 1 || self.space.sharing
    }
}
