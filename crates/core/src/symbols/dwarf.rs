//! The inlined functions and lines at an address, from DWARF.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use addr2line::{LookupContinuation, LookupResult};
use gimli::constants as dw;
use object::Object;
use rustc_hash::FxHashMap;

use super::bytes::{Bytes, Reader};
use super::debug_files::{DebugFile, DebugSearch};
use super::entries::{Die, UnitIndex};
use super::gaps::DebugInfoGap;
use super::globals::Globals;
use super::library_code::LibraryCode;
use super::names::demangle;
use super::paths::{join, normalize};
use super::sections::{Dwarf, Elf, load_dwarf, load_location_lists, units};
use super::split_dwarf::{Skeleton, SplitUnits};

/// How far back to look for a line when an instruction has none. clang gives line 0 to
/// instructions that it merged from several lines.
const LINE_SEARCH_BYTES: u64 = 256;

/// One function at an address, and the line that it is at.
#[derive(Clone, Debug)]
pub struct InlineLevel {
    pub function: Option<String>,
    pub source: Option<(Arc<Path>, u32)>,
    pub is_user: bool,
}

pub struct DebugInfo {
    pub sections: Arc<Dwarf>,
    pub globals: Globals,
    file: Bytes,
    location_lists: OnceLock<Option<gimli::LocationLists<Reader>>>,
    /// The error is the path of one that is needed and missing.
    supplement: Option<Result<DebugFile, PathBuf>>,
    split_units: SplitUnits,
    index: OnceLock<UnitIndex>,
    context: OnceLock<Option<Mutex<addr2line::Context<Reader>>>>,
    /// By a source file's name in the line tables: its path, and whether it is the user's. Both are slow to work out.
    sources: Mutex<FxHashMap<String, (Arc<Path>, bool)>>,
    /// By a function's linkage name. A C++ name can take longer to demangle than its frames take to find.
    demangled: Mutex<FxHashMap<String, String>>,
}

impl DebugInfo {
    /// Reads `file`, which was at `original`.
    pub fn read(file: &Bytes, original: &Path, search: &DebugSearch) -> Option<DebugInfo> {
        let elf = Elf::parse(&**file).ok()?;
        elf.section_by_name(".debug_info")?;
        let mut sections = load_dwarf(file)?;
        let supplement = search.supplement(&elf, original).map(|found| {
            let (supplement, bytes) = found?;
            sections.sup = load_dwarf(&bytes).map(Arc::new);
            Ok(supplement)
        });
        let sections = Arc::new(sections);
        let split_units = SplitUnits::new(search.clone(), sections.clone());
        let (globals, location_lists, index, context, sources, demangled) = Default::default();
        Some(DebugInfo {
            sections,
            globals,
            file: file.clone(),
            location_lists,
            supplement,
            split_units,
            index,
            context,
            sources,
            demangled,
        })
    }

    /// Innermost first. Empty where DWARF says nothing.
    pub fn scopes(&self, address: u64, library_code: &LibraryCode) -> Vec<InlineLevel> {
        self.scopes_named(address, library_code, |name| {
            let mut known = self.demangled.lock().unwrap_or_else(PoisonError::into_inner);
            Some(known.entry(name.to_owned()).or_insert_with(|| demangle(name)).clone())
        })
    }

    /// Whether any of them is the user's, if there are some. It is far quicker than naming them.
    pub fn is_user(&self, address: u64, library_code: &LibraryCode) -> Option<bool> {
        self.scopes_named(address, library_code, |_| None).iter().map(|scope| scope.is_user).max()
    }

