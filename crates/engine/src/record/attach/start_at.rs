//! `record --start-at`: runs a launched program natively until it calls a function, and records it from there.
//!
//! Until then it has no filter, and stops only at signals, clones and breakpoints. Its children are let go at birth.
//! At the function it is taken over as a running process is, and then given the filter that a launch would have.

use std::io;

use raconteur_core::model::{Gpr, GuestAddr, Pid, Registers, Signal};
use raconteur_core::trace::{CutReason, Ending, SignalInfo};

use super::breakpoints::{Breakpoints, Place};
use super::injector::Injector;
use super::obstacles::refuse;
use super::seize::stop_all;
use super::sleepers::Sleepers;
use super::take_over::vdso_among;
use super::vdso::Vdso;
use super::waits::undo_interruption;
use crate::error::EngineError;
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::tracee::{self, Death, ProcessMemory, PtraceStop, Tracee, procfs, seccomp};

const TRAP: PtraceStop = PtraceStop::Signal(Signal(libc::SIGTRAP));

struct NativeRun<'a> {
    root: Pid,
    breakpoints: Breakpoints<'a>,
}

impl Supervisor<'_> {
    /// The inner error is that the run ended first.
    pub fn start_at(&mut self, function: &str) -> Handled<Result<(), EngineError>> {
        let mut run = NativeRun { root: self.root, breakpoints: Breakpoints::new(function) };
        let caller = match self.run_natively(&mut run)? {
            Ok(caller) => caller,
            Err(ending) => {
                let (function, exists) = (function.into(), run.breakpoints.was_found);
                return Ok(Err(EngineError::NeverCalled { function, exists, ending }));
            }
        };
        run.breakpoints.lift(caller.0)?;
        caller.interrupt().and_then(|()| caller.resume())?;
        let vdso = vdso_among(&procfs::mappings(caller.0)?)?;
        let sleepers = Sleepers::of(self.root);
        let threads = stop_all(self.root, vdso, |tracee, stop| run.on_stop_after_call(tracee, stop))?;
        self.examine(caller.0)?;
        self.take_over(&threads, Some(caller), &sleepers)?;
        self.with_live_task(caller.0, |handler| handler.install_filter(vdso))?;
        tracee::set_unfiltered(false);
        Ok(Ok(()))
    }

    /// Gives the thread that has come to the function, or else how the run ended.
    fn run_natively(&mut self, run: &mut NativeRun<'_>) -> Handled<Result<Tracee, Ending>> {
        run.breakpoints.update(self.root)?;
        Tracee(self.root).resume()?;
        loop {
            self.suspend_with_job();
            if self.progress.check().is_err() {
                return Ok(Err(Ending::CutShort(CutReason::Stopped)));
            } else if self.launch.timeout.is_some_and(|limit| self.events.began.elapsed() > limit) {
                return Ok(Err(Ending::CutShort(CutReason::Timeout)));
            }
            match tracee::wait_for_any() {
                Ok((tracee, Ok(stop))) => match run.on_stop(tracee, self.follow_job(tracee, stop)) {
                    Ok(true) => return Ok(Ok(tracee)),
                    Err(error) if tracee.is_stopped() => return Err(error.into()),
                    // After an error it is dying.
                    _ => {}
                },
                Ok((tracee, Err(Death { signal, status, .. }))) if tracee.0 == self.root => {
                    self.newborn.clear();
                    let killed =
                        signal.map(|signal| Ending::Killed(SignalInfo::bare(signal, libc::SI_KERNEL)));
                    return Ok(Err(killed.unwrap_or(Ending::Exited { status })));
                }
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
                _ => {}
            }
        }
    }
}

