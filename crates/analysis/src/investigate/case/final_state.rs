//! How the run really ended, and which instruction the processor refused.
//!
//! The end of the recording may be later than that. A crash handler that prints and exits is not the
//! ending: the fault that it caught is. And a call through a bad pointer faults where it lands, so the
//! instruction to explain is the one before.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION, MemoryOperand, Operand, Word};
use raconteur_core::model::{AddrRange, GuestAddr, Registers, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::Names;
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{CutReason, Ending, History, SignalInfo};

use crate::Run;
use crate::fatal_signal::{fatal_handled_signal, is_fault};
use crate::finding::Scene;
use crate::heap::{AllocatorCall, HeapLog};
use crate::printed::last_words;
use crate::slice::ValueLocation;

/// Only this many of the innermost calls are searched by name.
const NAMED_CALLS: usize = 96;
/// The instructions that may lie between loading a function's address and calling it.
const CALL_SET_UP: usize = 12;
/// A function may touch this much below its stack pointer: the red zone, or a stack probe.
const BELOW_POINTER: u64 = 1 << 16;

/// The moment at which the run crashed, exited or was cut short.
pub struct FinalState {
    pub tick: Tick,
    pub thread: ThreadId,
    pub registers: Registers,
    /// The signal that ended the run, itself or through its handler.
    pub signal: Option<SignalInfo>,
    pub exit_status: Option<i32>,
    pub was_handled: bool,
    /// The handler left by a jump, so that it ended the run is an inference.
    pub is_inferred: bool,
    pub fault: Option<Fault>,
    /// The thread's open calls, outermost first.
    pub calls: Vec<Frame>,
    /// The name of what each of the innermost calls called, outermost first.
    pub named_calls: Vec<(String, Frame)>,
    /// The call to an allocator in which the run failed, and the last line that was printed in it.
    pub allocator_call: Option<AllocatorCall>,
    pub allocator_words: Option<String>,
    /// It failed in an allocator, perhaps in a call that was made before the trace starts.
    pub(crate) is_in_allocator: bool,
    pub(super) description: String,
}

/// An instruction that the processor refused.
pub struct Fault {
    /// For a jump to nowhere, this is the jump.
    pub tick: Tick,
    pub decoded: Decoded,
    pub kind: FaultKind,
    /// It is an indirect branch, or loads the target of one, as from a vtable.
    pub is_for_call: bool,
}

pub enum FaultKind {
    Access { operand: MemoryOperand, range: AddrRange, writes: bool },
    Jump { target: GuestAddr, from: ValueLocation },
    Division { divisor: u64, from: ValueLocation },
}

impl FinalState {
    pub(super) fn find(run: &mut Run<'_>, heap: &HeapLog) -> Result<FinalState> {
        let history = run.history;
        let handled = fatal_handled_signal(run)?;
        let (tick, signal) = match (&handled, &history.ending) {
            (Some((handled, _)), _) => (handled.tick, Some(handled.info)),
            (None, Ending::Killed(info)) => (history.end, Some(*info)),
            (None, _) => (history.end, None),
        };
        let (thread, registers) = (history.thread_at(tick), run.registers(tick)?);
        let fault = match signal.filter(is_fault) {
            Some(info) => Fault::find(run, tick, &registers, info)?,
            None => None,
        };
        let calls = run.calls(tick)?;
        let name = |call: &Frame| Some((run.symbols.callee(call.site, call.target, call.tick)?, *call));
        let named_calls = calls[calls.len().saturating_sub(NAMED_CALLS)..].iter().filter_map(name).collect();
        let mut state = FinalState {
            tick,
            thread,
            registers,
            signal,
            exit_status: if let Ending::Exited { status } = history.ending { Some(status) } else { None },
            was_handled: handled.is_some(),
            is_inferred: handled.is_some_and(|(_, is_open)| !is_open),
            fault,
            calls,
            named_calls,
            allocator_call: None,
            allocator_words: None,
            is_in_allocator: false,
            description: String::new(),
        };
        let open = heap.unfinished.iter().find(|open| open.thread == thread && open.tick < tick);
        if let Some(&open) = open.filter(|_| state.has_failed()) {
            (state.allocator_call, state.allocator_words) = (Some(open), last_words(run, open.tick)?);
        }
        let is_earlier = |call: &Frame| !call.is_dated && heap.allocators.take_part_in(call);
        state.is_in_allocator = state.allocator_call.is_some() || state.calls.iter().any(is_earlier);
        Ok(FinalState { description: state.describe(run)?, ..state })
    }

    fn describe(&self, run: &mut Run<'_>) -> Result<String> {
        if let Some(info) = self.signal {
            let verb = if self.is_crash() { "crashed with" } else { "was ended by" };
            return Ok(format!("{verb} {} {:#}", info.signal, self.scene(run, self.tick)?));
        }
        use CutReason::*;
        Ok(match &run.history.ending {
            Ending::Exited { status } => format!("exited with status {status}"),
            Ending::Exec { .. } => "went on as another program".into(),
            Ending::CutShort(Timeout) => "ran into the time limit".into(),
            Ending::CutShort(SizeLimit) => "was stopped at the trace's size limit".into(),
            Ending::CutShort(Outlived) => "was still running when the recorded program ended".into(),
            Ending::CutShort(Unsupported(what)) => format!("was stopped at {what}, which cannot be recorded"),
            Ending::CutShort(RecorderLost) => "was still running when its recorder was lost".into(),
            Ending::CutShort(Stopped) | Ending::Killed(_) => "was stopped".into(),
        })
    }

    /// After a jump to nowhere, the place to show for the last tick is the jump.
    pub(super) fn scene(&self, run: &mut Run<'_>, tick: Tick) -> Result<Scene> {
        let tick = self.fault.as_ref().filter(|_| tick == self.tick).map_or(tick, |fault| fault.tick);
        Ok(Scene::new(&run.shadow_stack(tick)?, run.history.thread_at(tick), run.symbols))
    }

    /// Whether a signal ended it, or a status other than 0.
    pub fn has_failed(&self) -> bool {
        self.signal.is_some() || self.exit_status.is_some_and(|status| status != 0)
    }

    /// Whether the processor refused a load or a store.
    pub fn is_refused_access(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| matches!(fault.kind, FaultKind::Access { .. }))
    }

    /// Whether the refused address lies between the stack pointer and the innermost return address.
    pub fn is_out_of_stack(&self) -> bool {
        let (Some(address), Some(call)) = (self.fault_address(), self.calls.last()) else { return false };
        let sp = self.registers.sp();
        self.is_refused_access()
            && sp <= call.return_slot
            && call.return_slot.offset_from(sp) < 1 << 40
            && sp <= address + BELOW_POINTER
            && address <= call.return_slot
    }

    /// The outermost open call to a function with one of `names`.
    pub fn call_to(&self, names: Names) -> Option<Frame> {
        self.named_calls.iter().find(|(name, _)| names.has(name)).map(|&(_, call)| call)
    }

    pub fn is_signal(&self, number: i32) -> bool {
        self.signal.is_some_and(|info| info.signal.0 == number)
    }

    /// Whether the program's own doing ended it, as opposed to a person or another process.
    pub fn is_crash(&self) -> bool {
        self.signal.is_some_and(|info| is_fault(&info)) || self.is_signal(libc::SIGABRT)
    }

    /// Whether another process sent the signal.
    pub fn is_from_outside(&self, history: &History) -> bool {
        let is_own = |sender| history.threads.iter().any(|life| life.tid == sender);
        self.signal.is_some_and(|info| {
            info.sender.is_some_and(|sender| info.code <= 0 && sender.0 != 0 && !is_own(sender))
        })
    }

    pub fn fault_address(&self) -> Option<GuestAddr> {
        match self.fault.as_ref().map(|fault| &fault.kind) {
            Some(FaultKind::Access { range, .. }) => {
                self.signal?.address.filter(|&address| range.contains(address)).or(Some(range.start))
            }
            Some(FaultKind::Jump { target, .. }) => Some(*target),
            _ => self.signal?.address,
        }
    }
}

