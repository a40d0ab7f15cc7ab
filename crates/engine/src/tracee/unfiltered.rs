//! Tracing a process that has no seccomp filter of ours.
//!
//! A filter cannot be removed, and without a tracer its calls fail. So a process that is to outlive its recording
//! gets none, and is resumed with `PTRACE_SYSCALL` instead. The stop on entry to a syscall then stands for the
//! filter's [`PtraceStop::Trap`], and the recorder's handlers need not tell the two apart. With no tracer there is
//! simply no stop.
//!
//! A trap is skipped by giving it the number -1, which a filter of the program's own may answer with death. Here the
//! trap's `getpid` is really made instead, and its end is waited for.

use std::cell::Cell;
use std::io;

use raconteur_core::model::{Gpr, Signal};

use super::ptrace::Tracee;
use super::wait::PtraceStop;

thread_local! {
    /// Tracees belong to the thread that traces them.
    static IS_UNFILTERED: Cell<bool> = const { Cell::new(false) };
}

/// Says how this thread's tracees come to a trap from now on.
pub fn set_unfiltered(is_unfiltered: bool) {
    IS_UNFILTERED.set(is_unfiltered);
}

/// The request that runs a tracee until its next trap.
pub(super) fn resumption() -> libc::c_uint {
    if IS_UNFILTERED.get() { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }
}

impl Tracee {
    /// Whether it is stopped on entry to a syscall, by `PTRACE_SYSCALL`.
    pub fn is_entering(self) -> bool {
        // SAFETY: the request fills as many bytes as `addr` says, and the first is the kind of stop.
        let kind = || unsafe { self.fetch::<u8>(libc::PTRACE_GET_SYSCALL_INFO, 1) };
        IS_UNFILTERED.get() && kind().is_ok_and(|kind| kind == libc::PTRACE_SYSCALL_INFO_ENTRY)
    }

    /// If it is entering a syscall, has it make a harmless one, and stops it at the end of that.
    pub(super) fn pass_entry(self) -> io::Result<()> {
        if !self.is_entering() {
            return Ok(());
        }
        let (registers, call) = self.registers_and_call()?;
        if call != Some(libc::SYS_getpid as u64) {
            self.set_registers(&registers, Some(libc::SYS_getpid as u64))?;
        }
        self.run_syscall()?;
        self.wait().map(drop)
    }

    /// Ends the syscall of a trap whose registers have been set to be in none.
    pub fn leave_trap(self) -> io::Result<()> {
        if IS_UNFILTERED.get() {
            return Ok(());
        }
        self.run_syscall()?;
        self.wait().map(drop)
    }

    /// From a signal's stop: enters its handler, and stops before that. The error is the stop that came instead.
    pub fn enter_handler(self, signal: Signal) -> io::Result<Result<PtraceStop, PtraceStop>> {
        if !IS_UNFILTERED.get() {
            self.step(Some(signal))?;
            let stop = self.wait()?;
            let is_there = stop == PtraceStop::Signal(Signal(libc::SIGTRAP));
            return Ok(if is_there { Ok(PtraceStop::Woken) } else { Err(stop) });
        }
        // The trap flag of a step would outlive a tracer that is killed, and then kill the program.
        let sp = self.registers()?[Gpr::Rsp];
        self.interrupt()?;
        self.resume_with(signal)?;
        let stop = self.wait()?;
        Ok(if self.registers()?[Gpr::Rsp] == sp { Err(stop) } else { Ok(stop) })
    }
}
