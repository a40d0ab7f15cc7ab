//! One ELF file, however many times it was loaded. Addresses here are the file's own.
//!
//! A file that cannot be read or parsed has no symbols, which is an answer and not an error.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::debug_files::{DebugFile, DebugSearch};
use super::dwarf::{DebugInfo, InlineLevel};
use super::gaps::DebugInfoGap;
use super::go_frames::FrameSizes;
use super::inlined::{self, InlinedFunction};
use super::library_code::LibraryCode;
use super::line_table::LineTable;
use super::names::demangle;
use super::parts;
use super::paths::as_path;
use super::runtime_names::{LIBC_START, is_runtime_function};
use super::sections::{Elf, PLT, extents, read_section};
use super::symbol_table::{SymbolKind, SymbolTable};
use crate::model::PAGE_SIZE;

pub struct Image {
    file: PathBuf,
    search: DebugSearch,
    library_code: LibraryCode,
    is_library: bool,
    layout: OnceLock<Option<ElfLayout>>,
    debug_file: OnceLock<Option<(DebugFile, Bytes)>>,
    symbols: OnceLock<SymbolTable>,
    debug_info: OnceLock<Option<DebugInfo>>,
    describes_user_code: OnceLock<bool>,
    lines: OnceLock<LineTable>,
    frame_sizes: OnceLock<Option<FrameSizes>>,
    inlined: OnceLock<Vec<InlinedFunction>>,
    static_variables: OnceLock<FxHashMap<u64, gimli::DebugInfoOffset>>,
    scopes: Mutex<FxHashMap<u64, Arc<[InlineLevel]>>>,
    is_user: Mutex<FxHashMap<u64, bool>>,
}

struct ElfLayout {
    bytes: Bytes,
    segments: Vec<Segment>,
    /// Code that the linker made: PLT stubs, `.init` and `.fini`.
    glue: Vec<Range<u64>>,
}

struct Segment {
    addresses: Range<u64>,
    file_offset: u64,
    file_size: u64,
}

impl Image {
    /// `search` knows where the file was when the program ran.
    pub fn new(file: &Path, search: DebugSearch, is_executable: bool, library_code: LibraryCode) -> Image {
        Image {
            file: file.to_owned(),
            is_library: !is_executable && library_code.has_module(&search.module),
            search,
            library_code,
            layout: OnceLock::new(),
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            describes_user_code: OnceLock::new(),
            lines: OnceLock::new(),
            frame_sizes: OnceLock::new(),
            inlined: OnceLock::new(),
            static_variables: OnceLock::new(),
            is_user: Mutex::default(),
            scopes: Mutex::default(),
        }
    }

    pub fn is_library(&self) -> bool {
        self.is_library
    }

    /// The address that the file's first byte was linked at.
    pub fn link_base(&self) -> u64 {
        let first = self.layout().and_then(|layout| layout.segments.first());
        first
            .map_or(0, |segment| segment.addresses.start.wrapping_sub(segment.file_offset) & !(PAGE_SIZE - 1))
    }

    pub fn link_end(&self) -> u64 {
        self.layout().and_then(|layout| layout.segments.last()).map_or(0, |segment| segment.addresses.end)
    }

