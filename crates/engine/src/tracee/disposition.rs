//! Sets what this process does with a signal, even one that the C library keeps for itself.

use std::sync::{Mutex, PoisonError};

use libc::{SIG_IGN, SYS_rt_sigaction, sighandler_t, syscall};
use raconteur_core::model::Signal;

/// Does `work` with `signal` ignored, so that the kernel drops one that is sent to us meanwhile. A
/// handler could run too late: on another thread, after it has been taken away.
pub fn ignoring<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    with_disposition(signal, SIG_IGN, work)
}

pub fn with_disposition<T>(signal: Signal, disposition: sighandler_t, work: impl FnOnce() -> T) -> T {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let usual = swap_action(signal, Some([disposition, 0, 0, 0]));
    let outcome = work();
    swap_action(signal, Some(usual));
    outcome
}

/// The kernel's `struct sigaction`, which starts with the handler.
type Action = [usize; 4];

/// Sets an action that has no handler or that this gave, and gives the old one. The C library's
/// `sigaction` refuses the two signals that it keeps for itself.
pub fn swap_action(signal: Signal, new: Option<Action>) -> Action {
    let (new, mut old) = (new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), [0; 4]);
    // SAFETY: the pointers are to live actions, or null. The call is async-signal-safe.
    unsafe { syscall(SYS_rt_sigaction, signal.0, new, &raw mut old, size_of::<u64>()) };
    old
}
