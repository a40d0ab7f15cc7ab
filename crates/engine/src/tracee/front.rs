//! Puts the tracer in a process and a session of its own, behind the one that the user started.
//!
//! Whatever then happens to that *front* process or to its job, the tracer is left to let go in good order. Ctrl-Z
//! would otherwise stop the tracer, and with it the process that it is attached to.

use std::io;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, getpid, getppid, setsid};
use raconteur_core::model::{self, Pid};

use super::disposition::swap_action;
use super::procfs;

/// Which of the two processes this is.
pub enum Side {
    /// It gets the front's signals, and SIGINT when that dies.
    Tracer,
    /// The tracer has ended, with this status unless a signal killed it.
    Front(Option<u8>),
}

/// Forks, and in the front waits. A process that has threads cannot, and is the tracer itself.
pub fn fork_tracer() -> io::Result<Side> {
    let front = getpid();
    if procfs::threads(Pid(front.as_raw())).len() != 1 {
        return Ok(Side::Tracer);
    }
    let mut passed_on = SigSet::all();
    [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().for_each(|stop| passed_on.remove(stop));
    let usual = passed_on.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    for signal in [libc::SIGCHLD, libc::SIGINT] {
        swap_action(model::Signal(signal), Some([libc::SIG_DFL, 0, 0, 0]));
    }
    // SAFETY: there is no other thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        setsid()?;
        set_pdeathsig(Signal::SIGINT)?;
        if getppid() != front {
            raise(Signal::SIGINT)?;
        }
        usual.thread_set_mask()?;
        return Ok(Side::Tracer);
    };
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok(Side::Front(Some(status as u8))),
            WaitStatus::Signaled(..) => return Ok(Side::Front(None)),
            _ => {}
        }
        let mut number = 0;
        // SAFETY: both pointers are to live values. nix's own `wait` panics at a real-time signal.
        unsafe { libc::sigwait(passed_on.as_ref(), &raw mut number) };
        if let Some(signal) = Signal::try_from(number).ok().filter(|&signal| signal != Signal::SIGCHLD) {
            kill(child, signal)?;
        }
    }
}