impl NativeRun<'_> {
    /// Lets it go on, unless it has come to the function, and says whether it has.
    fn on_stop(&mut self, tracee: Tracee, stop: PtraceStop) -> io::Result<bool> {
        if self.release_child(tracee, stop)? {
            return Ok(false);
        }
        undo_interruption(tracee)?;
        match (stop, self.step_back(tracee, stop)?) {
            (_, Some(Place::Function)) => return Ok(true),
            (_, Some(Place::LoaderHook)) => {
                self.breakpoints.update(tracee.0)?;
                return_at_once(tracee)?;
            }
            (PtraceStop::Execed, _) => {
                self.breakpoints.forget_all();
                self.breakpoints.update(tracee.0)?;
            }
            // A vfork child has had them lifted from our memory too, until the call ends.
            (PtraceStop::Cloned, _) => return tracee.run_syscall().map(|()| false),
            (PtraceStop::SyscallDone, _) => self.breakpoints.plant(tracee.0)?,
            (PtraceStop::Signal(signal), _) => return tracee.resume_with(signal).map(|()| false),
            (PtraceStop::JobControl, _) => return tracee.listen().map(|()| false),
            (PtraceStop::Trap | PtraceStop::Woken, _) => {}
        }
        tracee.resume().map(|()| false)
    }

    /// Other threads may have hit a breakpoint too, before it was lifted.
    fn on_stop_after_call(&self, tracee: Tracee, stop: PtraceStop) -> io::Result<Option<PtraceStop>> {
        if self.release_child(tracee, stop)? {
            return Ok(None);
        }
        let has_hit = self.breakpoints.at(before_int3(&tracee.registers()?)).is_some()
            && procfs::deliverable_signals(tracee.0) & 1 << (libc::SIGTRAP - 1) != 0;
        if has_hit && stop == PtraceStop::Woken {
            return tracee.resume().map(|()| None);
        }
        // Any stop that has no signal will do for one whose signal is to be dropped.
        Ok(Some(self.step_back(tracee, stop)?.map_or(stop, |_| PtraceStop::SyscallDone)))
    }

    /// If it has hit a breakpoint, puts it before that.
    fn step_back(&self, tracee: Tracee, stop: PtraceStop) -> io::Result<Option<Place>> {
        if stop != TRAP || tracee.siginfo()?.code != libc::SI_KERNEL {
            return Ok(None);
        }
        let registers = tracee.registers()?;
        let pc = before_int3(&registers);
        let Some(place) = self.breakpoints.at(pc) else { return Ok(None) };
        tracee.set_registers(&Registers { pc, ..registers }, None).map(|()| Some(place))
    }

    /// Lets a new process go, at its own first stop or at its creator's. Says whether `tracee` was one.
    fn release_child(&self, tracee: Tracee, stop: PtraceStop) -> io::Result<bool> {
        let is_other = |tracee: &Tracee| procfs::process_of(tracee.0).is_some_and(|pid| pid != self.root);
        let created = (stop == PtraceStop::Cloned).then(|| tracee.event_subject()).transpose()?;
        // One that has been let go cannot be waited for.
        let created = created.filter(is_other).filter(|child| child.wait().is_ok());
        let is_child = is_other(&tracee);
        for child in created.into_iter().chain(is_child.then_some(tracee)) {
            // It fails only if it has been killed.
            let _ = self.breakpoints.lift(child.0).and_then(|()| child.detach());
        }
        Ok(is_child)
    }
}

fn before_int3(registers: &Registers) -> GuestAddr {
    GuestAddr(registers.pc.0.wrapping_sub(1))
}

/// From the start of a function that does nothing.
fn return_at_once(tracee: Tracee) -> io::Result<()> {
    let mut registers = tracee.registers()?;
    let caller = ProcessMemory::of_stopped(tracee.0).read_word(registers.sp());
    registers.pc = GuestAddr(caller.ok_or(io::ErrorKind::UnexpectedEof)?);
    registers[Gpr::Rsp] += 8;
    tracee.set_registers(&registers, None)
}

impl StopHandler<'_, '_> {
    /// For all the threads of the process.
    fn install_filter(&mut self, vdso: Vdso) -> Handled {
        const SOCK_FPROG: u64 = 16;
        let (filter, place) = (seccomp::encode(&seccomp::trace_all()), self.stage(&[])?);
        let program = [filter.len() as u64 / 8, (place + SOCK_FPROG).0].map(u64::to_le_bytes);
        self.stage(&[program.as_flattened(), &filter].concat())?;
        let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let (installed, _) = Injector::with(self.task.tracee, &self.space.memory, vdso, |thread| {
            let install =
                || thread.call(libc::SYS_seccomp, &[libc::SECCOMP_SET_MODE_FILTER.into(), flags, place.0]);
            // Without CAP_SYS_ADMIN, the price of a filter is that setuid bits lose their effect.
            install()?.map_or_else(
                |_| {
                    thread
                        .call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as u64, 1])
                        .and_then(|_| install())
                },
                |result| Ok(Ok(result)),
            )
        })?;
        if matches!(installed, Ok(0)) {
            Ok(())
        } else {
            refuse("its own seccomp filters leave no way to add ours")
        }
    }
}
