//! Signals that reach the recorder, and were meant for the program.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use libc::*;

use super::inherited;
use crate::model::{Pid, Signal};

const ASKS_TO_STOP: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// These may also come of a bug in the recorder.
const CRASHES: [i32; 7] = [SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS];
/// With the real-time signals, the rest of those that end a process and are not about its own
/// pipes and limits.
const OTHERS: [i32; 8] = [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT];

static FORWARD_TO: AtomicI32 = AtomicI32::new(0);
static ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

/// While it lives, signals that would end this process go to the recorded program instead.
pub struct SignalForwarding(Vec<(i32, sigaction)>);

impl SignalForwarding {
    pub fn to(program: Pid) -> io::Result<SignalForwarding> {
        FORWARD_TO.store(program.0, Relaxed);
        let mut replaced = SignalForwarding(Vec::new());
        for signal in ASKS_TO_STOP.into_iter().chain(CRASHES).chain(OTHERS).chain(SIGRTMIN()..=SIGRTMAX()) {
            // SAFETY: all-zero is a valid `sigaction`, and the handler is async-signal-safe.
            unsafe {
                let [mut new, mut old]: [sigaction; 2] = std::mem::zeroed();
                new.sa_sigaction = forward as *const () as usize;
                new.sa_flags = SA_SIGINFO | SA_RESTART;
                if sigaction(signal, &raw const new, &raw mut old) != 0 {
                    return Err(io::Error::last_os_error());
                }
                replaced.0.push((signal, old));
            }
        }
        Ok(replaced)
    }

    /// Whether a signal came that asks a process to end, whatever the program made of it.
    pub fn asked_to_stop(&self) -> bool {
        ASKED_TO_STOP.swap(false, Relaxed)
    }
}

impl Drop for SignalForwarding {
    fn drop(&mut self) {
        FORWARD_TO.store(0, Relaxed);
        for (signal, action) in &self.0 {
            // SAFETY: it puts back the action that was there before.
            unsafe { sigaction(*signal, action, std::ptr::null_mut()) };
        }
    }
}

extern "C" fn forward(number: i32, info: &siginfo_t, _: *mut c_void) {
    // Under `nohup` a hangup stops nothing, but it is passed on: the program may have a handler.
    if ASKS_TO_STOP.contains(&number) && !inherited::was_ignored(Signal(number)) {
        ASKED_TO_STOP.store(true, Relaxed);
    }
    let program = FORWARD_TO.load(Relaxed);
    // The kernel's signals, such as the terminal's, go to a whole group and have reached the program.
    let was_sent = info.si_code <= 0;
    // SAFETY: a signal that a process sent has a sender, and these calls are async-signal-safe.
    unsafe {
        let errno = *__errno_location();
        if CRASHES.contains(&number) && (!was_sent || info.si_pid() == getpid()) {
            signal(number, SIG_DFL);
            raise(number);
        } else if program > 0 && was_sent {
            kill(program, number);
        }
        *__errno_location() = errno;
    }
}

/// Does `work` with `signal` ignored, so that the kernel drops one that is sent to us meanwhile. A
/// handler could run too late: on another thread, after it has been taken away.
pub fn ignoring<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    // The C library refuses the two signals that it keeps for itself.
    let swap = |new: [usize; 4]| {
        let mut old = [0usize; 4];
        // SAFETY: both are the kernel's `struct sigaction`, which is SIG_IGN or what it gave us.
        unsafe { syscall(SYS_rt_sigaction, signal.0, &raw const new, &raw mut old, size_of::<u64>()) };
        old
    };
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let usual = swap([SIG_IGN, 0, 0, 0]);
    let outcome = work();
    swap(usual);
    outcome
}
