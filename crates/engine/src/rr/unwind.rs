//! Unwinds the stack of the replay as it is now.

use raconteur_core::model::{GuestAddr, Registers, Tick};
use raconteur_core::timeline::Frame;

use super::cfi::Caller;
use super::inferior::Inferior;
use crate::error::Result;

const MOST_FRAMES: usize = 1 << 20;

/// As much of a stack as could be unwound.
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy)]
pub enum Flaw {
    /// This slot should hold a return address.
    Overwritten(GuestAddr),
    /// The next frame cannot even be found.
    Lost,
}

impl Backtrace {
    pub fn outermost_first(&self, tick: Tick) -> Vec<Frame> {
        let dated = |frame: &Frame| Frame::call(frame.site, frame.target, frame.return_slot, tick);
        self.frames.iter().rev().map(dated).collect()
    }
}

/// Unwinds from where the replay is. The frames have no ticks yet.
pub fn unwind(rr: &mut Inferior) -> Result<Backtrace> {
    let mut registers = rr.client()?.stop.registers;
    let mut frames = Vec::new();
    // A return address may lie past the end of its function.
    let mut code = registers.pc;
    let flaw = loop {
        let (mut caller, return_slot) = match find_caller(rr, code, &registers)? {
            Some(Caller::Found { registers, return_slot }) => (registers, return_slot),
            Some(Caller::Outermost) => break None,
            None => break Some(Flaw::Lost),
        };
        let before = GuestAddr(caller.pc.0.wrapping_sub(1));
        let entry = rr.code.function(code).map_or(code, |function| function.start);
        let is_in_rr = rr.code.is_in_rr(code) == Some(true);
        if frames.len() == MOST_FRAMES {
            break None;
        } else if rr.code.unwind_row(before).is_some_and(|row| row.is_signal_frame) {
            let Some(Caller::Found { registers, .. }) = find_caller(rr, before, &caller)? else {
                break Some(Flaw::Lost);
            };
            (caller, code) = (registers, registers.pc);
            frames.push(Frame::call(code, entry, return_slot, Tick::ZERO));
        } else if caller.sp() <= registers.sp() && !is_in_rr {
            break Some(Flaw::Lost);
        } else if let Some(call) = rr.code.call_before(caller.pc) {
            let named = GuestAddr(call.near_branch_target());
            let is_plain = call.is_call_near() && !rr.code.is_stub(named);
            let target = if is_plain { named } else { entry };
            frames.push(Frame::call(GuestAddr(call.ip()), target, return_slot, Tick::ZERO));
            code = before;
        } else if is_in_rr && caller != registers {
            code = caller.pc;
        } else if let Some(&root) = rr.roots.get(&(return_slot, caller.pc)) {
            frames.push(root);
            break None;
        } else {
            break Some(Flaw::Overwritten(return_slot));
        }
        registers = caller;
    };
    Ok(Backtrace { frames, flaw })
}

fn find_caller(rr: &mut Inferior, code: GuestAddr, registers: &Registers) -> Result<Option<Caller>> {
    let Some(row) = rr.code.unwind_row(code) else { return Ok(None) };
    let (client, mut failure) = (rr.client()?, None);
    let mut read = |address| client.word(address).map_err(|error| failure = Some(error)).ok().flatten();
    let caller = row.caller(registers, &mut read);
    failure.map_or(Ok(caller), Err)
}
