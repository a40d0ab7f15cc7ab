//! One load of an ELF file into a process, which turns the file's addresses into the process's.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::image::Image;
use super::names::demangle;
use super::symbol_table::{ElfSymbol, SymbolKind};
use crate::model::{AddrRange, GuestAddr, Tick};

/// An ELF file as one process had it loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleSpec {
    /// Where its contents can be read now.
    pub file: PathBuf,
    /// Where it was when the program ran.
    pub original: PathBuf,
    /// From the address of its first byte (file offset 0) to the end of its last mapping.
    pub range: AddrRange,
    pub alive: Range<Tick>,
    /// The program itself, which is the user's wherever it is installed.
    pub is_executable: bool,
}

/// A function or a variable of a loaded module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled, without parameters.
    pub name: String,
    pub range: AddrRange,
    pub kind: SymbolKind,
    /// Calling its address gives the address of the real function, chosen for the processor.
    pub is_indirect: bool,
    pub module: PathBuf,
    pub alive: Range<Tick>,
}

pub struct Module {
    pub spec: ModuleSpec,
    pub image: Arc<Image>,
}

impl Module {
    /// What to add to an address in the file to get the address in the process.
    pub fn bias(&self) -> u64 {
        self.spec.range.start.0.wrapping_sub(self.image.link_base())
    }

    pub fn to_file(&self, address: GuestAddr) -> u64 {
        address.0.wrapping_sub(self.bias())
    }

    pub fn to_process(&self, address: u64) -> GuestAddr {
        GuestAddr(address) + self.bias()
    }

    /// The last mapping of the file may be followed by anonymous pages of `.bss`.
    pub fn contains(&self, address: GuestAddr) -> bool {
        self.spec.range.contains(address)
            || (address >= self.spec.range.end && self.to_file(address) < self.image.link_end())
    }

    pub fn extent(&self, entry: &ElfSymbol) -> AddrRange {
        AddrRange::new(self.to_process(entry.address), entry.size)
    }

    pub fn symbol(&self, entry: &ElfSymbol) -> Symbol {
        Symbol {
            name: demangle(&entry.name),
            range: self.extent(entry),
            kind: entry.kind,
            is_indirect: entry.is_indirect,
            module: self.spec.original.clone(),
            alive: self.spec.alive.clone(),
        }
    }
}
