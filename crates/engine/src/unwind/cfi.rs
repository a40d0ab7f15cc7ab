//! Finds a frame's caller by a file's call frame information (DWARF 5, 6.4).

use std::sync::Arc;

use gimli::{EhFrame, EhFrameOffset, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, X86_64};
use raconteur_core::model::{GuestAddr, Registers};
use raconteur_core::symbols::call_frames::{FrameRegisters, ReadWord};

use crate::functions::ElfCode;

pub enum Caller {
    Found {
        registers: Registers,
        return_slot: GuestAddr,
    },
    /// The frame is a thread's first.
    Outermost,
}

/// How to unwind from one address.
pub struct UnwindRow {
    elf: Arc<ElfCode>,
    row: UnwindTableRow<usize>,
    /// The address is in the code that a signal's handler returns to.
    pub is_signal_frame: bool,
}

impl UnwindRow {
    /// `address` is the one in the file.
    pub fn read(elf: Arc<ElfCode>, address: u64) -> Option<UnwindRow> {
        let (table, offset) = (elf.unwind_table(), EhFrameOffset(elf.function(address)?.1));
        let function = table.fde_from_offset(&elf.bases, offset, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&table, &elf.bases, &mut context, address).ok()?.clone();
        Some(UnwindRow { row, is_signal_frame: function.is_signal_trampoline(), elf })
    }

    /// `None` if the table or the stack does not tell.
    pub fn caller(&self, callee: &Registers, read: &mut ReadWord<'_>) -> Option<Caller> {
        if matches!(self.row.register(X86_64::RA), None | Some(RegisterRule::Undefined)) {
            return Some(Caller::Outermost);
        }
        let (caller, return_slot) =
            FrameRegisters::of(callee).caller(&self.row, &self.elf.unwind_table(), read)?;
        Some(Caller::Found { registers: caller.completed_by(callee)?, return_slot })
    }
}
