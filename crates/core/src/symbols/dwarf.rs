//! The inlined functions and lines at an address, from DWARF.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use addr2line::{LookupContinuation, LookupResult};
use gimli::{SectionId, constants as dw};
use object::{Object, ObjectSection};

use super::bytes::{Bytes, Reader};
use super::debug_files::{DebugFile, DebugSearch, Elf};
use super::entries::{Dwarf, Entry, UnitIndex, unit_headers};
use super::names::demangle;
use super::split_dwarf::{Skeleton, SplitUnits};
use super::{DebugInfoGap, LibraryCode};

/// How far back to look for a line when an instruction has none. clang gives line 0 to
/// instructions that it merged from several lines.
const LINE_SEARCH_BYTES: u64 = 256;

/// One function at an address, and the line that it is at.
#[derive(Clone, Debug)]
pub struct Scope {
    pub function: Option<String>,
    pub source: Option<(Arc<Path>, u32)>,
    pub is_user: bool,
}

pub struct DebugInfo {
    pub sections: Arc<Dwarf>,
    /// The error is the path of one that is needed and missing.
    supplement: Option<Result<DebugFile, PathBuf>>,
    split_units: SplitUnits,
    index: OnceLock<UnitIndex>,
    context: OnceLock<Option<Mutex<addr2line::Context<Reader>>>>,
}

impl DebugInfo {
    /// Reads `file`, which was at `original`.
    pub fn read(file: &Bytes, original: &Path, search: &DebugSearch) -> Option<DebugInfo> {
        let elf = Elf::parse(&**file).ok()?;
        elf.section_by_name(".debug_info")?;
        let mut sections = load(file)?;
        let supplement = search.supplement(&elf, original).map(|found| {
            let (supplement, bytes) = found?;
            sections.sup = load(&bytes).map(Arc::new);
            Ok(supplement)
        });
        let sections = Arc::new(sections);
        let split_units = SplitUnits::new(search.clone(), sections.clone());
        Some(DebugInfo {
            sections,
            supplement,
            split_units,
            index: OnceLock::new(),
            context: OnceLock::new(),
        })
    }

    /// Innermost first. Empty where DWARF says nothing.
    pub fn scopes(&self, address: u64, library_code: &LibraryCode) -> Vec<Scope> {
        let Some(context) = self.context() else { return Vec::new() };
        let source = |location: addr2line::Location<'_>| {
            Some((Arc::from(normalize(Path::new(location.file?))), location.line?))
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
            let function = frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?)));
            let source = frame.location.and_then(source).or_else(|| scopes.is_empty().then(earlier_line)?);
            let is_user = source.as_ref().is_some_and(|(path, _)| !library_code.has_source(path));
            scopes.push(Scope { function, source, is_user });
        }
        scopes
    }

    /// The entries of the functions at `address`, innermost first.
    pub fn with_functions<T>(&self, address: u64, look: impl FnOnce(&[Entry<'_>]) -> Option<T>) -> Option<T> {
        let context = self.context()?;
        let mut frames = self.finish(context.find_frames(address)).ok()?;
        let unit = self.finish(context.find_dwarf_and_unit(address))?;
        let split = unit.dwo_id.and_then(|id| self.split_units.loaded(id));
        let index = match &split {
            Some(split) => &split.index,
            None => self.index.get_or_init(|| UnitIndex::of_file(&self.sections)),
        };
        let next = || Entry::at(index, unit, frames.next().ok()??.dw_die_offset?);
        look(&std::iter::from_fn(next).collect::<Vec<_>>())
    }

    pub fn units(&self) -> impl Iterator<Item = gimli::Unit<Reader>> {
        unit_headers(&self.sections).filter_map(|header| self.sections.unit(header).ok())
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

fn load(file: &Bytes) -> Option<Dwarf> {
    let elf = Elf::parse(&**file).ok()?;
    Dwarf::load(|id| read_section(file, &elf, id, Some(id.name()))).ok()
}

/// The section `id`, which this file calls `name`. It is empty if the file has none.
pub fn read_section(file: &Bytes, elf: &Elf<'_>, id: SectionId, name: Option<&str>) -> gimli::Result<Reader> {
    // Location lists are large and often compressed, and gdb is the one that reads them. A package's
    // index points into them, though.
    let unused = matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists) && name == Some(id.name());
    let first = name.filter(|_| !unused).and_then(|name| elf.section_by_name(name));
    // A `.dwo` file is never linked, so it keeps a section of the same name for each type unit.
    let parts = elf.sections().filter(|part| first.as_ref().is_some_and(|first| part.name() == first.name()));
    let mut parts: Vec<_> = parts.filter_map(|part| part.uncompressed_data().ok()).collect();
    Ok(file.reader(if parts.len() == 1 { parts.swap_remove(0) } else { Cow::Owned(parts.concat()) }))
}

/// Joins the parts of a path in DWARF, of which each may be absolute.
pub fn join(parts: impl IntoIterator<Item = Option<Reader>>) -> PathBuf {
    let parts = parts.into_iter().flatten().map(|part| OsStr::from_bytes(&part).to_owned());
    normalize(&parts.collect::<PathBuf>())
}

/// Removes `.` and `..` without asking the file system, since the file may not be on this machine.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
