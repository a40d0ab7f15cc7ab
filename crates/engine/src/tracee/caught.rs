//! The signal with which a user asks the recorder itself for something.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// While it lives, SIGUSR1 is only noted, and does not reach the program.
pub struct SaveSignal(SigAction);

impl SaveSignal {
    pub fn catch() -> io::Result<SaveSignal> {
        extern "C" fn note(_: i32) {
            HAS_COME.store(true, Relaxed);
        }
        let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler only stores to an atomic.
        Ok(SaveSignal(unsafe { sigaction(Signal::SIGUSR1, &action) }?))
    }

    /// Whether it has come since this last said so.
    pub fn take() -> bool {
        HAS_COME.swap(false, Relaxed)
    }
}

impl Drop for SaveSignal {
    fn drop(&mut self) {
        // SAFETY: it puts back the action that was there before.
        let _ = unsafe { sigaction(Signal::SIGUSR1, &self.0) };
    }
}
