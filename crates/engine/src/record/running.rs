//! A thread in the code cache: sending it in, and what to do when it comes out.

use iced_x86::{Formatter, IntelFormatter};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Signal};
use raconteur_core::trace::{Cause, Effect};

use super::error::{Handled, StopError};
use super::instruction;
use super::supervisor::StopHandler;
use super::task::{NextTurn, TaskState};
use crate::cache::{Paused, RunStart, Runner};
use crate::tracee::PtraceStop;
use crate::translate::{Exit, GuestCode, Mode, decode};

impl StopHandler<'_, '_> {
    /// Runs the program on from the space's registers. `indirect`: an indirect branch led there.
    pub fn run(&mut self, indirect: bool) -> Handled {
        let lacks_shared_turn = self.space.sharing && self.all.shared_turn != Some(self.space.stream);
        if lacks_shared_turn || (self.space.cache.mode().budget && self.space.tick >= self.space.slice_end) {
            return self.wait_for_turn(NextTurn::Run);
        }
        if self.stop_if_due()? {
            return Ok(());
        }
        self.snapshot_if_due()?;
        self.note_fault_handling()?;
        self.enter_cache(indirect)?;
        Ok(self.task.tracee.resume()?)
    }

    /// Makes it ready to be resumed.
    pub fn enter_cache(&mut self, indirect: bool) -> Handled {
        self.stand_natively()?;
        self.log_foreign_writes()?;
        let slots = [&self.buffering_slots()[..], &self.arm_stop_points()].concat();
        let space = &mut *self.space;
        // A thread that nobody waits for runs with no budget checks at all.
        let must_yield = space.needs_budget || (space.sharing && !self.all.spaces.is_empty());
        if must_yield && !space.cache.mode().budget {
            space.cache.restart(Mode { budget: true, ..Mode::recording() });
        }
        space.supply_file_code(self.all.translations, self.all.events.writer);
        let limit = space.cache.mode().budget.then(|| space.slice_end.max(space.tick + 1));
        let guest = GuestCode { memory: &space.memory, map: &space.map, functions: None, shadowed: None };
        let start = RunStart {
            registers: &space.registers,
            tick: space.tick,
            limit,
            indirect,
            slots: &slots,
            visited: None,
        };
        let runner = Runner::enter(&mut space.cache, &mut space.uploaded, self.task.tracee, guest, start)?;
        space.at_syscall = false;
        space.snapshots.note_start();
        (self.task.state, self.task.saved_vectors) = (TaskState::Running(runner), None);
        Ok(())
    }

    pub fn on_stop_in_cache(&mut self, runner: Runner, stop: PtraceStop) -> Handled {
        let paused = self.recover(runner)?;
        self.unblock_held_signal()?;
        let was_interrupted = std::mem::take(&mut self.task.is_interrupted);
        if let Some(result) = paused.returned {
            return self.on_stop_after_buffered_call(result, stop);
        }
        match (stop, paused.exit) {
            // The interrupt may still be due, and must not land in the syscall.
            (PtraceStop::Trap, Some(Exit::Syscall)) if was_interrupted => self.run(false),
            (PtraceStop::Trap, Some(exit)) => self.on_exit(exit, &paused),
            _ => self.on_stop_between_instructions(stop),
        }
    }

    pub fn on_stop_between_instructions(&mut self, stop: PtraceStop) -> Handled {
        match stop {
            PtraceStop::Signal(signal) => self.on_signal(signal),
            PtraceStop::JobControl => self.suspend(),
            _ => self.run(false),
        }
    }

    /// Brings the space up to where the thread has stopped.
    fn recover(&mut self, runner: Runner) -> Handled<Paused> {
        let paused = runner.recover(&self.space.cache, self.task.tracee, self.space.guest())?;
        self.all.ticks += paused.tick.since(self.space.tick);
        self.space.snapshots.note_stop();
        self.count_hits(&paused);
        self.log_buffered(runner, &paused)?;
        (self.space.tick, self.space.registers) = (paused.tick, paused.registers);
        let Paused { registers, exit, .. } = paused;
        if exit.is_none() && decode::is_repeated(&self.space.guest().instruction_at(registers.pc)) {
            let cause = Cause::PartialRepeat { remaining: registers[Gpr::Rcx] };
            self.log(cause, vec![Effect::Registers(Box::new(registers))])?;
        }
        Ok(paused)
    }

