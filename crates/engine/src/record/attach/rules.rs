//! Where the handlers of stops treat a process that was already running differently.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use libc::{PR_SET_DUMPABLE, PR_SET_SECCOMP, S_ISGID, S_ISUID, SECCOMP_GET_ACTION_AVAIL};
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::StreamId;

use super::obstacles::MOST_MAPPED;
use super::permission::may_trace_anyone;
use super::vdso::Vdso;
use crate::record::error::{Handled, StopError};
use crate::record::launch::Start;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{CallKind, TaskState};
use crate::syscalls;
use crate::tracee::{Footprint, Rseq, has_file_capabilities, procfs};

impl Supervisor<'_> {
    /// Whether the processes are to outlive the recording.
    pub fn is_attached(&self) -> bool {
        matches!(self.launch.start, Start::Attach(_))
    }

    /// Whether a thread is in one of the brief calls that change threads or mappings. Letting go had better wait.
    pub fn is_changing(&self) -> bool {
        let mut holders = self.spaces.values().filter_map(|space| self.tasks.get(&space.holder?));
        holders.any(|task| {
            matches!(&task.state, TaskState::InSyscall(call)
                if matches!(call.kind, CallKind::Clone | CallKind::Exec | CallKind::Mapping))
        })
    }
}

impl StopHandler<'_, '_> {
    /// Gives the thread that has the turn the program's own registers, so that it needs nothing of the cache.
    pub fn stand_natively(&self) -> Handled {
        if self.all.is_attached() && self.has_turn() {
            self.task.tracee.set_registers(&self.space.registers, None)?;
        }
        Ok(())
    }

    /// The result of an `rseq` that is put off until the end. glibc aborts if a new thread cannot register, when its
    /// creator had, and that may have been just before the recording began.
    pub fn put_off_rseq(
        &mut self,
        number: i64,
        [address, len, flags, signature, ..]: [u64; 6],
    ) -> Option<i64> {
        let was_running = self.all.launch.start != Start::Launch && self.space.stream == StreamId(0);
        if number != libc::SYS_rseq || !was_running {
            return None;
        }
        let rseq = Rseq { address, len: len as u32, signature: signature as u32 };
        match (flags as u32, self.task.rseq) {
            (0, Some(_)) => return Some(-i64::from(libc::EBUSY)),
            (0, None) => self.task.rseq = Some(rseq),
            _ => self.task.rseq = None,
        }
        Some(0)
    }

    /// Ends the recording before a call that we would have to imitate, or that works otherwise under a tracer. What
    /// an imitation did would be missing after we let go.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub fn check_attached_call(&self, number: i64, [first, second, ..]: [u64; 6]) -> Handled {
        use libc::{SYS_execve, SYS_execveat, SYS_prctl, SYS_ptrace, SYS_seccomp};
        const PRIVILEGED: &str = "the start of a program that is setuid or has capabilities";
        let what = match (number, first as i32) {
            (SYS_seccomp, operation) if operation as u32 != SECCOMP_GET_ACTION_AVAIL => {
                "a new seccomp filter"
            }
            (SYS_prctl, PR_SET_SECCOMP) => "a new seccomp filter",
            (SYS_ptrace, _) => "a call of ptrace",
            (SYS_prctl, PR_SET_DUMPABLE) if second == 0 && !may_trace_anyone() => "a call of PR_SET_DUMPABLE",
            (SYS_execve, _) if self.gains_privileges(libc::AT_FDCWD, first) && !may_trace_anyone() => {
                PRIVILEGED
            }
            (SYS_execveat, folder) if self.gains_privileges(folder, second) && !may_trace_anyone() => {
                PRIVILEGED
            }
            _ => return Ok(()),
        };
        Err(unsupported(what))
    }

    /// Whether the program at `path`, from the folder that a descriptor names, has a setuid bit or capabilities.
    fn gains_privileges(&self, folder: i32, path: u64) -> bool {
        let (tid, longest) = (self.task.tid(), libc::PATH_MAX as usize);
        let Some(path) = self.space.memory.read_string(GuestAddr(path), longest) else { return false };
        let file = match &path[..] {
            [] => procfs::fd_path(tid, folder),
            _ if folder == libc::AT_FDCWD || path.starts_with(b"/") => procfs::resolve(tid, &path),
            _ => procfs::fd_path(tid, folder).join(OsStr::from_bytes(&path)),
        };
        file.metadata().is_ok_and(|it| it.mode() & (S_ISUID | S_ISGID) != 0) || has_file_capabilities(&file)
    }

    /// It may have had some before the recording began. Keys and withheld pages do not go together.
    pub fn may_have_keys(&self) -> bool {
        self.all.launch.start != Start::Launch && self.space.withheld.is_empty()
    }

    /// A call that is not in the table costs two copies of all the process's memory, while its other threads wait.
    pub fn check_unlisted_call(&self, number: i64) -> Handled {
        const MOST_COMPARED: u64 = 128 << 20;
        if self.all.is_attached() && Footprint::at_most(self.task.tid()).resident > MOST_COMPARED {
            return self.unsupported_when_attached(number);
        }
        Ok(())
    }

    /// No page can be withheld, so a new mapping is logged whole, while the process waits.
    pub fn check_attached_mapping(&self, range: AddrRange) -> Handled {
        if range.len() > MOST_MAPPED {
            Err(unsupported("a mapping of more than 1 GiB of a file"))
        } else {
            Ok(())
        }
    }

    /// After a handler has returned. It may have been running since before the recording began.
    pub fn check_signal_return(&self) -> Handled {
        let is_inside = |vdso: Vdso| vdso.is_inside_function(self.space.registers.pc, &self.space.memory);
        if !self.space.memory.overlay.is_empty() && Vdso::in_map(&self.space.map).is_some_and(is_inside) {
            return Err(unsupported("a return from a signal handler into the reading of a clock"));
        }
        Ok(())
    }

    pub fn unsupported_when_attached(&self, number: i64) -> Handled {
        let call = syscalls::name(number as u64);
        if self.all.is_attached() { Err(unsupported(&format!("a call of {call}"))) } else { Ok(()) }
    }
}

fn unsupported(what: &str) -> StopError {
    StopError::Unsupported(format!("{what} in an attached process"))
}
