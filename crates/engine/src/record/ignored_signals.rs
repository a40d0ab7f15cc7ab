//! The kernel drops an ignored signal unless the process is traced. So a child's SIGCHLD, say, wakes
//! a recorded thread. Most calls are then made again, unseen. But a large transfer would come back
//! short, and the few calls that are never restarted would fail with `EINTR`.
//!
//! A call that is known to be at risk is made with the ignored signals blocked. That takes a look at
//! `/proc`, too costly for every `epoll_wait` and every read of a socket, so those are restarted by hand.

use std::os::unix::fs::FileTypeExt;

use libc::*;
use raconteur_core::model::{Gpr, Registers};

use super::error::Handled;
use super::supervisor::StopHandler;
use super::task::{CallKind, Pending};
use crate::tracee::procfs;

/// Becomes `EINTR` if a handler runs, and a restart otherwise (include/linux/errno.h).
pub const ERESTARTNOHAND: i64 = 514;
/// getrandom(2): no signal interrupts a request of this size.
const WHOLE_RANDOM: u64 = 256;

impl Pending {
    /// Whether a wakeup would lose part of its work or of its time limit, or store the time that is left.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub fn must_not_be_woken(&self) -> bool {
        let CallKind::Listed(call) = &self.kind else { return false };
        match (self.number, self.arguments) {
            (SYS_rt_sigtimedwait, [_, _, limit, ..])
            | (SYS_semtimedop, [_, _, _, limit, ..])
            | (SYS_epoll_pwait2, [_, _, _, limit, 0, _]) => limit != 0,
            (SYS_nanosleep, [_, remainder, ..]) | (SYS_clock_nanosleep, [_, _, _, remainder, ..]) => {
                remainder != 0
            }
            (SYS_recvfrom, [_, _, _, flags, ..]) | (SYS_recvmsg, [_, _, flags, ..]) => {
                flags as i32 & MSG_WAITALL != 0
            }
            (SYS_getrandom, [_, len, ..]) => len > WHOLE_RANDOM,
            (SYS_recvmmsg | SYS_sendmmsg | SYS_sendfile | SYS_splice, _) => true,
            _ => call.written_len() > PIPE_BUF as u64,
        }
    }
}

impl StopHandler<'_, '_> {
    /// Until the call comes back.
    pub fn block_ignored_signals(&self, pending: &mut Pending) -> Handled {
        // The mask would stay, were we killed.
        if self.all.is_attached() {
            return Ok(());
        }
        let ignored = procfs::ignored_signals(self.task.tid())?;
        let own_mask = self.task.tracee.signal_mask()?;
        self.task.tracee.set_signal_mask(own_mask | ignored)?;
        pending.own_mask.get_or_insert(own_mask);
        Ok(())
    }

    /// The kernel has turned the call back by our doing. A time limit starts again, so that must not repeat.
    pub fn before_restart(&self, pending: &mut Pending) -> Handled {
        self.keep_deadline(pending)?;
        let is_at_risk =
            pending.must_not_be_woken() || (pending.interrupted.is_some() && self.is_on_socket(pending));
        if is_at_risk { self.block_ignored_signals(pending) } else { Ok(()) }
    }

    /// As a call comes back. Has the kernel make it again, should its signal turn out to be ignored.
    pub fn restart_unless_handled(&self, pending: &mut Pending, returned: &mut Registers) -> Handled {
        pending.own_mask.take().map(|mask| self.task.tracee.set_signal_mask(mask)).transpose()?;
        if returned[Gpr::Rax] as i64 != -i64::from(EINTR) {
            return Ok(());
        }
        if let Some(result) = self.overdue_result(pending) {
            returned[Gpr::Rax] = result as u64;
            return Ok(self.task.tracee.set_registers(returned, Some(pending.number as u64))?);
        }
        match (pending.number, pending.arguments) {
            (libc::SYS_epoll_wait | libc::SYS_epoll_pwait, _) => self.shorten_epoll_wait(pending, returned),
            (libc::SYS_semop | libc::SYS_epoll_pwait2, _)
            | (libc::SYS_rt_sigtimedwait, [_, _, 0, ..])
            | (libc::SYS_semtimedop, [_, _, _, 0, ..]) => {}
            // It has a time limit (signal(7)).
            _ if self.is_on_socket(pending) && !pending.must_not_be_woken() => {}
            _ if self.all.is_attached() && pending.must_not_be_woken() => {}
            _ => return Ok(()),
        }
        returned[Gpr::Rax] = -ERESTARTNOHAND as u64;
        Ok(self.task.tracee.set_registers(returned, Some(pending.number as u64))?)
    }

    /// Of a call that the kernel is about to make again.
    pub fn keep_deadline(&self, pending: &Pending) -> Handled {
        if [SYS_epoll_wait, SYS_epoll_pwait].contains(&pending.number) {
            let mut registers = self.task.tracee.registers()?;
            self.shorten_epoll_wait(pending, &mut registers);
            self.task.tracee.set_registers(&registers, Some(pending.number as u64))?;
        }
        Ok(())
    }

    /// Leaves the call only what is left of its time limit.
    fn shorten_epoll_wait(&self, pending: &Pending, registers: &mut Registers) {
        let register = Gpr::SYSCALL_ARGUMENTS[3];
        // An attached thread may be let go before we can put the argument back.
        if let Ok(limit) = u128::try_from(pending.arguments[3] as i32)
            && (!self.all.is_attached() || self.space.is_dead(register, registers.pc))
        {
            registers[register] = limit.saturating_sub(pending.began.elapsed().as_millis()) as u64;
        }
    }

    pub fn is_on_socket(&self, pending: &Pending) -> bool {
        let CallKind::Listed(call) = &pending.kind else { return false };
        let transfers = call.read_from.is_some() || call.written_to.is_some();
        let link = procfs::fd_path(self.task.tid(), pending.arguments[0] as i32);
        (transfers || [SYS_accept, SYS_accept4, SYS_connect].contains(&pending.number))
            && link.metadata().is_ok_and(|file| file.file_type().is_socket())
    }
}
