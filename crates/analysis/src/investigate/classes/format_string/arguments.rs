//! How many arguments a call passed along with its format, told from the registers that it set up.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::arch::{RegisterSet, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};

use crate::investigate::analyses::FormatCall;
use crate::investigate::case::Case;

/// Arguments are set up within this many instructions of their call.
const SET_UP_TICKS: u64 = 2_000;

/// The call that supplied a format's arguments: the same one, or the call to a wrapper.
#[derive(Clone, Copy)]
pub struct PassedArguments {
    pub tick: Tick,
    /// At most this many integers and pointers were passed. `None` if some may be on the stack.
    pub passed: Option<u32>,
    /// The same without the registers that look left over: those that only repeat the format or
    /// the buffer, and the calling function's own arguments that it has had a use for already.
    pub probably_passed: Option<u32>,
}

pub fn passed_arguments(case: &mut Case<'_>, call: &FormatCall) -> Result<Option<PassedArguments>> {
    let unknown = |tick| Ok(Some(PassedArguments { tick, passed: None, probably_passed: None }));
    let (mut tick, mut first) = (call.tick, call.position + 1);
    if call.takes_list() {
        // A `va_list` holds how many argument registers are used up, and where the stack's
        // arguments begin: just above the variadic function's return address (System V ABI, 3.5.7).
        let list = GuestAddr(call.arguments[call.position + 1]);
        let used = case.run.number(AddrRange::new(list, 4), call.tick)?;
        let (Some(used), Some(area)) = (used, case.run.word(list + 8, call.tick)?) else { return Ok(None) };
        let calls = case.run.calls(call.tick)?;
        let Some(wrapper) =
            calls.iter().rfind(|frame| frame.is_dated && frame.return_slot + 8 == GuestAddr(area))
        else {
            return unknown(tick);
        };
        (tick, first) = (wrapper.tick, (used as usize / 8).min(6));
    }
    let (symbols, registers) = (case.run.symbols, case.run.registers(tick)?);
    if !symbols.is_user(registers.pc, tick) {
        return unknown(tick);
    }
    let entered = case.run.calls(tick)?.last().map_or(Tick::ZERO, |open| open.tick);
    let [mut set, mut set_here, mut read_here] = [RegisterSet::default(); 3];
    // No argument register survives a call into a library, so what was passed was set since the last.
    let (thread, ticks) = (case.run.history.thread_at(tick), case.run.reach_back(tick, SET_UP_TICKS)..tick);
    let reached_library = case.walker.walk(&mut case.run, thread, ticks, |step, decoded| {
        if !symbols.is_user(step.pc, step.tick) && symbols.line_at(step.pc, step.tick).is_none() {
            return ControlFlow::Break(());
        }
        set |= decoded.writes;
        if step.tick > entered {
            set_here |= decoded.writes;
            read_here |= decoded.reads;
        }
        ControlFlow::Continue(())
    })?;
    let (named, variadic) = Gpr::CALL_ARGUMENTS.split_at(first);
    let is_unset = |gpr: Gpr| !set.has(Word::Gpr(gpr));
    let is_repeat =
        |gpr: Gpr| registers[gpr] > 0xffff && named.iter().any(|&other| registers[other] == registers[gpr]);
    let is_spent = |gpr: Gpr| read_here.has(Word::Gpr(gpr)) && !set_here.has(Word::Gpr(gpr));
    let count_until = |ends: &dyn Fn(Gpr) -> bool| {
        reached_library.and(variadic.iter().position(|&gpr| ends(gpr))).map(|count| count as u32)
    };
    let probably_passed = count_until(&|gpr| is_unset(gpr) || is_repeat(gpr) || is_spent(gpr));
    Ok(Some(PassedArguments { tick, passed: count_until(&is_unset), probably_passed }))
}
