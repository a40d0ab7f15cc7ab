//! The calls whose time limit starts again when they are restarted. An attached thread cannot have its ignored
//! signals blocked, so each of those restarts its call, and a limit might never be reached.

use std::time::Duration;

use libc::{EAGAIN, EINPROGRESS, SO_RCVTIMEO, SO_SNDTIMEO};
use raconteur_core::model::GuestAddr;

use crate::record::supervisor::StopHandler;
use crate::record::task::{CallKind, Pending};
use crate::tracee::BorrowedDescriptor;

impl StopHandler<'_, '_> {
    /// How long the call may wait, and what it returns then.
    pub fn time_limit(&self, pending: &Pending) -> Option<(Duration, i64)> {
        let timespec = |address: u64| {
            let [seconds, nanos] =
                [0, 8].map(|offset| self.space.memory.read_word(GuestAddr(address) + offset));
            Duration::from_secs(seconds?).checked_add(Duration::from_nanos(nanos?))
        };
        let of_socket = |option| {
            BorrowedDescriptor::of_thread(self.task.tid(), pending.arguments[0] as i32)?.time_limit(option)
        };
        let (limit, errno) = match (pending.number, pending.arguments) {
            (libc::SYS_rt_sigtimedwait, [_, _, limit, ..]) | (libc::SYS_semtimedop, [_, _, _, limit, ..]) => {
                (timespec(limit)?, EAGAIN)
            }
            (libc::SYS_epoll_pwait2, [_, _, _, limit, ..]) => (timespec(limit)?, 0),
            (libc::SYS_epoll_wait | libc::SYS_epoll_pwait, [_, _, _, limit, ..]) => {
                (Duration::from_millis(u64::try_from(limit as i32).ok()?), 0)
            }
            _ if !self.is_on_socket(pending) => return None,
            (libc::SYS_connect, _) => (of_socket(SO_SNDTIMEO)?, EINPROGRESS),
            _ => (of_socket(if pending.is_write() { SO_SNDTIMEO } else { SO_RCVTIMEO })?, EAGAIN),
        };
        Some((limit, -i64::from(errno)))
    }

    /// The result of an attached thread's call that was woken, if its time is up.
    pub fn overdue_result(&self, pending: &Pending) -> Option<i64> {
        let (limit, result) = self.all.is_attached().then(|| self.time_limit(pending))??;
        (pending.began.elapsed() >= limit).then_some(result)
    }
}

impl Pending {
    pub fn is_write(&self) -> bool {
        matches!(&self.kind, CallKind::Listed(call) if call.written_to.is_some())
    }
}
