//! A parked thread goes on, with what its tracer has changed.

use raconteur_core::model::{Gpr, GuestAddr, Pid, Registers, Signal};
use raconteur_core::trace::{Cause, Effect};

use crate::record::attachment::Resumption;
use crate::record::error::Handled;
use crate::record::signals::SignalEffect;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{NextTurn, Pending, StopPlace, TaskState, TracerStop, syscall_in};
use crate::tracee::{Siginfo, is_restart};

const STOPPING: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

impl Supervisor<'_> {
    /// Puts the thread back in the queue, if it is parked.
    pub(super) fn unpark(&mut self, tid: Pid, signal: Option<Signal>) {
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        task.state = match std::mem::replace(&mut task.state, TaskState::Stopped) {
            TaskState::Traced(mut stop) => {
                // The stop of an event or of job control takes no signal.
                stop.passed = signal.filter(|_| stop.code >> 8 == 0 && stop.info.is_some());
                self.ready.push_back(tid);
                TaskState::Ready(NextTurn::Resume(stop))
            }
            other => other,
        };
    }
}

impl StopHandler<'_, '_> {
    /// The thread has the turn.
    pub fn resume_from(&mut self, mut stop: TracerStop) -> Handled {
        self.log_foreign_writes()?;
        if stop.has_new_vectors {
            self.log(Cause::External, vec![self.vector_state()?])?;
        }
        let signal = self.signal_to_take(&stop)?;
        if self.attachment().is_some_and(|attachment| attachment.resumption == Resumption::Listen) {
            // It then finds by itself that its process is stopped.
            self.task.tracee.interrupt()?;
        }
        match std::mem::replace(&mut stop.place, StopPlace::Elsewhere) {
            StopPlace::BeforeCall { is_made } => {
                self.resume_before_call(stop.registers, stop.call.filter(|_| is_made))
            }
            StopPlace::InClone(pending) => {
                let waits = pending.has_clone_flag(libc::CLONE_VFORK);
                self.reenter_call(pending, waits)?;
                Ok(self.task.tracee.run_syscall()?)
            }
            StopPlace::BeforeSignal(due) if self.is_traced() => {
                self.change_registers(stop.registers)?;
                self.stop_at_signal(due, None)
            }
            StopPlace::Dying => self.deliver(SignalEffect::Death, None),
            _ => self.resume_between_instructions(stop, signal),
        }
    }

    /// Only at a signal's own stop can the kernel be handed one. Any other is sent, and comes later.
    fn signal_to_take(&mut self, stop: &TracerStop) -> Handled<Option<Signal>> {
        let tracee = self.task.tracee;
        let is_blocked =
            |signal: Signal| tracee.signal_mask().is_ok_and(|mask| mask >> (signal.0 - 1) & 1 != 0);
        match (&stop.place, stop.passed) {
            // The mask that can be read is not the one of a `sigsuspend`, so the signal that came is not held against it.
            (&StopPlace::AtSignal(came), Some(signal)) if signal == came || !is_blocked(signal) => {
                let sender = self.attachment().map_or(0, |attachment| attachment.tracer.thread.0 as u64);
                let info = stop.info.filter(|info| info.signal == signal.0);
                tracee.set_siginfo(&info.unwrap_or(Siginfo::new(signal.0, libc::SI_USER, sender)))?;
                if let Some(attachment) = self.attachment().filter(|_| STOPPING.contains(&signal.0)) {
                    attachment.group_stop = None;
                }
                Ok(Some(signal))
            }
            (place, passed) => {
                passed.into_iter().for_each(|signal| tracee.send_to_thread(signal));
                Ok(if let StopPlace::BeforeSignal(due) = *place { Some(due) } else { None })
            }
        }
    }

