//! What lies where: mappings, symbols and chunks.

use std::fmt::{self, Display};
use std::path::Path;

use raconteur_core::model::{AddrRange, Chunk, GuestAddr, Moment, Site, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::{InlinedCopy, Symbol, SymbolKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Result, Session};
use crate::backend::Region;

/// The address space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Mappings {
    /// Lowest first.
    pub mappings: Vec<MappedRange>,
}

/// Pages with one protection and one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MappedRange {
    /// Its addresses.
    #[serde(flatten)]
    pub range: AddrRange,
    /// Such as `r-x`.
    pub permissions: String,
    /// A file's path, `[heap]`, `[stack]` and the like.
    pub name: Option<String>,
}

/// What sort of memory an address lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AddressKind {
    /// An allocator's.
    Heap,
    /// A thread's stack.
    Stack,
    /// A module's code.
    Text,
    /// A module's variables and constants.
    Data,
    /// Any other mapping.
    Mapped,
    /// None.
    Unmapped,
}

/// What is at an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AddressClass {
    /// The address.
    pub address: GuestAddr,
    /// The sort of memory. A freed chunk is `heap` even if its pages are gone.
    pub kind: AddressKind,
    /// The base name of the executable or library.
    pub module: Option<String>,
    /// The function or variable, with the offset into it.
    pub symbol: Option<String>,
    /// The mapping.
    pub mapping: Option<MappedRange>,
    /// The chunk that holds it now, or else the last that did.
    pub chunk: Option<ChunkState>,
}

/// A chunk at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChunkState {
    /// `live` or `freed`.
    pub state: &'static str,
    /// Its whole life.
    #[serde(flatten)]
    pub chunk: Chunk,
}

/// The symbols that have a name, or the one that holds an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SymbolMatches {
    /// The user's first.
    pub symbols: Vec<SymbolMatch>,
}

/// A function or a variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SymbolMatch {
    /// Demangled, without parameters.
    pub name: String,
    /// `function` or `variable`.
    pub kind: &'static str,
    /// Where it lies in this process.
    pub address: GuestAddr,
    /// In bytes.
    pub size: u64,
    /// The base name of its executable or library.
    pub module: String,
    /// Where a function begins.
    pub site: Option<Site>,
    /// For an inlined copy of a function, the call that it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_at: Option<Site>,
}

impl Session {
    /// The address space.
    pub async fn mappings(&mut self) -> Result<Mappings> {
        let regions = self.backend.regions(self.position.tick, &self.progress).await?;
        Ok(Mappings { mappings: regions.iter().map(MappedRange::new).collect() })
    }

    /// What is at an address.
    pub async fn classify_address(&mut self, address: GuestAddr) -> Result<AddressClass> {
        let tick = self.position.tick;
        let regions = self.backend.regions(tick, &self.progress).await?;
        let region = regions.iter().find(|region| region.range.contains(address));
        let module = self.symbols().module_at(address, tick).map(|module| base_name(&module.original));
        let is_named =
            |name: &str| region.is_some_and(|region| region.name.as_deref() == Some(Path::new(name)));
        let chunk =
            if module.is_none() && !is_named("[stack]") { self.chunk_state(address).await? } else { None };
        let kind = match region {
            _ if chunk.is_some() || is_named("[heap]") && module.is_none() => AddressKind::Heap,
            None => AddressKind::Unmapped,
            Some(region) if module.is_some() && region.protection.executable() => AddressKind::Text,
            Some(_) if module.is_some() => AddressKind::Data,
            Some(region) if is_named("[stack]") || self.holds_a_stack(region.range).await? => {
                AddressKind::Stack
            }
            Some(_) => AddressKind::Mapped,
        };
        let (symbol, mapping) = (self.name_address(address, tick), region.map(MappedRange::new));
        Ok(AddressClass { address, kind, module, symbol, mapping, chunk })
    }

    /// The functions and variables called `name`, inlined copies too, or the one that holds the address `0x...`.
    pub fn lookup_symbol(&self, name: &str) -> Result<SymbolMatches> {
        let symbols = self.symbols();
        let (found, copies) = match self.literal_address(name) {
            Some(address) => (Vec::from_iter(symbols.symbol_at(address, self.position.tick)), Vec::new()),
            None => (symbols.lookup(name), symbols.inlined_copies(name)),
        };
        if found.is_empty() && copies.is_empty() {
            bail!("no module has a symbol for `{name}`; for a local variable, use `eval`");
        }
        let describe = |symbol: Symbol| {
            let is_function = symbol.kind != SymbolKind::Variable;
            let outermost = || symbols.frames(symbol.range.start, symbol.alive.start).pop();
            SymbolMatch {
                kind: if is_function { "function" } else { "variable" },
                address: symbol.range.start,
                size: symbol.range.len(),
                module: base_name(&symbol.module),
                site: is_function.then(outermost).flatten().map(|frame| frame.site),
                name: symbol.name,
                inlined_at: None,
            }
        };
        let describe_copy = |copy: InlinedCopy| {
            let frames = symbols.frames(copy.ranges[0].start, copy.alive.start);
            SymbolMatch {
                kind: "function",
                address: copy.entry,
                size: copy.ranges.iter().map(|range| range.len()).sum(),
                module: base_name(&copy.module),
                site: Some(Site::at_line(&copy.source.0, copy.source.1)),
                name: copy.name,
                inlined_at: frames.into_iter().rev().nth(copy.depth - 1).map(|caller| caller.site),
            }
        };
        let copies = copies.into_iter().map(describe_copy);
        Ok(SymbolMatches { symbols: found.into_iter().map(describe).chain(copies).collect() })
    }

