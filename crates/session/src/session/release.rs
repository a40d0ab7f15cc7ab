//! Has gdb let go of a live process, so that the recorder can take it: a process can have only one tracer.
//!
//! Between the two it would run on for some milliseconds. That matters if the user has brought it to a breakpoint or a
//! line, so then it is *held* there with SIGSTOP. Otherwise it is not, since its parent may notice: a shell moves a
//! job that has stopped to the background.

use nix::sys::signal::{Signal, kill};
use raconteur_core::model::Pid;
use raconteur_core::trace::{Ending, SignalInfo, crashed};

use super::{Result, Session};

/// A process that nothing traces. If it is held, dropping this lets it go on.
#[doc(hidden)]
pub struct ReleasedProcess {
    pub pid: Pid,
    is_held: bool,
}

#[doc(hidden)]
impl Session {
    /// After this the session can only be dropped, unless it fails.
    pub async fn release(&mut self) -> Result<ReleasedProcess> {
        if !self.is_attached {
            bail!("only a process on this machine can be recorded; open it with --attach PID");
        }
        if self.backend.threads(self.position.tick).await?.is_empty() {
            bail!("the process has ended, so there is nothing to record");
        }
        if let Some(fatal) = self.backend.fatal()
            && crashed(&Ending::Killed(SignalInfo::bare(fatal.signal, 0)))
        {
            bail!("the process has got {} already; record it from before its crash", fatal.signal);
        }
        let mut released = ReleasedProcess { pid: self.backend.pid(), is_held: false };
        released.is_held =
            self.last_stop.is_some() && !self.was_interrupted && released.send(Signal::SIGSTOP);
        self.backend.close().await;
        Ok(released)
    }
}

impl ReleasedProcess {
    fn send(&self, signal: Signal) -> bool {
        self.pid.0 > 0 && kill(nix::unistd::Pid::from_raw(self.pid.0), signal).is_ok()
    }
}

impl Drop for ReleasedProcess {
    fn drop(&mut self) {
        if self.is_held {
            self.send(Signal::SIGCONT);
        }
    }
}
