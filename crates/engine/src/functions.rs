//! Where functions start, so that a tail call can be told from a jump inside a function.
//!
//! It reads the unwind tables, which stripped programs have too.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, EhFrame, LittleEndian};
use object::{Object, ObjectSection, ObjectSegment};
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::symbols::{Bytes, call_frames};
use raconteur_core::trace::{AddressMap, Backing, FileId, Trace};
use rustc_hash::FxHashMap;

/// The functions of a trace's files, each file read when first asked about.
#[derive(Clone, Debug)]
pub struct FunctionMap {
    trace: Trace,
    files: RefCell<FxHashMap<FileId, Arc<FileFunctions>>>,
}

/// One file's functions, by file offset.
#[derive(Debug, Default)]
struct FileFunctions {
    starts: Vec<u64>,
    linkage_tables: Vec<Range<u64>>,
}

impl FunctionMap {
    pub fn new(trace: Trace) -> FunctionMap {
        FunctionMap { trace, files: RefCell::default() }
    }

    /// Whether a jump from `pc` to `target` enters another function, or a stub that leads to one.
    pub fn is_tail_jump(&self, map: &AddressMap, pc: GuestAddr, target: GuestAddr) -> bool {
        let Some((functions, offset)) = self.locate(map, target) else { return false };
        match functions.starts.binary_search(&offset) {
            _ if functions.is_stub(offset) => true,
            Ok(index) => {
                let len = functions.starts.get(index + 1).map_or(0, |next| next - offset);
                !(target..target + len).contains(&pc)
            }
            Err(_) => false,
        }
    }

    /// From the start of the function that holds `pc` to the start of the next. A stub is in none.
    pub fn around(&self, map: &AddressMap, pc: GuestAddr) -> Option<AddrRange> {
        let (functions, offset) =
            self.locate(map, pc).filter(|(functions, offset)| !functions.is_stub(*offset))?;
        let starts = &functions.starts;
        let (before, after) = starts.split_at(starts.partition_point(|&start| start <= offset));
        let (start, end) = (before.last()?, after.first()?);
        Some(AddrRange::new(GuestAddr(pc.0.checked_sub(offset - start)?), end - start))
    }

    /// Whether `addr` is in a procedure linkage table.
    pub fn is_stub(&self, map: &AddressMap, addr: GuestAddr) -> bool {
        self.locate(map, addr).is_some_and(|(functions, offset)| functions.is_stub(offset))
    }

    fn locate(&self, map: &AddressMap, addr: GuestAddr) -> Option<(Arc<FileFunctions>, u64)> {
        let mapping = map.find(addr)?;
        let Backing::File { file, offset } = mapping.backing else { return None };
        let read = || FileFunctions::read(&Bytes::map(&self.trace.file(file).ok()?.local)?);
        let functions =
            self.files.borrow_mut().entry(file).or_insert_with(|| read().unwrap_or_default().into()).clone();
        Some((functions, offset.wrapping_add(addr.offset_from(mapping.range.start))))
    }
}

impl FileFunctions {
    fn read(bytes: &[u8]) -> Option<FileFunctions> {
        let elf = object::File::parse(bytes).ok()?;
        let is_linkage_table = |name: &str| name.starts_with(".plt") || name == ".iplt";
        let linkage_tables = (elf.sections())
            .filter(|section| section.name().is_ok_and(is_linkage_table))
            .filter_map(|section| section.file_range())
            .map(|(start, len)| start..start.saturating_add(len))
            .collect();
        let segments: Vec<_> =
            elf.segments().map(|segment| (segment.address(), segment.file_range())).collect();
        let to_offset = |addr: u64| {
            segments.iter().find_map(|&(base, (offset, len))| {
                addr.checked_sub(base).filter(|&into| into < len)?.checked_add(offset)
            })
        };
        let mut starts: Vec<u64> =
            unwind_starts(&elf).unwrap_or_default().into_iter().filter_map(to_offset).collect();
        starts.sort_unstable();
        Some(FileFunctions { starts, linkage_tables })
    }

    fn is_stub(&self, offset: u64) -> bool {
        self.linkage_tables.iter().any(|table| table.contains(&offset))
    }
}

fn unwind_starts(elf: &object::File<'_>) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".eh_frame")?;
    let table = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    Some(call_frames::functions(&table, &bases).into_iter().map(|(range, _)| range.start).collect())
}