impl Fault {
    fn find(run: &mut Run<'_>, tick: Tick, registers: &Registers, info: SignalInfo) -> Result<Option<Fault>> {
        if !run.mapping(registers.pc, tick)?.is_some_and(|mapping| mapping.protection.executable()) {
            return Fault::jump_before(run, tick, registers.pc);
        }
        let decoded = decode_at(run, registers.pc, tick)?;
        let first = first_location(&decoded, registers, run.history.thread_at(tick));
        let kind = match (info.signal.0, first) {
            (libc::SIGFPE, Some(from)) if decoded.divides() => {
                Some(FaultKind::Division { divisor: value_at(run, from, registers, tick)?, from })
            }
            (libc::SIGSEGV | libc::SIGBUS, _) => {
                match (refused_access(run, &decoded, registers, info, tick)?, first) {
                    (None, Some(from)) if decoded.is_indirect_branch() => Some(FaultKind::Jump {
                        target: GuestAddr(value_at(run, from, registers, tick)?),
                        from,
                    }),
                    (access, _) => access,
                }
            }
            _ => None,
        };
        let is_for_call = decoded.is_indirect_branch() || loads_call_target(run, &decoded, tick)?;
        Ok(kind.map(|kind| Fault { tick, decoded, kind, is_for_call }))
    }

