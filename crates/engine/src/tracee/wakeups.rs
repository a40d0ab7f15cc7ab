//! The recorder's own timer.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// Interrupts this thread's `waitpid` at a steady rate, since that call has no time-out.
pub struct WakeupTimer {
    _timer: Timer,
}

impl WakeupTimer {
    pub fn start(period: Duration) -> io::Result<WakeupTimer> {
        extern "C" fn wake(_: i32) {}
        // SIGURG is ignored by default, so a handler that does nothing changes little for a host.
        let action = SigAction::new(SigHandler::Handler(wake), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(Signal::SIGURG, &action) }?;
        let thread_id = nix::unistd::gettid().as_raw();
        let to_us = SigevNotify::SigevThreadId { signal: Signal::SIGURG, thread_id, si_value: 0 };
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(to_us))?;
        timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
        Ok(WakeupTimer { _timer: timer })
    }
}
