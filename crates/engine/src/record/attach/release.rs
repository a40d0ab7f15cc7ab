//! Letting go of an attached process.
//!
//! Every thread could run on as it is, so this only tidies up, and asks the kernel rather than the recorder's state,
//! which an error may have left half changed. The thread in the cache is taken out first. Then each is stopped, has
//! its rseq registered again, and is detached. The first of each process also unmaps the area.
//!
//! A thread in a call that a stop would lengthen or cut short is not stopped. If that call does not end soon, the
//! kernel detaches the thread when ours ends, which does not wake it.

use std::io;
use std::time::{Duration, Instant};

use raconteur_core::model::{Gpr, Pid, Signal};
use raconteur_core::trace::StreamId;
use rustc_hash::FxHashSet;

use super::injector::Injector;
use super::seize::come_to_rest;
use super::vdso::Vdso;
use crate::cache::Runner;
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{Task, TaskState};
use crate::tracee::{self, ProcessMemory, PtraceStop, Rseq, Tracee, WakeupTimer};

/// How long to wait for the threads that are left, while the others run freely.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same, if they only sleep on and lack nothing but their rseq.
const MOMENT: Duration = Duration::from_millis(100);
const WAKEUP_PERIOD: Duration = Duration::from_millis(20);

impl Supervisor<'_> {
    /// Leaves no task. The calling thread must end soon after.
    pub fn let_go(&mut self) {
        let _wakeups = WakeupTimer::start(WAKEUP_PERIOD);
        let tids = Vec::from_iter(self.tasks.keys().copied());
        let mut to_unmap = FxHashSet::from_iter(self.spaces.keys().copied());
        for &tid in &tids {
            self.try_with(tid, |handler| {
                handler.leave_cache().inspect_err(|_| _ = to_unmap.remove(&handler.space.stream))
            });
        }
        let mut asleep = FxHashSet::default();
        for tracee in tids.into_iter().map(Tracee) {
            if tracee.is_stopped() {
                self.release(tracee, &mut to_unmap);
                continue;
            }
            self.try_with(tracee.0, |handler| {
                match handler.must_sleep_on() {
                    true => _ = asleep.insert(tracee.0),
                    false => tracee.interrupt()?,
                }
                Ok(())
            });
        }
        let began = Instant::now();
        while !self.tasks.is_empty() {
            let is_needed = |task: &Task| !asleep.contains(&task.tid()) || to_unmap.contains(&task.stream);
            let limit = if self.tasks.values().map(Box::as_ref).any(is_needed) { PATIENCE } else { MOMENT };
            if began.elapsed() > limit {
                break;
            }
            match tracee::wait_for_any() {
                Ok((tracee, Ok(_))) => self.release(tracee, &mut to_unmap),
                Ok((tracee, Err(_))) => drop(self.tasks.remove(&tracee.0)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => self.tasks.clear(),
            }
        }
        if std::mem::take(&mut self.tasks).values().any(|task| to_unmap.contains(&task.stream)) {
            self.notice(
                "The code cache stays mapped in a process that could not be woken without its noticing; the next attach removes it.",
            );
        }
    }

    /// The streams have ended, so a failure must not be logged as a death.
    fn try_with(&mut self, tid: Pid, work: impl FnOnce(&mut StopHandler<'_, '_>) -> Handled) {
        let _ = self.with_task(tid, |handler| work(handler).or(Ok(())));
    }

    fn release(&mut self, tracee: Tracee, to_unmap: &mut FxHashSet<StreamId>) {
        self.try_with(tracee.0, |handler| handler.restore(to_unmap));
        self.tasks.remove(&tracee.0);
        // It fails only for a thread that is dying.
        let _ = match tracee.present_stop() {
            Ok(PtraceStop::Signal(signal)) => tracee.detach_with(signal),
            _ => tracee.detach(),
        };
    }
}

impl StopHandler<'_, '_> {
    fn leave_cache(&mut self) -> Handled {
        let (tracee, area) = (self.task.tracee, self.space.area);
        if matches!(self.task.state, TaskState::Running(_)) {
            tracee.stop_unless_stopped()?;
        }
        let Ok(host) = tracee.registers() else { return Ok(()) };
        let is_in_code = area.range().contains(host.pc) && !area.scratch().contains(host.pc);
        if is_in_code || area.range().contains(host.sp()) {
            let paused = Runner::default().recover(&self.space.cache, tracee, self.space.guest())?;
            tracee.set_registers(&paused.registers, None)?;
        }
        self.unblock_held_signal()
    }

    /// Whether it is in a call that would start its time limit again, or come back short.
    fn must_sleep_on(&self) -> bool {
        let TaskState::InSyscall(pending) = &self.task.state else { return false };
        let milliseconds = pending.arguments[3];
        match pending.number {
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => false,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
                let is_current = self.space.current.1 == self.task.tid();
                let pc = if is_current { self.space.registers.pc } else { self.task.registers.pc };
                milliseconds as i32 > 0 && !self.space.is_dead(Gpr::SYSCALL_ARGUMENTS[3], pc + 2)
            }
            _ => {
                pending.must_not_be_woken()
                    || pending.transferred.is_some()
                    // Even a small write to a socket may have sent a part.
                    || (self.is_on_socket(pending) && pending.is_write())
                    || self.time_limit(pending).is_some()
            }
        }
    }

    /// Undoes what was done to a thread that has stopped, and to its process if that is in `to_unmap`.
    fn restore(&mut self, to_unmap: &mut FxHashSet<StreamId>) -> Handled {
        let tracee = self.task.tracee;
        // After an exec that could not be followed, it is another program, which has nothing of ours.
        let has_ours = |vdso: &Vdso| vdso.has_stubs(&ProcessMemory::of_stopped(tracee.0), &self.space.memory);
        let Some(vdso) = Vdso::in_map(&self.space.map).filter(has_ours) else { return Ok(()) };
        match (tracee.present_stop()?, std::mem::replace(&mut self.task.state, TaskState::Stopped)) {
            (PtraceStop::Cloned | PtraceStop::Execed, _) => return Ok(()),
            (PtraceStop::SyscallDone, TaskState::InSyscall(mut pending)) => {
                let mut returned = tracee.registers()?;
                self.restart_unless_handled(&mut pending, &mut returned)?;
                // It fails if the area is gone already.
                let _ = self.finish_transfer(&mut pending, &mut returned);
            }
            // We made it try an instruction that we do not know.
            (PtraceStop::Signal(Signal(libc::SIGTRAP)), _) if tracee.siginfo()?.code == libc::TRAP_TRACE => {
                come_to_rest(tracee, PtraceStop::SyscallDone)?;
            }
            (stop @ PtraceStop::Signal(_), _) => drop(come_to_rest(tracee, stop)?),
            _ => {}
        }
        let remainders = self.space.scratch.taken();
        let unmapped = if to_unmap.remove(&self.space.stream) {
            self.space.area.range().without(remainders)
        } else {
            Vec::new()
        };
        Injector::with(tracee, &self.space.memory, vdso, |thread| {
            // The process is as well off if these fail.
            for range in unmapped {
                let _ = thread.call(libc::SYS_munmap, &[range.start.0, range.len()])?;
            }
            if let Some(Rseq { address, len, signature }) = self.task.rseq {
                let _ = thread.call(libc::SYS_rseq, &[address, len.into(), 0, signature.into()])?;
            }
            Ok(())
        })?;
        Ok(())
    }
}
