//! The moments at which a traced thread stops for its tracer (ptrace(2), "Stopped states").

use libc::{PTRACE_EVENT_EXIT, PTRACE_EVENT_SECCOMP, PTRACE_EVENT_STOP, SIGTRAP};
use raconteur_core::model::{GuestAddr, Signal};

use super::requests::SYSCALL_TRAP;
use super::waits::{ChildChange, is_wait};
use crate::record::attachment::{CallStage, Resumption};
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{NextTurn, Pending, StopPlace, TaskState, TracerStop};
use crate::tracee::{PtraceStop, Siginfo, Tracee};

const DEBUG_STATUS: usize = 6;
/// In that register: the trap is for a step.
const STEPPED: u64 = 1 << 14;
/// The bits of it that are always set.
const DEBUG_STATUS_FIXED: u64 = 0xffff_0ff0;

impl Supervisor<'_> {
    /// Job control does not hold a traced thread. Its tracer is told, and decides. Gives the stop as it is to be handled.
    pub fn note_group_stop(&mut self, tracee: Tracee, stop: PtraceStop) -> PtraceStop {
        let Some(attachment) = self.attachments.get_mut(&tracee.0) else { return stop };
        match stop {
            PtraceStop::JobControl
                if attachment.resumption == Resumption::Listen && !attachment.is_interrupted =>
            {
                stop
            }
            PtraceStop::JobControl => {
                let signal = Signal(tracee.siginfo().map_or(libc::SIGSTOP, |info| info.signal));
                attachment.is_interrupted |= attachment.group_stop.replace(signal).is_none();
                PtraceStop::Woken
            }
            PtraceStop::Woken => {
                attachment.is_interrupted |= attachment.group_stop.take().is_some() && attachment.is_seized;
                stop
            }
            _ => stop,
        }
    }
}

/// Those that give a `bool` say whether they have parked the thread.
impl StopHandler<'_, '_> {
    /// Before the thread runs an instruction.
    pub fn stop_if_due(&mut self) -> Handled<bool> {
        let tick = self.space.tick;
        let Some(attachment) = self.attachment() else { return Ok(false) };
        if let Some(event) = attachment.event.take().filter(|&event| attachment.wants(event)) {
            return self.park_at_event(StopPlace::Elsewhere, event).map(|()| true);
        }
        let was_in_call = std::mem::take(&mut attachment.stage) != CallStage::Outside;
        if was_in_call && attachment.resumption == Resumption::Syscall {
            return self.park_at_syscall(StopPlace::AfterCall).map(|()| true);
        }
        let (has_stepped, is_interrupted) =
            (attachment.step_from.is_some_and(|from| from != tick), attachment.is_interrupted);
        if has_stepped && self.stop_after_step()? {
            return Ok(true);
        }
        if is_interrupted {
            self.park_interrupted(None)?;
        }
        Ok(is_interrupted)
    }

    fn stop_after_step(&mut self) -> Handled<bool> {
        let (tracee, pc) = (self.task.tracee, self.space.registers.pc);
        let Some(attachment) = self.attachment() else { return Ok(false) };
        let hit = attachment
            .code_breakpoints()
            .filter(|&index| tracee.debug_register(index).is_ok_and(|it| it == pc.0));
        let status =
            hit.fold(if attachment.is_stepping() { STEPPED } else { 0 }, |all, index| all | 1 << index);
        if status == 0 {
            self.arm_step();
            return Ok(false);
        }
        tracee.set_debug_register(DEBUG_STATUS, DEBUG_STATUS_FIXED | status)?;
        let code = if status & STEPPED != 0 { libc::TRAP_TRACE } else { libc::TRAP_HWBKPT };
        self.park(StopPlace::Elsewhere, SIGTRAP, Some(Siginfo::new(SIGTRAP, code, pc.0)), None).map(|()| true)
    }

    pub fn stop_before_call(&mut self, number: i64) -> Handled<bool> {
        if self.attachment().is_none_or(|it| it.stage != CallStage::Outside) || self.space.is_in_vdso() {
            return Ok(false);
        }
        if self.stop_if_due()? {
            return Ok(true);
        }
        let after = self.space.registers.pc + 2;
        let Some(attachment) = self.attachment() else { return Ok(false) };
        (attachment.stage, attachment.last_call) = (CallStage::Entered, Some((number as u64, after)));
        let is_made = match attachment.resumption {
            Resumption::Syscall => true,
            Resumption::Emulate | Resumption::EmulateAndStep => false,
            Resumption::Continue | Resumption::Listen | Resumption::Step => return Ok(false),
        };
        self.park_at_syscall(StopPlace::BeforeCall { is_made }).map(|()| true)
    }

    /// A filter has given `SECCOMP_RET_TRACE`, with `data`.
    pub fn stop_for_filter(&mut self, data: u32) -> Handled<bool> {
        self.stop_once_in_call(CallStage::Filtered, PTRACE_EVENT_SECCOMP, data.into())
    }

    pub fn stop_before_exit(&mut self, status: u8) -> Handled<bool> {
        self.stop_once_in_call(CallStage::Exiting, PTRACE_EVENT_EXIT, u64::from(status) << 8)
    }

    fn stop_once_in_call(&mut self, stage: CallStage, event: i32, message: u64) -> Handled<bool> {
        let Some(attachment) = self.attachment().filter(|it| it.stage < stage && it.wants(event)) else {
            return Ok(false);
        };
        (attachment.stage, attachment.message) = (stage, message);
        self.park_at_event(StopPlace::BeforeCall { is_made: true }, event).map(|()| true)
    }

