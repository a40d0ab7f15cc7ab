//! The units of a `-gsplit-dwarf` build (DWARF 5, 7.3.2). The module keeps a skeleton of each, with
//! its lines. The rest is in a `.dwo` file, or in the `.dwp` package made of those.

mod unpack;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{DwoId, Reader as _, Section as _, UnitRef};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::bytes::{Bytes, Reader};
use super::debug_files::{DebugFile, DebugFileKind, DebugSearch};
use super::entries::UnitIndex;
use super::paths::{as_path, join};
use super::sections::{Dwarf, Elf, load_dwarf, read_section, units};

/// What a module says of one of its split units.
pub struct Skeleton {
    pub id: DwoId,
    name: PathBuf,
    /// Where the compiler put the `.dwo` file.
    pub written: PathBuf,
}

impl Skeleton {
    pub fn new(id: DwoId, folder: Option<Reader>, name: Option<Reader>) -> Skeleton {
        Skeleton { id, name: join([name.clone()]), written: join([folder, name]) }
    }

    pub fn of(unit: UnitRef<'_, Reader>) -> Option<Skeleton> {
        Some(Skeleton::new(unit.dwo_id?, unit.comp_dir.clone(), split_name(unit)))
    }
}

fn split_name(skeleton: UnitRef<'_, Reader>) -> Option<Reader> {
    skeleton.attr_string(skeleton.dwo_name().ok()??).ok()
}

pub struct SplitUnit {
    /// Their `.debug_info` holds this unit alone.
    pub sections: Arc<Dwarf>,
    pub index: Arc<UnitIndex>,
    pub file: DebugFile,
}

struct Package {
    sections: gimli::DwarfPackage<Reader>,
    types: Arc<UnitIndex>,
    file: DebugFile,
}

/// The split units of one module, each read when it is first asked for.
pub struct SplitUnits {
    search: DebugSearch,
    parent: Arc<Dwarf>,
    packages: OnceLock<Vec<Package>>,
    known: Mutex<FxHashMap<DwoId, Option<Arc<SplitUnit>>>>,
}

impl SplitUnits {
    pub fn new(search: DebugSearch, parent: Arc<Dwarf>) -> SplitUnits {
        SplitUnits { search, parent, packages: OnceLock::new(), known: Mutex::default() }
    }

    /// A `.dwo` file comes first, since a package that was not made again after a build lacks units.
    pub fn load(&self, skeleton: &Skeleton) -> Option<Arc<SplitUnit>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let read = || self.in_own_file(skeleton).or_else(|| self.in_package(skeleton.id)).map(Arc::new);
        known.entry(skeleton.id).or_insert_with(read).clone()
    }

    pub fn loaded(&self, id: DwoId) -> Option<Arc<SplitUnit>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).get(&id)?.clone()
    }

    fn in_own_file(&self, Skeleton { id, name, written }: &Skeleton) -> Option<SplitUnit> {
        let paths = self.search.split_unit_paths(id.0, written, name);
        self.search.first_match(&paths, |_, file, bytes| {
            let elf = Elf::parse(&*bytes).ok()?;
            let mut whole = Dwarf::load(|id| read_section(&bytes, &elf, id, id.dwo_name())).ok()?;
            whole.make_dwo(&self.parent);
            let whole = Arc::new(whole);
            let sections = Arc::new(only_unit(&whole, *id)?);
            let kind = DebugFileKind::SplitUnit { id: id.0, name: name.clone() };
            let file = DebugFile { kind, file, original: paths[0].clone() };
            Some(SplitUnit { sections, index: Arc::new(UnitIndex::of_file(&whole)), file })
        })
    }

    fn in_package(&self, id: DwoId) -> Option<SplitUnit> {
        self.packages.get_or_init(|| self.read_packages()).iter().find_map(|package| {
            let sections = Arc::new(package.sections.find_cu(id, &self.parent).ok()??);
            Some(SplitUnit { sections, index: package.types.clone(), file: package.file.clone() })
        })
    }

    /// All that have the module's name: only their units can tell which build each is of.
    fn read_packages(&self) -> Vec<Package> {
        let (paths, mut packages) = (self.search.package_paths(), Vec::new());
        self.search.first_match(&paths, |_, file, bytes| {
            let elf = Elf::parse(&*bytes).ok()?;
            let section = |id: gimli::SectionId| read_section(&bytes, &elf, id, id.dwo_name());
            let sections = gimli::DwarfPackage::load(section, bytes.reader([][..].into())).ok()?;
            let types = (1..=sections.tu_index.unit_count())
                .map_while(|row| sections.tu_sections(row, &self.parent).ok());
            let types = Arc::new(UnitIndex::of_types(types.map(Arc::new)));
            let file = DebugFile { kind: DebugFileKind::Package, file, original: paths[0].clone() };
            packages.push(Package { sections, types, file });
            None::<()>
        });
        packages
    }
}

