//! The recorder's own timer.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Interrupts this thread's `waitpid` at a steady rate, since that call has no time-out.
pub struct WakeupTimer(libc::timer_t);

impl WakeupTimer {
    pub fn start(period: Duration) -> io::Result<WakeupTimer> {
        extern "C" fn wake(_: i32) {}
        // SIGURG is ignored by default, so a handler that does nothing changes little for a host.
        let action = SigAction::new(SigHandler::Handler(wake), SaFlags::empty(), SigSet::empty());
        let interval =
            libc::timespec { tv_sec: period.as_secs() as i64, tv_nsec: period.subsec_nanos().into() };
        let schedule = libc::itimerspec { it_interval: interval, it_value: interval };
        // SAFETY: the handler does nothing; all-zero is a valid `sigevent`; the pointers are to locals.
        unsafe {
            sigaction(Signal::SIGURG, &action)?;
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGURG;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer = std::ptr::null_mut();
            if libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer) != 0 {
                return Err(io::Error::last_os_error());
            }
            libc::timer_settime(timer, 0, &raw const schedule, std::ptr::null_mut());
            Ok(WakeupTimer(timer))
        }
    }
}

impl Drop for WakeupTimer {
    fn drop(&mut self) {
        // SAFETY: the timer was made by `start` and is deleted once.
        unsafe { libc::timer_delete(self.0) };
    }
}
