//! Where functions start, so that a tail call can be told from a jump inside a function.
//!
//! It reads the unwind tables, which stripped programs have too.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CfaRule, EhFrame, LittleEndian, UnwindContext, UnwindSection, X86_64};
use object::{Object, ObjectSection, ObjectSegment};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr};
use raconteur_core::symbols::Bytes;
use raconteur_core::symbols::call_frames::{self, Table};
use raconteur_core::trace::{AddressMap, FileId, Trace};
use rustc_hash::FxHashMap;

/// The functions of a trace's files, each file read when first asked about.
#[derive(Clone, Debug)]
pub struct FunctionMap {
    pub trace: Trace,
    files: RefCell<FxHashMap<FileId, Option<Arc<ElfCode>>>>,
}

/// The code of one ELF file.
#[derive(Debug)]
pub struct ElfCode {
    pub bytes: Bytes,
    /// Each segment's offsets in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// The offsets of `.eh_frame`.
    table: Range<usize>,
    pub bases: BaseAddresses,
    /// In order: the addresses of each function, and its entry in the table.
    functions: Vec<(Range<u64>, usize)>,
    /// By offset, as are the PLTs.
    starts: Vec<u64>,
    linkage_tables: Vec<Range<u64>>,
}

impl FunctionMap {
    pub fn new(trace: Trace) -> FunctionMap {
        FunctionMap { trace, files: RefCell::default() }
    }

    /// Whether a jump from `pc` to `target` enters another function, or a stub that leads to one.
    pub fn is_tail_jump(&self, map: &AddressMap, pc: GuestAddr, target: GuestAddr) -> bool {
        let Some((elf, offset)) = self.locate(map, target) else { return false };
        match elf.starts.binary_search(&offset) {
            _ if elf.is_stub(offset) => true,
            Ok(index) => {
                let len = elf.starts.get(index + 1).map_or(0, |next| next - offset);
                !(target..target + len).contains(&pc)
            }
            Err(_) => false,
        }
    }

    /// From the start of the function that holds `pc` to the start of the next. A stub is in none.
    pub fn around(&self, map: &AddressMap, pc: GuestAddr) -> Option<AddrRange> {
        let (elf, offset) = self.locate(map, pc).filter(|(elf, offset)| !elf.is_stub(*offset))?;
        let (before, after) = elf.starts.split_at(elf.starts.partition_point(|&start| start <= offset));
        let (start, end) = (before.last()?, after.first()?);
        Some(AddrRange::new(GuestAddr(pc.0.checked_sub(offset - start)?), end - start))
    }

    /// The register from which the return address is found at `pc`, and its distance.
    pub fn return_slot(&self, map: &AddressMap, pc: GuestAddr) -> Option<(Gpr, i64)> {
        let (elf, offset) = self.locate(map, pc)?;
        let (address, table, mut context) =
            (elf.address_of(offset)?, elf.unwind_table(), UnwindContext::new());
        let function =
            table.fde_from_offset(&elf.bases, elf.function(address)?.1.into(), EhFrame::cie_from_offset);
        match *function.ok()?.unwind_info_for_address(&table, &elf.bases, &mut context, address).ok()?.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => Some((Gpr::Rsp, offset - 8)),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => Some((Gpr::Rbp, offset - 8)),
            _ => None,
        }
    }

    /// Whether `addr` is in a procedure linkage table.
    pub fn is_stub(&self, map: &AddressMap, addr: GuestAddr) -> bool {
        self.locate(map, addr).is_some_and(|(elf, offset)| elf.is_stub(offset))
    }

    /// The file that is mapped at `addr`, and the offset there.
    pub fn locate(&self, map: &AddressMap, addr: GuestAddr) -> Option<(Arc<ElfCode>, u64)> {
        let (file, offset) = map.file_at(addr)?;
        let read = || ElfCode::read(Bytes::map(&self.trace.file(file).ok()?.local)?).map(Arc::new);
        Some((self.files.borrow_mut().entry(file).or_insert_with(read).clone()?, offset))
    }
}

impl ElfCode {
    fn read(bytes: Bytes) -> Option<ElfCode> {
        let elf = object::File::parse(&*bytes).ok()?;
        let placed = |(start, len): (u64, u64)| start..start.saturating_add(len);
        let is_linkage_table = |name: &str| name.starts_with(".plt") || name == ".iplt";
        let linkage_tables = elf.sections().filter(|section| section.name().is_ok_and(is_linkage_table));
        let linkage_tables = linkage_tables.filter_map(|section| section.file_range()).map(placed).collect();
        let segments: Vec<_> = elf.segments().map(|it| (placed(it.file_range()), it.address())).collect();

        let section = elf.section_by_name(".eh_frame");
        let table = section.as_ref().and_then(ObjectSection::file_range).map_or(0..0, placed);
        let table = table.start as usize..table.end as usize;
        let bases = BaseAddresses::default().set_eh_frame(section.map_or(0, |section| section.address()));
        let functions = call_frames::functions(&table_in(&bytes, &table), &bases);
        let to_offset = |address: u64| {
            segments.iter().find_map(|(offsets, base)| {
                offsets.start.checked_add(address.checked_sub(*base)?).filter(|at| offsets.contains(at))
            })
        };
        let mut starts: Vec<u64> = functions.iter().filter_map(|(range, _)| to_offset(range.start)).collect();
        starts.sort_unstable();
        Some(ElfCode { bytes, segments, table, bases, functions, starts, linkage_tables })
    }

    pub fn unwind_table(&self) -> Table<'_> {
        table_in(&self.bytes, &self.table)
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        Some(address.wrapping_add(offset - offsets.start))
    }

    /// The addresses of the function around `address`, and its entry in the unwind table.
    pub fn function(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let begun = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        begun.last().filter(|(range, _)| range.contains(&address))
    }

    fn is_stub(&self, offset: u64) -> bool {
        self.linkage_tables.iter().any(|table| table.contains(&offset))
    }
}

fn table_in<'a>(bytes: &'a [u8], offsets: &Range<usize>) -> Table<'a> {
    EhFrame::new(bytes.get(offsets.clone()).unwrap_or_default(), LittleEndian)
}