    pub fn loaded_bytes(&self, address: u64, length: u64) -> Option<&[u8]> {
        let layout = self.layout()?;
        let segment = layout.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let within = address - segment.addresses.start;
        let length = length.min(segment.file_size.checked_sub(within)?);
        layout.bytes.get(segment.file_offset.checked_add(within)? as usize..)?.get(..length as usize)
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let debug = self.debug_file().and_then(|(_, bytes)| Elf::parse(&**bytes).ok());
            self.elf().map(|elf| SymbolTable::read(&elf, debug.as_ref())).unwrap_or_default()
        })
    }

    pub fn lines(&self) -> &LineTable {
        self.lines.get_or_init(|| {
            self.debug_info().map(|info| LineTable::read(info, &self.library_code)).unwrap_or_default()
        })
    }

    pub fn inlined(&self) -> &[InlinedFunction] {
        self.inlined.get_or_init(|| {
            self.debug_info().map(|info| inlined::read(info, &self.library_code)).unwrap_or_default()
        })
    }

    pub fn static_variables(&self) -> &FxHashMap<u64, gimli::DebugInfoOffset> {
        self.static_variables.get_or_init(|| {
            self.debug_info()
                .map(|info| parts::static_variables(info, &self.library_code))
                .unwrap_or_default()
        })
    }

    pub fn frame_sizes(&self) -> Option<&FrameSizes> {
        let (id, name) = (gimli::SectionId::DebugFrame, Some(".debug_frame"));
        let read = || read_section(&self.layout()?.bytes, &self.elf()?, id, name).ok().map(FrameSizes::new);
        self.frame_sizes.get_or_init(read).as_ref()
    }

    pub fn is_user_source(&self, path: &Path) -> bool {
        !self.library_code.has_source(path)
    }

    pub fn is_ordinary_data(&self, address: u64) -> bool {
        let sections = self.elf().map(|elf| extents(&elf, &[".data", ".bss", ".rodata", ".data.rel.ro"]));
        sections.iter().flatten().any(|section| section.contains(&address))
    }

    /// The functions at `address`, innermost first. Never empty.
    pub fn scopes(&self, address: u64) -> Arc<[InlineLevel]> {
        let mut known = self.scopes.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(address).or_insert_with(|| self.read_scopes(address).into()).clone()
    }

    /// Whether any of the functions at `address` is the user's.
    pub fn is_user(&self, address: u64) -> bool {
        let look = || {
            let described = self.debug_info().and_then(|info| info.is_user(address, &self.library_code));
            described.unwrap_or_else(|| self.scopes(address).iter().any(|scope| scope.is_user))
        };
        !self.is_library
            && *self
                .is_user
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(address)
                .or_insert_with(look)
    }

    fn read_scopes(&self, address: u64) -> Vec<InlineLevel> {
        let described = self.debug_info().map(|info| info.scopes(address, &self.library_code));
        let mut scopes = described.unwrap_or_default();
        let name = || {
            self.symbols().at(address).map(|entry| match entry.kind {
                SymbolKind::Stub => format!("{}@plt", demangle(&entry.name)),
                _ => demangle(&entry.name),
            })
        };
        match scopes.last_mut() {
            // DWARF has no linkage name for a static C++ function, and none at all if a file is missing.
            Some(outermost) => outermost.function = outermost.function.take().or_else(name),
            None => {
                let name = name();
                let is_user = self.is_undescribed_user_code(address, name.as_deref());
                scopes.push(InlineLevel { function: name, source: None, is_user });
            }
        }
        scopes
    }

    /// Where the user's code has debug info, what has none was linked in from elsewhere.
    fn is_undescribed_user_code(&self, address: u64, name: Option<&str>) -> bool {
        let describes_user_code =
            || self.debug_info().is_some_and(|info| info.describes_user_code(&self.library_code));
        if self.is_library || *self.describes_user_code.get_or_init(describes_user_code) {
            return false;
        }
        let in_glue =
            self.layout().is_some_and(|layout| layout.glue.iter().any(|range| range.contains(&address)));
        // The linker puts a static libc after the user's objects, starting with what `_start` calls.
        let mut static_libc = LIBC_START.iter().filter_map(|name| self.symbols().named(name).next());
        let in_static_libc = static_libc.any(|first| address >= first.address);
        !in_glue && !in_static_libc && !name.is_some_and(is_runtime_function)
    }

    pub fn debug_info(&self) -> Option<&DebugInfo> {
        let read = || {
            let (original, bytes) = match self.debug_file() {
                Some((file, bytes)) => (&file.original, bytes),
                None => (&self.search.module, &self.layout()?.bytes),
            };
            DebugInfo::read(bytes, original, &self.search)
        };
        self.debug_info.get_or_init(|| (!self.is_library).then(read)?).as_ref()
    }

    /// The other files that its debug info is read from.
    pub fn debug_files(&self) -> Vec<DebugFile> {
        let Some(info) = self.debug_info() else { return Vec::new() };
        self.debug_file().map(|(file, _)| file.clone()).into_iter().chain(info.files()).collect()
    }

    pub fn debug_info_gap(&self) -> Option<DebugInfoGap> {
        if let Some(info) = self.debug_info() {
            return info.gap(&self.library_code);
        }
        Some(match self.elf().and_then(|elf| elf.gnu_debuglink().ok()?) {
            Some((name, _)) => DebugInfoGap::MissingFile(self.search.module.with_file_name(as_path(name))),
            None => DebugInfoGap::Absent,
        })
    }

    fn debug_file(&self) -> Option<&(DebugFile, Bytes)> {
        self.debug_file.get_or_init(|| self.search.separate_file(&self.elf()?)).as_ref()
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&*self.layout()?.bytes).ok()
    }

    fn layout(&self) -> Option<&ElfLayout> {
        self.layout.get_or_init(|| ElfLayout::read(Bytes::map(&self.file)?)).as_ref()
    }
}

impl ElfLayout {
    fn read(bytes: Bytes) -> Option<ElfLayout> {
        let elf = Elf::parse(&*bytes).ok()?;
        let span = |start: u64, size: u64| start..start.saturating_add(size);
        let segments = elf.segments().map(|segment| {
            let (file_offset, file_size) = segment.file_range();
            Segment { addresses: span(segment.address(), segment.size()), file_offset, file_size }
        });
        let segments = segments.collect();
        let glue = [extents(&elf, &PLT), extents(&elf, &[".init", ".fini"])].concat();
        Some(ElfLayout { bytes, segments, glue })
    }
}
