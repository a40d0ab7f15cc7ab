//! The recorder and the launched process are one job to a shell or a test runner, which signals
//! either the recorder alone or their whole process group.

use std::time::{Duration, Instant};

use raconteur_core::model::Pid;

use super::supervisor::Supervisor;
use crate::tracee::{PtraceStop, SignalForwarding, Tracee};

/// Time for the program's other processes to act on Ctrl-Z too, which they cannot once we have stopped.
const STOP_DELAY: Duration = Duration::from_millis(100);
/// How long after a signal to the group our own copy of it may arrive.
const ECHO_DELAY: Duration = Duration::from_millis(500);

impl Supervisor<'_> {
    /// Notes a stop of the launched process, and gives it as it is to be handled. A signal to the
    /// group reaches that process twice, since we cannot tell it from one to us alone and pass it
    /// on. Our copy is dropped here: a second SIGINT often means "quit at once".
    pub fn follow_job(&mut self, tracee: Tracee, stop: PtraceStop) -> PtraceStop {
        match stop {
            PtraceStop::JobControl => self.job.stopped_since = Some(Instant::now()),
            PtraceStop::Woken => self.job.stopped_since = None,
            PtraceStop::Signal(signal) => {
                let Some(info) = tracee.siginfo().ok().filter(|info| info.code == libc::SI_USER) else {
                    return stop;
                };
                let (sender, last) = (Pid(info.subject as i32), &mut self.job.signalled_from_outside);
                if sender.0 as u32 == std::process::id() {
                    if last.take_if(|(sent, when)| *sent == signal && when.elapsed() < ECHO_DELAY).is_some() {
                        return PtraceStop::Woken;
                    }
                } else if !self.tasks.contains_key(&sender) {
                    *last = Some((signal, Instant::now()));
                }
            }
            _ => {}
        }
        stop
    }

    /// If Ctrl-Z has stopped the program, stops us too, for the shell to see.
    pub fn suspend_with_job(&self) {
        if self.job.stopped_since.is_some_and(|since| since.elapsed() > STOP_DELAY) {
            SignalForwarding::suspend_if_asked();
        }
    }
}
