//! How tracing begins, passes through clones and execs, and ends.

use libc::{EINVAL, EIO, EPERM, ESRCH};
use raconteur_core::model::{GuestAddr, Pid, Signal};

use super::requests::{Answer, Refusal};
use crate::record::attachment::{Attachment, TracerIds};
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{NextTurn, Pending, StopPlace, TaskState};
use crate::tracee::{Death, Tracee, procfs};

/// All but `PTRACE_O_SUSPEND_SECCOMP`.
const KNOWN_OPTIONS: u64 = 0xff | libc::PTRACE_O_EXITKILL as u64;
/// In the flags of a clone: the signal that the child's death sends.
const EXIT_SIGNAL: u64 = 0xff;

pub fn parse_options(bits: u64) -> Result<i32, i32> {
    if bits & !KNOWN_OPTIONS == 0 { Ok(bits as i32) } else { Err(EINVAL) }
}

impl StopHandler<'_, '_> {
    /// Of the thread itself.
    pub fn attachment(&mut self) -> Option<&mut Attachment> {
        self.all.attachments.get_mut(&self.task.tid())
    }

    pub fn is_traced(&self) -> bool {
        self.all.attachments.contains_key(&self.task.tid())
    }

    pub fn tracer_wants(&self, event: i32) -> bool {
        self.all.attachments.get(&self.task.tid()).is_some_and(|attachment| attachment.wants(event))
    }

    pub(super) fn trace_me(&mut self) -> Answer {
        if self.is_traced() || self.task.has_outside_tracer {
            return Err(EPERM.into());
        }
        let parent = procfs::parent_of(self.task.tid());
        match parent.filter(|&parent| self.all.tasks.values().any(|task| task.process == parent)) {
            Some(parent) => {
                let (tracer, own) =
                    (TracerIds { thread: parent, process: parent }, (self.task.tid(), self.task.process));
                self.all.add_attachment(own.0, Attachment::new(tracer, own, false, 0));
            }
            // A program does this to learn whether it is being debugged.
            None => self.task.has_outside_tracer = true,
        }
        Ok(Default::default())
    }

    /// `seize` is the two last arguments of a `PTRACE_SEIZE`.
    pub(super) fn attach(&mut self, id: Pid, seize: Option<(u64, u64)>) -> Handled<Answer> {
        let options = match seize.map(|(addr, options)| (addr, parse_options(options))) {
            None => 0,
            Some((0, Ok(options))) => options,
            Some(_) => return Ok(Err(EIO.into())),
        };
        if let Some(errno) = self.obstacle_to_attaching(id)? {
            return Ok(Err(errno.into()));
        }
        let Some(tid) = self.thread_known_as(id) else {
            return Ok(Err(match id {
                Pid(..=0) => ESRCH.into(),
                _ if procfs::own_id(self.task.tid()) == Some(id) => EPERM.into(),
                _ => Refusal::Declined("PTRACE_ATTACH".into(), EPERM),
            }));
        };
        let is_root = procfs::user_ids(self.task.tid()).is_some_and(|[_, effective, _]| effective == 0);
        let is_hidden = !is_root && self.space_of(tid).is_some_and(|space| space.is_undumpable);
        let Some(target) = self.all.tasks.get_mut(&tid) else { return Ok(Err(ESRCH.into())) };
        let is_taken = target.has_outside_tracer || self.all.attachments.contains_key(&tid);
        if is_hidden || is_taken || target.process == self.task.process {
            return Ok(Err(EPERM.into()));
        }
        if seize.is_none() {
            target.tracee.send_to_thread(Signal(libc::SIGSTOP));
        }
        // Job control may have stopped it, and it says so again when it is interrupted. One that dies will say that.
        match &target.state {
            TaskState::Suspended => drop(target.tracee.interrupt()),
            TaskState::InSyscall(pending) if pending.interrupted.is_some() => drop(target.tracee.interrupt()),
            // The output that it waits for may be held by a thread that only the tracer's work will free.
            TaskState::Ready(NextTurn::Write(_)) => target.state = TaskState::Ready(NextTurn::Run),
            _ => {}
        }
        let tracer = TracerIds { thread: self.task.tid(), process: self.task.process };
        let attachment = Attachment::new(tracer, (tid, target.process), seize.is_some(), options);
        self.all.add_attachment(tid, attachment);
        Ok(Ok(Default::default()))
    }

