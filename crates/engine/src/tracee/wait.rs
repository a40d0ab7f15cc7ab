//! What the stops of a tracee mean, and the operations that wait for one.

use std::io;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use raconteur_core::model::{Gpr, GuestAddr, Pid, Signal};

use super::procfs;
use super::ptrace::{Tracee, errno_of, is_restart};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// Why a tracee stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PtraceStop {
    /// It is about to make a syscall: the seccomp filter sends every one here.
    Trap,
    SyscallDone,
    /// It is about to be given a signal.
    Signal(Signal),
    /// It made a thread or a process, which is traced too.
    Cloned,
    Execed,
    /// Job control stopped its process.
    JobControl,
    /// It was born, interrupted, or continued by SIGCONT.
    Woken,
}

/// A tracee ended, and has been reaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("process {} {}", tracee.0, signal.map_or("exited".into(), |signal| format!("was killed by {signal}")))]
pub struct Death {
    pub tracee: Tracee,
    pub signal: Option<Signal>,
    pub status: i32,
}

impl Death {
    /// The death that made [`Tracee::wait`] fail, if one did.
    pub fn behind(error: &io::Error) -> Option<Death> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl Tracee {
    /// Waits for its next stop. If it dies instead, the error holds the [`Death`].
    pub fn wait(self) -> io::Result<PtraceStop> {
        loop {
            match wait_for(self.0.0) {
                Ok((_, outcome)) => return outcome.map_err(io::Error::other),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                // A dead leader is not reported until its other threads have been reaped.
                Err(_) if procfs::is_zombie(self.0) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                Err(_) => {}
            }
        }
    }

    /// The same, or `None` if it has had more than `time` of the processor when a
    /// [`WakeupTimer`](super::WakeupTimer) goes off.
    pub fn wait_within(self, time: Duration) -> io::Result<Option<PtraceStop>> {
        let used = || ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(self.0.0))?.now();
        loop {
            match wait_for(self.0.0) {
                Ok((_, outcome)) => return outcome.map(Some).map_err(io::Error::other),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                Err(_) if Duration::from(used()?) > time => return Ok(None),
                Err(_) => {}
            }
        }
    }

    pub fn stop_unless_stopped(self) -> io::Result<()> {
        if self.is_stopped() { Ok(()) } else { self.interrupt().and_then(|()| self.wait()).map(drop) }
    }

    /// The stop that it is in, whether or not that has been waited for.
    pub fn present_stop(self) -> io::Result<PtraceStop> {
        let info = self.siginfo()?;
        // No signal has a code above SI_KERNEL.
        Ok(stop_of(self, if info.code > libc::SI_KERNEL { info.code } else { info.signal }))
    }

    /// Waits, without reaping it, until it no longer runs.
    pub fn wait_until_still(self) {
        self.wait_while(|state| matches!(state, 'R' | 'D'));
    }

    /// Waits until it has exited, or `deadline`. `waitpid` would not tell that of a leader that leaves
    /// threads.
    pub fn wait_until_zombie(self, deadline: Option<Instant>) {
        self.wait_while(|state| !matches!(state, 'Z' | 'X') && deadline.is_none_or(|it| Instant::now() < it));
    }

