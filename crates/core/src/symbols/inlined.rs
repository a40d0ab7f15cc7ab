//! The copies of the user's functions that the compiler put inside others (DWARF 5, 3.3.8).
//!
//! Such a copy has no symbol, so the only way to find it by name is to read every entry of the user's units.
//! That is done once for each file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{Reader as _, UnitRef, constants as dw};
use rustc_hash::FxHashMap;

use super::bytes::Reader;
use super::dwarf::DebugInfo;
use super::entries::Die;
use super::library_code::LibraryCode;
use super::module::Module;
use super::names::{demangle, is_known_as};
use super::paths::file_in;
use super::{Symbols, UserFunction};
use crate::model::{AddrRange, GuestAddr, Tick};

/// One place where a function was inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlinedCopy {
    /// As a frame names it.
    pub name: String,
    /// The instruction at which a call of it begins. A copy that was unrolled with its caller's loop has others too.
    pub entry: GuestAddr,
    /// Its instructions, between which the caller's may lie.
    pub ranges: Vec<AddrRange>,
    /// 1 if it lies straight in the function that is really called, 2 if in a copy that does, and so on.
    pub depth: usize,
    /// The line that declares the function.
    pub source: (Arc<Path>, u32),
    pub module: PathBuf,
    pub alive: Range<Tick>,
    /// The code of the function that is really called, from its entry.
    pub(super) host: Vec<AddrRange>,
    /// Its entry in the debug info.
    pub(super) offset: gimli::UnitOffset,
}

/// A function with its copies, at the file's own addresses.
pub struct InlinedFunction {
    name: String,
    source: (Arc<Path>, u32),
    copies: Vec<CopyInFile>,
}

struct CopyInFile {
    entry: u64,
    ranges: Vec<Range<u64>>,
    depth: usize,
    host: Arc<[Range<u64>]>,
    offset: gimli::UnitOffset,
}

impl Symbols {
    /// The inlined copies of the user's functions that a person means by `name`, as in [`Symbols::lookup`].
    pub fn inlined_copies(&self, name: &str) -> Vec<InlinedCopy> {
        let mut found = Vec::new();
        for module in self.user() {
            for function in module.image.inlined().iter().filter(|it| is_known_as(&it.name, name)) {
                found.extend(function.copies.iter().map(|copy| copy.loaded(function, module)));
            }
        }
        found
    }
}

impl InlinedFunction {
    /// The function, with the entry of its first copy.
    pub(super) fn listed(&self, module: &Module) -> Option<UserFunction> {
        let entry = module.to_process(self.copies.first()?.entry);
        Some(UserFunction { name: self.name.clone(), entry, source: Some(self.source.clone()) })
    }
}

impl CopyInFile {
    fn loaded(&self, function: &InlinedFunction, module: &Module) -> InlinedCopy {
        let load =
            |range: &Range<u64>| AddrRange::new(module.to_process(range.start), range.end - range.start);
        InlinedCopy {
            name: function.name.clone(),
            entry: module.to_process(self.entry),
            ranges: self.ranges.iter().map(load).collect(),
            depth: self.depth,
            offset: self.offset,
            source: function.source.clone(),
            module: module.spec.original.clone(),
            alive: module.spec.alive.clone(),
            host: self.host.iter().map(load).collect(),
        }
    }
}

/// The functions of one file, by name and declaration: a header's function is described again in each unit.
#[derive(Default)]
struct Index {
    functions: Vec<InlinedFunction>,
    known: FxHashMap<(String, (Arc<Path>, u32)), usize>,
}

pub fn read(debug_info: &DebugInfo, library_code: &LibraryCode) -> Vec<InlinedFunction> {
    let mut index = Index::default();
    debug_info.each_user_unit(library_code, |root, skeleton| index.add_unit(root, skeleton, library_code));
    index.functions
}

impl Index {
    fn add_unit(
        &mut self,
        root: &Die<'_>,
        skeleton: Option<UnitRef<'_, Reader>>,
        library_code: &LibraryCode,
    ) {
        let mut originals = FxHashMap::default();
        // The functions around the current entry: how deep each lies in the tree, how deeply it is inlined, and its host.
        let mut around: Vec<(usize, usize, Arc<[_]>)> = Vec::new();
        for (level, entry) in root.descendants() {
            around.truncate(around.partition_point(|&(outer, ..)| outer < level));
            if entry.raw.tag() == dw::DW_TAG_subprogram && entry.raw.has_children() {
                around.push((level, 0, entry.ranges().into()));
            }
            let Some((_, outer, host)) = around.last().filter(|_| entry.is_inlined_copy()) else { continue };
            let (depth, host) = (outer + 1, host.clone());
            around.push((level, depth, host.clone()));
            // The linker moves the code that it dropped to address 0.
            let is_linked = host.first().is_some_and(|code| code.start != 0);
            let Some(original) = entry.follow(dw::DW_AT_abstract_origin).filter(|_| is_linked) else {
                continue;
            };
            let function = *originals
                .entry(original.id())
                .or_insert_with(|| self.add(&original, skeleton, library_code));
            let Some(function) = function else { continue };
            let ranges = entry.ranges();
            let offset = entry.raw.offset();
            if let Some(entry) = entry.entry() {
                self.functions[function].copies.push(CopyInFile { entry, ranges, depth, host, offset });
            }
        }
    }

    /// The number of the function that `original` describes, if it is the user's.
    fn add(
        &mut self,
        original: &Die<'_>,
        skeleton: Option<UnitRef<'_, Reader>>,
        library_code: &LibraryCode,
    ) -> Option<usize> {
        let path = original.inherited(|it| file_in(skeleton.unwrap_or(it.unit), it.file_number()?))?;
        if library_code.has_source(&path) {
            return None;
        }
        let line = original.inherited(|it| it.number(dw::DW_AT_decl_line))?.try_into().ok()?;
        let name = original.inherited(Die::linkage_name).or_else(|| original.inherited(Die::name))?;
        let key = (demangle(&name.to_string_lossy().ok()?), (path.into(), line));
        Some(*self.known.entry(key).or_insert_with_key(|(name, source)| {
            self.functions.push(InlinedFunction {
                name: name.clone(),
                source: source.clone(),
                copies: Vec::new(),
            });
            self.functions.len() - 1
        }))
    }
}