    /// Reading a byte needs the same permission, so the kernel and its security modules decide.
    fn obstacle_to_attaching(&self, id: Pid) -> Handled<Option<i32>> {
        let span = self.stage([0, 1].map(u64::to_le_bytes).as_flattened())?.0;
        let read = |id: Pid| self.inject(libc::SYS_process_vm_readv, &[id.0 as u64, span, 1, span, 1]);
        Ok(match read(id)? {
            Err(ESRCH) => Some(ESRCH),
            // A container's filter may forbid the call itself, and then gives no ESRCH for the id 0.
            Err(EPERM) if read(Pid(0))? == Err(ESRCH) => Some(EPERM),
            _ => None,
        })
    }

    /// Passes the tracer on to a new thread if it has asked for that, and gives the event to tell it of.
    pub fn trace_child(&mut self, pending: &Pending, child: Pid) -> Option<i32> {
        let process = self.all.tasks.get(&child)?.process;
        let own = self.attachment()?;
        let event = if pending.has_clone_flag(libc::CLONE_VFORK) {
            own.event = Some(libc::PTRACE_EVENT_VFORK_DONE);
            libc::PTRACE_EVENT_VFORK
        } else if pending.number == libc::SYS_clone
            && pending.arguments[0] & EXIT_SIGNAL != libc::SIGCHLD as u64
        {
            libc::PTRACE_EVENT_CLONE
        } else {
            libc::PTRACE_EVENT_FORK
        };
        let event =
            Some(event).filter(|&event| own.wants(event) && !pending.has_clone_flag(libc::CLONE_UNTRACED));
        let mut inherited = Attachment::new(own.tracer, (child, process), own.is_seized, own.options);
        own.message = inherited.known_as.0 as u64;
        if event.is_some() || pending.has_clone_flag(libc::CLONE_PTRACE) {
            inherited.is_interrupted = inherited.is_seized;
            if !inherited.is_seized {
                Tracee(child).send_to_thread(Signal(libc::SIGSTOP));
            }
            self.all.add_attachment(child, inherited);
        }
        event
    }

    /// The thread has made an exec, and so has taken over the id of its process.
    pub fn trace_through_exec(&mut self, number: i64, entry: GuestAddr) {
        let (former, process) = (self.all.attachments.remove(&self.task.tid()), self.task.process);
        self.all.attachments.remove(&process);
        let Some(former) = former else { return };
        if !former.wants(libc::PTRACE_EVENT_EXEC) && !former.is_seized {
            Tracee(process).send_to_thread(Signal(libc::SIGTRAP));
        }
        let attachment = Attachment {
            resumption: former.resumption,
            stage: former.stage,
            last_call: Some((number as u64, entry)),
            event: Some(libc::PTRACE_EVENT_EXEC),
            message: former.known_as.0 as u64,
            is_interrupted: former.is_interrupted,
            step_from: former.step_from,
            ..Attachment::new(former.tracer, (process, process), former.is_seized, former.options)
        };
        self.all.add_attachment(process, attachment);
    }
}

impl Supervisor<'_> {
    fn add_attachment(&mut self, tid: Pid, attachment: Attachment) {
        self.tracers.entry(attachment.tracer.process).or_default();
        self.attachments.insert(tid, attachment);
    }

    pub(super) fn detach(&mut self, tid: Pid, signal: Option<Signal>) {
        if self.attachments.remove(&tid).is_some_and(|gone| gone.group_stop.is_some()) {
            // It goes back to that stop, unless it is dead.
            let _ = Tracee(tid).interrupt();
        }
        self.unpark(tid, signal);
    }

    /// A thread has been reaped, which may have been a tracer or a tracee.
    pub fn end_tracing(&mut self, death: Death) {
        let dead = death.tracee.0;
        self.tracers.remove(&dead);
        let orphans = self.attachments.iter().filter(|(_, it)| it.tracer.thread == dead);
        let dies_too = |it: &Attachment| it.options & libc::PTRACE_O_EXITKILL != 0 && it.death.is_none();
        for (tid, dies) in Vec::from_iter(orphans.map(|(&tid, it)| (tid, dies_too(it)))) {
            if dies {
                Tracee(tid).kill();
            }
            // Only a wait takes a signal away from its thread.
            let signal = self.stop_of(tid).and_then(|stop| match stop.place {
                StopPlace::AtSignal(signal) if !stop.is_reported => Some(signal),
                _ => None,
            });
            self.detach(tid, signal);
        }
        match self.attachments.get_mut(&dead) {
            Some(attachment) if attachment.is_tracers_child => drop(self.attachments.remove(&dead)),
            Some(attachment) => {
                attachment.death = Some(death);
                self.tell_tracer(dead, death.into());
            }
            None => {}
        }
    }
}
