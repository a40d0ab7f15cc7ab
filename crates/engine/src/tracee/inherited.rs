//! What this process was started with, and so what the program would have had in a plain run.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` in place of a closed stdin,
//! stdout or stderr. Only a constructor runs early enough to see how they were.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use raconteur_core::model::Signal;

use super::disposition::swap_action;

static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);
static CLOSED_DESCRIPTORS: AtomicU64 = AtomicU64::new(0);

#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = look;

extern "C" fn look() {
    for signal in 1..=libc::SIGRTMAX() {
        let is_ignored = swap_action(Signal(signal), None)[0] == libc::SIG_IGN;
        IGNORED_SIGNALS.fetch_or(u64::from(is_ignored) << (signal - 1), Relaxed);
    }
    for fd in 0..3 {
        // SAFETY: F_GETFD takes no memory.
        let is_closed = unsafe { libc::fcntl(fd, libc::F_GETFD) } == -1;
        CLOSED_DESCRIPTORS.fetch_or(u64::from(is_closed) << fd, Relaxed);
    }
}

/// As `nohup` leaves SIGHUP.
pub fn was_ignored(signal: Signal) -> bool {
    IGNORED_SIGNALS.load(Relaxed) >> (signal.0 - 1) & 1 != 0
}

pub fn was_closed(fd: RawFd) -> bool {
    CLOSED_DESCRIPTORS.load(Relaxed) >> fd & 1 != 0
}
