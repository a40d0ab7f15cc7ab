//! Reading and writing the shadows of an instruction's operands.

use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpKind, Register, UsedMemory};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{self, Rsp};

use super::emitter::{Emitter, op};
use crate::shadow::state;
use crate::translate::asm::low_half;
use crate::translate::decode;

pub fn is_block_move(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.is_string_instruction()
        && matches!(instruction.mnemonic(), Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq)
}

pub fn has_same_operands(instruction: &Instruction) -> bool {
    instruction.op0_register() != Register::None && instruction.op0_register() == instruction.op1_register()
}

pub fn size_of(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        OpKind::Memory => instruction.memory_size().size(),
        _ => 8,
    }
}

/// What it reads, or what it writes.
pub fn memory(e: &Emitter<'_, '_>, is_written: bool) -> Option<UsedMemory> {
    e.info.used_memory().iter().copied().find(|used| {
        let (reads, writes) = decode::reads_and_writes(used.access());
        if is_written { writes } else { reads }
    })
}

fn shadow_of_register(e: &Emitter<'_, '_>, register: Register) -> Option<MemoryOperand> {
    match gpr_of(register) {
        Some(gpr) => {
            Some(e.word(state::register(gpr) + u64::from((Register::AH..=Register::BH).contains(&register))))
        }
        None => register.is_vector_register().then(|| e.word(state::lane(register.number() as u8, 0))),
    }
}

/// `None` if it is known to be 0.
pub fn shadow_to_read(e: &mut Emitter<'_, '_>, operand: u32) -> Option<MemoryOperand> {
    let register = e.step.instruction.op_register(operand);
    match e.step.instruction.op_kind(operand) {
        OpKind::Memory => memory(e, false).map(|used| e.shadow_at(&used)),
        OpKind::Register if gpr_of(register).is_none_or(|gpr| !e.is_clean(gpr)) => {
            shadow_of_register(e, register)
        }
        _ => None,
    }
}

/// Into the register for shadows, which it gives.
pub fn load(e: &mut Emitter<'_, '_>, from: MemoryOperand, size: usize) -> Gpr {
    let b = e.b();
    e.asm.load_bytes(b, from, size);
    b
}

/// Stores the low `size` bytes of a register, or zeros.
pub fn store(e: &mut Emitter<'_, '_>, to: MemoryOperand, from: Option<Gpr>, size: usize) {
    match (size, from) {
        (8, Some(gpr)) => e.asm.store(to, gpr),
        (4, Some(gpr)) => op!(e, Mov_rm32_r32, to, low_half(gpr)),
        (2, Some(gpr)) => op!(e, Mov_rm16_r16, to, Register::AX + gpr as u32),
        (_, Some(gpr)) => op!(e, Mov_rm8_r8, to, Register::R8L + (gpr as u32 - Gpr::R8 as u32)),
        (8, None) => op!(e, Mov_rm64_imm32, to, 0),
        (4, None) => op!(e, Mov_rm32_imm32, to, 0),
        (2, None) => op!(e, Mov_rm16_imm16, to, 0),
        (_, None) => op!(e, Mov_rm8_imm8, to, 0),
    }
}

/// A write of 32 bits is one of all 64.
pub fn set_register(e: &mut Emitter<'_, '_>, register: Register, from: Option<Gpr>) {
    let (Some(gpr), Some(shadow)) = (gpr_of(register), shadow_of_register(e, register)) else { return };
    if gpr == Rsp || (from.is_none() && e.is_clean(gpr)) {
        return;
    }
    let size = if register.size() == 4 { 8 } else { register.size() };
    store(e, shadow, from, size);
    e.block.clean = e.block.clean & !(1 << gpr as u8) | u64::from(from.is_none() && size == 8) << gpr as u8;
}

pub fn clear_register(e: &mut Emitter<'_, '_>, register: Register) {
    set_register(e, register, None);
}

/// Sets the shadow of the first operand.
pub fn set_result(e: &mut Emitter<'_, '_>, from: Option<Gpr>) {
    match memory(e, true) {
        Some(used) => {
            let shadow = e.shadow_at(&used);
            store(e, shadow, from, used.memory_size().size());
        }
        None => set_register(e, e.step.instruction.op0_register(), from),
    }
}
