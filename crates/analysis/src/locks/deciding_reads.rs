//! Tells the reads by which a thread may learn how far another has come from those that decide nothing.
//!
//! Any two threads share the insides of locks, of the allocator and of `printf`, and many share a counter, as in
//! `hits++`. None of that holds a thread back. Every other read may, and so may those inside `sem_wait` or a join.

use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION, MemoryOperand, RegisterSet};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, StackFrame};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{
    AWAITS_THREAD, BOOKKEEPING, Names, is_glibc_function, is_runtime_library,
};
use raconteur_core::timeline::Context;

/// From the load of `account->balance += amount` to its store and the end of the statement, unoptimised.
const LONGEST_COUNT: usize = 12;

/// Whether what the instruction reads can decide which way the program goes.
pub fn can_decide(symbols: &Symbols, pc: GuestAddr, context: &Context<'_>) -> bool {
    let (tick, reader) = (context.tick, symbols.frames(pc, context.tick));
    let mut library = functions_of_library(reader.clone()).collect::<Vec<_>>();
    let mut is_in_library = !reader.iter().any(|frame| frame.is_user);
    for call in context.frames().iter().rev() {
        if !is_in_library {
            break;
        }
        // A function that has jumped on to another is still the target of its call.
        library.extend(symbols.symbol_at(call.target, tick).map(|symbol| symbol.name));
        library.extend(functions_of_library(symbols.frames(call.site, tick)));
        is_in_library = !symbols.is_user(call.site, tick);
    }
    let is_in = |names: Names| library.iter().any(|name| names.has(name));
    let is_runtime = symbols.module_at(pc, tick).is_some_and(|module| is_runtime_library(&module.original))
        || functions_of_library(reader).next().is_some_and(|name| is_glibc_function(&name));
    let code = symbols.file_bytes(AddrRange::new(pc, (LONGEST_COUNT * LONGEST_INSTRUCTION) as u64), tick);
    let code: Vec<_> = Decoded::all(code.unwrap_or_default(), pc).take(LONGEST_COUNT).collect();
    // The loader fills the slot of a function as it is first called.
    let is_linkage =
        code.first().is_some_and(|it| it.is_indirect_branch() && it.pc_relative_address().is_some());
    !is_linkage && !is_in(BOOKKEEPING) && (is_in(AWAITS_THREAD) || !(is_runtime || only_counts(&code)))
}

/// The names of the frames inside the user's innermost.
fn functions_of_library(frames: Vec<StackFrame>) -> impl Iterator<Item = String> {
    frames.into_iter().take_while(|frame| !frame.is_user).filter_map(|frame| frame.function)
}

/// Whether what the first instruction of `code` loads goes back to where it came from, and nowhere else.
fn only_counts(code: &[Decoded]) -> bool {
    let Some((first, rest)) = code.split_first() else { return false };
    let place = |operand: MemoryOperand| (operand.base, operand.index, operand.displacement);
    let (mut carriers, mut is_stored) = (first.writes, first.stores());
    for next in rest {
        let uses_value = next.reads.intersects(carriers);
        if next.is_return() {
            return is_stored && !carriers.intersects(Gpr::RETURN_VALUE.into());
        } else if uses_value && (next.is_conditional() || next.is_indirect_branch()) {
            return false;
        } else if next.is_call() || next.is_jump() {
            break;
        } else if uses_value && next.stores() {
            if next.store.map(place) != first.load.map(place) {
                return false;
            }
            is_stored = true;
        }
        carriers = if uses_value { carriers | next.writes } else { carriers.without(next.writes) };
    }
    // What is kept across a call is wanted later.
    is_stored && carriers.without(RegisterSet::SCRATCH) == RegisterSet::NONE
}
