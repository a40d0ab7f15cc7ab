//! Finds a thread's open calls from its registers and its stack, where no replay has followed them: at a snapshot,
//! at a crash that has not been replayed yet, and on rr.
//!
//! A file's unwind table says where each function keeps its return address (System V x86-64 ABI, "DWARF
//! Definition"). That address must follow a call instruction, which is the frame's *site*, or be the code to which a
//! signal's handler returns. A stack is *whole* if it ends in a function that the table marks as a thread's first.
//!
//! The tables leave two gaps, which can be filled by inference. `frame_pointers` gets through code that has no table,
//! and `tail_calls` restores the frames that jumps have replaced.

mod cfi;
mod code;
mod frame_pointers;
mod tail_calls;

use iced_x86::Instruction;
use raconteur_core::model::{GuestAddr, Registers, Tick};
use raconteur_core::symbols::call_frames::ReadWord;
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{History, Trace};

use crate::functions::FunctionMap;
use cfi::Caller;
pub use code::{Code, Encoded, InFile, leaves};
use tail_calls::Routes;

const MOST_FRAMES: usize = 1 << 20;

/// As much of a stack as could be unwound.
pub struct Backtrace {
    /// Innermost first. They have no ticks yet.
    pub frames: Vec<Frame>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy)]
pub enum Flaw {
    /// The slot should hold a return address, and holds `found`.
    Overwritten { slot: GuestAddr, found: GuestAddr },
    /// The next frame cannot even be found.
    Lost,
}

impl Backtrace {
    /// Each with a `tick` at which it is open.
    pub fn outermost_first(&self, tick: Tick) -> Vec<Frame> {
        let mut frames = Vec::from_iter(self.frames.iter().rev().copied());
        frames.iter_mut().for_each(|frame| frame.tick = tick);
        frames
    }
}

/// Unwinds the threads of one process at one moment.
pub struct Unwinder<'a, 'r> {
    code: &'a mut Code,
    read: &'a mut ReadWord<'r>,
    infers: bool,
    routes: Routes,
}

/// The calls that are open at a history's end, outermost first, as far as the recorder kept the stack.
pub fn final_calls(trace: &Trace, history: &History) -> Option<Vec<Frame>> {
    let (registers, (start, bytes)) = history.final_registers.zip(history.final_stack.as_ref())?;
    let mut read = |address: GuestAddr| {
        let word = bytes.get(address.0.checked_sub(start.0)? as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    };
    let mut code = Code::new(FunctionMap::new(trace.clone()), history.final_mappings.clone());
    Some(Unwinder::inferring(&mut code, &mut read).unwind(registers).outermost_first(history.end))
}

impl<'a, 'r> Unwinder<'a, 'r> {
    /// For a caller that can search the past for what the tables do not tell.
    pub fn by_tables(code: &'a mut Code, read: &'a mut ReadWord<'r>) -> Self {
        Unwinder { code, read, infers: false, routes: Routes::default() }
    }

    pub fn inferring(code: &'a mut Code, read: &'a mut ReadWord<'r>) -> Self {
        Unwinder { infers: true, ..Unwinder::by_tables(code, read) }
    }

    pub fn unwind(&mut self, registers: Registers) -> Backtrace {
        let mut frames = Vec::new();
        let flaw = self.climb(registers, &mut frames).err();
        Backtrace { frames, flaw }
    }

    fn climb(&mut self, mut registers: Registers, frames: &mut Vec<Frame>) -> Result<(), Flaw> {
        // A return address may lie past the end of its function.
        let mut inside = registers.pc;
        for _ in 0..MOST_FRAMES {
            let Caller::Found { registers: caller, return_slot } = self.caller(inside, &registers)? else {
                break;
            };
            let before = GuestAddr(caller.pc.0.wrapping_sub(1));
            let is_in_rr = self.code.is_in_rr(inside) == Some(true);
            inside = if self.is_signal_frame(inside) {
                // The handler's frame, if it has not returned yet, was made by the instruction that it interrupted.
                frames
                    .last_mut()
                    .filter(|_| inside != registers.pc)
                    .into_iter()
                    .for_each(|it| it.site = caller.pc);
                caller.pc
            } else if self.is_signal_frame(before) {
                frames.push(Frame::call(before, self.entry_of(inside), return_slot, Tick::ZERO));
                before
            } else if caller.sp() <= registers.sp() && !is_in_rr {
                return Err(Flaw::Lost);
            } else if let Some(call) = self.call_before(caller.pc) {
                self.push_call(frames, (&call, &caller), inside, return_slot);
                before
            } else if is_in_rr && caller != registers {
                caller.pc
            } else {
                return Err(Flaw::Overwritten { slot: return_slot, found: caller.pc });
            };
            registers = caller;
        }
        Ok(())
    }

    fn caller(&mut self, inside: GuestAddr, registers: &Registers) -> Result<Caller, Flaw> {
        let caller = match self.code.unwind_row(inside) {
            Some(row) => row.caller(registers, self.read),
            None if self.infers => self.caller_without_table(registers, inside == registers.pc),
            None => None,
        };
        caller.ok_or(Flaw::Lost)
    }

    fn is_signal_frame(&mut self, pc: GuestAddr) -> bool {
        self.code.unwind_row(pc).is_some_and(|row| row.is_signal_frame)
    }

    fn entry_of(&self, inside: GuestAddr) -> GuestAddr {
        self.code.function(inside).map_or(inside, |function| function.start)
    }

    /// The call that returns to `address`, if there is one.
    fn call_before(&mut self, address: GuestAddr) -> Option<Instruction> {
        match self.code.call_before(address) {
            None if self.infers => self.call_without_table(address),
            call => call,
        }
    }

    /// Adds the frames of a call, made with these registers, that has led to the function at `inside`.
    fn push_call(
        &mut self,
        frames: &mut Vec<Frame>,
        (call, caller): (&Instruction, &Registers),
        inside: GuestAddr,
        return_slot: GuestAddr,
    ) {
        let (site, named) = (GuestAddr(call.ip()), GuestAddr(call.near_branch_target()));
        let target = if self.infers {
            let route = self.route(call, caller, inside);
            let jumps = route.jumps.iter().rev();
            frames.extend(jumps.map(|&(site, target)| Frame::jump(site, target, return_slot, Tick::ZERO)));
            route.callee
        } else if call.is_call_near() && !self.code.is_stub(named) {
            named
        } else {
            self.entry_of(inside)
        };
        frames.push(Frame::call(site, target, return_slot, Tick::ZERO));
    }

    /// Enough bytes for an instruction, or for a prologue. What cannot be read is zeros.
    fn bytes_at(&mut self, address: GuestAddr) -> Vec<u8> {
        [0, 8].into_iter().flat_map(|at| (self.read)(address + at).unwrap_or(0).to_le_bytes()).collect()
    }
}
