//! Tells which uses of unset values are the program's mistakes, and which of those explain the ending.
//!
//! An optimiser may branch on an unset value when the outcome cannot matter. For `if (has_value && value > 0)` it is
//! free to test `value` first. So in optimised code a branch does not count if either way leads straight to another
//! branch, unless the run failed right after and because of it.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::LIBC;
use raconteur_core::timeline::{AccessSpan, Usage};

use super::checked_memory::CheckedMemory;
use super::failure_slice::FailureSlice;
use super::heap_errors::{HeapError, HeapErrors};
use super::unset_origin::{Creator, UnsetOrigin, origin_of};
use super::variable_errors::VariableErrors;
use crate::heap::{MemoryCheck, UnsetUse};
use crate::investigate::case::{Analysis, Case};

/// Of the first uses, and of the last, so many are followed back.
const MOST_FOLLOWED: usize = 6;
/// A use that may be the optimiser's counts only so close to the failure.
const SHORTLY_BEFORE: u64 = 10_000;
/// How far from a branch the next is looked for.
const MOST_INSTRUCTIONS: usize = 12;

/// A value that was never set, and that decided something.
#[derive(Clone, Copy, Debug)]
pub struct UnsetRead {
    /// Its first use.
    pub used: UnsetUse,
    pub origin: UnsetOrigin,
    pub explains_ending: bool,
    /// The optimiser may have made the branch, to no effect.
    pub is_doubtful: bool,
}

/// The uses of memory that nothing had written.
#[derive(Default)]
pub struct UnsetReads {
    /// In time order.
    pub reads: Vec<UnsetRead>,
}

impl Analysis for UnsetReads {
    fn compute(case: &mut Case<'_>) -> Result<UnsetReads> {
        let memory = case.analysis::<CheckedMemory>()?;
        let Some(check) = memory.check.as_ref().filter(|check| !check.unset_uses.is_empty()) else {
            return Ok(UnsetReads::default());
        };
        let has_failed = case.final_state.has_failed();
        let failed = if has_failed { case.scene(case.final_tick())?.user_tick } else { Tick(u64::MAX) };
        let mut uses: Vec<_> =
            check.unset_uses.iter().map(|used| (*used, may_be_speculative(case, used))).collect();
        uses.retain(|(used, is_doubtful)| {
            !is_doubtful || (failed.back(SHORTLY_BEFORE)..failed).contains(&used.tick)
        });
        if uses.len() > 2 * MOST_FOLLOWED {
            uses.drain(MOST_FOLLOWED..uses.len() - MOST_FOLLOWED);
        }

        let mut reads: Vec<UnsetRead> = Vec::new();
        for (used, is_doubtful) in uses {
            let Some(origin) = origin_of(case, &used)? else { continue };
            if is_other_mistake(case, check, &origin)? {
                continue;
            }
            let explains_ending = has_failed && is_behind_ending(case, &used, &origin, failed)?;
            if is_in_no_variable(case, &origin, explains_ending)? {
                continue;
            }
            let read = UnsetRead { used, origin, explains_ending, is_doubtful };
            // The chunks from one call stack are set up by the same code, so they show one mistake.
            let is_same = |known: &&mut UnsetRead| match (known.origin.creator, origin.creator) {
                (Creator::Chunk(a), Creator::Chunk(b)) => {
                    case.heap.get(a).allocated.stack == case.heap.get(b).allocated.stack
                }
                (a, b) => a == b && known.origin.address == origin.address,
            };
            match reads.iter_mut().find(is_same) {
                Some(known) if known.is_doubtful || (explains_ending && !known.explains_ending) => {
                    *known = read
                }
                None if explains_ending || !is_doubtful => reads.push(read),
                _ => {}
            }
        }
        reads.retain(|read| read.explains_ending || !read.is_doubtful);
        reads.sort_by_key(|read| read.used.tick);
        Ok(UnsetReads { reads })
    }

    fn fallback() -> Option<UnsetReads> {
        Some(UnsetReads::default())
    }
}

