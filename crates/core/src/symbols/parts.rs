//! The part of a variable that some bytes are, as the source would write it: `[3].lock` for offset 192 of an
//! array of 64-byte accounts.
//!
//! The members that a library keeps to itself are passed over. So an element of a `std::array` is `[3]` and
//! not `._M_elems[3]`, and a mutex is not followed into its `.__data.__lock`.

use std::ops::Range;

use gimli::{DebugInfoOffset, Operation, constants as dw};
use rustc_hash::FxHashMap;

use super::dwarf::DebugInfo;
use super::entries::{Die, MAX_REFERENCES};
use super::library_code::LibraryCode;
use super::runtime_names::{LIBRARY_MEMBER, RUST_WRAPPER};
use super::scope::language;
use super::types::member;
use super::variables::only_operation;
use super::{Language, Record, Symbols, Type};
use crate::model::{AddrRange, GuestAddr, Tick};

/// A member or an element, however deep.
pub struct Part<'a> {
    /// What to write after the whole, such as `[3].lock`.
    pub path: String,
    pub offset: u64,
    pub type_: Type<'a>,
    /// The name of the last member on the way, even one that the path passes over.
    pub member: String,
}

impl<'a> Type<'a> {
    /// The smallest part that holds all of `bytes`, which may be the whole.
    pub fn part_at(&self, bytes: Range<u64>) -> Part<'a> {
        let mut found = Part { path: String::new(), offset: 0, type_: self.clone(), member: String::new() };
        for _ in 0..MAX_REFERENCES {
            let within = bytes.start - found.offset..bytes.end - found.offset;
            let Some(inner) = found.type_.part_holding(&within) else { break };
            found = Part { path: found.path + &inner.path, offset: found.offset + inner.offset, ..inner };
        }
        found
    }

    fn part_holding(&self, bytes: &Range<u64>) -> Option<Part<'a>> {
        match self {
            Type::Array { element, .. } => {
                let size = element.size()?;
                let index = bytes.start.checked_div(size)?;
                let (path, offset, type_) = (format!("[{index}]"), index * size, (**element).clone());
                (bytes.end - offset <= size).then_some(Part { path, offset, type_, member: String::new() })
            }
            Type::Record(record) => record.member_holding(bytes),
            _ => None,
        }
    }
}

impl<'a> Record<'a> {
    fn member_holding(&self, bytes: &Range<u64>) -> Option<Part<'a>> {
        let holding = |entry: Die<'a>| {
            let part = member(&entry)?;
            // A flexible array has no size, and takes in all that follows.
            let is_flexible = matches!(part.type_, Type::Array { count: None, .. });
            let size = if is_flexible { u64::MAX } else { part.type_.size()? };
            (part.offset <= bytes.start && bytes.end - part.offset <= size).then(|| (entry.text(), part))
        };
        let holders: Vec<_> = self.parts().filter_map(holding).collect();
        // Of a union's members, or of the bit fields in a word, nothing says which is meant.
        let [(name, part)] = holders.try_into().ok()?;
        let is_rust = self.parts().next().and_then(|part| language(&part)) == Some(Language::Rust);
        let path = match name.strip_prefix("__").filter(|field| field.parse::<u32>().is_ok()) {
            _ if is_rust && RUST_WRAPPER.has(&self.name()) => String::new(),
            Some(tuple_field) => format!(".{tuple_field}"),
            None if name.is_empty() || LIBRARY_MEMBER.has(&name) => String::new(),
            None => format!(".{name}"),
        };
        Some(Part { path, offset: part.offset, type_: part.type_, member: name })
    }
}

impl Symbols {
    /// Where the user's global and static variables lie, in the module that holds `address`.
    pub fn globals_beside(&self, address: GuestAddr, tick: Tick) -> Vec<AddrRange> {
        let Some(module) = self.find(address, tick) else { return Vec::new() };
        let starts = module.image.static_variables().keys();
        starts.filter_map(|&start| Some(module.extent(module.image.symbols().at(start)?))).collect()
    }

    /// The type of the user's global or static variable that begins at `address`.
    pub fn type_of_global(&self, address: GuestAddr, tick: Tick) -> Option<Type<'_>> {
        let module = self.find(address, tick)?;
        let &offset = module.image.static_variables().get(&module.to_file(address))?;
        Some(Type::of(&module.image.debug_info()?.index().at_offset(offset)?))
    }
}

/// The entries of the user's variables that have fixed addresses. Those of split units are left out.
pub fn static_variables(
    debug_info: &DebugInfo,
    library_code: &LibraryCode,
) -> FxHashMap<u64, DebugInfoOffset> {
    let placed = |(_, entry): (usize, Die<'_>)| {
        let address = match only_operation(&entry, dw::DW_AT_location)? {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => entry.unit.address(index).ok()?,
            _ => return None,
        };
        Some((address, entry.raw.offset().to_debug_info_offset(&entry.unit.header)?))
    };
    let mut found = FxHashMap::default();
    debug_info.each_user_unit(library_code, |root, skeleton| {
        if skeleton.is_none() {
            let variables = root.descendants().filter(|(_, entry)| entry.raw.tag() == dw::DW_TAG_variable);
            found.extend(variables.filter_map(placed));
        }
    });
    found
}
