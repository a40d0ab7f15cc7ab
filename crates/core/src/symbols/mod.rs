//! From addresses to functions, lines and sites, and back. It reads files and knows nothing of a
//! running program.
//!
//! A *module* is one load of an ELF file, and an *image* is the file itself, which several loads share. A
//! question finds the module that holds an address at a tick, takes off the module's load bias, and asks
//! the image: its symbol table, or its DWARF, which may lie in other files.
//!
//! Everything is read on first use. A library's DWARF is never read: its frames are named from its
//! symbol table.

mod atomic_types;
mod built_sources;
mod bytes;
pub mod call_frames;
mod coroutines;
mod debug_files;
mod dwarf;
mod entries;
mod futures;
mod gaps;
mod globals;
mod go_frames;
mod image;
mod inlined;
mod inlined_flow;
mod library_code;
mod line_table;
mod locations;
mod members;
mod module;
mod names;
mod parts;
mod paths;
pub mod runtime_names;
mod scope;
mod sections;
mod split_dwarf;
mod symbol_table;
#[cfg(test)]
mod tests;
mod types;
mod unwind;
mod variables;
mod visibility;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::{self, Decoded, LONGEST_INSTRUCTION};
use crate::model::{AddrRange, GuestAddr, Site, StackFrame, Tick, innermost_user_frame};
pub use built_sources::{BuiltSource, is_newer_than_build};
pub use bytes::{Bytes, file_holds};
pub use coroutines::{CoroutineCode, CoroutineLayout, FIRST_SUSPENDED, UNRESUMED};
use debug_files::DebugSearch;
pub use debug_files::{DebugFile, DebugFileKind};
pub use futures::{AsyncFrame, AsyncStack, FutureReader, FutureRoot};
pub use gaps::{DebugInfoGap, UnknownVariables};
use image::Image;
pub use inlined::InlinedCopy;
pub use inlined_flow::InlinedFlow;
pub use library_code::LibraryCode;
pub use line_table::LineSpan;
pub use locations::Location;
use module::Module;
pub use module::{ModuleSpec, Symbol};
pub use names::{demangle, is_known_as, without_template_arguments};
pub use parts::Part;
pub use paths::under;
pub use scope::{Language, Scope, Variable};
pub use split_dwarf::rename_split_units;
pub use symbol_table::SymbolKind;
pub use types::{Integer, IntegerKind, Member, Record, Type};
pub use variables::StackVariable;
pub use visibility::Visibility;

/// One of the user's functions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserFunction {
    pub name: String,
    pub entry: GuestAddr,
    pub source: Option<(Arc<Path>, u32)>,
}

/// The symbols of every module that a process ever loaded. Clones share what has been read.
///
/// Questions take a tick because libraries come and go, and two may use one address in turn.
#[derive(Clone)]
pub struct Symbols(Arc<[Module]>);

impl Symbols {
    /// Separate debug files are looked for under `sysroot` first, then on this machine and in `debug_dirs`.
    pub fn new(
        modules: Vec<ModuleSpec>,
        sysroot: Option<&Path>,
        library_code: &LibraryCode,
        debug_dirs: &[PathBuf],
    ) -> Symbols {
        let mut images: FxHashMap<PathBuf, Arc<Image>> = FxHashMap::default();
        let module = |spec: ModuleSpec| {
            let search = DebugSearch::new(&spec.original, sysroot, debug_dirs);
            let new_image =
                || Arc::new(Image::new(&spec.file, search, spec.is_executable, library_code.clone()));
            Module { image: images.entry(spec.file.clone()).or_insert_with(new_image).clone(), spec }
        };
        Symbols(modules.into_iter().map(module).collect())
    }

    pub fn modules(&self) -> impl Iterator<Item = &ModuleSpec> {
        self.0.iter().map(|module| &module.spec)
    }

    pub fn module_at(&self, address: GuestAddr, tick: Tick) -> Option<&ModuleSpec> {
        self.find(address, tick).map(|module| &module.spec)
    }

    /// Where the module with this base name has what `objdump` shows at `offset`. A module that is
    /// loaded at `tick` comes first.
    pub fn address_in(&self, name: &str, offset: u64, tick: Tick) -> Option<GuestAddr> {
        let named = self.0.iter().filter(|module| module.spec.original.ends_with(name));
        let module = named.min_by_key(|module| !module.spec.alive.contains(&tick))?;
        Some(module.to_process(offset)).filter(|&address| module.contains(address))
    }

