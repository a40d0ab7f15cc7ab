//! Reads the frameworks' words and strings out of the program's memory. What cannot be read is 0 or empty.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

use crate::Run;

pub const LONGEST_TEXT: u64 = 4096;

pub fn word_or_zero(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<u64> {
    Ok(run.word(address, tick)?.unwrap_or(0))
}

pub fn text(run: &mut Run<'_>, address: u64, length: u64, tick: Tick) -> Result<String> {
    let bytes = run.string(GuestAddr(address), length.min(LONGEST_TEXT), tick)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The C string that the pointer at `address` leads to.
pub fn text_behind(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<String> {
    let pointer = word_or_zero(run, address, tick)?;
    text(run, pointer, LONGEST_TEXT, tick)
}

/// The layouts of `std::string`.
#[derive(Clone, Copy)]
pub enum CxxString {
    /// libstdc++: a pointer, the length, and 16 bytes for a short string.
    Gnu,
    /// libstdc++ with `_GLIBCXX_USE_CXX11_ABI=0`: only the pointer.
    OldGnu,
    /// libc++: the capacity with its low bit set, the length and a pointer, or a byte and a short string.
    Llvm,
}

impl CxxString {
    /// Tells from the mangled names in the namespace that begin with `prefix`.
    pub fn used_by(symbols: &Symbols, prefix: &str) -> CxxString {
        let has = |mark: &str| {
            !symbols.lookup_where(|name| name.starts_with(prefix) && name.contains(mark)).is_empty()
        };
        match () {
            () if has("St7__cxx11") => CxxString::Gnu,
            () if has("St3__1") => CxxString::Llvm,
            () => CxxString::OldGnu,
        }
    }

    pub fn size(self) -> u64 {
        match self {
            CxxString::Gnu => 32,
            CxxString::OldGnu => 8,
            CxxString::Llvm => 24,
        }
    }

    pub fn read(self, run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<String> {
        match self {
            CxxString::Gnu | CxxString::OldGnu => text_behind(run, address, tick),
            CxxString::Llvm if word_or_zero(run, address, tick)? & 1 == 1 => {
                text_behind(run, address + 16, tick)
            }
            CxxString::Llvm => text(run, address.0 + 1, self.size(), tick),
        }
    }
}
