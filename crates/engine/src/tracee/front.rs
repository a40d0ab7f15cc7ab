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
    /// It gets SIGINT when the front dies.
    Tracer,
    /// The tracer has ended, with this status unless a signal killed it.
    Front(Option<u8>),
}

/// Forks, and in the front waits, passing on these signals. A process that has threads cannot, and is the tracer
/// itself.
pub fn fork_tracer(signals: &[i32]) -> io::Result<Side> {
    let front = getpid();
    if procfs::threads(Pid(front.as_raw())).len() != 1 {
        return Ok(Side::Tracer);
    }
    let awaited: SigSet =
        signals.iter().chain(&[libc::SIGCHLD]).flat_map(|&it| Signal::try_from(it)).collect();
    let usual = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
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
        match awaited.wait()? {
            Signal::SIGCHLD => {}
            signal => kill(child, signal)?,
        }
    }
}
