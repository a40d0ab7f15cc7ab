//! On whose behalf an access is made, if libc or another runtime makes it.

use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{self as names, public_name};
use raconteur_core::timeline::Frame;
use rustc_hash::FxHashMap;

use crate::decode_cache::DecodeCache;
use crate::heap::{OPENING_TICKS, reads_its_argument};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The code's own: the user's, or that of a library which may have races too.
    Itself,
    /// This call's, of a function that writes just the bytes that it is told to. If it `copies`, it also reads no
    /// others. `strcpy` does read ahead.
    Caller { call: GuestAddr, copies: bool },
    /// libc's or a sanitizer's own business, such as a barrier or a stream's buffer, in this call if there is one.
    Library { call: Option<GuestAddr> },
    /// The loader's or an allocator's. That one thread bound a function before another called it is no order that the
    /// program can count on.
    Nobody,
}

const LIBRARY: Owner = Owner::Library { call: None };

pub struct Callers<'a> {
    symbols: &'a Symbols,
    by_instruction: FxHashMap<GuestAddr, Owner>,
    by_call: FxHashMap<[GuestAddr; 2], Owner>,
    code: DecodeCache<'a>,
    counting: FxHashMap<GuestAddr, bool>,
}

impl<'a> Callers<'a> {
    pub fn new(symbols: &'a Symbols) -> Callers<'a> {
        Callers {
            symbols,
            by_instruction: FxHashMap::default(),
            by_call: FxHashMap::default(),
            code: DecodeCache::new(symbols),
            counting: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn owner(&mut self, pc: GuestAddr, frames: &[Frame], tick: Tick) -> Owner {
        let own = self.of_instruction(pc, tick);
        if own != LIBRARY {
            return own;
        }
        let entry = frames.iter().rfind(|frame| self.of_instruction(frame.site, tick) != LIBRARY);
        let Some(&Frame { site, target, .. }) = entry else { return own };
        if self.of_instruction(site, tick) == Owner::Nobody {
            return Owner::Nobody;
        }
        *self.by_call.entry([site, target]).or_insert_with(|| {
            let name = self.symbols.callee(site, target, tick).unwrap_or_default();
            let copies = names::COPYING.has(public_name(&name));
            match copies || names::FILLING.has(public_name(&name)) {
                true => Owner::Caller { call: site, copies },
                false => Owner::Library { call: Some(site) },
            }
        })
    }

    /// Whether libc's instruction at `pc` reads the start of a string. Only the first byte of that is surely meant.
    pub fn reads_string(&mut self, pc: GuestAddr, frames: &[Frame], tick: Tick) -> bool {
        if frames.last().is_none_or(|frame| tick.since(frame.tick) > OPENING_TICKS) {
            return false;
        }
        let decoded = self.code.at(pc, tick);
        reads_its_argument(decoded, frames, tick) && decoded.uses_vectors()
    }

    /// Whether the locked instruction at `pc` takes a reference. Unoptimised code makes two calls on the way to it.
    pub fn counts_reference(&mut self, pc: GuestAddr, frames: &[Frame], tick: Tick) -> bool {
        let names_it = |pc| {
            self.symbols
                .frames(pc, tick)
                .iter()
                .filter_map(|it| it.function.as_deref())
                .any(names::counts_reference)
        };
        let mut places = frames.iter().rev().take(2).map(|frame| frame.site).chain([pc]);
        places.any(|pc| *self.counting.entry(pc).or_insert_with(|| names_it(pc)))
    }

    pub fn is_librarys(&mut self, pc: GuestAddr, tick: Tick) -> bool {
        self.of_instruction(pc, tick) != Owner::Itself
    }

    #[inline]
    fn of_instruction(&mut self, pc: GuestAddr, tick: Tick) -> Owner {
        let known = self.by_instruction.get(&pc).copied();
        known.unwrap_or_else(|| *self.by_instruction.entry(pc).or_insert(classify(self.symbols, pc, tick)))
    }
}

fn classify(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Owner {
    let Some(module) = symbols.module_at(pc, tick) else { return Owner::Itself };
    let is_in = |library: names::Names| library.has_file(&module.original);
    if is_in(names::LOADER) || is_in(names::ALLOCATOR_LIBRARY) {
        return Owner::Nobody;
    }
    if is_in(names::LIBC) || is_in(names::SANITIZER_LIBRARY) {
        return LIBRARY;
    }
    // They may be linked into the program.
    match symbols.symbol_at(pc, tick).map(|symbol| symbol.name) {
        Some(name) if symbols.is_user(pc, tick) && !name.starts_with('_') => Owner::Itself,
        Some(name) if names::ALLOCATOR_INTERNAL.has(&name) => Owner::Nobody,
        Some(name) if names::SANITIZER_INTERNAL.has(&name) => LIBRARY,
        Some(name) if !symbols.is_user(pc, tick) && names::is_glibc_function(&name) => LIBRARY,
        _ => Owner::Itself,
    }
}
