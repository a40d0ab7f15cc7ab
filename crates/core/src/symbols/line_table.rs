//! The whole line table of one ELF file, for stepping and breakpoints.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::built_sources::BuiltSource;
use super::bytes::Reader;
use super::dwarf::DebugInfo;
use super::library_code::LibraryCode;
use super::paths::file_in;
use crate::model::{AddrRange, GuestAddr};

/// Instructions that the compiler attributes to one line. With inlining, it is the innermost line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineSpan {
    /// Empty for a statement that has no instructions of its own, as is common at -O2.
    pub range: AddrRange,
    pub path: Arc<Path>,
    /// 0 for instructions that belong to no one line.
    pub line: u32,
    /// 0 if the compiler does not say.
    pub column: u16,
    /// The first instruction is a good place to stop for this line.
    pub is_statement: bool,
    /// The first instruction is the first after its function's prologue. gcc does not say.
    pub ends_prologue: bool,
    pub is_user: bool,
}

#[derive(Default)]
pub struct LineTable {
    /// By address, and at one address in the compiler's order.
    rows: Vec<LineRow>,
    files: Vec<LineFile>,
}

struct LineFile {
    /// As frames name it: bytes that are not UTF-8 are replaced.
    path: Arc<Path>,
    source: BuiltSource,
}

#[derive(Clone, Copy)]
struct LineRow {
    start: u64,
    length: u32,
    file: u32,
    line: u32,
    column: u16,
    is_statement: bool,
    ends_prologue: bool,
}

impl LineRow {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.length.into())
    }
}

impl LineTable {
    pub fn read(debug_info: &DebugInfo, library_code: &LibraryCode) -> LineTable {
        let mut table = LineTable::default();
        let mut indices: FxHashMap<PathBuf, u32> = FxHashMap::default();
        for unit in debug_info.units() {
            let files = &mut table.files;
            let mut intern = |path: PathBuf, checksum: Option<[u8; 16]>| {
                let index = *indices.entry(path.clone()).or_insert_with(|| {
                    let shown = Path::new(&*path.to_string_lossy()).into();
                    let is_user = !library_code.has_source(&path);
                    let source = BuiltSource { path, is_user, checksums: Vec::new() };
                    files.push(LineFile { path: shown, source });
                    files.len() as u32 - 1
                });
                let known = &mut files[index as usize].source.checksums;
                known.extend(checksum.filter(|checksum| !known.contains(checksum)));
                index
            };
            read_unit(unit.unit_ref(&debug_info.sections), &mut intern, &mut table.rows);
        }
        table.rows.sort_by_key(|row| row.start);
        table
    }

    pub fn user_files(&self) -> Vec<Arc<Path>> {
        self.files.iter().filter(|file| file.source.is_user).map(|file| file.path.clone()).collect()
    }

    pub fn sources(&self) -> impl Iterator<Item = &BuiltSource> {
        self.files.iter().map(|file| &file.source)
    }

    pub fn at(&self, address: u64, bias: u64) -> Option<LineSpan> {
        let below = &self.rows[..self.rows.partition_point(|row| row.start <= address)];
        let start = below.last()?.start;
        let here = || below.iter().rev().take_while(|row| row.start == start);
        let row = here().find(|row| address < row.end())?;
        // gcc marks a statement with an empty row, and follows it with one that is not marked.
        let is_statement =
            here().any(|other| other.is_statement && (other.file, other.line) == (row.file, row.line));
        Some(LineSpan { is_statement, ..self.span(row, bias) })
    }

    pub fn within(&self, range: Range<u64>, bias: u64) -> Vec<LineSpan> {
        let first = self.rows.partition_point(|row| row.start < range.start).saturating_sub(1);
        let rows = self.rows[first..].iter().take_while(|row| row.start < range.end);
        let overlapping = rows.filter(|row| row.start >= range.start || row.end() > range.start);
        overlapping.map(|row| self.span(row, bias)).collect()
    }

    fn span(&self, row: &LineRow, bias: u64) -> LineSpan {
        let file = &self.files[row.file as usize];
        LineSpan {
            range: AddrRange::new(GuestAddr(row.start) + bias, row.length.into()),
            path: file.path.clone(),
            line: row.line,
            column: row.column,
            is_statement: row.is_statement,
            ends_prologue: row.ends_prologue,
            is_user: file.source.is_user,
        }
    }
}

fn read_unit(
    unit: gimli::UnitRef<'_, Reader>,
    intern: &mut dyn FnMut(PathBuf, Option<[u8; 16]>) -> u32,
    table: &mut Vec<LineRow>,
) {
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return };
    let mut files: FxHashMap<u64, u32> = FxHashMap::default();
    let mut sequence: Vec<LineRow> = Vec::new();
    while let Ok(Some((header, row))) = rows.next_row() {
        if let Some(previous) = sequence.last_mut() {
            previous.length = row.address().saturating_sub(previous.start) as u32;
        }
        if row.end_sequence() {
            // The linker moves the lines of functions that it dropped to address 0.
            if sequence.first().is_some_and(|first| first.start != 0) {
                table.append(&mut sequence);
            }
            sequence.clear();
            continue;
        }
        let Some(entry) = row.file(header) else { continue };
        let file = *files.entry(row.file_index()).or_insert_with(|| {
            let checksum = Some(*entry.md5()).filter(|checksum| *checksum != [0; 16]);
            intern(file_in(unit, row.file_index()).unwrap_or_default(), checksum)
        });
        sequence.push(LineRow {
            start: row.address(),
            length: 0,
            file,
            line: row.line().map_or(0, |line| line.get() as u32),
            column: match row.column() {
                gimli::ColumnType::Column(column) => column.get().try_into().unwrap_or(u16::MAX),
                gimli::ColumnType::LeftEdge => 0,
            },
            is_statement: row.is_stmt(),
            ends_prologue: row.prologue_end(),
        });
    }
}
