//! The goroutine that a thread is running. It may wake on another thread, and its stack moves as it grows.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Gpr, GuestAddr, Moment, Registers, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Frame, ShadowStack};

/// Go code keeps the runtime's record of its goroutine here (Go internal ABI, "amd64 architecture"). The record
/// opens with the bounds of the stack.
pub const GOROUTINE: Gpr = Gpr::R14;

/// The stack of any thread, with the goroutine that it belongs to if that runs code of the user's.
pub fn stack_of(run: &mut Run<'_>, at: Moment) -> Result<(ShadowStack, Option<GuestAddr>)> {
    let (symbols, tick, registers) = (run.symbols, at.tick, run.registers_of(at.thread, at.tick)?);
    let is_go = |path: &str| path.ends_with(".go") || path.ends_with("_amd64.s");
    if symbols.frames(registers.pc, tick).pop().and_then(|frame| frame.path).is_some_and(|path| is_go(&path))
    {
        let state = run.state_at(tick)?;
        let read = |address| {
            let mut word = [0; 8];
            (state.read_memory(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
        };
        let goroutine = GuestAddr(registers[GOROUTINE]);
        let bounds = read(goroutine).zip(read(goroutine + 8));
        if bounds.is_some_and(|(low, high)| (low..high).contains(&registers.sp().0)) {
            let calls = calls(symbols, &registers, &read, tick);
            if calls.iter().map(|call| call.site).chain([registers.pc]).any(|pc| symbols.is_user(pc, tick)) {
                return Ok((ShadowStack { tick, pc: registers.pc, calls }, Some(goroutine)));
            }
        }
    }
    Ok((run.stack_of(at)?, None))
}

/// The open calls, outermost first. Their ticks are not known. Each slot is made up from the call's depth, so that
/// it stays the same when the stack moves.
pub fn calls(
    symbols: &Symbols,
    registers: &Registers,
    read: &dyn Fn(GuestAddr) -> Option<u64>,
    tick: Tick,
) -> Vec<Frame> {
    let call = |(depth, site): (usize, GuestAddr)| {
        Frame::call(site, GuestAddr(0), GuestAddr(u64::from(u32::MAX) - depth as u64), tick)
    };
    symbols.go_calls(registers, read, tick).into_iter().rev().enumerate().map(call).collect()
}