    fn scopes_named(
        &self,
        address: u64,
        library_code: &LibraryCode,
        name: impl Fn(&str) -> Option<String>,
    ) -> Vec<InlineLevel> {
        let Some(context) = self.context() else { return Vec::new() };
        let source = |location: addr2line::Location<'_>| {
            Some((self.source_file(location.file?, library_code), location.line?))
        };
        let earlier_line = || {
            let earlier = address.saturating_sub(LINE_SEARCH_BYTES)..address;
            let file = context.find_location(address).ok()??.file;
            let same_file = |at| context.find_location(at).ok()?.filter(|location| location.file == file);
            earlier.rev().find_map(|at| source(same_file(at)?))
        };
        let Ok(mut frames) = self.finish(context.find_frames(address)) else { return Vec::new() };
        let mut scopes = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let function = frame.function.and_then(|function| name(&function.raw_name().ok()?));
            let source = frame.location.and_then(source).or_else(|| scopes.is_empty().then(earlier_line)?);
            let is_user = source.as_ref().is_some_and(|&((_, is_user), _)| is_user);
            let source = source.map(|((path, _), line)| (path, line));
            scopes.push(InlineLevel { function, source, is_user });
        }
        scopes
    }

    fn source_file(&self, name: &str, library_code: &LibraryCode) -> (Arc<Path>, bool) {
        let mut sources = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        sources.get(name).cloned().unwrap_or_else(|| {
            let path: Arc<Path> = normalize(Path::new(name)).into();
            let is_user = !library_code.has_source(&path);
            sources.entry(name.to_owned()).or_insert((path, is_user)).clone()
        })
    }

    /// The entries of the functions at `address`, innermost first.
    pub fn with_functions<T>(&self, address: u64, look: impl FnOnce(&[Die<'_>]) -> Option<T>) -> Option<T> {
        let context = self.context()?;
        let mut frames = self.finish(context.find_frames(address)).ok()?;
        let unit = self.finish(context.find_dwarf_and_unit(address))?;
        let split = unit.dwo_id.and_then(|id| self.split_units.loaded(id));
        let index = match &split {
            Some(split) => &split.index,
            None => self.index(),
        };
        let next = || Die::at(index, unit, frames.next().ok()??.dw_die_offset?);
        look(&std::iter::from_fn(next).collect::<Vec<_>>())
    }

    /// Shows `look` the root entry of each unit of the user's, and a split unit's skeleton, which has its files.
    pub fn each_user_unit(
        &self,
        library_code: &LibraryCode,
        mut look: impl FnMut(&Die<'_>, Option<gimli::UnitRef<'_, Reader>>),
    ) {
        for unit in self.user_units(library_code) {
            let unit = unit.unit_ref(&self.sections);
            let Some(skeleton) = Skeleton::of(unit) else {
                Die::at(self.index(), unit, unit.header.root_offset()).inspect(|root| look(root, None));
                continue;
            };
            let Some(split) = self.split_units.load(&skeleton) else { continue };
            for mut part in units(&split.sections) {
                part.copy_relocated_attributes(&unit);
                let root = Die::at(&split.index, part.unit_ref(&split.sections), part.header.root_offset());
                root.inspect(|root| look(root, Some(unit)));
            }
        }
    }

    pub fn index(&self) -> &UnitIndex {
        self.index.get_or_init(|| UnitIndex::of_file(&self.sections))
    }

    /// The same, to be kept. There are none for a split unit.
    pub fn functions_at(&self, address: u64) -> Option<Vec<Die<'_>>> {
        let offset = |function: &Die<'_>| {
            function
                .raw
                .offset()
                .to_debug_info_offset(&function.unit.header)
                .filter(|_| function.unit.dwo_id.is_none())
        };
        let offsets: Vec<_> =
            self.with_functions(address, |functions| functions.iter().map(offset).collect())?;
        offsets.into_iter().map(|offset| self.index().at_offset(offset)).collect()
    }

    pub fn location_lists(&self) -> Option<&gimli::LocationLists<Reader>> {
        self.location_lists.get_or_init(|| load_location_lists(&self.file)).as_ref()
    }

    pub fn units(&self) -> impl Iterator<Item = gimli::Unit<Reader>> {
        units(&self.sections)
    }

    /// Whether any of the user's code was compiled with debug info.
    pub fn describes_user_code(&self, library_code: &LibraryCode) -> bool {
        self.user_units(library_code).next().is_some()
    }

    /// The other files that it is read from.
    pub fn files(&self) -> Vec<DebugFile> {
        let mut files: Vec<_> = self.supplement.iter().flatten().cloned().collect();
        let skeletons = self.units().filter_map(|unit| Skeleton::of(unit.unit_ref(&self.sections)));
        files.extend(skeletons.filter_map(|skeleton| Some(self.split_units.load(&skeleton)?.file.clone())));
        files.dedup();
        files
    }

    /// Why the variables of some of the user's code cannot be read.
    pub fn gap(&self, library_code: &LibraryCode) -> Option<DebugInfoGap> {
        if let Some(Err(missing)) = &self.supplement {
            return Some(DebugInfoGap::MissingFile(missing.clone()));
        }
        if self.context().is_none() {
            return Some(DebugInfoGap::Unreadable);
        }
        let mut gap = Some(DebugInfoGap::Absent);
        for unit in self.user_units(library_code) {
            let has_types = match Skeleton::of(unit.unit_ref(&self.sections)) {
                None => gap.is_none() || has_types(&unit),
                Some(skeleton) if self.split_units.load(&skeleton).is_some() => true,
                Some(skeleton) => return Some(DebugInfoGap::MissingFile(skeleton.written)),
            };
            gap = gap.and((!has_types).then_some(DebugInfoGap::LinesOnly));
        }
        gap
    }

    fn user_units(&self, library_code: &LibraryCode) -> impl Iterator<Item = gimli::Unit<Reader>> {
        self.units().filter(|unit| {
            // A skeleton need not name its source, so where its `.dwo` file was put stands in.
            let source = unit.name.clone().map(|name| join([unit.comp_dir.clone(), Some(name)]));
            let path = source.or_else(|| Some(Skeleton::of(unit.unit_ref(&self.sections))?.written));
            path.is_some_and(|path| !library_code.has_source(&path))
        })
    }

    fn context(&self) -> Option<MutexGuard<'_, addr2line::Context<Reader>>> {
        let read = || addr2line::Context::from_arc_dwarf(self.sections.clone()).ok().map(Mutex::new);
        Some(self.context.get_or_init(read).as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Gives a lookup the split units that it asks for.
    fn finish<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_units.load(&Skeleton::new(load.dwo_id, load.comp_dir, load.path));
                    lookup = continuation.resume(unit.map(|unit| unit.sections.clone()));
                }
            }
        }
    }
}

/// Whether a unit says more than `-g1` does. `void f(void)` has no type, but a prototype.
fn has_types(unit: &gimli::Unit<Reader>) -> bool {
    let mut entries = unit.entries();
    std::iter::from_fn(|| {
        let entry = entries.next_dfs().ok()??;
        Some(entry.has_attr(dw::DW_AT_type) || entry.has_attr(dw::DW_AT_prototyped))
    })
    .any(|is_typed| is_typed)
}
