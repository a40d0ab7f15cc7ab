//! ptrace between tasks that share their memory, which is how LeakSanitizer stops the world.
//!
//! To look for leaks it clones a tracer with `CLONE_VM`. The tracer attaches to each thread, waits
//! for it to stop, reads its registers, scans memory and detaches. A thread can have only one tracer,
//! and that is the recorder, so the recorder answers these calls itself. Tasks of one address space
//! take turns, so a thread is stopped as long as it is given no turn. Its registers are the
//! program's own, never those of the code cache: a pointer in r11 must keep its chunk alive.

use libc::{EFAULT, EINVAL, EIO, EPERM, ESRCH};
use raconteur_core::model::{GuestAddr, Pid, Registers, Signal};
use raconteur_core::trace::Effect;

use super::error::{Handled, StopError};
use super::supervisor::StopHandler;
use super::task::{Attachment, CallKind, NextTurn, Task, TaskState};
use crate::syscalls::GuestMemory;
use crate::tracee::{NT_X86_XSTATE, Tracee, procfs, user_registers};

const NOTICE: &str = "The program called ptrace, which fails under the recorder except as LeakSanitizer \
                      uses it. The run may differ from a plain one.";
/// The status of a tracee that `PTRACE_ATTACH` has stopped (wait(2)).
const STOPPED: i32 = libc::SIGSTOP << 8 | 0x7f;
/// `NT_FPREGSET` is the start of the XSAVE area.
const FXSAVE_LEN: usize = 512;

/// What a call writes, or its error number.
type Answer = Result<Vec<(GuestAddr, Vec<u8>)>, i32>;

impl StopHandler<'_, '_> {
    pub fn emulate_ptrace(&mut self, [request, id, addr, data, ..]: [u64; 6]) -> Handled {
        let (request, id, data) = (request as u32, Pid(id as i32), GuestAddr(data));
        let answer = match (request, self.attached_as(id)) {
            (libc::PTRACE_ATTACH, None) => self.attach(id),
            (libc::PTRACE_ATTACH, Some(_)) => Err(EPERM),
            (libc::PTRACE_TRACEME | libc::PTRACE_SEIZE, _) => self.cannot_emulate(request, EPERM),
            (_, None) => Err(ESRCH),
            (libc::PTRACE_DETACH, Some(tid)) => {
                self.all.attachments.remove(&tid);
                Ok(Vec::new())
            }
            (libc::PTRACE_KILL, Some(tid)) => {
                Tracee(tid).kill();
                Ok(Vec::new())
            }
            (libc::PTRACE_GETREGS, Some(tid)) => {
                self.register_set(tid, libc::NT_PRSTATUS as usize).map(|bytes| vec![(data, bytes)])
            }
            (libc::PTRACE_GETREGSET, Some(tid)) => {
                self.register_set(tid, addr as usize).and_then(|bytes| self.through_iovec(data, bytes))
            }
            _ => self.cannot_emulate(request, EIO),
        };
        self.answer(libc::SYS_ptrace, 0, answer)
    }

    /// Answers a `wait4` that is for a stop of ours, and says whether it was.
    pub fn emulate_wait(&mut self, [id, status, ..]: [u64; 6]) -> Handled<bool> {
        let tracer = self.task.tid();
        let is_awaited = |stopped: &&mut Attachment| {
            stopped.tracer == tracer && !stopped.reported && [-1, stopped.known_as.0].contains(&(id as i32))
        };
        let Some(stopped) = self.all.attachments.values_mut().find(is_awaited) else { return Ok(false) };
        stopped.reported = true;
        let result = stopped.known_as.0.into();
        let write = (status != 0).then(|| (GuestAddr(status), STOPPED.to_le_bytes().to_vec()));
        self.answer(libc::SYS_wait4, result, Ok(Vec::from_iter(write))).map(|()| true)
    }

    fn attached_as(&self, id: Pid) -> Option<Pid> {
        let is_it = |stopped: &Attachment| stopped.tracer == self.task.tid() && stopped.known_as == id;
        self.all.attachments.iter().find_map(|(&tid, stopped)| is_it(stopped).then_some(tid))
    }

