//! Entries of debug info (DIEs), and the references between them, wherever those lead.
//!
//! A plain build keeps a variable and its type in one unit. With `-flto` its name and type are in
//! another unit of the file. `dwz` moves them to a partial unit, which may be in a supplementary
//! file. `-fdebug-types-section` gives each type a unit of its own, known by a signature.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugTypeSignature, DwAt, UnitOffset, UnitRef, UnitType, constants as dw};
use rustc_hash::FxHashMap;

use super::bytes::Reader;
use super::sections::{Dwarf, unit_headers};

type RawEntry = gimli::DebuggingInformationEntry<Reader>;

/// References between entries are followed no further than this, since a damaged file may loop.
pub const MAX_REFERENCES: usize = 32;

/// The units that a file's references can lead to. Each is parsed when one first does.
#[derive(Default)]
pub struct UnitIndex {
    /// Those of `.debug_info`, in order.
    by_offset: Vec<LazyUnit>,
    by_signature: FxHashMap<DebugTypeSignature, (LazyUnit, UnitOffset)>,
    supplement: Option<Box<UnitIndex>>,
}

struct LazyUnit {
    sections: Arc<Dwarf>,
    header: gimli::UnitHeader<Reader>,
    parsed: OnceLock<Option<Box<gimli::Unit<Reader>>>>,
}

impl LazyUnit {
    fn new(sections: &Arc<Dwarf>, header: gimli::UnitHeader<Reader>) -> LazyUnit {
        LazyUnit { sections: sections.clone(), header, parsed: OnceLock::new() }
    }

    fn get(&self) -> Option<UnitRef<'_, Reader>> {
        let unit = self.parsed.get_or_init(|| self.sections.unit(self.header.clone()).ok().map(Box::new));
        Some(unit.as_ref()?.unit_ref(&self.sections))
    }
}

impl UnitIndex {
    pub fn of_file(sections: &Arc<Dwarf>) -> UnitIndex {
        UnitIndex {
            by_offset: unit_headers(sections).map(|header| LazyUnit::new(sections, header)).collect(),
            supplement: sections.sup.as_ref().map(|supplement| Box::new(UnitIndex::of_file(supplement))),
            ..UnitIndex::of_types([sections.clone()])
        }
    }

    /// Only the type units. A package has sections of its own for each.
    pub fn of_types(parts: impl IntoIterator<Item = Arc<Dwarf>>) -> UnitIndex {
        let mut index = UnitIndex::default();
        for sections in parts {
            let mut of_version_4 = sections.type_units();
            for header in unit_headers(&sections).chain(std::iter::from_fn(|| of_version_4.next().ok()?)) {
                if let UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } = header.type_()
                {
                    let unit = LazyUnit::new(&sections, header);
                    index.by_signature.insert(type_signature, (unit, type_offset));
                }
            }
        }
        index
    }

    pub fn at_offset(&self, offset: gimli::DebugInfoOffset) -> Option<Die<'_>> {
        let before = self.by_offset.partition_point(|unit| unit.header.debug_info_offset() <= Some(offset));
        let unit = self.by_offset[..before].last()?;
        Die::at(self, unit.get()?, offset.to_unit_offset(&unit.header)?)
    }
}

/// An entry, with what is needed to read its attributes and to follow them.
#[derive(Clone)]
pub struct Die<'a> {
    index: &'a UnitIndex,
    pub unit: UnitRef<'a, Reader>,
    pub raw: RawEntry,
}

