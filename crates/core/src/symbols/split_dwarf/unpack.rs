//! Turns a `.dwp` package back into `.dwo` files. gdb 13 crashes on a package of clang's DWARF 5,
//! but reads the same units from files of their own.

use gimli::{IndexSectionId, LittleEndian};
use object::{Object, ObjectSection, elf};

use crate::symbols::bytes::Bytes;
use crate::symbols::debug_files::DebugFile;
use crate::symbols::sections::Elf;

const FILE_HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: u16 = 64;
/// The length, the version and padding (DWARF 5, 7.26).
const STRING_OFFSETS_HEADER_SIZE: usize = 8;

impl DebugFile {
    /// Gives `write` the DWO id and the contents of each of `ids` that this package has. None for
    /// a package that is better left whole: one of an older version, or whose units share type units.
    pub fn unpack(&self, ids: impl Iterator<Item = u64>, mut write: impl FnMut(u64, &[u8])) -> Option<()> {
        let bytes = Bytes::map(&self.file)?;
        let package = Elf::parse(&*bytes).ok()?;
        let parts =
            package.sections().filter_map(|part| Some((part.name().ok()?, part.uncompressed_data().ok()?)));
        let sections: Vec<_> = parts.collect();
        let section =
            |wanted: &str| sections.iter().find(|(name, _)| *name == wanted).map(|(_, data)| &**data);
        let index = |name| gimli::DebugCuIndex::new(section(name)?, LittleEndian).index().ok();
        let units = index(".debug_cu_index").filter(|units| units.version() == 5)?;
        if index(".debug_tu_index").is_some_and(|types| types.unit_count() > 0) {
            return None;
        }
        for (id, row) in ids.filter_map(|id| Some((id, units.find(id)?))) {
            let mut own = Vec::new();
            for part in units.sections(row).ok()? {
                let name = part.section.dwo_name();
                let data = section(name)?.get(part.offset as usize..)?.get(..part.size as usize)?;
                if part.section == IndexSectionId::DebugStrOffsets {
                    let (offsets, strings) = own_strings(data, section(".debug_str.dwo")?)?;
                    own.extend([(name, offsets), (".debug_str.dwo", strings)]);
                } else {
                    own.push((name, data.to_vec()));
                }
            }
            write(id, &object_file(own));
        }
        Some(())
    }
}

/// A unit's table of string offsets, and only its strings out of those that the package shares.
fn own_strings(table: &[u8], shared: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let is_32_bit = |(header, _): &(&[u8], _)| !header.starts_with(&[0xff; 4]);
    let (header, offsets) = table.split_at_checked(STRING_OFFSETS_HEADER_SIZE).filter(is_32_bit)?;
    let (mut table, mut strings) = (header.to_vec(), Vec::new());
    for &offset in offsets.as_chunks().0 {
        let rest = shared.get(u32::from_le_bytes(offset) as usize..)?;
        table.extend(u32::try_from(strings.len()).ok()?.to_le_bytes());
        strings.extend(&rest[..=memchr::memchr(0, rest)?]);
    }
    Some((table, strings))
}

/// A relocatable file that holds only these sections (System V ABI, "Object Files").
fn object_file(mut sections: Vec<(&str, Vec<u8>)>) -> Vec<u8> {
    sections.push((".shstrtab", Vec::new()));
    // A table of strings begins with the empty one.
    let names = sections.iter().fold(String::from("\0"), |names, (name, _)| names + name + "\0");
    let (mut body, mut headers, mut name_at) = (Vec::new(), vec![0; SECTION_HEADER_SIZE.into()], 1);
    for (name, data) in &sections {
        let (kind, data) = match *name {
            ".shstrtab" => (elf::SHT_STRTAB, names.as_bytes()),
            _ => (elf::SHT_PROGBITS, &data[..]),
        };
        headers.extend([name_at, kind.0].map(u32::to_le_bytes).concat());
        // Its flags, address, offset, size, link and info, alignment, and size of an entry.
        let fields = [0, 0, FILE_HEADER_SIZE + body.len(), data.len(), 0, 1, 0];
        headers.extend(fields.map(usize::to_le_bytes).concat());
        body.extend(data);
        name_at += name.len() as u32 + 1;
    }
    body.resize(body.len().next_multiple_of(8), 0);
    let last = sections.len() as u16;
    [
        // 64 bits, little-endian, version 1.
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
        &[elf::ET_REL.0, elf::EM_X86_64.0, 1, 0].map(u16::to_le_bytes).concat(),
        // The entry point, and where the program headers and the section headers are.
        &[0, 0, FILE_HEADER_SIZE + body.len()].map(usize::to_le_bytes).concat(),
        // The flags, the sizes and counts of the headers, and the section that has the names.
        &[0, 0, FILE_HEADER_SIZE as u16, 0, 0, SECTION_HEADER_SIZE, last + 1, last]
            .map(u16::to_le_bytes)
            .concat(),
        &body,
        &headers,
    ]
    .concat()
}
