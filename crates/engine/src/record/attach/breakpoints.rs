//! The breakpoints by which a program that runs natively is caught in a function.
//!
//! The function may be in a library that is not loaded yet. The loader calls `_dl_debug_state` after each change,
//! before any constructor runs, so that gets a breakpoint too.

use std::collections::BTreeMap;
use std::io;

use raconteur_core::model::{AddrRange, GuestAddr, Pid, Tick};
use raconteur_core::symbols::{LibraryCode, ModuleSpec, Symbol, SymbolKind, Symbols};

use crate::tracee::ProcessMemory;
use crate::tracee::procfs::{self, KernelMapping};

const INT3: u8 = 0xcc;
const LOADER_HOOK: &str = "_dl_debug_state";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Function,
    LoaderHook,
}

pub struct Breakpoints<'a> {
    function: &'a str,
    /// Each with the byte that it replaces.
    planted: BTreeMap<GuestAddr, (Place, u8)>,
    modules: Vec<ModuleSpec>,
    /// Some module has had the function.
    pub was_found: bool,
}

impl<'a> Breakpoints<'a> {
    pub fn new(function: &'a str) -> Breakpoints<'a> {
        Breakpoints { function, planted: BTreeMap::new(), modules: Vec::new(), was_found: false }
    }

    pub fn at(&self, address: GuestAddr) -> Option<Place> {
        self.planted.get(&address).map(|&(place, _)| place)
    }

    /// After an exec.
    pub fn forget_all(&mut self) {
        self.planted.clear();
        self.modules.clear();
    }

    /// Catches up with the modules that have come and gone.
    pub fn update(&mut self, tid: Pid) -> io::Result<()> {
        let modules = loaded_modules(tid, &procfs::mappings(tid)?);
        // The loader changes the protection of a module's parts, but not where it starts.
        let is_among = |module: &ModuleSpec, others: &[ModuleSpec]| {
            others.iter().any(|it| (it.range.start, &it.original) == (module.range.start, &module.original))
        };
        let kept: Vec<_> =
            modules.iter().filter(|it| is_among(it, &self.modules)).map(|it| it.range).collect();
        self.planted.retain(|&address, _| kept.iter().any(|range| range.contains(address)));
        let new = modules.iter().filter(|it| !is_among(it, &self.modules)).cloned().collect();
        let symbols = Symbols::new(new, None, &LibraryCode::default(), &[]);
        self.modules = modules;

        let is_code = |symbol: &Symbol| symbol.kind == SymbolKind::Function && !symbol.is_indirect;
        // The tail of a library's name counts only if nothing else has matched.
        let is_meant = |it: &Symbol| {
            !self.was_found || it.name == self.function || symbols.is_user(it.range.start, Tick::ZERO)
        };
        let functions: Vec<_> =
            symbols.lookup(self.function).into_iter().filter(is_code).filter(is_meant).collect();
        self.was_found |= !functions.is_empty();
        let hooks = symbols.lookup_linkage_name(LOADER_HOOK).into_iter().filter(is_code);
        let places = functions
            .into_iter()
            .map(|it| (it, Place::Function))
            .chain(hooks.map(|it| (it, Place::LoaderHook)));
        let memory = ProcessMemory::of_stopped(tid);
        for (symbol, place) in places {
            let mut original = [0];
            if memory.read_any(symbol.range.start, &mut original) == 1 {
                self.planted.entry(symbol.range.start).or_insert((place, original[0]));
            }
        }
        self.plant(tid)
    }

    pub fn plant(&self, tid: Pid) -> io::Result<()> {
        self.write(tid, |_| INT3)
    }

    /// Takes them out of the memory of `tid`, which may be a fork's.
    pub fn lift(&self, tid: Pid) -> io::Result<()> {
        self.write(tid, |original| original)
    }

    fn write(&self, tid: Pid, byte: impl Fn(u8) -> u8) -> io::Result<()> {
        let writes = self.planted.iter().map(|(&address, &(_, original))| (address, [byte(original)]));
        ProcessMemory::of_stopped(tid).write_all(&writes.collect::<Vec<_>>())
    }
}

/// Each run of mappings of one file that starts at its beginning and has code.
fn loaded_modules(tid: Pid, mappings: &[KernelMapping]) -> Vec<ModuleSpec> {
    let executable = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    let of_files: Vec<_> = mappings.iter().filter(|mapping| mapping.inode != 0).collect();
    // A small library's segments may all start in its first page.
    let goes_on = |last: &&KernelMapping, next: &&KernelMapping| {
        last.inode == next.inode
            && (next.offset != 0 || (last.offset == 0 && last.range.end == next.range.start))
    };
    let loads =
        of_files.chunk_by(goes_on).filter(|parts| parts.iter().any(|part| part.protection.executable()));
    let modules = loads.filter(|parts| parts[0].offset == 0).filter_map(|parts| {
        Some(ModuleSpec {
            file: procfs::mapped_path(tid, parts[0]).ok()?,
            original: parts[0].name.clone(),
            range: AddrRange { start: parts[0].range.start, end: parts.last()?.range.end },
            alive: Tick::ZERO..Tick(u64::MAX),
            is_executable: parts[0].name == executable,
        })
    });
    modules.collect()
}