impl<'a> Die<'a> {
    pub fn at(index: &'a UnitIndex, unit: UnitRef<'a, Reader>, offset: UnitOffset) -> Option<Die<'a>> {
        Some(Die { index, unit, raw: unit.entry(offset).ok()? })
    }

    /// Another entry of the same unit.
    pub fn beside(&self, offset: UnitOffset) -> Option<Die<'a>> {
        Die::at(self.index, self.unit, offset)
    }

    /// All that lies inside it, in order, each with how deeply: 1 for a child.
    pub fn descendants(&self) -> impl Iterator<Item = (usize, Die<'a>)> + use<'a> {
        let (index, unit) = (self.index, self.unit);
        let mut cursor = unit.unit.entries_at_offset(self.raw.offset()).ok();
        let top = cursor.as_mut().and_then(|cursor| Some(cursor.next_dfs().ok()??.depth()));
        std::iter::from_fn(move || {
            let raw = cursor.as_mut()?.next_dfs().ok()??;
            let depth = usize::try_from(raw.depth() - top?).ok().filter(|&depth| depth > 0)?;
            Some((depth, Die { index, unit, raw: raw.clone() }))
        })
    }

    pub fn children(&self) -> impl Iterator<Item = Die<'a>> + use<'a> {
        self.descendants().filter(|&(depth, _)| depth == 1).map(|(_, child)| child)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.inherited(Die::name).is_some_and(|own| *own == *name.as_bytes())
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr_value(name)?.udata_value()
    }

    pub fn name(&self) -> Option<Reader> {
        self.unit.attr_string(self.raw.attr_value(dw::DW_AT_name)?).ok()
    }

    pub fn linkage_name(&self) -> Option<Reader> {
        let names = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name];
        self.unit.attr_string(names.into_iter().find_map(|name| self.raw.attr_value(name))?).ok()
    }

    /// The number, in its unit's line table, of the file that declares it.
    pub fn file_number(&self) -> Option<u64> {
        match self.raw.attr_value(dw::DW_AT_decl_file)? {
            AttributeValue::FileIndex(number) => Some(number),
            other => other.udata_value(),
        }
    }

    pub fn is_inlined_copy(&self) -> bool {
        self.raw.tag() == dw::DW_TAG_inlined_subroutine
    }

    /// The addresses of its code, in the compiler's order.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let Ok(mut ranges) = self.unit.die_ranges(&self.raw) else { return Vec::new() };
        let ranges = std::iter::from_fn(|| ranges.next().ok()?).map(|range| range.begin..range.end);
        ranges.filter(|range| !range.is_empty()).collect()
    }

    /// The address at which a function or an inlined copy begins.
    pub fn entry(&self) -> Option<u64> {
        let stated =
            self.raw.attr_value(dw::DW_AT_entry_pc).and_then(|pc| self.unit.attr_address(pc).ok()?);
        self.ranges().first().map(|first| stated.unwrap_or(first.start))
    }

    /// Tells it from other entries, for as long as its unit is borrowed.
    pub fn id(&self) -> (usize, UnitOffset) {
        (std::ptr::from_ref(self.unit.unit).addr(), self.raw.offset())
    }

    /// The entry that the attribute `name` refers to.
    pub fn follow(&self, name: DwAt) -> Option<Die<'a>> {
        match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Die::at(self.index, self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => self.index.at_offset(offset),
            AttributeValue::DebugInfoRefSup(offset) => self.index.supplement.as_ref()?.at_offset(offset),
            AttributeValue::DebugTypesRef(signature) => {
                let (unit, offset) = self.index.by_signature.get(&signature)?;
                Die::at(self.index, unit.get()?, *offset)
            }
            _ => None,
        }
    }

    /// What `read` gets of it, or else of its original: an inlined or optimised copy leaves its name
    /// and type to that (DWARF 5, 3.3.8).
    pub fn inherited<T>(&self, read: impl Fn(&Die<'a>) -> Option<T>) -> Option<T> {
        let original = |entry: &Die<'a>| {
            entry.follow(dw::DW_AT_abstract_origin).or_else(|| entry.follow(dw::DW_AT_specification))
        };
        let originals = || std::iter::successors(original(self), original).take(MAX_REFERENCES);
        read(self).or_else(|| originals().find_map(|entry| read(&entry)))
    }
}
