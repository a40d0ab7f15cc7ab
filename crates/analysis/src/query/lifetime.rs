//! For how long an address on a stack is one variable's.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION, RED_ZONE};
use raconteur_core::model::{AddrRange, Direction, GuestAddr, Moment, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, Watch};

use crate::Run;

/// The ticks of the call whose frame holds `address` at `tick`, in any thread.
pub fn call_holding(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<Option<Range<Tick>>> {
    let Some(mapping) = run.mapping(address, tick)? else { return Ok(None) };
    let history = run.history;
    for life in history.threads.iter().filter(|life| history.life_of(life.id).contains(&tick)) {
        let sp = run.registers_of(life.id, tick)?.sp();
        if !mapping.range.contains(sp) || address + RED_ZONE < sp {
            continue;
        }
        let calls = run.stack_of(Moment { tick, thread: life.id })?.calls;
        let Some(call) = calls.iter().rfind(|call| address < call.return_slot) else { continue };
        let (start, symbols) = (run.date(call)?, run.symbols);
        // It is over when a `ret` takes its return address, or after a `longjmp`, when a call puts another there.
        let ends = |hit: Hit<'_>, context: &mut Context<'_>| {
            let Hit::Access { pc, by_kernel: false, .. } = hit else { return None };
            let bytes = symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), context.tick)?;
            let instruction = Decoded::new(bytes, pc);
            (instruction.is_return() || instruction.is_call()).then_some(context.tick)
        };
        let watch = Watch { range: AddrRange::new(call.return_slot, 8), reads: true, writes: true };
        let (probes, rest) = (Probes { watches: vec![watch], ..Probes::default() }, tick..run.end());
        let end = run.find((rest, Direction::Forward), &probes, 1, ends)?.pop();
        let first = if call.is_dated || start > history.start { start + 1 } else { start };
        return Ok(Some(first..end.unwrap_or(run.end())));
    }
    Ok(None)
}
