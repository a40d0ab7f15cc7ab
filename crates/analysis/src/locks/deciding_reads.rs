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
    let tick = context.tick;
    let sites = context.frames().iter().rev().map(|call| call.site);
    let depth = std::iter::once(pc).chain(sites.clone()).position(|pc| symbols.is_user(pc, tick));
    // A function that has jumped on to another is still the target of its call.
    let targets = context.frames().iter().rev().take(depth.unwrap_or(usize::MAX)).map(|call| call.target);
    let frames = std::iter::once(pc).chain(sites).flat_map(|pc| symbols.frames(pc, tick));
    let library: Vec<String> = (frames.take_while(|frame| !frame.is_user).filter_map(|frame| frame.function))
        .chain(targets.clone().filter_map(|target| Some(symbols.symbol_at(target, tick)?.name)))
        .collect();
    let is_in = |names: Names| library.iter().any(|name| names.has(name));
    // Linked into the program, glibc is known by its names, of which those that the program calls are the surest.
    let is_glibc = |pc| {
        let is_named = |frame: StackFrame| frame.function.is_some_and(|name| is_glibc_function(&name));
        symbols
            .frames(pc, tick)
            .pop()
            .filter(|frame| !frame.is_user && frame.path.is_none())
            .is_some_and(is_named)
    };
    let is_runtime = symbols.module_at(pc, tick).is_some_and(|module| is_runtime_library(&module.original))
        || is_glibc(pc)
        || (depth.is_some() && targets.clone().any(is_glibc));
    let code = symbols.file_bytes(AddrRange::new(pc, (LONGEST_COUNT * LONGEST_INSTRUCTION) as u64), tick);
    let code: Vec<_> = Decoded::all(code.unwrap_or_default(), pc).take(LONGEST_COUNT).collect();
    // The loader fills the slot of a function as it is first called.
    let is_linkage =
        code.first().is_some_and(|it| it.is_indirect_branch() && it.pc_relative_address().is_some());
    !is_linkage && !is_in(BOOKKEEPING) && (is_in(AWAITS_THREAD) || !(is_runtime || only_counts(&code)))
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
