//! Finds a process's allocators, and follows the calls to them through their layers.

use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{GLIBC_MALLOC, GLIBC_OWN_CHUNKS, LOADER, SANITIZER_STRDUP};
use raconteur_core::symbols::{Symbol, SymbolKind, Symbols};
use raconteur_core::timeline::{Frame, FunctionProbe};
use raconteur_core::{Error, Result};
use rustc_hash::FxHashMap;

use super::{AllocatorRole, AllocatorSpec, presets};

/// No argument of `strdup` gives its size, so the string is measured, and its size put in this one.
pub const MEASURED_SIZE: u8 = 5;

/// A program that has this function has glibc's allocator linked in.
const STATIC_GLIBC: &str = "_int_malloc";

/// An allocator's function in the recorded process.
#[derive(Clone, Debug)]
pub struct Allocator {
    pub name: String,
    pub role: AllocatorRole,
    pub entry: GuestAddr,
    /// The user named it, so it may be a pool that lives inside another allocator's chunk.
    pub is_custom: bool,
    /// It is a library's, and carries none of the program's pointers from one place to another.
    pub is_opaque: bool,
    /// What it hands out holds nothing yet.
    pub(crate) leaves_unset: bool,
    /// It is glibc's, which keeps a chunk's size in the word before it.
    pub(super) is_glibcs: bool,
    code: AddrRange,
    alive: Range<Tick>,
}

