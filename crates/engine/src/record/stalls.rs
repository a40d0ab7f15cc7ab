//! What to do when threads get nowhere: ending the hold of one that the others wait for, and noticing a deadlock.
//!
//! A thread that `guided` holds back may be the very one that the others need. If each of those waits in a futex with
//! no time limit, nothing more can happen, and the hold ends at once. If they run, they may be working or spinning,
//! which look alike, so they get twice the work of a usual run. If one sleeps or reads, it may yet come, so it gets
//! more than the time of a usual run. A hold that uses up either makes the next at its point a quarter as long: a
//! thread that polls would otherwise pay that price at every hit.

use std::time::{Duration, Instant};

use raconteur_core::model::Pid;

use super::aim::HeldThread;
use super::space::Space;
use super::supervisor::Supervisor;
use super::task::{Pending, Task, TaskState};
use crate::tracee::procfs;

/// A wait ends only at the supervisor's next wakeup, so a shorter one would cost far more than it was given.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
/// Enough for a thread that is not spinning to get somewhere.
const LEAST_WORK: u64 = 1 << 15;
/// A syscall that is going to sleep does so well within this.
const TIME_TO_FALL_ASLEEP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    /// Only another thread of its process can let it go on.
    Blocked,
    Sleeping,
    Running,
}

impl Supervisor<'_> {
    /// Releases the held threads that nothing more will come of holding.
    pub fn end_stalled_holds(&mut self) {
        if self.guide.is_none() {
            return;
        }
        let is_held = |tid: &Pid| self.tasks.get(tid).is_some_and(|task| task.guidance.hold.is_some());
        let mut held: Vec<Pid> = self.ready.iter().copied().filter(is_held).collect();
        // The first to be released can run, so the rest stay held. Any of them may be that one.
        let is_idle = self.spaces.values().any(|space| space.holder.is_none());
        if let Some(guide) = self.guide.as_mut().filter(|_| is_idle && held.len() > 1) {
            let first = guide.random.below(held.len() as u64);
            held.rotate_left(first as usize);
        }
        for tid in held {
            self.end_hold_if_stalled(tid);
        }
    }

    fn end_hold_if_stalled(&mut self, tid: Pid) -> Option<()> {
        let (guide, task) = (self.guide.as_ref()?, self.tasks.get(&tid)?);
        let (space, hold) = (self.spaces.get(&task.stream)?, task.guidance.hold.as_ref()?);
        let share = 4u32.saturating_pow(guide.spaces.get(&task.stream)?.points[hold.point].expiries);
        let (longest, (began, work_then)) = (guide.aim.longest_hold(), hold.since);
        let has_work_left = self.work() - work_then < (longest.work / u64::from(share)).max(LEAST_WORK);
        let others = space.members.iter().filter_map(|tid| self.tasks.get(tid));
        if has_work_left && (space.holder.is_some() || others.clone().any(|other| self.is_runnable(other))) {
            return None;
        }
        let others: Vec<_> = others.map(|other| self.activity(other, space)).collect();
        let may_wait = longest.time / share > began.elapsed().max(SHORTEST_WAIT);
        if (has_work_left && others.contains(&Activity::Running))
            || (may_wait && others.contains(&Activity::Sleeping))
        {
            return None;
        }
        let (point, stream) = (hold.point, task.stream);
        let stop = guide.stop_at(point).filter(|_| hold.rendezvous.is_some());
        let unmet = stop.map(|stop| HeldThread {
            thread: task.thread,
            site: stop.site.clone(),
            overtaken_by: None,
            is_swapped: false,
        });
        self.tasks.get_mut(&tid)?.guidance.release();
        let guide = self.guide.as_mut()?;
        guide.placed(stream)[point].expiries += u32::from(others.iter().any(|&it| it != Activity::Blocked));
        unmet.map(|unmet| guide.tell(unmet))
    }

    fn is_runnable(&self, task: &Task) -> bool {
        matches!(task.state, TaskState::Ready(_)) && self.may_run(task)
    }

    fn activity(&self, task: &Task, space: &Space) -> Activity {
        match &task.state {
            TaskState::InSyscall(call) if call.number != libc::SYS_sched_yield => {
                let deadline = Instant::now() + TIME_TO_FALL_ASLEEP;
                task.tracee.wait_while(|state| state == 'R' && Instant::now() < deadline);
                match procfs::state(task.tid()) {
                    // In a tracing stop, its call has returned.
                    Some('R' | 't') if call.interrupted.is_none() => Activity::Running,
                    _ if call.is_endless_futex_wait() && !space.sharing => Activity::Blocked,
                    _ => Activity::Sleeping,
                }
            }
            TaskState::InSyscall(_) | TaskState::Running(_) => Activity::Running,
            TaskState::Ready(_) if task.guidance.hold.is_some() => Activity::Blocked,
            TaskState::Ready(_) if self.may_run(task) || space.holder.is_some() => Activity::Running,
            _ => Activity::Sleeping,
        }
    }

    /// Whether every thread has waited for another, or for a child, for as long as the launch allows, with no timer set.
    pub fn is_deadlocked(&mut self, now: Instant) -> bool {
        let Some(limit) = self.launch.deadlock_limit else { return false };
        if self.last_progress.1 != self.work() {
            self.last_progress = (now, self.work());
        }
        let waits = |task: &Task| match &task.state {
            TaskState::InSyscall(call) => {
                let is_for_child = [libc::SYS_wait4, libc::SYS_waitid].contains(&call.number);
                (call.is_endless_futex_wait() || is_for_child) && procfs::state(task.tid()) == Some('S')
            }
            _ => false,
        };
        // A process outside the recording could wake a futex in shared memory.
        now - self.last_progress.0 > limit
            && self.spaces.values().all(|space| !space.sharing)
            && self.tasks.values().all(|task| waits(task) && !self.timers.may_wake(task.process, limit))
    }
}

impl Pending {
    fn is_endless_futex_wait(&self) -> bool {
        use libc::{FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI};
        let [_, operation, _, time_limit, ..] = self.arguments;
        let waits = [FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI, FUTEX_LOCK_PI, FUTEX_LOCK_PI2];
        self.number == libc::SYS_futex
            && waits.contains(&(operation as i32 & libc::FUTEX_CMD_MASK))
            && time_limit == 0
    }
}