    fn jump_before(run: &mut Run<'_>, arrival: Tick, target: GuestAddr) -> Result<Option<Fault>> {
        if arrival <= run.history.start {
            return Ok(None);
        }
        let tick = arrival.back(1);
        let registers = run.registers(tick)?;
        let decoded = decode_at(run, registers.pc, tick)?;
        let from = first_location(&decoded, &registers, run.history.thread_at(tick));
        let kind = from.filter(|_| decoded.is_indirect_branch()).map(|from| FaultKind::Jump { target, from });
        Ok(kind.map(|kind| Fault { tick, decoded, kind, is_for_call: true }))
    }
}

pub fn decode_at(run: &mut Run<'_>, pc: GuestAddr, tick: Tick) -> Result<Decoded> {
    Ok(Decoded::new(&run.bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), tick)?, pc))
}

/// Whether the code that follows `load` calls the register that it fills.
fn loads_call_target(run: &mut Run<'_>, load: &Decoded, tick: Tick) -> Result<bool> {
    let mut pc = load.next_pc();
    for _ in 0..CALL_SET_UP {
        let next = decode_at(run, pc, tick)?;
        if next.is_indirect_branch() || next.is_call() || next.writes.intersects(load.writes) {
            return Ok(next.is_indirect_branch()
                && next.first_operand().is_some_and(|target| load.writes.has(target)));
        }
        pc = next.next_pc();
    }
    Ok(false)
}

fn first_location(decoded: &Decoded, registers: &Registers, thread: ThreadId) -> Option<ValueLocation> {
    if let Some(Operand::Register { word, size, .. }) = decoded.operand(0) {
        return Some(ValueLocation::Register { thread, word, byte: 0, width: size });
    }
    Some(ValueLocation::Memory(decoded.load?.range(registers)))
}

fn value_at(run: &mut Run<'_>, place: ValueLocation, registers: &Registers, tick: Tick) -> Result<u64> {
    Ok(match place {
        ValueLocation::Register { word: Word::Gpr(gpr), width, .. } => {
            registers[gpr] & u64::MAX >> (64 - 8 * width.clamp(1, 8))
        }
        ValueLocation::Register { .. } => 0,
        ValueLocation::Memory(range) => run.number(range, tick)?.unwrap_or(0),
    })
}

/// The kernel names the address of a page fault, but not one that is not canonical or not aligned.
fn refused_access(
    run: &mut Run<'_>,
    decoded: &Decoded,
    registers: &Registers,
    info: SignalInfo,
    tick: Tick,
) -> Result<Option<FaultKind>> {
    let operands = [(decoded.load, decoded.load == decoded.store), (decoded.store, true)];
    let mut misaligned = None;
    for (operand, writes) in operands.into_iter().filter_map(|(operand, writes)| Some((operand?, writes))) {
        let range = operand.range(registers);
        let access = FaultKind::Access { operand, range, writes };
        let is_named = info.address.is_some_and(|address| range.contains(address));
        if is_named || !run.is_readable(range.start, tick)? {
            return Ok(Some(access));
        }
        if range.len() >= 16 && !range.start.0.is_multiple_of(range.len()) {
            misaligned = Some(access);
        }
    }
    Ok(misaligned)
}