    /// `seen` are the tracer's registers, which are past the instruction. With no `call`, their rax is the result.
    fn resume_before_call(&mut self, seen: Registers, call: Option<u64>) -> Handled {
        let own = self.space.registers;
        let Some(number) = call else {
            self.arm_step();
            self.log_syscall(syscall_in(&own).0, seen[Gpr::Rax] as i64, Vec::new())?;
            self.change_registers(seen)?;
            return self.run(false);
        };
        let mut registers = before_call(seen, number);
        (registers[Gpr::Rcx], registers[Gpr::R11]) = (own[Gpr::Rcx], own[Gpr::R11]);
        self.change_registers(registers)?;
        if let Some(attachment) = self.attachment() {
            attachment.last_call = Some((number, seen.pc));
        }
        self.arm_step();
        self.begin_syscall()
    }

    fn resume_between_instructions(&mut self, stop: TracerStop, signal: Option<Signal>) -> Handled {
        let outcome = signal.map(|signal| self.outcome_of(signal)).transpose()?;
        let dying = signal
            .filter(|_| outcome == Some(SignalEffect::Death) && self.tracer_wants(libc::PTRACE_EVENT_EXIT));
        let runs_freely = self
            .attachment()
            .is_none_or(|it| matches!(it.resumption, Resumption::Continue | Resumption::Listen));
        match stop.interrupted {
            // The kernel's own restart keeps what is left of a time limit.
            Some(pending) if runs_freely && !stop.has_new_registers && dying.is_none() => {
                return self.resume_in_call(pending, signal);
            }
            Some(pending) => self.end_interrupted(*pending)?,
            None => {}
        }
        self.change_registers(stop.registers)?;
        if let (Some(signal), Some(attachment)) = (dying, self.attachment()) {
            attachment.message = signal.0 as u64;
            return self.park_at_event(StopPlace::Dying, libc::PTRACE_EVENT_EXIT);
        }
        let restarted = stop.call.filter(|_| is_restart(stop.registers[Gpr::Rax] as i64));
        if let Some(number) = restarted.filter(|_| outcome != Some(SignalEffect::Handler)) {
            self.change_registers(before_call(stop.registers, number))?;
        }
        self.arm_step();
        match signal {
            Some(_) if outcome == Some(SignalEffect::Handler) => {
                self.deliver(SignalEffect::Handler, restarted)
            }
            Some(signal) => self.take_signal(signal),
            None => self.run(false),
        }
    }

    fn resume_in_call(&mut self, pending: Box<Pending>, signal: Option<Signal>) -> Handled {
        if let Some(signal) = signal {
            self.space.at_syscall = true;
            self.arm_step();
            return self.take_signal_in_syscall(pending, signal);
        }
        self.reenter_call(pending, self.is_contended())?;
        Ok(self.task.tracee.resume()?)
    }

    /// `waits`: other threads run meanwhile.
    fn reenter_call(&mut self, pending: Box<Pending>, waits: bool) -> Handled {
        self.space.at_syscall = true;
        self.arm_step();
        self.task.state = TaskState::InSyscall(pending);
        if waits { self.release_turn(false) } else { Ok(()) }
    }

    /// If the thread is to stop after one instruction, ends its slice there.
    pub(super) fn arm_step(&mut self) {
        let tick = self.space.tick;
        let Some(attachment) = self.attachment() else { return };
        let steps = attachment.is_stepping() || attachment.code_breakpoints().next().is_some();
        attachment.step_from = steps.then_some(tick);
        if steps {
            (self.space.needs_budget, self.space.slice_end) = (true, tick + 1);
        }
    }

    fn change_registers(&mut self, registers: Registers) -> Handled {
        if registers != self.space.registers {
            self.log(Cause::External, vec![Effect::Registers(Box::new(registers))])?;
            self.space.registers = registers;
        }
        Ok(())
    }
}

/// Steps back onto the `syscall` instruction, as the kernel does for a restart.
fn before_call(after: Registers, number: u64) -> Registers {
    let mut registers = Registers { pc: GuestAddr(after.pc.0.wrapping_sub(2)), ..after };
    registers[Gpr::Rax] = number;
    registers
}
