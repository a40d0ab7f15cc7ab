//! The functions and variables of one ELF file.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::names::{demangle, is_cold_part, is_known_as};
use super::sections::{Elf, PLT, extents};
use crate::arch::Decoded;
use crate::model::GuestAddr;

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Variable,
    /// A PLT entry, which only jumps to the function of that name.
    Stub,
}

#[derive(Debug)]
pub struct ElfSymbol {
    pub address: u64,
    pub size: u64,
    pub name: Box<str>,
    pub kind: SymbolKind,
    pub is_global: bool,
    /// The code there only chooses the function, as for glibc's `strlen` (`STT_GNU_IFUNC`).
    pub is_indirect: bool,
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    /// By address; among aliases, the best-known name first.
    entries: Vec<ElfSymbol>,
    /// Indices of the definitions, by name.
    by_name: Vec<u32>,
    /// The symbol that the loader puts in each slot of the GOT.
    slots: FxHashMap<u64, Box<str>>,
}

impl SymbolTable {
    pub fn read(elf: &Elf<'_>, debug: Option<&Elf<'_>>) -> SymbolTable {
        let symbols = elf.dynamic_symbols().chain(elf.symbols());
        let mut entries: Vec<ElfSymbol> = symbols.filter_map(entry).collect();
        entries.extend(debug.into_iter().flat_map(|debug| debug.symbols()).filter_map(entry));
        entries.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| rank(a).cmp(&rank(b))));
        entries.dedup_by(|a, b| a.address == b.address && a.name == b.name);
        let slots = slots(elf, &entries);
        entries.extend(stubs(elf, &slots));
        entries.sort_by_key(|entry| entry.address);

        let mut by_name: Vec<u32> = (0..entries.len() as u32).collect();
        by_name.retain(|&index| entries[index as usize].kind != SymbolKind::Stub);
        by_name.sort_unstable_by_key(|&index| &*entries[index as usize].name);
        SymbolTable { entries, by_name, slots }
    }

    pub fn at(&self, address: u64) -> Option<&ElfSymbol> {
        let below = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let start = below.last()?.address;
        let aliases = &below[below.partition_point(|entry| entry.address < start)..];
        aliases.iter().find(|entry| address - start < entry.size.max(1))
    }

    pub fn in_slot(&self, slot: u64) -> Option<&str> {
        self.slots.get(&slot).map(|name| &**name)
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a ElfSymbol> {
        let entry = |&index: &u32| &self.entries[index as usize];
        let first = self.by_name.partition_point(|index| &*entry(index).name < name);
        self.by_name[first..].iter().map(entry).take_while(move |entry| &*entry.name == name)
    }

    /// The cold half of a function is no entry to it.
    pub fn known_as<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a ElfSymbol> {
        // Mangling keeps identifiers whole, so most names are ruled out without demangling them.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let last_word = name.rsplit([':', '.']).next().filter(|word| word.chars().all(is_plain));
        self.definitions().filter(move |entry| {
            last_word.is_none_or(|word| entry.name.contains(word))
                && !is_cold_part(&entry.name)
                && is_known_as(&demangle(&entry.name), name)
        })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &ElfSymbol> {
        self.entries.iter().filter(|entry| entry.kind != SymbolKind::Stub)
    }
}

fn entry<'data>(symbol: impl ObjectSymbol<'data>) -> Option<ElfSymbol> {
    let kind = match symbol.kind() {
        object::SymbolKind::Text => SymbolKind::Function,
        object::SymbolKind::Data => SymbolKind::Variable,
        _ => return None,
    };
    symbol.section_index()?;
    let name = symbol.name().ok()?.split('@').next().filter(|name| !name.is_empty())?.into();
    let is_indirect = matches!(symbol.flags(), object::SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC);
    let (address, size, is_global) = (symbol.address(), symbol.size(), symbol.is_global());
    Some(ElfSymbol { address, size, name, kind, is_global, is_indirect })
}

/// glibc has `free`, `cfree`, `__libc_free` and `__GI___libc_free` at one address.
fn rank(entry: &ElfSymbol) -> (usize, usize, &str, bool) {
    let underscores = entry.name.bytes().take_while(|&byte| byte == b'_').count();
    (underscores, entry.name.len(), &entry.name, !entry.is_global)
}

fn slots(elf: &Elf<'_>, sorted: &[ElfSymbol]) -> FxHashMap<u64, Box<str>> {
    let imports = elf.dynamic_symbol_table();
    let name_of = |relocation: &object::Relocation| match relocation.target() {
        RelocationTarget::Symbol(index) => imports.as_ref()?.symbol_by_index(index).ok()?.name().ok(),
        // An ifunc within the file: the addend is its resolver, which bears the function's name.
        _ => {
            let resolver = relocation.addend() as u64;
            let entry = sorted.get(sorted.partition_point(|entry| entry.address < resolver))?;
            (entry.address == resolver && entry.kind == SymbolKind::Function).then_some(&*entry.name)
        }
    };
    let tables = extents(elf, &[".got", ".got.plt"]);
    let in_table = |slot: u64| tables.iter().any(|table| table.contains(&slot));
    let relocations = elf.dynamic_relocations().into_iter().flatten().filter(|&(slot, _)| in_table(slot));
    relocations.filter_map(|(slot, relocation)| Some((slot, name_of(&relocation)?.into()))).collect()
}

/// Names each PLT entry after the GOT slot that it jumps through.
fn stubs(elf: &Elf<'_>, slots: &FxHashMap<u64, Box<str>>) -> Vec<ElfSymbol> {
    let mut stubs = Vec::new();
    for section in PLT.iter().filter_map(|name| elf.section_by_name(name)) {
        let mut start = None;
        for decoded in Decoded::all(section.data().unwrap_or(&[]), GuestAddr(section.address())) {
            let address = start.take().unwrap_or(decoded.pc().0);
            if decoded.is_landing_pad() {
                start = Some(address);
            } else if decoded.is_jump()
                && let Some(name) = decoded.pc_relative_address().and_then(|slot| slots.get(&slot.0))
            {
                let (size, name, kind) = (decoded.next_pc().0 - address, name.clone(), SymbolKind::Stub);
                stubs.push(ElfSymbol { address, size, name, kind, is_global: false, is_indirect: false });
            }
        }
    }
    stubs
}
