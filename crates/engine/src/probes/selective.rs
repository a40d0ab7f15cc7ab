//! The bytes that a masked, gathering or scattering instruction accesses.

use iced_x86::{Instruction, InstructionInfoFactory, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::{AddrRange, GuestAddr, Registers};

use crate::cpu::xsave;
use crate::translate::decode;

/// Each range, and whether it is read and whether it is written.
pub fn accesses(
    instruction: &Instruction,
    registers: &Registers,
    vectors: &[u8],
) -> Vec<(AddrRange, (bool, bool))> {
    let Some(&used) = InstructionInfoFactory::new().info(instruction).used_memory().first() else {
        return Vec::new();
    };
    let lane = |register: Register, index: usize, size: usize| {
        let mut word = [0; 8];
        word[..size].copy_from_slice(
            xsave::vector_register(vectors, register.number()).get(index * size..)?.get(..size)?,
        );
        Some(u64::from_le_bytes(word))
    };
    let value = |register: Register, index, size| match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        _ if register.is_vector_register() => lane(register, index, size),
        _ => Some(gpr_of(register).map_or(0, |register| registers[register])),
    };
    let element = used.memory_size().element_size().max(1);
    let is_active = |&index: &usize| match instruction.op_mask() {
        Register::None => {
            let mask =
                if instruction.is_vsib() { instruction.op2_register() } else { instruction.op1_register() };
            lane(mask, index, element).is_some_and(|bits| bits >> (element * 8 - 1) != 0)
        }
        _ if instruction.is_broadcast() => true,
        mask => xsave::mask_register(vectors, mask.number()) >> index & 1 != 0,
    };
    let at = |index, skip: usize, len: usize| {
        let start = GuestAddr(used.virtual_address(index, value)?) + skip as u64;
        Some((AddrRange::new(start, len as u64), decode::reads_and_writes(used.access())))
    };
    if instruction.is_vsib() {
        let data = instruction.op0_register().max(instruction.op1_register());
        let count = (used.index().size() / used.vsib_size() as usize).min(data.size() / element);
        return (0..count).filter(is_active).filter_map(|index| at(index, 0, element)).collect();
    }
    let active: Vec<usize> = (0..used.memory_size().size() / element).filter(is_active).collect();
    let runs = active.chunk_by(|before, after| before + 1 == *after);
    runs.filter_map(|run| at(0, run[0] * element, run.len() * element)).collect()
}