impl Allocator {
    fn copies_string(&self) -> bool {
        !self.is_custom && self.role == AllocatorRole::Alloc { size: MEASURED_SIZE }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Allocators {
    functions: Vec<Allocator>,
    by_entry: FxHashMap<GuestAddr, u16>,
}

impl Allocators {
    /// The presets that the process has, and `custom`, which it must have.
    pub fn find(symbols: &Symbols, custom: &[AllocatorSpec]) -> Result<Allocators> {
        let mut allocators = Allocators::default();
        for spec in custom {
            let found = symbols.lookup(&spec.symbol);
            if !spec.is_optional && !found.iter().any(|symbol| symbol.kind == SymbolKind::Function) {
                return Err(Error::Invalid(format!(
                    "the program has no function {:?} to use as an allocator; it may be inlined or stripped, and `suggest_allocators` lists the candidates",
                    spec.symbol
                )));
            }
            found.into_iter().for_each(|symbol| allocators.add(symbols, symbol, spec.role, true));
        }
        // Since 1.88, rustc mangles `__rust_alloc` and its siblings.
        let mangled_rust = symbols.lookup_where(|name| name.starts_with("_R") && name.contains("___rust_"));
        for spec in presets::all() {
            let is_rust = |symbol: &&Symbol| symbol.name.strip_prefix("__rustc::") == Some(&spec.symbol);
            let renamed = |symbol: &Symbol| Symbol { name: spec.symbol.clone(), ..symbol.clone() };
            let mangled = mangled_rust.iter().filter(is_rust).map(renamed);
            for symbol in symbols.lookup_linkage_name(&spec.symbol).into_iter().chain(mangled) {
                // The loader has a `malloc` of its own for start-up, whose chunks are never freed.
                if !LOADER.has_file(&symbol.module) {
                    allocators.add(symbols, symbol, spec.role, false);
                }
            }
        }
        for symbol in SANITIZER_STRDUP.iter().flat_map(|name| symbols.lookup_linkage_name(name)) {
            // A sanitizer's `strdup` does not call `malloc`.
            let role = AllocatorRole::Alloc { size: MEASURED_SIZE };
            allocators.add(symbols, Symbol { name: "strdup".into(), ..symbol }, role, false);
        }
        Ok(allocators)
    }

    fn add(&mut self, symbols: &Symbols, symbol: Symbol, role: AllocatorRole, is_custom: bool) {
        let (entry, index) = (symbol.range.start, u16::try_from(self.functions.len()));
        if let (SymbolKind::Function, Ok(index), None) = (symbol.kind, index, self.by_entry.get(&entry)) {
            self.by_entry.insert(entry, index);
            // The user's own may do more than its name says.
            let is_librarys = !is_custom && !symbols.is_user(entry, symbol.alive.start);
            let is_glibcs = GLIBC_MALLOC.has_file(&symbol.module)
                || symbols.lookup_linkage_name(STATIC_GLIBC).iter().any(|it| it.module == symbol.module);
            self.functions.push(Allocator {
                is_glibcs: is_glibcs && !is_custom && GLIBC_OWN_CHUNKS.has(&symbol.name),
                leaves_unset: is_librarys && presets::leaves_unset(&symbol.name, role),
                name: symbol.name,
                role,
                entry,
                is_custom,
                is_opaque: !role.resizes() && is_librarys,
                code: symbol.range,
                alive: symbol.alive,
            });
        }
    }

    pub fn get(&self, index: u16) -> &Allocator {
        &self.functions[usize::from(index)]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocator> {
        self.functions.iter()
    }

    pub(crate) fn probes(&self) -> Vec<FunctionProbe> {
        let probe = |function: &Allocator| FunctionProbe {
            entry: function.entry,
            result_through: match function.role {
                AllocatorRole::AllocThrough { out, .. } => Some(out.into()),
                _ => None,
            },
            arguments: function.role.arity(),
            pauses: function.copies_string(),
        };
        self.functions.iter().map(probe).collect()
    }

    /// A library that is loaded for a while may leave its addresses to other code.
    pub(crate) fn lasting(&self) -> impl Iterator<Item = &Allocator> {
        self.iter().filter(|function| self.iter().all(|other| other.alive.end <= function.alive.end))
    }

    pub(crate) fn opaque(&self) -> Vec<GuestAddr> {
        self.lasting().filter(|function| function.is_opaque).map(|function| function.entry).collect()
    }

    pub(crate) fn hold(&self, pc: GuestAddr, tick: Tick) -> bool {
        self.functions.iter().any(|function| function.code.contains(pc) && function.alive.contains(&tick))
    }

    /// Whether the call is to one of them, or is made by one that was reached by a conditional jump.
    pub(crate) fn take_part_in(&self, call: &Frame) -> bool {
        self.at(call.target, call.tick).is_some() || self.hold(call.site, call.tick)
    }

    pub(crate) fn copies_string(&self, entry: GuestAddr, tick: Tick) -> bool {
        self.at(entry, tick).is_some_and(|index| self.get(index).copies_string())
    }

    pub(crate) fn at(&self, entry: GuestAddr, tick: Tick) -> Option<u16> {
        self.by_entry.get(&entry).copied().filter(|&index| self.get(index).alive.contains(&tick))
    }
}

/// A call to an allocator that has not returned.
#[derive(Clone, Copy, Debug)]
pub struct OpenAllocatorCall {
    pub function: u16,
    pub entered: Tick,
    pub arguments: [u64; 6],
}

/// Each thread's open calls, outermost first.
#[derive(Default)]
pub struct Nesting(Vec<Vec<OpenAllocatorCall>>);

impl Nesting {
    /// Gives the call and the number of calls around it.
    pub fn enter(
        &mut self,
        allocators: &Allocators,
        thread: ThreadId,
        entry: GuestAddr,
        entered: Tick,
        arguments: [u64; 6],
    ) -> Option<(OpenAllocatorCall, usize)> {
        let call = OpenAllocatorCall { function: allocators.at(entry, entered)?, entered, arguments };
        let index = thread.0 as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Vec::new);
        }
        self.0[index].push(call);
        Some((call, self.0[index].len() - 1))
    }

    /// Gives the call and the number of calls around it. Layers that are joined by tail jumps
    /// return together, and whichever is reported first closes those inside it.
    pub fn leave(&mut self, thread: ThreadId, entered: Tick) -> Option<(OpenAllocatorCall, usize)> {
        let open = self.0.get_mut(thread.0 as usize)?;
        let depth = open.iter().rposition(|call| call.entered == entered)?;
        let call = open[depth];
        open.truncate(depth);
        Some((call, depth))
    }

    pub fn outermost(&self, thread: ThreadId) -> Option<&OpenAllocatorCall> {
        self.0.get(thread.0 as usize)?.first()
    }

    pub fn is_in_opaque(&self, allocators: &Allocators, thread: ThreadId) -> bool {
        let is_opaque = |call: &OpenAllocatorCall| allocators.get(call.function).is_opaque;
        self.0.get(thread.0 as usize).is_some_and(|open| open.iter().any(is_opaque))
    }
}