/// addr2line takes a file's first unit, which may be a type's or, after `-flto`, another source's.
fn only_unit(whole: &Dwarf, id: DwoId) -> Option<Dwarf> {
    let unit = units(whole).find(|unit| unit.dwo_id == Some(id))?;
    let start = unit.header.debug_info_offset()?.0;
    let bytes = whole.debug_info.reader().range(start..start + unit.header.length_including_self());
    Some(Dwarf {
        debug_info: bytes.into(),
        debug_abbrev: whole.debug_abbrev.clone(),
        debug_addr: whole.debug_addr.clone(),
        debug_aranges: whole.debug_aranges.clone(),
        debug_line: whole.debug_line.clone(),
        debug_line_str: whole.debug_line_str.clone(),
        debug_macinfo: whole.debug_macinfo.clone(),
        debug_macro: whole.debug_macro.clone(),
        debug_names: whole.debug_names.clone(),
        debug_str: whole.debug_str.clone(),
        debug_str_offsets: whole.debug_str_offsets.clone(),
        debug_types: whole.debug_types.clone(),
        locations: whole.locations.clone(),
        ranges: whole.ranges.clone(),
        file_type: whole.file_type,
        sup: None,
        abbreviations_cache: gimli::AbbreviationsCache::new(),
    })
}

/// A copy of an ELF file whose skeletons name other `.dwo` files.
pub struct Renamed {
    pub contents: Vec<u8>,
    /// By DWO id.
    pub names: FxHashMap<u64, PathBuf>,
}

/// gdb looks for a `.dwo` file where it was written, and stops at a later build's. It looks elsewhere
/// only for a relative name. So this turns `/build/a.dwo` into `%build%a_dwo`, which is nowhere else.
pub fn rename_split_units(file: &Path) -> Option<Renamed> {
    let bytes = Bytes::map(file)?;
    let elf = Elf::parse(&*bytes).ok()?;
    let sections = load_dwarf(&bytes)?;
    let old_strings = sections.debug_str.reader();
    let mut strings = old_strings.to_vec();
    let mut places = Vec::new();
    for unit in units(&sections) {
        let Some((id, name)) = unit.dwo_id.zip(split_name(unit.unit_ref(&sections))) else { continue };
        let Some(start) = old_strings.lookup_offset_id(name.offset_id()) else { continue };
        let place = start..start + name.len();
        for byte in strings.get_mut(place.clone())? {
            *byte = match *byte {
                b'/' => b'%',
                b'.' => b'_',
                other => other,
            };
        }
        places.push((id.0, place));
    }
    let names = places.into_iter().map(|(id, place)| (id, as_path(&strings[place]).into())).collect();
    Some(Renamed { contents: with_section(&bytes, &elf, ".debug_str", &strings)?, names })
}

/// A copy of the file with other contents for one section. They go at its end, since the old ones
/// may be compressed.
fn with_section(bytes: &[u8], elf: &Elf<'_>, name: &str, contents: &[u8]) -> Option<Vec<u8>> {
    use object::elf::{SHF_COMPRESSED, SectionFlags, SectionHeader64};
    let section = elf.section_by_name(name).filter(|section| section.name() == Ok(name))?;
    let at = std::ptr::from_ref(section.elf_section_header()).addr() - bytes.as_ptr().addr();
    let mut copy = [bytes, contents].concat();
    let (header, _) =
        object::pod::from_bytes_mut::<SectionHeader64<object::LittleEndian>>(&mut copy[at..]).ok()?;
    let endian = object::LittleEndian;
    header.sh_offset.set(endian, bytes.len() as u64);
    header.sh_size.set(endian, contents.len() as u64);
    header.sh_flags.set(endian, SectionFlags(header.sh_flags.get(endian).0 & !SHF_COMPRESSED.0));
    Some(copy)
}
