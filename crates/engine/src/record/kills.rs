//! The signals that a program sends, where they concern more than their target.
//!
//! The recorder shares the program's process group, so that the terminal, the shell and a test
//! runner treat the two as one job. It must therefore outlive `kill(0, ...)`. And SIGKILL acts with no
//! stop, so what the kernel writes for the dying must be waited for before anyone runs on.

use std::io;
use std::time::Instant;

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use nix::unistd::getpgrp;
use raconteur_core::model::{Pid, Signal};

use super::error::Handled;
use super::lifecycle::LONGEST_DEATH;
use super::supervisor::StopHandler;
use super::task::{CallKind, NextTurn, Pending, Task, TaskState};
use crate::tracee::{Death, PtraceStop, Tracee, ignoring, procfs};

/// How a signal reaches the recorder.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KillRoute {
    No,
    Directly,
    ByGroup,
    /// It goes to every process, or through a pidfd.
    Perhaps,
}

/// Which argument is the signal, if the call sends one.
pub fn signal_argument(number: i64) -> Option<usize> {
    match number {
        libc::SYS_kill | libc::SYS_tkill | libc::SYS_rt_sigqueueinfo | libc::SYS_pidfd_send_signal => Some(1),
        libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => Some(2),
        _ => None,
    }
}

/// Whether it ends a process that has no handler for it (signal(7)).
pub fn is_fatal_by_default(signal: Signal) -> bool {
    !matches!(signal.0, SIGCHLD | SIGCONT | SIGURG | SIGWINCH | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU)
}

impl StopHandler<'_, '_> {
    pub fn begin_kill(&mut self, pending: Box<Pending>, argument: usize) -> Handled {
        let (signal, arguments) = (Signal(pending.arguments[argument] as i32), pending.arguments);
        if signal.0 == SIGKILL {
            return self.send_sigkill(pending, argument);
        }
        // A stop of the whole job must stop the recorder too, or the shell would never see it.
        let is_fatal = (1..=libc::SIGRTMAX()).contains(&signal.0) && is_fatal_by_default(signal);
        if !is_fatal || self.route_of(&pending) == KillRoute::No {
            return self.issue(pending, arguments);
        }
        ignoring(signal, || self.issue_and_wait(pending, arguments))
    }

    fn route_of(&self, pending: &Pending) -> KillRoute {
        let (target, our_group) = (pending.arguments[0] as i32, getpgrp().as_raw());
        let has_our_ids = || procfs::own_id(self.task.tid()) == Some(self.task.tid());
        match (pending.number, target) {
            (libc::SYS_pidfd_send_signal, _) | (libc::SYS_kill, -1) => KillRoute::Perhaps,
            (libc::SYS_kill, 0) if procfs::group_of(self.task.process) == Some(Pid(our_group)) => {
                KillRoute::ByGroup
            }
            (libc::SYS_kill, ..0) if target == -our_group && has_our_ids() => KillRoute::ByGroup,
            _ if target as u32 == std::process::id() && has_our_ids() => KillRoute::Directly,
            _ => KillRoute::No,
        }
    }

    fn send_sigkill(&mut self, pending: Box<Pending>, argument: usize) -> Handled {
        // One process could be reading the robust futexes of another.
        if !self.space.sharing && self.all.spaces.values().filter(|other| other.sharing).count() > 1 {
            self.space.sharing = true;
            return self.wait_for_turn(NextTurn::WriteShared);
        }
        let (route, mut issued) = (self.route_of(&pending), pending.arguments);
        if matches!(route, KillRoute::Directly | KillRoute::ByGroup) {
            // It cannot be ignored. Signal 0 gives the same result, and sends nothing.
            issued[argument] = 0;
        }
        // No turn is given while a stop is postponed.
        self.release_turn(true)?;
        self.issue_and_wait(pending, issued)?;
        if route == KillRoute::ByGroup {
            kill_rest_of_group(self.task.tid());
        }
        self.wait_for_the_dying();
        Ok(())
    }

    /// Makes a call that does not block. Its end is handled next.
    pub fn issue_and_wait(&mut self, pending: Box<Pending>, issued: [u64; 6]) -> Handled {
        self.issue(pending, issued)?;
        self.postpone(self.task.tracee, self.task.tracee.wait());
        Ok(())
    }

    /// Has the main loop handle what a wait gave. A wait that failed is left for it to repeat.
    pub fn postpone(&mut self, tracee: Tracee, waited: io::Result<PtraceStop>) {
        let outcome = waited.map_or_else(|error| Death::behind(&error).map(Err), |stop| Some(Ok(stop)));
        self.all.postponed.extend(outcome.map(|outcome| (tracee, outcome)));
    }

    /// Each thread that has memory in common with the sender is stopped or asleep, unless it is dying.
    fn wait_for_the_dying(&mut self) {
        let deadline = Instant::now() + LONGEST_DEATH;
        let is_near = |task: &&Task| {
            let is_sharing = self.all.spaces.get(&task.stream).is_some_and(|space| space.sharing);
            task.stream == self.space.stream || (self.space.sharing && is_sharing)
        };
        let others = self.all.tasks.values().map(Box::as_ref).filter(is_near);
        let mut dead = Vec::new();
        for task in std::iter::once(&*self.task).chain(others) {
            // The parent of a vfork waits as if for a disk.
            let is_vforking =
                matches!(&task.state, TaskState::InSyscall(call) if matches!(call.kind, CallKind::Clone));
            task.tracee.wait_while(|state| {
                (state == 'R' || (state == 'D' && !is_vforking)) && Instant::now() < deadline
            });
            if task.stream == self.space.stream && procfs::is_zombie(task.tid()) {
                dead.push(Death { tracee: task.tracee, signal: Some(Signal(SIGKILL)), status: 0 });
            }
        }
        dead.into_iter().rev().for_each(|death| self.all.postponed.push_front((death.tracee, Err(death))));
    }
}

/// Does for `sender` what its SIGKILL to our process group would have, but for ending us.
fn kill_rest_of_group(sender: Pid) {
    let (group, users) = (Pid(getpgrp().as_raw()), procfs::user_ids(sender));
    // kill(2): the sender's real or effective user must be the target's real or saved one.
    let is_permitted = |target| {
        users.zip(procfs::user_ids(target)).is_some_and(|([real, effective, _], [owner, _, saved])| {
            effective == 0 || [real, effective].iter().any(|user| [owner, saved].contains(user))
        })
    };
    let mut done = vec![Pid(std::process::id() as i32)];
    // A member may fork before it is killed.
    loop {
        let members = procfs::processes().filter(|&pid| procfs::group_of(pid) == Some(group));
        let left: Vec<Pid> = members.filter(|&pid| !done.contains(&pid) && is_permitted(pid)).collect();
        if left.is_empty() {
            return;
        }
        left.iter().for_each(|&pid| Tracee(pid).kill());
        done.extend(left);
    }
}
