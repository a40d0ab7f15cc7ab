//! Walks a stack by the modules' unwind tables (System V x86-64 ABI, "DWARF Definition").

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, UnwindContext, UnwindSection,
    UnwindTableRow,
};
use object::{Object, ObjectSection};

use super::Symbols;
use super::call_frames::{FrameRegisters, ReadWord, SP};
use super::module::Module;
use crate::model::{GuestAddr, Registers, Tick};

#[derive(Clone, Copy)]
struct Activation {
    registers: FrameRegisters,
    /// It stands at an instruction that is about to run, and not after a call.
    is_interrupted: bool,
}

impl Symbols {
    /// The instruction of each frame, innermost first, for as far as `read` and the tables lead.
    pub fn unwind(
        &self,
        registers: Registers,
        read: impl Fn(GuestAddr) -> Option<u64>,
        tick: Tick,
    ) -> impl Iterator<Item = GuestAddr> {
        let innermost = Activation { registers: FrameRegisters::of(&registers), is_interrupted: true };
        let caller = move |callee: &Activation| {
            let caller = match self.find(callee.pc()?, tick) {
                Some(module) => callee.caller(module, &mut &read)?,
                // A call through a bad pointer has pushed its return address, and done nothing else.
                None => {
                    Activation { registers: callee.registers.before_call(&mut &read)?, is_interrupted: false }
                }
            };
            // A signal's handler may have a stack of its own.
            let climbs = caller.is_interrupted || caller.registers.sp() > callee.registers.sp();
            (climbs && (caller.is_interrupted || self.find(caller.pc()?, tick).is_some())).then_some(caller)
        };
        std::iter::successors(Some(innermost), caller).filter_map(|activation| activation.pc())
    }

    /// How far below its frame's return address the stack pointer is at `pc`, if that is a constant.
    pub fn stack_depth(&self, pc: GuestAddr, tick: Tick) -> Option<u64> {
        with_row(self.find(pc, tick)?, pc, |row, _, _| match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if usize::from(register.0) == SP => {
                u64::try_from(offset - 8).ok()
            }
            _ => None,
        })
    }
}

/// The register, by its DWARF number, and the offset from it that give the canonical frame address at `pc`.
pub(super) fn frame_address(module: &Module, pc: GuestAddr) -> Option<(gimli::Register, i64)> {
    with_row(module, pc, |row, _, _| match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
        CfaRule::Expression(_) => None,
    })
}

impl Activation {
    /// An address inside its instruction, which is the call if it made one.
    fn pc(&self) -> Option<GuestAddr> {
        self.registers.pc()?.checked_sub((!self.is_interrupted).into()).map(GuestAddr)
    }

    fn caller(&self, module: &Module, read: &mut ReadWord<'_>) -> Option<Activation> {
        with_row(module, self.pc()?, |row, frames, is_signal_trampoline| {
            let (registers, _) = self.registers.caller(row, frames, read)?;
            Some(Activation { registers, is_interrupted: is_signal_trampoline })
        })
    }
}

/// Shows `look` the table's row for `pc`, the table, and whether the function is a signal's trampoline.
fn with_row<T>(
    module: &Module,
    pc: GuestAddr,
    look: impl FnOnce(&UnwindTableRow<usize>, &EhFrame<EndianSlice<'_, LittleEndian>>, bool) -> Option<T>,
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
    let row = function.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
    look(row, &frames, function.is_signal_trampoline())
}
