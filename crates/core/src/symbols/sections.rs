//! The sections of an ELF file, and the units of its DWARF.

use std::borrow::Cow;
use std::ops::Range;

use gimli::SectionId;
use object::{Object, ObjectSection};

use super::bytes::{Bytes, Reader};

pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;
pub type Dwarf = gimli::Dwarf<Reader>;

/// The stubs through which a module calls into others.
pub const PLT: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];

/// The addresses of those of the named sections that the file has.
pub fn extents(elf: &Elf<'_>, names: &[&str]) -> Vec<Range<u64>> {
    let sections = names.iter().filter_map(|name| elf.section_by_name(name));
    sections.map(|section| section.address()..section.address().saturating_add(section.size())).collect()
}

pub fn load_dwarf(file: &Bytes) -> Option<Dwarf> {
    let elf = Elf::parse(&**file).ok()?;
    Dwarf::load(|id| read_section(file, &elf, id, Some(id.name()))).ok()
}

/// The section `id`, which this file calls `name`. It is empty if the file has none.
pub fn read_section(file: &Bytes, elf: &Elf<'_>, id: SectionId, name: Option<&str>) -> gimli::Result<Reader> {
    // Location lists are large and often compressed, so they wait until they are needed. A package's
    // index points into them, though.
    let waits = matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists) && name == Some(id.name());
    Ok(read_named(file, elf, name.filter(|_| !waits)))
}

pub fn load_location_lists(file: &Bytes) -> Option<gimli::LocationLists<Reader>> {
    let elf = Elf::parse(&**file).ok()?;
    let read = |id: SectionId| read_named(file, &elf, Some(id.name()));
    Some(gimli::LocationLists::new(read(SectionId::DebugLoc).into(), read(SectionId::DebugLocLists).into()))
}

fn read_named(file: &Bytes, elf: &Elf<'_>, name: Option<&str>) -> Reader {
    let first = name.and_then(|name| elf.section_by_name(name));
    // A `.dwo` file is never linked, so it keeps a section of the same name for each type unit.
    let parts = elf.sections().filter(|part| first.as_ref().is_some_and(|first| part.name() == first.name()));
    let mut parts: Vec<_> = parts.filter_map(|part| part.uncompressed_data().ok()).collect();
    file.reader(if parts.len() == 1 { parts.swap_remove(0) } else { Cow::Owned(parts.concat()) })
}

pub fn unit_headers(sections: &Dwarf) -> impl Iterator<Item = gimli::UnitHeader<Reader>> + use<> {
    let mut headers = sections.units();
    std::iter::from_fn(move || headers.next().ok()?)
}

pub fn units(sections: &Dwarf) -> impl Iterator<Item = gimli::Unit<Reader>> {
    unit_headers(sections).filter_map(|header| sections.unit(header).ok())
}
