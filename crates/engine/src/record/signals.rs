//! Signals. The program's true registers are put in place and the kernel builds the frame, so a
//! handler sees nothing of the cache; replay only writes the frame back.

use std::io;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal};
use raconteur_core::trace::{Cause, Effect, Ending, SignalInfo};

use super::error::{Handled, StopError};
use super::kills::is_fatal_by_default;
use super::supervisor::StopHandler;
use super::task::{NextTurn, Pending, TaskState};
use crate::tracee::procfs::{self, SignalAction};
use crate::tracee::{PtraceStop, Siginfo};

/// In the kernel's `struct rt_sigframe`: the pointer to the vector state, which ends the frame.
const FRAME_FPSTATE: u64 = 232;
/// In that state: a magic number and the whole size (`struct _fpx_sw_bytes`).
const FPSTATE_SOFTWARE: u64 = 464;
const FPSTATE_MAGIC: u32 = 0x4650_5853;
const FXSAVE_LEN: u64 = 512;

/// What a signal will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalEffect {
    /// Nothing, or a stop: the program's state stays as it is.
    Unseen,
    Handler,
    Death,
}

impl StopHandler<'_, '_> {
    /// The thread is between two instructions, and has the turn.
    pub fn on_signal(&mut self, signal: Signal) -> Handled {
        if self.reveal_at_fault(signal)? {
            return self.run(false);
        }
        if self.is_traced() {
            return self.stop_at_signal(signal, None);
        }
        if self.hold_back(signal)? { Ok(()) } else { self.take_signal(signal) }
    }

    /// Lets the signal do what it does.
    pub fn take_signal(&mut self, signal: Signal) -> Handled {
        let outcome = self.outcome_of(signal)?;
        if outcome == SignalEffect::Unseen {
            self.task.throttle.last_signal_over = Some(self.space.tick);
            self.enter_cache(false)?;
            return Ok(self.task.tracee.resume_with(signal)?);
        }
        self.deliver(outcome, None)
    }

    /// A signal has interrupted the thread's syscall, and it has the turn.
    pub fn on_signal_in_syscall(&mut self, pending: Box<Pending>, signal: Signal) -> Handled {
        if self.answer_wait()? {
            self.abandon(&pending);
            return self.on_signal(signal);
        }
        match self.is_traced() {
            true => self.stop_at_signal(signal, Some(pending)),
            false => self.take_signal_in_syscall(pending, signal),
        }
    }

    /// Logs a call with the restart code that it came back with.
    pub fn finish_interrupted(&mut self, pending: Pending) -> Handled {
        let mut returned = self.space.registers;
        returned[Gpr::Rax] = pending.restart_code() as u64;
        self.finish_syscall(pending, &returned)
    }

    pub fn take_signal_in_syscall(&mut self, pending: Box<Pending>, signal: Signal) -> Handled {
        match (self.outcome_of(signal)?, pending.interrupted) {
            (SignalEffect::Handler, Some(_)) => {
                let number = pending.number as u64;
                self.finish_interrupted(*pending)?;
                // The kernel decides between EINTR and a restart, and the frame shows which.
                self.deliver(SignalEffect::Handler, Some(number))
            }
            (SignalEffect::Unseen, _) => {
                if self.is_contended() {
                    self.release_turn(false)?;
                }
                self.task.state = TaskState::InSyscall(pending);
                Ok(self.task.tracee.resume_with(signal)?)
            }
            (outcome, _) => self.deliver(outcome, None),
        }
    }

    pub fn outcome_of(&self, signal: Signal) -> Handled<SignalEffect> {
        Ok(match procfs::signal_action(self.task.tid(), signal)? {
            SignalAction::Handler => SignalEffect::Handler,
            SignalAction::Ignore => SignalEffect::Unseen,
            _ if !is_fatal_by_default(signal) => SignalEffect::Unseen,
            _ if procfs::is_init(self.task.tid()) && !is_fault(&self.task.tracee.siginfo()?) => {
                SignalEffect::Unseen
            }
            _ => SignalEffect::Death,
        })
    }

    /// Makes what the kernel says of the signal what it would have said in a plain run, and gives that.
    pub fn correct_siginfo(&self) -> Handled<Siginfo> {
        let mut info = self.task.tracee.siginfo()?;
        let is_ours = (info.signal, info.code, info.subject as u32)
            == (libc::SIGCHLD, libc::SI_USER, std::process::id());
        match self.all.tracers.get(&self.task.process) {
            Some(&Some(meant)) if is_ours => info = meant,
            _ if is_fault(&info) && self.space.area.range().contains(GuestAddr(info.subject)) => {
                info.subject = self.space.registers.pc.0;
            }
            _ => return Ok(info),
        }
        self.task.tracee.set_siginfo(&info)?;
        Ok(info)
    }

