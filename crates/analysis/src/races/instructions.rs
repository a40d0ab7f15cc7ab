//! What an access does with the value that it reads, as far as the next few instructions tell.

use raconteur_core::arch::{DataFlow, Decoded, LONGEST_INSTRUCTION, RegisterSet};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

/// Unoptimised code needs four or five for an update.
const LOOKED_AT: usize = 8;

/// The instruction at `pc`, and those that follow it in memory.
pub fn code_at(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> impl Iterator<Item = Decoded> {
    let bytes = symbols.file_bytes(AddrRange::new(pc, (LOOKED_AT * LONGEST_INSTRUCTION) as u64), tick);
    Decoded::all(bytes.unwrap_or(&[]), pc).take(LOOKED_AT)
}

pub fn computes(instruction: &Decoded) -> bool {
    !matches!(instruction.data_flow, DataFlow::Copy { .. })
}

/// Whether it loads a value that a conditional move may then throw away. An optimiser makes such a load even where
/// the source would not, as for `ready ? data : 0`.
pub fn is_speculative(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> bool {
    let mut code = code_at(symbols, pc, tick);
    let Some(load) = code.next().filter(|first| first.load.is_some() && !first.stores()) else {
        return false;
    };
    let user = || code.take_while(|next| !next.is_jump()).find(|next| next.reads.intersects(load.writes));
    load.is_conditional() || (!computes(&load) && user().is_some_and(|next| next.is_conditional()))
}

/// Whether it loads more than `len` bytes and masks them, as an optimiser does to compare two fields at once. The field
/// between them is then read too, and ignored.
pub fn is_widened(symbols: &Symbols, pc: GuestAddr, tick: Tick, len: u64) -> bool {
    let mut code = code_at(symbols, pc, tick);
    let is_wide = |first: &Decoded| first.load.is_some_and(|load| load.size > len) && !first.stores();
    let Some(load) = code.next().filter(is_wide) else { return false };
    load.masks() || code.find(|next| next.reads.intersects(load.writes)).is_some_and(|next| next.masks())
}

/// Whether it is a locked instruction whose thread never learns what it read, as in counting with `fetch_add`.
pub fn is_blind(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> bool {
    let mut code = code_at(symbols, pc, tick);
    let uses_flags = |it: &Decoded| it.reads.intersects(RegisterSet::FLAGS) || it.is_jump();
    let ends_flags = |it: &Decoded| it.sets_all_flags() || it.is_call() || it.is_return();
    code.next().is_some_and(|first| first.is_locked() && first.writes == RegisterSet::FLAGS)
        && code.find(|next| uses_flags(next) || ends_flags(next)).is_some_and(|next| !uses_flags(&next))
}

/// Whether the instruction at `pc` loads a value from which it, or one soon after, computes what it stores in the same place.
pub(crate) fn is_update(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> bool {
    let mut code = code_at(symbols, pc, tick);
    let Some(load) = code.next().filter(|first| first.load.is_some() && !first.is_call()) else {
        return false;
    };
    if load.stores() {
        return !load.repeats();
    }
    let (mut holders, mut is_computed) = (load.writes.without(RegisterSet::FLAGS), computes(&load));
    for next in code.take_while(|next| !(next.is_jump() || next.is_call() || next.is_return())) {
        let takes_it = next.value_inputs().intersects(holders);
        if takes_it && next.stores() {
            return is_computed && next.has_operand_of(&load);
        }
        is_computed |= takes_it && computes(&next);
        let written = next.writes.without(RegisterSet::FLAGS);
        holders = if takes_it { holders | written } else { holders.without(written) };
    }
    false
}