    /// The functions that the instruction at `pc` belongs to, innermost first. Never empty.
    pub fn frames(&self, pc: GuestAddr, tick: Tick) -> Vec<StackFrame> {
        let bare = StackFrame {
            function: None,
            site: Site::at_address(pc),
            path: None,
            line: None,
            address: pc,
            module: None,
            inlined: false,
            is_user: false,
        };
        let Some(module) = self.find(pc, tick) else { return vec![bare] };
        let original = &module.spec.original;
        let offset = module.to_file(pc);
        let scopes = module.image.scopes(offset);
        let frame = |(index, scope): (usize, &dwarf::InlineLevel)| StackFrame {
            function: scope.function.clone(),
            site: match &scope.source {
                Some((path, line)) => Site::at_line(path, *line),
                None => Site::in_module(original, offset),
            },
            path: scope.source.as_ref().map(|(path, _)| path.to_string_lossy().into_owned()),
            line: scope.source.as_ref().map(|&(_, line)| line),
            module: original.file_name().map(|name| name.to_string_lossy().into_owned()),
            inlined: index + 1 < scopes.len(),
            is_user: scope.is_user,
            ..bare.clone()
        };
        scopes.iter().enumerate().map(frame).collect()
    }

    /// The site of a stack given as instructions (calls, not return addresses), innermost first:
    /// its innermost frame of the user's, or else its innermost.
    pub fn site(&self, pcs: impl IntoIterator<Item = GuestAddr>, tick: Tick) -> Option<Site> {
        let mut pcs = pcs.into_iter().peekable();
        let innermost = *pcs.peek()?;
        let pc = pcs.find(|&pc| self.is_user(pc, tick)).unwrap_or(innermost);
        innermost_user_frame(&self.frames(pc, tick)).map(|frame| frame.site.clone())
    }

    /// Whether any of the functions at `pc`, inlined or not, is the user's.
    pub fn is_user(&self, pc: GuestAddr, tick: Tick) -> bool {
        self.find(pc, tick).is_some_and(|module| module.image.is_user(module.to_file(pc)))
    }

    /// Each of the user's modules, with the other files that its debug info is read from.
    pub fn debug_files(&self) -> impl Iterator<Item = (&ModuleSpec, Vec<DebugFile>)> {
        self.user_once().map(|module| (&module.spec, module.image.debug_files()))
    }

    /// The user's modules whose stack variables cannot all be read, and why.
    pub fn unknown_variables(&self) -> Vec<UnknownVariables> {
        let unknown = |module: &Module| {
            let cause = module.image.debug_info_gap()?;
            Some(UnknownVariables { module: module.spec.original.clone(), cause })
        };
        self.user_once().filter_map(unknown).collect()
    }

    /// The modules that may hold code of the user's.
    pub fn user_modules(&self) -> impl Iterator<Item = &ModuleSpec> {
        self.user().map(|module| &module.spec)
    }

    /// The function or variable that holds `address`. A PLT stub has its target's name.
    pub fn symbol_at(&self, address: GuestAddr, tick: Tick) -> Option<Symbol> {
        let module = self.find(address, tick)?;
        Some(module.symbol(module.image.symbols().at(module.to_file(address))?))
    }

    /// The extent of that symbol, with no time spent on its name.
    pub fn extent_at(&self, address: GuestAddr, tick: Tick) -> Option<AddrRange> {
        let module = self.find(address, tick)?;
        Some(module.extent(module.image.symbols().at(module.to_file(address))?))
    }

    /// The name by which the instruction at `site` called `target`. That is `strlen`, even if it
    /// leads to `__strlen_avx2` or to code with no name.
    pub fn callee(&self, site: GuestAddr, target: GuestAddr, tick: Tick) -> Option<String> {
        let as_written = || {
            let module = self.find(site, tick)?;
            let (address, symbols) = (module.to_file(site), module.image.symbols());
            let bytes = module.image.loaded_bytes(address, LONGEST_INSTRUCTION as u64)?;
            let call = Decoded::new(bytes, GuestAddr(address));
            match call.pc_relative_address() {
                Some(slot) => symbols.in_slot(slot.0),
                None => symbols.at(call.target().0).filter(|e| e.kind == SymbolKind::Stub).map(|e| &*e.name),
            }
        };
        as_written().map(demangle).or_else(|| Some(self.symbol_at(target, tick)?.name))
    }