/// The C library is written so that it never does.
fn may_be_speculative(case: &mut Case<'_>, &UnsetUse { tick, pc, usage, .. }: &UnsetUse) -> bool {
    let symbols = case.run.symbols;
    let is_libc = symbols.module_at(pc, tick).is_some_and(|module| LIBC.has_file(&module.original));
    if usage != Usage::Branch || is_libc || symbols.is_unoptimised(pc, tick) {
        return false;
    }
    let mut next_branch = |mut pc: GuestAddr, passes_effects: bool| {
        for _ in 0..MOST_INSTRUCTIONS {
            let decoded = case.walker.code.at(pc, tick);
            let has_effect =
                decoded.is_call() || decoded.is_indirect_branch() || decoded.assigns_outside_frame();
            pc = match decoded {
                _ if decoded.is_conditional_branch() => return Some([decoded.target(), decoded.next_pc()]),
                _ if has_effect && !passes_effects => return None,
                _ if decoded.is_jump() => decoded.target(),
                _ => decoded.next_pc(),
            };
        }
        None
    };
    next_branch(pc, true).is_none_or(|ways| ways.into_iter().any(|way| next_branch(way, false).is_some()))
}

/// Memory that is read out of bounds or too late is often unset as well.
fn is_other_mistake(case: &mut Case<'_>, check: &MemoryCheck, origin: &UnsetOrigin) -> Result<bool> {
    let (byte, variables) = (AddrRange::new(origin.address, 1), case.analysis::<VariableErrors>()?);
    let covers = |span: &AccessSpan| {
        span.extent.overlaps(byte) && (span.first.tick..=span.last.tick).contains(&origin.read)
    };
    let is_freed = matches!(origin.creator, Creator::Chunk(chunk) if case.heap.get(chunk).is_freed_by(origin.read) && !is_being_moved(case, origin.read));
    Ok(is_freed
        || check.violations.iter().any(|violation| violation.taints(byte, origin.read))
        || check.after_return.iter().any(|late| covers(&late.span))
        || variables.errors.iter().any(|error| covers(&error.span) && !error.buffer.range.overlaps(byte)))
}

/// A collector scans whole stacks, and `printf` may be told of more arguments than it was given. So a part of a frame
/// that has no name counts only if the user's code read it, and failed because of it.
fn is_in_no_variable(case: &mut Case<'_>, origin: &UnsetOrigin, explains_ending: bool) -> Result<bool> {
    Ok(matches!(origin.creator, Creator::Frame(_))
        && !(explains_ending && case.run.symbols.is_user(case.run.registers(origin.read)?.pc, origin.read))
        && case.variable_at(origin.address, origin.read)?.is_none())
}

/// `realloc` reads the old chunk after the call that frees it has begun.
fn is_being_moved(case: &Case<'_>, tick: Tick) -> bool {
    case.heap.next_after(tick).is_some_and(|next| case.heap.get(next).allocated.tick < tick)
}

/// `last_call` is when the user's code last ran.
fn is_behind_ending(
    case: &mut Case<'_>,
    used: &UnsetUse,
    origin: &UnsetOrigin,
    last_call: Tick,
) -> Result<bool> {
    let (state, heap) = (case.final_state.clone(), case.heap.clone());
    // A library that is handed a wild pointer may give up with no trace of why.
    let is_in_last_call = used.tick >= last_call && case.run.history.thread_at(used.tick) == state.thread;
    let is_refused = state.fault.as_ref().is_some_and(|fault| fault.tick == used.tick);
    if is_refused || (is_in_last_call && !matches!(used.usage, Usage::Branch | Usage::Syscall)) {
        return Ok(true);
    }
    // What a wild pointer frees or overwrites is somebody else's.
    let mut written = None;
    if used.usage == Usage::Release {
        let call = case.run.calls(used.tick)?.last().map(|call| call.tick);
        let is_victim = |error: &HeapError| {
            error.explains_ending
                && heap.get(error.violation.chunk).freed.is_some_and(|free| Some(free.tick) == call)
        };
        if case.analysis::<HeapErrors>()?.errors.iter().any(is_victim) {
            return Ok(true);
        }
    } else if used.usage == Usage::Address {
        written = case.walker.step(&mut case.run, used.tick)?.and_then(|step| step.store);
    }
    let is_fed = |(load, tick): (AddrRange, Tick)| {
        (tick == origin.read && load.contains(origin.address))
            || (tick > used.tick && written.is_some_and(|written| written.overlaps(load)))
    };
    Ok(case.analysis::<FailureSlice>()?.depended_on().any(is_fed))
}