    /// `MODULE+0xOFFSET`, in which the offset is the address that `objdump` shows.
    pub(super) fn module_offset(&self, text: &str) -> Option<GuestAddr> {
        let (name, digits) = text.rsplit_once("+0x")?;
        self.symbols().address_in(name, u64::from_str_radix(digits, 16).ok()?, self.position.tick)
    }

    /// `0x1f40` or `MODULE+0xOFFSET`.
    pub(super) fn literal_address(&self, text: &str) -> Option<GuestAddr> {
        GuestAddr::from_hex(text).or_else(|| self.module_offset(text))
    }

    /// `main` or `main+0x1c`.
    pub(super) fn name_address(&self, address: GuestAddr, tick: Tick) -> Option<String> {
        let symbol = self.symbols().symbol_at(address, tick)?;
        let name = if symbol.kind == SymbolKind::Stub { format!("{}@plt", symbol.name) } else { symbol.name };
        Some(match address.offset_from(symbol.range.start) {
            0 => name,
            offset => format!("{name}+{offset:#x}"),
        })
    }

    async fn chunk_state(&mut self, address: GuestAddr) -> Result<Option<ChunkState>> {
        if self.backend.replay().is_none() {
            return Ok(None);
        }
        let tick = self.position.tick;
        let chunk = self.heap_log_about(Some(address)).await?.chunk_at(address, tick);
        Ok(chunk
            .map(|chunk| ChunkState { state: if chunk.is_live_at(tick) { "live" } else { "freed" }, chunk }))
    }

    async fn holds_a_stack(&mut self, range: AddrRange) -> Result<bool> {
        let tick = self.position.tick;
        for (thread, _) in self.backend.threads(tick).await? {
            if range.contains(self.backend.registers(Moment { tick, thread }, &self.progress).await?.sp()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(super) fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

impl MappedRange {
    fn new(region: &Region) -> MappedRange {
        MappedRange {
            range: region.range,
            permissions: region.protection.to_string(),
            name: region.name.as_ref().map(|name| name.to_string_lossy().into_owned()),
        }
    }
}

impl Answer for Mappings {
    fn sentence(&self) -> String {
        format!("The process has {}.", counted(self.mappings.len(), "mapping"))
    }
}

impl Display for Mappings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mappings.iter().try_for_each(|MappedRange { range, permissions, name }| {
            let name = name.as_deref().unwrap_or_default();
            writeln!(f, "{:>14} {:>14} {permissions} {name}", range.start, range.end)
        })
    }
}

impl Answer for AddressClass {
    fn sentence(&self) -> String {
        let module = self.module.as_deref().unwrap_or_default();
        let symbol = self.symbol.as_ref().map_or_else(String::new, |symbol| format!("{symbol}, "));
        let what = match (&self.chunk, self.kind) {
            (Some(ChunkState { state, chunk }), _) => {
                let freed = chunk.freed_at.as_ref().filter(|_| *state == "freed");
                let origin = match chunk.is_inherited() {
                    true => "that was allocated before the trace starts".to_owned(),
                    false => format!(
                        "of {}, allocated at {}",
                        counted(chunk.size as usize, "byte"),
                        chunk.allocated_at
                    ),
                };
                format!(
                    "at offset {} of a {state} chunk {origin}{}",
                    self.address.offset_from(chunk.address),
                    freed.map_or_else(String::new, |site| format!(" and freed at {site}")),
                )
            }
            (_, AddressKind::Heap) => "in the heap, in no known chunk".to_owned(),
            (_, AddressKind::Stack) => "on a stack".to_owned(),
            (_, AddressKind::Text) => format!("{symbol}in the code of {module}"),
            (_, AddressKind::Data) => format!("{symbol}in the data of {module}"),
            (_, AddressKind::Mapped) => "in a mapping that is no module, heap or stack".to_owned(),
            (_, AddressKind::Unmapped) => "not mapped".to_owned(),
        };
        format!("{} is {what}.", self.address)
    }
}

impl Display for AddressClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.sentence())
    }
}

impl Answer for SymbolMatches {
    fn sentence(&self) -> String {
        match &self.symbols[..] {
            [only] => format!("{} is a {} of {}, at {}.", only.name, only.kind, only.module, only.address),
            all => format!("Found {}.", counted(all.len(), "symbol")),
        }
    }
}

impl Display for SymbolMatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.symbols.iter().try_for_each(
            |SymbolMatch { name, kind, address, size, module, site, inlined_at }| {
                let origin = site.as_ref().map_or(module.as_str(), Site::as_str);
                let inlined =
                    inlined_at.as_ref().map(|call| format!(", inlined at {call}")).unwrap_or_default();
                writeln!(f, "{address} {name}: {kind} of {size} bytes, {origin}{inlined}")
            },
        )
    }
}