    pub fn deliver(&mut self, outcome: SignalEffect, interrupted_syscall: Option<u64>) -> Handled {
        let (tracee, raw) = (self.task.tracee, self.correct_siginfo()?);
        if (raw.signal, raw.code) == (libc::SIGTRAP, libc::TRAP_TRACE) {
            return Err(StopError::Unsupported("a program that sets the trap flag to step itself".into()));
        }
        let info = describe(&raw);
        tracee.set_registers(&self.space.registers, interrupted_syscall)?;
        if outcome == SignalEffect::Death {
            if self.task.process == self.space.header.pid {
                self.space.keep_final_stack();
            }
            match procfs::is_init(tracee.0) {
                true => self.fault_untraced(&raw)?,
                false => tracee.resume_with(info.signal)?,
            }
            return self.end_process(Ending::Killed(info));
        }
        let stop = match tracee.enter_handler(info.signal)? {
            Ok(stop) => stop,
            // There was no room for the frame, so the kernel sends SIGSEGV instead.
            Err(PtraceStop::Signal(signal)) => return self.on_signal(signal),
            Err(_) => return self.run(false),
        };
        let handler = tracee.registers()?;
        let frame =
            self.space.write_of(self.frame_at(&handler)).ok_or(io::Error::from_raw_os_error(libc::ESRCH))?;
        let effects = vec![frame, Effect::Registers(Box::new(handler)), self.vector_state()?];
        self.log(Cause::Signal(info), effects)?;
        self.space.registers = handler;
        self.space.at_syscall = false;
        self.on_stop_between_instructions(stop)
    }

    /// The kernel spares the first process of a pid namespace even a fault, for as long as it is
    /// traced. So it is let go, at an instruction that faults in the same way.
    fn fault_untraced(&mut self, fault: &Siginfo) -> Handled {
        const INT3: u8 = 0xcc;
        const HLT: u8 = 0xf4;
        // A trap has passed its instruction, and a bad signal frame has none.
        let stand_in = match (fault.signal, fault.code) {
            (libc::SIGTRAP, _) => Some(INT3),
            (libc::SIGSEGV, libc::SI_KERNEL) => Some(HLT),
            _ => None,
        };
        if let Some(instruction) = stand_in {
            let pc = self.stage(&[instruction])?;
            self.task.tracee.set_registers(&Registers { pc, ..self.space.registers }, None)?;
        }
        Ok(self.task.tracee.detach()?)
    }

    fn frame_at(&self, handler: &Registers) -> AddrRange {
        let word = |addr| self.space.memory.read_word(addr).unwrap_or(0);
        let fpstate = GuestAddr(word(handler.sp() + FRAME_FPSTATE));
        let software = word(fpstate + FPSTATE_SOFTWARE);
        let len = if software as u32 == FPSTATE_MAGIC { software >> 32 } else { FXSAVE_LEN };
        AddrRange { start: handler.sp(), end: fpstate + len }
    }

    pub fn vector_state(&self) -> Handled<Effect> {
        Ok(Effect::VectorState(self.task.tracee.vector_state()?))
    }

    /// Job control has stopped the process. Its other threads learn so when they next run.
    pub fn suspend(&mut self) -> Handled {
        self.stand_natively()?;
        self.release_turn(false)?;
        self.on_stop_while_suspended(PtraceStop::JobControl)
    }

    pub fn on_stop_while_suspended(&mut self, stop: PtraceStop) -> Handled {
        if stop != PtraceStop::JobControl {
            return self.wait_for_turn(NextTurn::Run);
        }
        self.task.save_vectors();
        self.task.state = TaskState::Suspended;
        Ok(self.task.tracee.listen()?)
    }
}

fn is_fault(info: &Siginfo) -> bool {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    info.code > 0 && matches!(info.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP)
}

fn describe(info: &Siginfo) -> SignalInfo {
    let was_sent = matches!(info.code, libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE);
    SignalInfo {
        signal: Signal(info.signal),
        code: info.code,
        address: is_fault(info).then_some(GuestAddr(info.subject)),
        sender: was_sent.then_some(Pid(info.subject as i32)),
    }
}