    fn attach(&mut self, id: Pid) -> Answer {
        // Outside a pid namespace, the first that is tried is the one.
        let mut members = self.space.members.iter().filter(|&&tid| tid == id).chain(&self.space.members);
        let target = members.find(|&&tid| procfs::own_id(tid) == Some(id));
        let Some(target) = target.and_then(|tid| self.all.tasks.get(tid)) else {
            // LeakSanitizer tries 0 to learn whether ptrace is allowed, and a main thread may have exited.
            let is_gone = procfs::is_zombie(id);
            return if is_gone { Err(ESRCH) } else { self.cannot_emulate(libc::PTRACE_ATTACH, EPERM) };
        };
        let tracee = target.tracee;
        if target.process == self.task.process || self.all.attachments.contains_key(&tracee.0) {
            return Err(EPERM);
        }
        let registers = registers_seen_by_tracer(target);
        // The kernel gives the vector registers of a stopped thread only. A real attach interrupts too.
        if matches!(&target.state, TaskState::InSyscall(pending) if matches!(pending.kind, CallKind::Listed(_)))
        {
            self.postpone(tracee, tracee.interrupt().and_then(|()| tracee.wait()));
        }
        let (tracer, xsave_area) = (self.task.tid(), tracee.xsave_area().ok());
        let attachment = Attachment { tracer, known_as: id, reported: false, registers, xsave_area };
        self.all.attachments.insert(tracee.0, attachment);
        // It may have been writing, and the tracer may print before it lets go.
        self.all.outputs.release(tracee.0);
        Ok(Vec::new())
    }

    fn register_set(&self, tid: Pid, kind: usize) -> Result<Vec<u8>, i32> {
        let stopped = self.all.attachments.get(&tid).ok_or(ESRCH)?;
        let xsave_area = || stopped.xsave_area.as_deref().ok_or(libc::ENODEV);
        match kind as i32 {
            libc::NT_PRSTATUS => Ok(user_registers(&stopped.registers, None).map(u64::to_le_bytes).concat()),
            libc::NT_FPREGSET => Ok(xsave_area()?[..FXSAVE_LEN].to_vec()),
            _ if kind == NT_X86_XSTATE => Ok(xsave_area()?.to_vec()),
            _ => Err(EINVAL),
        }
    }

    /// Stores as much as the `iovec` has room for, and in it how much that was.
    fn through_iovec(&self, iovec: GuestAddr, mut bytes: Vec<u8>) -> Answer {
        let word = |addr| self.space.memory.read_word(addr).ok_or(EFAULT);
        bytes.truncate(word(iovec + 8)? as usize);
        Ok(vec![(iovec + 8, (bytes.len() as u64).to_le_bytes().to_vec()), (GuestAddr(word(iovec)?), bytes)])
    }

    /// The usual way to start under a debugger is `PTRACE_TRACEME`, then SIGSTOP. The parent would wait for
    /// ever.
    pub fn refuse_stop_for_tracer(&self, signal: Signal) -> Handled {
        if signal.0 == libc::SIGSTOP && self.task.failed_ptrace == Some(libc::PTRACE_TRACEME) {
            return Err(StopError::Unsupported("a SIGSTOP after ptrace(PTRACE_TRACEME)".into()));
        }
        Ok(())
    }

    fn cannot_emulate(&mut self, request: u32, errno: i32) -> Answer {
        self.task.failed_ptrace = Some(request);
        self.all.notice(NOTICE);
        Err(errno)
    }

    /// Ends the call, with `result` unless it fails.
    fn answer(&mut self, number: i64, result: i64, answer: Answer) -> Handled {
        let fits = |(addr, bytes): &(GuestAddr, Vec<u8>)| {
            self.space.writable(*addr, bytes.len() as u64) == bytes.len() as u64
        };
        let writes = match answer {
            Ok(writes) if writes.iter().all(fits) => writes,
            Ok(_) => return self.fail_syscall(number, EFAULT),
            Err(errno) => return self.fail_syscall(number, errno),
        };
        self.space.memory.write_all(&writes)?;
        let effects = writes.into_iter().map(|(addr, bytes)| Effect::Write { addr, bytes }).collect();
        self.log_syscall(number, result, effects)?;
        self.run(false)
    }
}

/// In the trace a thread rests before its `syscall`. Really the instruction has overwritten rcx and
/// r11, and a stale pointer in either would hide a leak.
fn registers_seen_by_tracer(task: &Task) -> Registers {
    match task.state {
        TaskState::Ready(NextTurn::Run) | TaskState::Suspended => task.registers,
        _ => task.registers.after_syscall(-i64::from(libc::EINTR), task.registers.flags),
    }
}