    /// Whether `pc` lies in the variant of a virtual destructor that the compiler writes for
    /// `delete`: it destroys the object, and then frees it (Itanium C++ ABI, 5.1.4.3).
    pub fn is_in_deleting_destructor(&self, pc: GuestAddr, tick: Tick) -> bool {
        let entry = self.find(pc, tick).and_then(|module| module.image.symbols().at(module.to_file(pc)));
        entry.is_some_and(|entry| entry.name.starts_with("_Z") && entry.name.ends_with("D0Ev"))
    }

    /// The definitions, in every module, whose name in the symbol table is exactly `name`.
    pub fn lookup_linkage_name(&self, name: &str) -> Vec<Symbol> {
        self.0
            .iter()
            .flat_map(|module| module.image.symbols().named(name).map(|e| module.symbol(e)))
            .collect()
    }

    /// The definitions that a person means by `name`: `free`, `Cache::evict` or just `evict`,
    /// with the copies that the optimiser made of them. Libraries are searched last, and loosely
    /// only if nothing else matches.
    pub fn lookup(&self, name: &str) -> Vec<Symbol> {
        let loosely = |module: &Module| -> Vec<Symbol> {
            module.image.symbols().known_as(name).map(|entry| module.symbol(entry)).collect()
        };
        let mut found: Vec<Symbol> = self.user().flat_map(loosely).collect();
        for symbol in self.lookup_linkage_name(name) {
            if !found.iter().any(|known| known.range.start == symbol.range.start) {
                found.push(symbol);
            }
        }
        if found.is_empty() {
            found = self.0.iter().flat_map(loosely).collect();
        }
        found
    }

    /// Every definition whose name in the symbol table is accepted by `wanted`.
    pub fn lookup_where(&self, wanted: impl Fn(&str) -> bool) -> Vec<Symbol> {
        let mut found = Vec::new();
        for module in self.0.iter() {
            let entries = module.image.symbols().definitions();
            found.extend(entries.filter(|entry| wanted(&entry.name)).map(|entry| module.symbol(entry)));
        }
        found
    }

    /// The code of every function of the module that holds `address`.
    pub fn functions_beside(&self, address: GuestAddr, tick: Tick) -> Vec<AddrRange> {
        let Some(module) = self.find(address, tick) else { return Vec::new() };
        let functions = module.image.symbols().definitions().filter(|it| it.kind == SymbolKind::Function);
        let mut code: Vec<_> = functions.map(|entry| module.extent(entry)).collect();
        code.dedup();
        code
    }

    /// The user's functions: those that have a symbol, and then those that were always inlined.
    pub fn user_functions(&self) -> Vec<UserFunction> {
        let mut functions = Vec::new();
        for module in self.user() {
            for entry in module.image.symbols().definitions() {
                if entry.kind != SymbolKind::Function || entry.name.contains(".cold") {
                    continue;
                }
                if let Some(scope) = module.image.scopes(entry.address).last().filter(|scope| scope.is_user) {
                    let (name, source) = (demangle(&entry.name), scope.source.clone());
                    functions.push(UserFunction { name, entry: module.to_process(entry.address), source });
                }
            }
        }
        functions.dedup_by_key(|function| function.entry);
        let named: FxHashSet<String> = functions.iter().map(|function| function.name.clone()).collect();
        for module in self.user_once() {
            let inlined = module.image.inlined().iter().filter_map(|function| function.listed(module));
            functions.extend(inlined.filter(|function| !named.contains(&function.name)));
        }
        functions
    }

    /// The user's source files that have code in some module, sorted.
    pub fn user_source_files(&self) -> Vec<Arc<Path>> {
        let mut files: Vec<_> = self.user().flat_map(|module| module.image.lines().user_files()).collect();
        files.sort();
        files.dedup();
        files
    }

    /// The files that have code in the user's modules, once for each module.
    pub fn built_sources(&self) -> impl Iterator<Item = (&ModuleSpec, &BuiltSource)> {
        self.user().flat_map(|module| module.image.lines().sources().map(|source| (&module.spec, source)))
    }

    /// The row of the line table that covers `pc`. Libraries have none.
    pub fn line_at(&self, pc: GuestAddr, tick: Tick) -> Option<LineSpan> {
        let module = self.find(pc, tick)?;
        module.image.lines().at(module.to_file(pc), module.bias())
    }

    /// The rows of the line table that overlap `range`, which lies in one module.
    pub fn lines_in(&self, range: AddrRange, tick: Tick) -> Vec<LineSpan> {
        let Some(module) = self.find(range.start, tick) else { return Vec::new() };
        module.image.lines().within(module.to_file(range.start)..module.to_file(range.end), module.bias())
    }

