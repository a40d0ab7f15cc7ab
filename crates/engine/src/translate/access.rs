//! Where an instruction accesses memory, for the probes that report it.

use iced_x86::{CodeSize, Instruction, InstructionInfo, MemoryOperand, Mnemonic, Register, UsedMemory};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{R11, Rax, Rcx, Rdi, Rsi};

use super::asm::{Asm, sum};
use super::decode::{self, InsnKind};
use super::log::{log, with_scratch};
use super::output::SiteKind;
use super::request::Step;
use crate::cpu::xsave;
use crate::layout::Slot;

pub fn access_site(step: &Step<'_>, used: &UsedMemory) -> Option<SiteKind> {
    let (reads, writes) = decode::reads_and_writes(used.access());
    let size = access_size(&step.instruction, used);
    (size > 0 && !used.index().is_gpr8()).then_some(SiteKind::Access { size: size as u16, reads, writes })
}

/// The bytes that one access covers. Of a string instruction, one element.
pub fn access_size(instruction: &Instruction, used: &UsedMemory) -> usize {
    match used.memory_size().size() {
        0 if instruction.is_string_instruction() => instruction.memory_size().size(),
        0 if decode::classify(instruction) == InsnKind::VectorStateTransfer => {
            xsave::size(xsave::V3_COMPONENTS) as usize
        }
        size => size,
    }
}

/// Whether a vector or a mask decides which bytes it accesses.
pub fn is_selective(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.op_mask() != Register::None
        || instruction.is_vsib()
        || matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
}

pub fn emit_repeat_probe(asm: &mut Asm<'_>, step: &Step<'_>, info: &InstructionInfo) {
    let any = |pick: fn((bool, bool)) -> bool| {
        info.used_memory().iter().any(|used| pick(decode::reads_and_writes(used.access())))
    };
    let element = step.instruction.memory_size().size() as u8;
    let kind = SiteKind::Repeat { element, reads: any(|both| both.0), writes: any(|both| both.1) };
    with_scratch(asm, |asm| {
        // Only `pushf` could read the direction flag, and that would need a stack.
        asm.borrow(Rsi);
        asm.lea(Rsi, asm.slot(Slot::saved(Rax)));
        asm.emit(Instruction::with_lodsb(64, Register::None, iced_x86::RepPrefixKind::None));
        asm.copy(Rcx, Rsi);
        asm.give_back(Rsi);
        log(asm, step, kind, &[Rsi, Rdi, Rcx]);
    });
}

/// Computes an access's address into rcx. Both rax and rcx still hold the program's values.
pub fn load_address(asm: &mut Asm<'_>, used: &UsedMemory) {
    if used.base() == Register::None && used.index() == Register::None {
        asm.set(Rcx, used.displacement());
    } else {
        if [used.base(), used.index()].into_iter().any(|register| gpr_of(register) == Some(R11)) {
            asm.r11_for_program();
        }
        let displacement = i64::from(used.displacement() as i32);
        let width = if used.address_size() == CodeSize::Code32 { 4 } else { 8 };
        let (base, index, scale) = (used.base(), used.index(), used.scale());
        let address =
            MemoryOperand::with_base_index_scale_displ_size(base, index, scale, displacement, width);
        asm.lea(Rcx, address);
        asm.r11_for_ticks();
    }
    let base = match used.segment() {
        Register::FS => Slot::FS_BASE,
        Register::GS => Slot::GS_BASE,
        _ => return,
    };
    asm.load(Rax, asm.slot(base));
    asm.lea(Rcx, sum(Rcx, Rax, 1, 0));
}