    pub fn stop_in_clone(&mut self, pending: Box<Pending>, event: i32) -> Handled {
        self.park_at_event(StopPlace::InClone(pending), event)
    }

    pub fn stop_at_signal(&mut self, signal: Signal, mut interrupted: Option<Box<Pending>>) -> Handled {
        if self.end_for_syscall_stop(&mut interrupted)? {
            return self.park_at_syscall(StopPlace::BeforeSignal(signal));
        }
        let info = self.correct_siginfo()?;
        self.park(StopPlace::AtSignal(signal), signal.0, Some(info), interrupted)
    }

    /// Sees each stop inside a syscall first. Gives the call back, unless it has dealt with the stop.
    pub fn divert_for_tracing(
        &mut self,
        pending: Box<Pending>,
        stop: PtraceStop,
    ) -> Handled<Option<Box<Pending>>> {
        let is_interrupted = self.attachment().is_some_and(|attachment| attachment.is_interrupted);
        let waits_anew = stop == PtraceStop::Trap
            && is_wait(pending.number)
            && self.all.tracers.contains_key(&self.task.process);
        if is_interrupted && matches!(stop, PtraceStop::Trap | PtraceStop::SyscallDone) {
            // This stop of ours has used up the interruption.
            self.task.tracee.interrupt()?;
        }
        if !(waits_anew || (is_interrupted && stop == PtraceStop::Woken)) {
            return Ok(Some(pending));
        }
        if !self.has_turn() {
            self.wait_for_turn(NextTurn::Restart(pending, stop))?;
        } else if waits_anew {
            self.abandon(&pending);
            self.begin_syscall()?;
        } else {
            self.park_interrupted(Some(pending))?;
        }
        Ok(None)
    }

    /// A tracer that saw a call begin sees it end before it sees what interrupted it. Says whether that is due.
    fn end_for_syscall_stop(&mut self, interrupted: &mut Option<Box<Pending>>) -> Handled<bool> {
        let is_due = self.attachment().is_some_and(|it| it.resumption == Resumption::Syscall);
        let Some(pending) = interrupted.take_if(|_| is_due) else { return Ok(false) };
        self.end_interrupted(*pending).map(|()| true)
    }

    /// Logs the call as over. It will be made anew, unless a handler makes it fail.
    pub(super) fn end_interrupted(&mut self, pending: Pending) -> Handled {
        if let Some(attachment) = self.attachment() {
            attachment.stage = CallStage::Outside;
        }
        self.finish_interrupted(pending)
    }

    fn park_interrupted(&mut self, mut interrupted: Option<Box<Pending>>) -> Handled {
        if self.end_for_syscall_stop(&mut interrupted)? {
            return self.park_at_syscall(StopPlace::AfterCall);
        }
        let Some(attachment) = self.attachment() else { return Ok(()) };
        attachment.is_interrupted = false;
        let signal = attachment.group_stop.map_or(SIGTRAP, |signal| signal.0);
        let code = if attachment.is_seized { signal | PTRACE_EVENT_STOP << 8 } else { signal };
        let info = attachment.is_seized.then(|| Siginfo::new(signal, code, attachment.known_as.0 as u64));
        self.park(StopPlace::Elsewhere, code, info, interrupted)
    }

    fn park_at_syscall(&mut self, place: StopPlace) -> Handled {
        let is_marked = self.attachment().is_some_and(|it| it.options & libc::PTRACE_O_TRACESYSGOOD != 0);
        self.park_at_trap(place, if is_marked { SYSCALL_TRAP } else { SIGTRAP })
    }

    pub(super) fn park_at_event(&mut self, place: StopPlace, event: i32) -> Handled {
        self.park_at_trap(place, SIGTRAP | event << 8)
    }

    fn park_at_trap(&mut self, place: StopPlace, code: i32) -> Handled {
        let id = self.attachment().map_or(0, |attachment| attachment.known_as.0 as u64);
        self.park(place, code, Some(Siginfo::new(SIGTRAP, code, id)), None)
    }

    fn park(
        &mut self,
        place: StopPlace,
        code: i32,
        info: Option<Siginfo>,
        interrupted: Option<Box<Pending>>,
    ) -> Handled {
        // In the trace a thread rests before its `syscall`. For the tracer it is past the instruction.
        let own = self.space.registers;
        let registers = match (&place, &interrupted) {
            (StopPlace::BeforeCall { .. } | StopPlace::InClone(_), _) => {
                own.after_syscall(-i64::from(libc::ENOSYS), own.flags)
            }
            (_, Some(pending)) => own.after_syscall(pending.restart_code(), own.flags),
            (_, None) => own,
        };
        let call = interrupted
            .as_ref()
            .map(|pending| pending.number as u64)
            .or_else(|| self.call_before(registers.pc));
        self.task.state = TaskState::Traced(Box::new(TracerStop {
            place,
            code,
            info,
            registers,
            call,
            interrupted,
            is_reported: false,
            has_new_registers: false,
            has_new_vectors: false,
            passed: None,
        }));
        // It may have been writing, and the tracer may print before it lets go.
        self.all.outputs.release(self.task.tid());
        self.all.tell_tracer(self.task.tid(), ChildChange(libc::CLD_TRAPPED, code));
        if self.has_turn() { self.release_turn(false) } else { Ok(()) }
    }

    /// The syscall that has just returned to `pc`.
    fn call_before(&mut self, pc: GuestAddr) -> Option<u64> {
        self.attachment()?.last_call.filter(|&(_, after)| after == pc).map(|(number, _)| number)
    }
}
