//! Tells whether a conflict is a race, or is between accesses that are meant to be made at any time.
//!
//! An atomic load or store is the same instruction as a plain one. So each side is judged by what else is known:
//!
//! | the access | is |
//! |---|---|
//! | is locked, came next to a locked one on its bytes, lies in a library's code for atomics or threads, or may be the optimiser's own | atomic |
//! | is in a statement that [names an atomic](super::source_text), or a macro that may hide one | perhaps atomic |
//! | is in any other statement, in another function of the C++ or Rust library, or in a stream or a container of `libstdc++.so` | plain |
//! | is a `memcpy`, a `free` or the like | in bulk |
//! | has no debug info | unknown |
//!
//! A correct program is atomic on both sides, so one side that is surely plain is enough. Against a surely atomic side
//! only bulk counts: a static's guard is read by a plain line, and an optimiser may give a load the line beside it.
//! With nothing known of either, behaviour decides: `x = x + 1` against another thread's write is a race. The
//! rest is undecided, whoever's code it is in.

use raconteur_core::model::{AddrRange, GuestAddr, StackFrame, Tick};
use raconteur_core::symbols::runtime_names::{self as names, is_rust_library_function};
use raconteur_core::symbols::{Symbols, without_template_arguments};
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use super::conflicts::{Access, AccessKind, Conflict};
use super::instructions::{is_speculative, is_update, is_widened};
use super::sites::{AccessSite, Means, SiteId, Sites};
use super::source_text::SourceText;
use crate::runtimes::has_sanitized_heap;

/// Where AddressSanitizer and MemorySanitizer keep their shadows, which the user's lines read and write.
const SANITIZER_SHADOW: AddrRange =
    AddrRange { start: GuestAddr(0x7fff_8000), end: GuestAddr(0x4000_0000_0000) };

pub enum Verdict {
    Race,
    Atomic,
    /// Debug info and the source would tell.
    Undecided,
    /// The memory is a runtime's or an instrumenting compiler's, such as a counter for coverage.
    NotThePrograms,
}

/// From the least likely to be a race to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Nature {
    Atomic,
    PerhapsAtomic,
    Unknown,
    Plain,
    Bulk,
}

pub struct Judge<'a> {
    symbols: &'a Symbols,
    sites: &'a Sites<'a>,
    source: SourceText<'a>,
    natures: FxHashMap<SiteId, Nature>,
    is_sanitized: bool,
}

impl<'a> Judge<'a> {
    pub fn new(symbols: &'a Symbols, history: &'a History, sites: &'a Sites<'a>) -> Judge<'a> {
        let (source, is_sanitized) = (SourceText::new(symbols, history), has_sanitized_heap(symbols));
        Judge { symbols, sites, source, natures: FxHashMap::default(), is_sanitized }
    }

    pub fn verdict(&mut self, pair: [SiteId; 2], conflict: &Conflict) -> Verdict {
        use Nature::*;
        if !self.is_programs(conflict.range.start, conflict.later.tick) {
            return Verdict::NotThePrograms;
        }
        let [one, other] = pair.map(|site| self.nature(site));
        let (symbols, Conflict { earlier, later, .. }) = (self.symbols, *conflict);
        if [earlier, later].iter().any(|it| is_widened(symbols, it.pc, it.tick, conflict.range.len())) {
            return Verdict::Atomic;
        }
        let loses_update = [(earlier, later), (later, earlier)]
            .iter()
            .any(|(one, other)| other.kind != AccessKind::Read && is_update(symbols, one.pc, one.tick));
        match (one.min(other), one.max(other)) {
            (_, Bulk) | (PerhapsAtomic | Unknown | Plain, Plain) => Verdict::Race,
            (Unknown, _) if loses_update => Verdict::Race,
            (Unknown, _) => Verdict::Undecided,
            _ => Verdict::Atomic,
        }
    }

    fn is_programs(&self, address: GuestAddr, tick: Tick) -> bool {
        match (self.symbols.module_at(address, tick), self.symbols.symbol_at(address, tick)) {
            (_, Some(symbol)) => !names::RUNTIME_VARIABLE.has(&symbol.name),
            (Some(_), None) => self.symbols.is_ordinary_data(address, tick),
            (None, None) => !(self.is_sanitized && SANITIZER_SHADOW.contains(address)),
        }
    }

    fn nature(&mut self, id: SiteId) -> Nature {
        if let Some(&known) = self.natures.get(&id) {
            return known;
        }
        let AccessSite { pc, tick, means, is_locked, meets_locked, .. } = self.sites[id];
        let frames = self.symbols.frames(pc, tick);
        let nature = match means {
            Means::Free => Nature::Bulk,
            Means::Counting => Nature::Atomic,
            _ if frames.iter().take_while(|frame| !frame.is_user).any(is_for_atomics) => Nature::Atomic,
            Means::Call => Nature::Bulk,
            Means::Itself if is_locked || meets_locked || is_speculative(self.symbols, pc, tick) => {
                Nature::Atomic
            }
            Means::Itself => self.by_line(&frames[0], tick),
        };
        self.natures.insert(id, nature);
        nature
    }

    fn by_line(&mut self, frame: &StackFrame, tick: Tick) -> Nature {
        let function = frame.function.as_deref().unwrap_or_default();
        let scope = self.symbols.scope(frame.address, tick, 0);
        let (Some(path), Some(line @ 1..)) = (&frame.path, frame.line) else {
            return match scope {
                // An optimiser gives no line to an instruction that it made of several.
                Some(_) => Nature::Atomic,
                None if names::PLAIN_ACCESS.has(&without_template_arguments(function)) => Nature::Plain,
                None => Nature::Unknown,
            };
        };
        let is_standard = || is_rust_library_function(function) || names::CXX_RUNTIME.has(function);
        // A dependency's C is read as the user's is.
        let is_read = frame.is_user || !(path.ends_with(".rs") || is_standard() || path.starts_with("/usr/"));
        match is_read.then(|| self.source.may_be_atomic(path, line, frame.is_user, scope.as_ref())).flatten()
        {
            Some(true) => Nature::PerhapsAtomic,
            Some(false) => Nature::Plain,
            // Rust has no atomics but its library's.
            None if path.ends_with(".rs") || (!frame.is_user && is_standard()) => Nature::Plain,
            None => Nature::Unknown,
        }
    }
}

fn is_for_atomics(frame: &StackFrame) -> bool {
    let function = frame.function.as_deref().map(without_template_arguments);
    let file = frame.path.as_deref().and_then(|path| path.rsplit('/').next());
    function.as_deref().into_iter().chain(file).any(|name| names::ATOMIC_ACCESS.has(&name.to_lowercase()))
        || frame.module.as_deref().is_some_and(|module| names::THREADING_LIBRARY.has(module))
}

/// Whether two accesses to `range` would be a race, if nothing ordered them.
pub(crate) fn would_race(
    symbols: &Symbols,
    history: &History,
    range: AddrRange,
    accesses: [Access; 2],
) -> bool {
    let mut sites = Sites::new(symbols);
    let pair = accesses.map(|access| sites.id_of(access.pc, Means::Itself, access.tick));
    matches!(
        Judge::new(symbols, history, &sites).verdict(pair, &Conflict::of(accesses, range)),
        Verdict::Race
    )
}