    /// The variables in the frame of the function at `pc`.
    pub fn stack_variables(&self, pc: GuestAddr, tick: Tick) -> Vec<StackVariable> {
        let read = |module: &Module| {
            let debug_info = module.image.debug_info()?;
            let lines: Vec<_> =
                self.frames(pc, tick).iter().rev().map(|frame| frame.line.unwrap_or(0)).collect();
            debug_info.with_functions(module.to_file(pc), |functions| {
                variables::on_stack(functions.last()?, module.to_file(pc), &lines)
            })
        };
        self.find(pc, tick).and_then(read).unwrap_or_default()
    }

    /// Whether the function at `pc` keeps a frame pointer, and all its variables in its frame.
    pub fn is_unoptimised(&self, pc: GuestAddr, tick: Tick) -> bool {
        let look = |module: &Module| {
            self.file_bytes(self.symbol_at(pc, tick)?.range, tick)
                .filter(|code| arch::sets_frame_pointer(code))?;
            module.image.debug_info()?.with_functions(module.to_file(pc), |functions| {
                variables::all_stay_in_place(functions.last()?)
            })
        };
        self.find(pc, tick).and_then(look).unwrap_or(false)
    }

    /// Whether `address` is in one of the sections that a compiler puts variables in unasked.
    pub fn is_ordinary_data(&self, address: GuestAddr, tick: Tick) -> bool {
        self.find(address, tick).is_some_and(|module| module.image.is_ordinary_data(module.to_file(address)))
    }

    /// The line at which the function of `frame` begins.
    pub fn first_line_of(&self, frame: &StackFrame, tick: Tick) -> Option<u32> {
        let module = self.find(frame.address, tick)?;
        let index = self.frames(frame.address, tick).iter().position(|other| other == frame)?;
        module.image.debug_info()?.with_functions(module.to_file(frame.address), |functions| {
            variables::declared_line(functions.get(index)?)?.try_into().ok()
        })
    }

    /// The bytes of a module's file that were loaded at `range`, as far as they go.
    pub fn file_bytes(&self, range: AddrRange, tick: Tick) -> Option<&[u8]> {
        let module = self.find(range.start, tick)?;
        module.image.loaded_bytes(module.to_file(range.start), range.len())
    }

    fn user(&self) -> impl Iterator<Item = &Module> {
        self.0.iter().filter(|module| !module.image.is_library())
    }

    /// One load of each of the user's files.
    fn user_once(&self) -> impl Iterator<Item = &Module> {
        let mut seen = FxHashSet::default();
        self.user().filter(move |module| seen.insert(&module.spec.file))
    }

    fn find(&self, address: GuestAddr, tick: Tick) -> Option<&Module> {
        let alive =
            self.0.iter().filter(|module| (module.spec.alive.start..=module.spec.alive.end).contains(&tick));
        let nearest = alive.filter(|module| module.spec.range.start <= address);
        nearest.max_by_key(|module| module.spec.range.start).filter(|module| module.contains(address))
    }
}

/// The user's source files that an ELF file was built from. `original` is where the file was
/// found, which tells a library of the system's and leads to a separate debug file.
pub fn user_source_files(
    file: &Path,
    original: &Path,
    is_executable: bool,
    library_code: &LibraryCode,
) -> Vec<BuiltSource> {
    let image = Image::new(file, DebugSearch::new(original, None, &[]), is_executable, library_code.clone());
    image.lines().sources().filter(|source| source.is_user).cloned().collect()
}

/// The other files, on this machine, that hold the debug info of an ELF file of the user's.
pub fn find_debug_files(file: &Path, original: &Path, debug_dirs: &[PathBuf]) -> Vec<DebugFile> {
    Image::new(file, DebugSearch::new(original, None, debug_dirs), true, LibraryCode::default()).debug_files()
}

/// Those of them that only `debug_dirs` have, each after a name by which it is found again.
pub fn find_in_debug_dirs(file: &Path, original: &Path, debug_dirs: &[PathBuf]) -> Vec<(String, PathBuf)> {
    let found = if debug_dirs.is_empty() { Vec::new() } else { find_debug_files(file, original, debug_dirs) };
    let given =
        found.into_iter().filter(|found| debug_dirs.iter().any(|folder| found.file.starts_with(folder)));
    given.filter_map(|found| Some((found.flat_name()?, found.file))).collect()
}
