//! Signals that reach the recorder, and were meant for the program.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use libc::*;
use raconteur_core::model::{Pid, Signal};

use super::disposition::with_disposition;
use super::inherited;
use super::ptrace::Tracee;

const ASKS_TO_STOP: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// These may also come of a bug in the recorder.
const CRASHES: [i32; 7] = [SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS];
/// With the real-time signals, the rest of those that end a process and are not about its own
/// pipes and limits.
const OTHERS: [i32; 8] = [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT];

static FORWARD_TO: AtomicI32 = AtomicI32::new(0);
static ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);
static ASKED_TO_SUSPEND: AtomicBool = AtomicBool::new(false);
/// The last signal that came while there was no program, or 0.
static MISSED: AtomicI32 = AtomicI32::new(0);

/// While it lives, signals that would end this process go to the recorded program instead.
pub struct SignalForwarding(Vec<(i32, sigaction)>);

impl SignalForwarding {
    pub fn to(program: Pid) -> io::Result<SignalForwarding> {
        let forwarding = SignalForwarding::to_none()?;
        FORWARD_TO.store(program.0, Relaxed);
        if let missed @ 1.. = MISSED.swap(0, Relaxed) {
            Tracee(program).send(Signal(missed));
        }
        Ok(forwarding)
    }

    fn to_none() -> io::Result<SignalForwarding> {
        let mut replaced = SignalForwarding(Vec::new());
        for signal in ASKS_TO_STOP.into_iter().chain(CRASHES).chain(OTHERS).chain(SIGRTMIN()..=SIGRTMAX()) {
            replaced.catch(signal)?;
        }
        Ok(replaced)
    }

    fn catch(&mut self, signal: i32) -> io::Result<()> {
        // SAFETY: all-zero is a valid `sigaction`, and the handler is async-signal-safe.
        unsafe {
            let [mut new, mut old]: [sigaction; 2] = std::mem::zeroed();
            new.sa_sigaction = forward as *const () as usize;
            new.sa_flags = SA_SIGINFO | SA_RESTART;
            if sigaction(signal, &raw const new, &raw mut old) != 0 {
                return Err(io::Error::last_os_error());
            }
            self.0.push((signal, old));
        }
        Ok(())
    }

    /// Leaves Ctrl-Z to the program, which can run its handler only while we run too. The caller
    /// must then use [`SignalForwarding::suspend_if_asked`].
    pub fn with_job_control(mut self) -> io::Result<SignalForwarding> {
        self.catch(SIGTSTP).map(|()| self)
    }

    /// Stops this process, if a SIGTSTP has come since it last did.
    pub fn suspend_if_asked() {
        if let program @ 1.. = FORWARD_TO.load(Relaxed)
            && ASKED_TO_SUSPEND.swap(false, Relaxed)
        {
            // SAFETY: `raise` takes no memory.
            with_disposition(Signal(SIGTSTP), SIG_DFL, || unsafe { raise(SIGTSTP) });
            // Whoever continued us may not know of the program.
            Tracee(Pid(program)).send(Signal(SIGCONT));
        }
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

/// While it lives, a signal that finds no program waits: for one to start, or else for the trace to
/// be finished. A program that ends its process group may end the session, and so hang up on us.
pub struct HeldSignals(Option<SignalForwarding>);

impl HeldSignals {
    pub fn new() -> io::Result<HeldSignals> {
        SignalForwarding::to_none().map(Some).map(HeldSignals)
    }

    /// Takes a signal that has found no program, unless this process was started to ignore it.
    pub fn take(&self) -> Option<Signal> {
        Some(Signal(MISSED.swap(0, Relaxed)))
            .filter(|&signal| signal.0 != 0 && !inherited::was_ignored(signal))
    }

    /// A signal has ended the program. If it came to us as well, it has done its work.
    pub fn forget(&self, signal: Signal) {
        let _ = MISSED.compare_exchange(signal.0, 0, Relaxed, Relaxed);
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        self.0 = None;
        if let missed @ 1.. = MISSED.swap(0, Relaxed) {
            // SAFETY: `raise` takes no memory.
            unsafe { raise(missed) };
        }
    }
}

extern "C" fn forward(number: i32, info: &siginfo_t, _: *mut c_void) {
    // Under `nohup` a hangup stops nothing, but it is passed on: the program may have a handler.
    if ASKS_TO_STOP.contains(&number) && !inherited::was_ignored(Signal(number)) {
        ASKED_TO_STOP.store(true, Relaxed);
    }
    ASKED_TO_SUSPEND.fetch_or(number == SIGTSTP, Relaxed);
    let program = FORWARD_TO.load(Relaxed);
    // The kernel's signals, such as the terminal's, go to a whole group and have reached the program.
    let was_sent = info.si_code <= 0;
    // SAFETY: a signal that a process sent has a sender, and these calls are async-signal-safe.
    unsafe {
        let errno = *__errno_location();
        if CRASHES.contains(&number) && (!was_sent || info.si_pid() == getpid()) {
            signal(number, SIG_DFL);
            raise(number);
        } else if program == 0 {
            MISSED.store(number, Relaxed);
        } else if was_sent {
            kill(program, number);
        }
        *__errno_location() = errno;
    }
}