    /// Waits, without reaping it, while its state is one that `goes_on`.
    pub fn wait_while(self, goes_on: impl Fn(char) -> bool) {
        while procfs::state(self.0).is_some_and(&goes_on) {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
    }

    /// Leaves it stopped and untraced, for another thread to [`Tracee::take_over`].
    pub fn let_go(self) -> io::Result<()> {
        self.send(Signal(libc::SIGSTOP));
        self.detach()
    }

    /// It may be on its way to the stop still, and then reports the signal instead.
    pub fn take_over(self) -> io::Result<()> {
        self.attach()?;
        self.wait().map(drop)
    }

    /// Makes it run one syscall, through the `syscall` instruction at `gate`. Its registers are
    /// lost. Also gives the process that the call forked, if it did.
    pub fn inject(self, gate: GuestAddr, number: i64, args: &[u64]) -> io::Result<(u64, Option<Tracee>)> {
        let (mut forked, mut held_stop) = (None, self.run_to_call(gate, number, args)?);
        let result = loop {
            self.run_syscall()?;
            if self.wait()? == PtraceStop::Cloned {
                forked = Some(self.event_subject()?);
                continue;
            }
            match self.registers()?[Gpr::Rax] as i64 {
                result if is_restart(result) => held_stop |= self.run_to_call(gate, number, args)?,
                result => break result,
            }
        };
        self.give_back_stop(held_stop);
        match errno_of(result) {
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Ok((result as u64, forked)),
        }
    }

    /// Brings it to a [`PtraceStop::Trap`] at `gate`, from which any syscall can be made.
    pub fn trap_at(self, gate: GuestAddr) -> io::Result<()> {
        self.run_to_call(gate, libc::SYS_getpid, &[]).map(|held_stop| self.give_back_stop(held_stop))
    }

    /// Says whether it held back a SIGSTOP on the way.
    fn run_to_call(self, gate: GuestAddr, number: i64, args: &[u64]) -> io::Result<bool> {
        let mut registers = self.registers()?;
        registers.pc = gate;
        registers[Gpr::Rax] = number as u64;
        for (index, register) in Gpr::SYSCALL_ARGUMENTS.into_iter().enumerate() {
            registers[register] = args.get(index).copied().unwrap_or(0);
        }
        self.set_registers(&registers, None)?;
        let mut held_stop = false;
        loop {
            self.resume()?;
            match self.wait()? {
                PtraceStop::Trap => return Ok(held_stop),
                // Callers block all other signals, so any other is a fault of the gate itself.
                PtraceStop::Signal(Signal(libc::SIGSTOP)) => held_stop = true,
                PtraceStop::Signal(signal) => return Err(io::Error::other(format!("it got {signal}"))),
                _ => {}
            }
        }
    }

    fn give_back_stop(self, was_held: bool) {
        if was_held {
            self.send_to_thread(Signal(libc::SIGSTOP));
        }
    }

    /// Kills a process that has one thread, and reaps it.
    pub fn destroy(self) {
        self.kill();
        loop {
            match wait_for(self.0.0) {
                Ok((_, Ok(_))) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    }
}

/// Waits for any tracee of this thread. Children of the process's other threads are left alone.
pub fn wait_for_any() -> io::Result<(Tracee, Result<PtraceStop, Death>)> {
    wait_for(-1)
}

fn wait_for(id: i32) -> io::Result<(Tracee, Result<PtraceStop, Death>)> {
    let mut status = 0;
    // SAFETY: `status` is a live int.
    let tracee = match unsafe { libc::waitpid(id, &raw mut status, libc::__WALL | libc::__WNOTHREAD) } {
        -1 => return Err(io::Error::last_os_error()),
        id => Tracee(Pid(id)),
    };
    if !libc::WIFSTOPPED(status) {
        let signal = libc::WIFSIGNALED(status).then(|| Signal(libc::WTERMSIG(status)));
        return Ok((tracee, Err(Death { tracee, signal, status: libc::WEXITSTATUS(status) })));
    }
    Ok((tracee, Ok(stop_of(tracee, status >> 8))))
}

/// ptrace(2), "Stopped states".
fn stop_of(tracee: Tracee, code: i32) -> PtraceStop {
    match (code >> 8, code & 0xff) {
        (libc::PTRACE_EVENT_SECCOMP, _) => PtraceStop::Trap,
        (libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK, _) => {
            PtraceStop::Cloned
        }
        (libc::PTRACE_EVENT_EXEC, _) => PtraceStop::Execed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => PtraceStop::Woken,
        (libc::PTRACE_EVENT_STOP, _) => PtraceStop::JobControl,
        (_, SYSCALL_STOP) if tracee.is_entering() => PtraceStop::Trap,
        (_, SYSCALL_STOP) => PtraceStop::SyscallDone,
        (_, signal) => PtraceStop::Signal(Signal(signal)),
    }
}
