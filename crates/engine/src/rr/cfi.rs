//! Finds a frame's caller by a file's call frame information (DWARF 5, 6.4).

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::{
    BaseAddresses, EhFrame, EhFrameOffset, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    UnwindTableRow, X86_64,
};
use object::{Object, ObjectSection, ObjectSegment};
use raconteur_core::model::{GuestAddr, Registers};
use raconteur_core::symbols::Bytes;
use raconteur_core::symbols::call_frames::{self, FrameRegisters, ReadWord, Table};
use raconteur_core::trace::StoredFile;
use rustc_hash::FxHashMap;

pub enum Caller {
    Found {
        registers: Registers,
        return_slot: GuestAddr,
    },
    /// The frame is a thread's first.
    Outermost,
}

struct UnwindRow {
    row: UnwindTableRow<usize>,
    is_signal_frame: bool,
}

/// An ELF file. Addresses are those in the file.
pub struct UnwindImage {
    pub bytes: Bytes,
    /// It is rr's own library, which enters and leaves by jumps that look like calls.
    pub is_rr_library: bool,
    /// Each segment's place in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    table: Range<usize>,
    bases: BaseAddresses,
    /// In order of address, each with its entry in the table.
    functions: Vec<(Range<u64>, usize)>,
    rules: RefCell<FxHashMap<u64, Option<Rc<UnwindRow>>>>,
}

impl UnwindImage {
    pub fn read(file: &StoredFile) -> Option<UnwindImage> {
        let bytes = Bytes::map(&file.local)?;
        let elf = object::File::parse(&*bytes).ok()?;
        let placed = |(start, len): (u64, u64)| start..start.saturating_add(len);
        let segments =
            elf.segments().map(|segment| (placed(segment.file_range()), segment.address())).collect();
        let section = elf.section_by_name(".eh_frame");
        let table = section.as_ref().and_then(ObjectSection::file_range).map_or(0..0, placed);
        let name = file.original.file_name().unwrap_or_default();
        let mut image = UnwindImage {
            bases: BaseAddresses::default().set_eh_frame(section.map_or(0, |section| section.address())),
            is_rr_library: name.as_encoded_bytes().starts_with(b"librrp"),
            bytes: bytes.clone(),
            segments,
            table: table.start as usize..table.end as usize,
            functions: Vec::new(),
            rules: RefCell::default(),
        };
        image.functions = call_frames::functions(&image.table(), &image.bases);
        Some(image)
    }

    fn table(&self) -> Table<'_> {
        EhFrame::new(self.bytes.get(self.table.clone()).unwrap_or_default(), LittleEndian)
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        Some(address.wrapping_add(offset - range.start))
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let begun = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        begun.last().filter(|(range, _)| range.contains(&address))
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(range, _)| range.clone())
    }

    fn rule(&self, address: u64) -> Option<Rc<UnwindRow>> {
        let read = || {
            let (table, offset) = (self.table(), EhFrameOffset(self.entry(address)?.1));
            let function = table.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
            let mut context = UnwindContext::new();
            let row =
                function.unwind_info_for_address(&table, &self.bases, &mut context, address).ok()?.clone();
            Some(Rc::new(UnwindRow { row, is_signal_frame: function.is_signal_trampoline() }))
        };
        self.rules.borrow_mut().entry(address).or_insert_with(read).clone()
    }

    /// Whether `address` is in the code that a signal's handler returns to.
    pub fn is_signal_frame(&self, address: u64) -> bool {
        self.rule(address).is_some_and(|rule| rule.is_signal_frame)
    }

    /// The caller of the frame at `address`. `None` if the table or the stack does not tell.
    pub fn caller(&self, address: u64, callee: &Registers, read: &mut ReadWord<'_>) -> Option<Caller> {
        let UnwindRow { row, .. } = &*self.rule(address)?;
        if matches!(row.register(X86_64::RA), None | Some(RegisterRule::Undefined)) {
            return Some(Caller::Outermost);
        }
        let (caller, return_slot) = FrameRegisters::of(callee).caller(row, &self.table(), read)?;
        Some(Caller::Found { registers: caller.completed_by(callee)?, return_slot })
    }
}
