//! The program's instructions, for observers of a scan.

use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

/// Decodes each instruction once. It reads the modules' files, since an observer cannot read memory.
pub struct DecodeCache<'a> {
    symbols: &'a Symbols,
    code: Vec<Decoded>,
    indices: FxHashMap<GuestAddr, usize>,
}

impl<'a> DecodeCache<'a> {
    pub fn new(symbols: &'a Symbols) -> DecodeCache<'a> {
        DecodeCache { symbols, code: Vec::new(), indices: FxHashMap::default() }
    }

    pub fn index_of(&mut self, pc: GuestAddr, tick: Tick) -> usize {
        *self.indices.entry(pc).or_insert_with(|| {
            let bytes = self.symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), tick);
            self.code.push(Decoded::new(bytes.unwrap_or(&[]), pc));
            self.code.len() - 1
        })
    }

    /// The same, if it has been decoded.
    pub fn known(&self, pc: GuestAddr) -> Option<usize> {
        self.indices.get(&pc).copied()
    }

    pub fn by_index(&self, index: usize) -> &Decoded {
        &self.code[index]
    }

    pub fn at(&mut self, pc: GuestAddr, tick: Tick) -> &Decoded {
        let index = self.index_of(pc, tick);
        &self.code[index]
    }

    /// Other code may come to lie where an unmapped library was.
    pub fn forget(&mut self, range: AddrRange, tick: Tick) {
        if self.symbols.module_at(range.start, tick).is_some() {
            self.indices.retain(|&pc, _| !range.contains(pc));
        }
    }
}
