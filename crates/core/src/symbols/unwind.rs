//! Where a function's frame lies, by its module's unwind table (System V x86-64 ABI, "DWARF Definition").

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::{Object, ObjectSection};

use super::Symbols;
use super::call_frames::SP;
use super::module::Module;
use crate::model::{GuestAddr, Tick};

impl Symbols {
    /// How far below its frame's return address the stack pointer is at `pc`, if that is a constant.
    pub fn stack_depth(&self, pc: GuestAddr, tick: Tick) -> Option<u64> {
        with_row(self.find(pc, tick)?, pc, |row| match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if usize::from(register.0) == SP => {
                u64::try_from(offset - 8).ok()
            }
            _ => None,
        })
    }
}

/// The register, by its DWARF number, and the offset from it that give the canonical frame address at `pc`.
pub(super) fn frame_address(module: &Module, pc: GuestAddr) -> Option<(gimli::Register, i64)> {
    with_row(module, pc, |row| match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
        CfaRule::Expression(_) => None,
    })
}

/// Shows `look` the table's row for `pc`.
fn with_row<T>(
    module: &Module,
    pc: GuestAddr,
    look: impl FnOnce(&UnwindTableRow<usize>) -> Option<T>,
) -> Option<T> {
    let (elf, address) = (module.image.elf()?, module.to_file(pc));
    let section = elf.section_by_name(".eh_frame")?;
    let frames = EhFrame::new(section.data().ok()?, LittleEndian);
    let mut bases = BaseAddresses::default().set_eh_frame(section.address());
    let index = elf.section_by_name(".eh_frame_hdr").and_then(|index| {
        bases = bases.clone().set_eh_frame_hdr(index.address());
        EhFrameHdr::new(index.data().ok()?, LittleEndian).parse(&bases, 8).ok()
    });
    let function = match index.as_ref().and_then(|index| index.table()) {
        Some(table) => table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset),
        None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    let (function, mut context) = (function.ok()?, UnwindContext::new());
    look(function.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?)
}
