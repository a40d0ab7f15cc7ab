//! The program's own seccomp filters (seccomp(2)).
//!
//! In the kernel, a filter would also judge the calls that the recorder makes in the process, and see
//! the cache's addresses. So the recorder keeps the filters, and runs them on each of the program's calls.

use std::rc::Rc;

use libc::*;
use raconteur_core::model::{GuestAddr, Signal};
use raconteur_core::trace::{Ending, SignalInfo};

use super::bpf::Filter;
use super::error::Handled;
use super::supervisor::StopHandler;
use crate::syscalls::GuestMemory;
use crate::tracee::seccomp::{AUDIT_ARCH_X86_64, KILLING_SYSCALL, TRAPPING_SYSCALL};
use crate::tracee::{PtraceStop, procfs};

/// `si_code` of a filter's SIGSYS.
const SYS_SECCOMP: i32 = 1;
const MAX_ERRNO: u32 = 4095;
const KNOWN_FLAGS: u64 = SECCOMP_FILTER_FLAG_TSYNC
    | SECCOMP_FILTER_FLAG_TSYNC_ESRCH
    | SECCOMP_FILTER_FLAG_LOG
    | SECCOMP_FILTER_FLAG_SPEC_ALLOW;

/// A listener would have to be the kernel's. With no program, the call only probes for the flag.
pub fn asks_for_listener(number: i64, [operation, flags, program, ..]: [u64; 6]) -> bool {
    (number, operation as u32) == (SYS_seccomp, SECCOMP_SET_MODE_FILTER)
        && flags & SECCOMP_FILTER_FLAG_NEW_LISTENER != 0
        && program != 0
}

impl StopHandler<'_, '_> {
    /// The result of a call that is about seccomp itself, unless the kernel is to give it.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub fn emulate_seccomp(&mut self, number: i64, [first, second, third, ..]: [u64; 6]) -> Option<i64> {
        if self.all.is_attached() {
            return None;
        }
        let (operation, flags, program) = match (number, first as i32, second as u32) {
            (SYS_seccomp, ..) => (first as u32, second as u32, third),
            (SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_STRICT) => (SECCOMP_SET_MODE_STRICT, 0, 0),
            (SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER) => (SECCOMP_SET_MODE_FILTER, 0, third),
            (SYS_prctl, PR_GET_SECCOMP, _) if self.task.confinement.is_none() => {
                return Some(procfs::own_seccomp_mode());
            }
            _ => return None,
        };
        let outcome = match (operation, flags, program) {
            (SECCOMP_SET_MODE_STRICT, 0, 0) if self.task.confinement.is_none() => {
                self.task.confinement.is_strict = true;
                Ok(())
            }
            (SECCOMP_SET_MODE_FILTER, ..) => self.add_filter(flags.into(), GuestAddr(program)),
            (SECCOMP_GET_ACTION_AVAIL, ..) => return None,
            _ => Err(EINVAL),
        };
        Some(outcome.map_or_else(|errno| -i64::from(errno), |()| 0))
    }

    /// `program` points to a `struct sock_fprog`.
    fn add_filter(&mut self, flags: u64, program: GuestAddr) -> Result<(), i32> {
        if flags & !KNOWN_FLAGS != 0 {
            return Err(EINVAL);
        }
        let word = |addr| self.space.memory.read_word(addr).ok_or(EFAULT);
        let mut code = vec![[0; 8]; usize::from(word(program)? as u16)];
        if self.space.read(GuestAddr(word(program + 8)?), code.as_flattened_mut()) < size_of_val(&code[..]) {
            return Err(EFAULT);
        }
        self.task.confinement.filters.push(Rc::new(Filter::parse(&code).ok_or(EINVAL)?));
        if flags & SECCOMP_FILTER_FLAG_TSYNC != 0 {
            let siblings = self.all.tasks.values_mut().filter(|other| other.process == self.task.process);
            siblings.for_each(|sibling| sibling.confinement = self.task.confinement.clone());
        }
        Ok(())
    }

    /// Does what the thread's filters ask for in place of its call, and says whether there was anything.
    pub fn enforce_filters(&mut self, number: i64, arguments: [u64; 6]) -> Handled<bool> {
        let pc = self.space.registers.pc;
        if self.task.confinement.is_none() || self.space.is_in_vdso() {
            return Ok(false);
        }
        let verdict = self.task.confinement.verdict(number, arguments, pc + 2);
        let data = verdict & SECCOMP_RET_DATA;
        match verdict & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return Ok(false),
            SECCOMP_RET_ERRNO => self.fail_syscall(number, data.min(MAX_ERRNO) as i32),
            SECCOMP_RET_TRACE if self.tracer_wants(PTRACE_EVENT_SECCOMP) => {
                return self.stop_for_filter(data);
            }
            // There is no tracer and no listener.
            SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => self.fail_syscall(number, ENOSYS),
            SECCOMP_RET_TRAP => self.trap_call(number, data as i32),
            SECCOMP_RET_KILL_THREAD if !self.siblings().is_empty() => self.begin_exit(SYS_exit, 0),
            _ => self.kill_for_call(),
        }
        .map(|()| true)
    }

    fn trap_call(&mut self, number: i64, data: i32) -> Handled {
        let tracee = self.task.tracee;
        self.load_syscall(TRAPPING_SYSCALL.into(), [0; 6])?;
        tracee.resume()?;
        let stop = tracee.wait()?;
        // The handler finds the call's number where its result would be.
        self.log_syscall(number, number, Vec::new())?;
        if stop == PtraceStop::Signal(Signal(SIGSYS)) {
            let mut info = tracee.siginfo()?;
            (info.errno, info.subject) = (data, self.space.registers.pc.0);
            info.rest[0] = number as u64 | u64::from(AUDIT_ARCH_X86_64) << 32;
            tracee.set_siginfo(&info)?;
        }
        self.on_stop_between_instructions(stop)
    }

    fn kill_for_call(&mut self) -> Handled {
        if self.task.process == self.space.header.pid {
            self.space.keep_final_stack();
        }
        let (signal, code) = if self.task.confinement.is_strict {
            self.task.tracee.kill();
            (SIGKILL, SI_KERNEL)
        } else {
            self.load_syscall(KILLING_SYSCALL.into(), [0; 6])?;
            self.task.tracee.resume()?;
            (SIGSYS, SYS_SECCOMP)
        };
        self.end_process(Ending::Killed(SignalInfo::bare(Signal(signal), code)))
    }
}
