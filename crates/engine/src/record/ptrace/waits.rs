//! Tells a tracer of its tracees' stops and deaths, of which the kernel knows nothing.
//!
//! A wait that has such news is answered at once. Any other is the kernel's to make, for the tracer's real children.
//! If it has none, the thread sleeps on a futex instead. News interrupts either, and the wait is then looked at anew.

use libc::{P_ALL, P_PGID, P_PID};
use raconteur_core::model::{GuestAddr, Pid, Signal};

use super::requests::Reply;
use crate::record::attachment::Attachment;
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{CallKind, Pending, TaskState, syscall_in};
use crate::syscalls::ListedCall;
use crate::tracee::procfs::{self, SignalAction};
use crate::tracee::{Death, Siginfo, Tracee};

/// In a wait's status: the child has stopped.
const STOPPED: i32 = 0x7f;
const WHICH_CHILDREN: i32 = libc::__WALL | libc::__WCLONE | libc::__WNOTHREAD;
/// The bytes of a `siginfo_t` that `waitid` stores: those up to and including `si_status`.
const CHILD_SIGINFO: usize = 28;

/// What has become of a tracee: an `si_code` and an `si_status`.
#[derive(Clone, Copy)]
pub struct ChildChange(pub i32, pub i32);

impl From<Death> for ChildChange {
    fn from(death: Death) -> ChildChange {
        death
            .signal
            .map_or(ChildChange(libc::CLD_EXITED, death.status), |it| ChildChange(libc::CLD_KILLED, it.0))
    }
}

impl ChildChange {
    fn status(self) -> i32 {
        match self {
            ChildChange(libc::CLD_EXITED, status) => status << 8,
            ChildChange(libc::CLD_KILLED, signal) => signal,
            ChildChange(_, code) => code << 8 | STOPPED,
        }
    }

    fn siginfo(self, id: Pid) -> Siginfo {
        let user = u64::from(nix::unistd::getuid().as_raw());
        let mut info = Siginfo::new(libc::SIGCHLD, self.0, id.0 as u64 | user << 32);
        info.rest[0] = self.1 as u64;
        info
    }
}

/// A `wait4` or a `waitid`, in the terms of the second.
struct Wait {
    number: i64,
    kind: libc::idtype_t,
    id: i32,
    options: i32,
    /// Where the status or the `siginfo_t` goes, and the usage.
    news: u64,
    usage: u64,
}

pub fn is_wait(number: i64) -> bool {
    [libc::SYS_wait4, libc::SYS_waitid].contains(&number)
}

impl Wait {
    fn of((number, arguments): (i64, [u64; 6])) -> Option<Wait> {
        match (number, arguments) {
            (libc::SYS_waitid, [kind, id, news, options, usage, _]) => {
                Some(Wait { number, kind: kind as u32, id: id as i32, options: options as i32, news, usage })
            }
            (libc::SYS_wait4, [id, news, options, usage, ..]) => {
                let (kind, id) = match id as i32 {
                    -1 => (P_ALL, 0),
                    id @ 1.. => (P_PID, id),
                    group => (P_PGID, group.wrapping_neg()),
                };
                Some(Wait { number, kind, id, options: options as i32 | libc::WEXITED, news, usage })
            }
            _ => None,
        }
    }

    fn covers(&self, waiter: Pid, tid: Pid, attachment: &Attachment) -> bool {
        let group = || if self.id == 0 { procfs::group_of(waiter) } else { Some(Pid(self.id)) };
        attachment.tracer.process == waiter
            && match self.kind {
                P_ALL => true,
                P_PID => attachment.known_as.0 == self.id,
                P_PGID => attachment.death.is_some() || procfs::group_of(tid) == group(),
                _ => false,
            }
    }

    fn reply(&self, news: Option<(Pid, ChildChange)>) -> Reply {
        let (result, stored) = match (self.number, news) {
            (libc::SYS_wait4, None) => (0, Vec::new()),
            (libc::SYS_wait4, Some((id, change))) => (id.0.into(), change.status().to_le_bytes().to_vec()),
            (_, None) => (0, vec![0; CHILD_SIGINFO]),
            (_, Some((id, change))) => (0, change.siginfo(id).to_bytes()[..CHILD_SIGINFO].to_vec()),
        };
        let usage = vec![0; news.map_or(0, |_| size_of::<libc::rusage>())];
        let writes = [(self.news, stored), (self.usage, usage)].into_iter();
        let wanted = writes.filter(|(addr, bytes)| *addr != 0 && !bytes.is_empty());
        Reply { result, writes: wanted.map(|(addr, bytes)| (GuestAddr(addr), bytes)).collect() }
    }
}

