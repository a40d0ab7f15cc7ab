//! What kind of code an access was made by, which decides how strictly it is checked.
//!
//! libc's `strlen` reads 32 bytes at a time, past the end of a chunk of 5, and is right to. An allocator
//! writes to freed chunks. Such code is known by its name, or in a stripped libc by the name that it was
//! called by or by its use of vectors.

use raconteur_core::Result;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{self as names, StringRead};
use raconteur_core::timeline::{Context, Frame};
use rustc_hash::FxHashMap;

use crate::Run;
use crate::heap::stack_search::UserCode;

/// A string routine reads through its arguments within this many instructions of its entry.
pub const OPENING_TICKS: u64 = 24;
/// A longer string is not searched for its terminator.
const LONGEST_STRING: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// It touches only what it means to.
    Exact,
    /// `memcpy` and its like, which are exact even when they read a whole word.
    Copying,
    /// It reads whole words or vectors, past both ends of a string, as libc's `strlen` does.
    Scanning,
    /// The same, and its arguments say how far it means to read.
    Measuring(StringRead),
    /// An allocator at its own business.
    Allocator,
}

pub struct Routines<'a> {
    symbols: &'a Symbols,
    user_code: UserCode<'a>,
    known: FxHashMap<GuestAddr, Routine>,
}

impl<'a> Routines<'a> {
    pub fn new(symbols: &'a Symbols) -> Routines<'a> {
        Routines { symbols, user_code: UserCode::new(symbols), known: FxHashMap::default() }
    }

    pub fn at(&mut self, pc: GuestAddr, decoded: &Decoded, frames: &[Frame], tick: Tick) -> Routine {
        *self.known.entry(pc).or_insert_with(|| classify(self.symbols, pc, decoded, frames, tick))
    }

    /// The same, if it has been asked before.
    pub fn known_at(&self, pc: GuestAddr) -> Option<Routine> {
        self.known.get(&pc).copied()
    }

    /// The user's call that the instruction at `pc` serves, unless it is the user's own.
    pub fn user_call(&mut self, pc: GuestAddr, context: &Context<'_>) -> Option<Frame> {
        let depth =
            (!self.user_code.has(pc, context.tick)).then(|| self.user_code.innermost_call(context))??;
        Some(context.frames()[depth])
    }

    /// A thread that is exiting empties its allocator's caches with none of the user's code on its stack.
    pub fn runs_for_user(&mut self, pc: GuestAddr, context: &Context<'_>) -> bool {
        self.user_code.has(pc, context.tick) || self.user_code.innermost_call(context).is_some()
    }
}

fn classify(symbols: &Symbols, pc: GuestAddr, decoded: &Decoded, frames: &[Frame], tick: Tick) -> Routine {
    if symbols.is_user(pc, tick) {
        return Routine::Exact;
    }
    // A stripped libc does not name its vector routines, but the call that led there has a name.
    let innermost = frames.iter().rposition(|frame| !frame.tail_jump).unwrap_or(0);
    let called =
        || frames[innermost..].iter().rev().find_map(|frame| symbols.callee(frame.site, frame.target, tick));
    let name = symbols.symbol_at(pc, tick).map(|symbol| symbol.name).or_else(called).unwrap_or_default();
    let is_in =
        |library: names::Names| symbols.module_at(pc, tick).is_some_and(|it| library.has_file(&it.original));
    let bare = name.trim_start_matches('_');
    // A sanitizer reads the headers of its chunks, but its `memcpy` works for the program.
    let is_sanitizers = match symbols.symbol_at(pc, tick) {
        Some(_) => names::SANITIZER_INTERNAL.has(&name) && !names::SANITIZER_COPY.has(&name),
        None => is_in(names::ALLOCATING_SANITIZER_LIBRARY),
    };
    if is_sanitizers || is_in(names::ALLOCATOR_LIBRARY) || names::ALLOCATOR_INTERNAL.has(&name) {
        Routine::Allocator
    } else if names::COPYING.has(bare) {
        Routine::Copying
    } else if let Some(reading) = bare.split('_').next().and_then(|stem| names::STRING_READ.get(stem)) {
        Routine::Measuring(reading)
    } else if name.contains("::") {
        Routine::Exact
    } else if decoded.uses_vectors() || names::SCANNING.has(bare) {
        Routine::Scanning
    } else {
        Routine::Exact
    }
}

/// Whether a scanning routine is reading the very byte that it was pointed at.
pub fn reads_its_argument(decoded: &Decoded, frames: &[Frame], tick: Tick) -> bool {
    let is_argument = decoded.load.is_some_and(|load| {
        load.base.is_some_and(|base| Gpr::CALL_ARGUMENTS[..2].contains(&base))
            && load.index.is_none()
            && load.displacement == 0
    });
    is_argument && frames.last().is_some_and(|frame| tick.since(frame.tick) <= OPENING_TICKS)
}

/// Whether the call at `tick`, with these `registers`, meant to read on past the end of `bounds`.
pub fn read_past(
    run: &mut Run<'_>,
    read: StringRead,
    registers: &Registers,
    bounds: AddrRange,
    tick: Tick,
) -> Result<bool> {
    let pointers = read.pointers.iter().map(|&position| GuestAddr(registers.argument(position)));
    for text in
        pointers.clone().filter(|&start| bounds.contains(start)).map(|start| AddrRange { start, ..bounds })
    {
        if text.len() > LONGEST_STRING
            || read.limit.is_some_and(|limit| registers.argument(limit) <= text.len())
        {
            continue;
        }
        let bytes = run.bytes(text, tick)?;
        let mut has_ended = (read.ends_at_nul && bytes.contains(&0))
            || read.sought.is_some_and(|sought| bytes.contains(&(registers.argument(sought) as u8)));
        for other in pointers.clone().filter(|_| read.ends_at_difference) {
            has_ended |= run.bytes(AddrRange::new(other, text.len()), tick)? != bytes;
        }
        if !has_ended {
            return Ok(true);
        }
    }
    Ok(false)
}