    /// Stops the thread for good, wherever it is.
    pub fn halt(&mut self) -> Handled {
        if let TaskState::Running(runner) = std::mem::replace(&mut self.task.state, TaskState::Stopped) {
            self.task.tracee.stop_unless_stopped()?;
            self.recover(runner)?;
        }
        Ok(())
    }

    fn on_exit(&mut self, exit: Exit, paused: &Paused) -> Handled {
        let pc = paused.registers.pc;
        match exit {
            Exit::Syscall => return self.begin_syscall(),
            Exit::IndirectMiss if !is_canonical(pc) => {
                self.undo_branch(paused);
                return self.fault_in_place();
            }
            Exit::Invalid if self.leave_vsyscall_page()? => {}
            Exit::Invalid => return self.fault_in_place(),
            Exit::Unsupported => return Err(self.unsupported_instruction()),
            Exit::Unrepeatable => return self.run_unrepeatable(),
            Exit::Stale => self.space.cache.forget(AddrRange::new(pc, 1)),
            // One more instruction makes the flags right. Only chaos needs the slice to be exact.
            Exit::Budget if self.all.chaos.is_none() => self.space.slice_end = self.space.tick + 1,
            Exit::Yield => {
                self.charge_for_stop();
                self.space.slice_end = self.space.tick;
            }
            Exit::StopPoint => return self.on_stop_point(),
            Exit::Budget | Exit::Continue | Exit::IndirectMiss => {}
            Exit::LogFull { .. } | Exit::Inspect { .. } => {}
        }
        self.run(exit == Exit::IndirectMiss)
    }

    fn run_unrepeatable(&mut self) -> Handled {
        let instruction = self.space.guest().instruction_at(self.space.registers.pc);
        let executed = instruction::execute(&instruction, &self.space.registers, &self.all.cpu);
        let Some(mut after) = executed.or(self.run_key_instruction(&instruction)?) else {
            return self.fault_in_place();
        };
        // What an attached process is told must still be true when it runs natively again.
        if self.all.is_attached() {
            instruction::show_real_processor(&instruction, &self.space.registers, &mut after);
        }
        let effects = instruction::effects(&self.space.registers, &after);
        self.log(Cause::Instruction { length: instruction.len() as u8 }, effects)?;
        self.space.registers = after;
        self.charge_for_stop();
        self.run(false)
    }

    /// A branch to an address that cannot exist faults at the branch, with nothing pushed or popped.
    fn undo_branch(&mut self, paused: &Paused) {
        let Some(source) = paused.branch_source(&self.space.cache) else { return };
        let moved = self.space.guest().instruction_at(source).stack_pointer_increment();
        let registers = &mut self.space.registers;
        registers.pc = source;
        registers[Gpr::Rsp] = registers[Gpr::Rsp].wrapping_add_signed((-moved).into());
        self.space.tick = self.space.tick.back(1);
    }

    /// Lets the processor try the program's own instruction, so that the signal is the real one.
    fn fault_in_place(&mut self) -> Handled {
        let tracee = self.task.tracee;
        tracee.set_registers(&self.space.registers, None)?;
        // Leaving the trap's own syscall would count as the step, and force a SIGTRAP.
        tracee.leave_trap()?;
        tracee.step(None)?;
        match tracee.wait()? {
            PtraceStop::Trap => Err(StopError::Unsupported("a call to the obsolete vsyscall page".into())),
            PtraceStop::Signal(Signal(libc::SIGTRAP)) if tracee.siginfo()?.code > 0 => {
                Err(self.unsupported_instruction())
            }
            stop => self.on_stop_between_instructions(stop),
        }
    }

    fn unsupported_instruction(&self) -> StopError {
        let pc = self.space.registers.pc;
        let instruction = self.space.guest().instruction_at(pc);
        if instruction.is_invalid() {
            return StopError::Unsupported(format!("the unknown instruction at {pc}"));
        }
        let mut text = String::new();
        let mut formatter = IntelFormatter::new();
        formatter.options_mut().set_hex_prefix("0x");
        formatter.options_mut().set_hex_suffix("");
        formatter.format(&instruction, &mut text);
        StopError::Unsupported(format!("the instruction `{text}` at {pc}"))
    }
}

/// With four-level paging. With five, the program would have had to ask for such an address.
fn is_canonical(addr: GuestAddr) -> bool {
    matches!(addr.0 as i64 >> 47, 0 | -1)
}