impl StopHandler<'_, '_> {
    /// At the start of a wait. Says whether it has been dealt with, or is the kernel's to make.
    pub fn emulate_wait(&mut self) -> Handled<bool> {
        let Some((wait, _)) = self.awaited_tracees() else { return Ok(false) };
        if self.answer_wait()? {
            return self.run(false).map(|()| true);
        }
        let peeking = wait.options & WHICH_CHILDREN | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        if self.inject(libc::SYS_waitid, &[wait.kind.into(), wait.id as u64, 0, peeking as u64])?
            != Err(libc::ECHILD)
        {
            return Ok(false);
        }
        if wait.options & libc::WNOHANG != 0 {
            self.log_reply(wait.number, wait.reply(None))?;
            return self.run(false).map(|()| true);
        }
        if self.is_contended() {
            self.release_turn(false)?;
        }
        // Nothing wakes this word, and a signal ends the sleep just as it does a wait.
        let (word, operation) = (self.space.area.no_call().0, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG);
        self.load_syscall(libc::SYS_futex, [word, operation as u64, 0, 0, 0, 0])?;
        let pending = Pending::of(&self.space.registers, CallKind::Listed(ListedCall::default()));
        self.task.state = TaskState::InSyscall(pending);
        self.task.tracee.run_syscall()?;
        Ok(true)
    }

    /// If the thread is at a wait for which there is news, logs that as its result, and says so.
    pub fn answer_wait(&mut self) -> Handled<bool> {
        let Some((wait, tracees)) = self.awaited_tracees() else { return Ok(false) };
        let Some(news) = tracees.into_iter().find_map(|tid| self.all.take_news(tid, wait.options)) else {
            return Ok(false);
        };
        self.log_reply(wait.number, wait.reply(Some(news))).map(|()| true)
    }

    /// Forgets a wait that the kernel has interrupted.
    pub fn abandon(&mut self, wait: &Pending) {
        wait.scratch.into_iter().for_each(|scratch| self.space.scratch.free(scratch));
    }

    /// The wait that the thread is at, if it covers any tracees, and those.
    fn awaited_tracees(&self) -> Option<(Wait, Vec<Pid>)> {
        let wait = Wait::of(syscall_in(&self.space.registers))?;
        let covered =
            self.all.attachments.iter().filter(|&(&tid, it)| wait.covers(self.task.process, tid, it));
        let tracees: Vec<Pid> = covered.map(|(&tid, _)| tid).collect();
        (!tracees.is_empty()).then_some((wait, tracees))
    }
}

impl Supervisor<'_> {
    /// What a wait with these options learns of a tracee.
    fn take_news(&mut self, tid: Pid, options: i32) -> Option<(Pid, ChildChange)> {
        let (&Attachment { known_as, death, .. }, consumes) =
            (self.attachments.get(&tid)?, options & libc::WNOWAIT == 0);
        if let Some(death) = death.filter(|_| options & libc::WEXITED != 0) {
            self.attachments.retain(|&other, _| other != tid || !consumes);
            return Some((known_as, death.into()));
        }
        let stop = self.stop_of(tid).filter(|stop| !stop.is_reported)?;
        stop.is_reported = consumes;
        Some((known_as, ChildChange(libc::CLD_TRAPPED, stop.code)))
    }

    /// Sends the tracer of `tid` its SIGCHLD, and wakes those of its threads that wait.
    pub(super) fn tell_tracer(&mut self, tid: Pid, ChildChange(code, status): ChildChange) {
        let Some(&Attachment { tracer, known_as, .. }) = self.attachments.get(&tid) else { return };
        let signal = Signal(libc::SIGCHLD);
        if procfs::signal_action(tracer.process, signal).is_ok_and(|action| action != SignalAction::Ignore) {
            let status = if code == libc::CLD_TRAPPED { status & STOPPED } else { status };
            self.tracers.insert(tracer.process, Some(ChildChange(code, status).siginfo(known_as)));
            Tracee(tracer.process).send(signal);
        }
        for task in self.tasks.values().filter(|task| task.process == tracer.process) {
            if matches!(&task.state, TaskState::InSyscall(pending) if is_wait(pending.number)) {
                // This fails only if it is dying.
                let _ = task.tracee.interrupt();
            }
        }
    }
}
