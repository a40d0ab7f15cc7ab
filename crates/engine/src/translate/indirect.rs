//! Indirect branches and returns, which find their target without leaving the cache.
//!
//! The branch jumps through a table, by the low 16 bits of its target, to a chain of entries that
//! each test for one target. Every chain ends at code offset 0, which calls the supervisor.

use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{R11, Rax, Rcx, Rsp};
use raconteur_core::model::GuestAddr;

use super::asm::{Asm, absolute, at, sum};
use super::decode::InsnKind;
use super::output::{Exit, StateMap};
use super::request::{BlockRequest, Step};
use crate::layout::{CacheAddr, CacheRegion, Slot};

pub fn emit_indirect_branch(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    let source = asm.offset();
    asm.borrow(Rcx);
    load_target(asm, step);
    asm.store(asm.slot(Slot::TARGET), Rcx);
    asm.store_offset(asm.slot(Slot::SOURCE), source);
    let push = (step.kind == InsnKind::IndirectCall).then(|| asm.push_constant());
    if step.kind == InsnKind::Return {
        asm.lea(Rsp, at(Rsp, step.instruction.stack_pointer_increment().into()));
    }
    asm.commit(None);
    if request.exactly.is_some() {
        asm.exit(Exit::IndirectMiss);
    } else {
        asm.borrow(Rax);
        emit_table_jump(asm);
    }
    if let Some(push) = push {
        asm.place_constant(push, step.next().0);
    }
}

/// Between blocks: goes on to `target` as an indirect branch would.
pub fn emit_lookup(asm: &mut Asm<'_>, target: GuestAddr) {
    asm.borrow(Rcx);
    asm.set_address(Rcx, target.0);
    asm.store(asm.slot(Slot::TARGET), Rcx);
    asm.borrow(Rax);
    asm.state = StateMap::looking_up();
    emit_table_jump(asm);
}

/// The target is in its slot and in rcx, and rax is borrowed too.
pub fn emit_table_jump(asm: &mut Asm<'_>) {
    asm.emit(Instruction::with2(Code::Movzx_r32_rm16, Register::ECX, Register::CX));
    asm.lea(Rax, absolute(asm.out.region.table));
    asm.emit(Instruction::with2(Code::Mov_r32_rm32, Register::ECX, sum(Rax, Rcx, 4, 0)));
    asm.lea(Rax, sum(Rax, Rcx, 1, CacheRegion::TABLE_LEN as i64));
    asm.emit(Instruction::with1(Code::Jmp_rm64, Register::RAX));
}

/// Loads where a branch goes into rcx, which is borrowed but still holds the program's value.
pub fn load_target(asm: &mut Asm<'_>, step: &Step<'_>) {
    let instruction = &step.instruction;
    let operands = [instruction.op0_register(), instruction.memory_base(), instruction.memory_index()];
    if operands.into_iter().any(|register| gpr_of(register) == Some(R11)) {
        asm.r11_for_program();
    }
    match step.kind {
        InsnKind::Return => asm.load(Rcx, at(Rsp, 0)),
        InsnKind::Call | InsnKind::Jump | InsnKind::Branch => asm.set_address(Rcx, step.target().0),
        _ if instruction.op0_kind() == OpKind::Register => {
            asm.emit(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, instruction.op0_register()));
        }
        _ => {
            let operand = memory_operand(asm, instruction);
            asm.load(Rcx, operand);
        }
    }
    asm.r11_for_ticks();
}

/// The instruction's memory operand, made to work from the cache. It may use up rcx.
pub fn memory_operand(asm: &mut Asm<'_>, instruction: &Instruction) -> MemoryOperand {
    let segment_prefix = instruction.segment_prefix();
    if instruction.is_ip_rel_memory_operand() {
        asm.set_address(Rcx, instruction.ip_rel_memory_address());
        return MemoryOperand { segment_prefix, ..at(Rcx, 0) };
    }
    MemoryOperand::new(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64() as i64,
        instruction.memory_displ_size(),
        false,
        segment_prefix,
    )
}

/// Emits the entry that accepts branches to `target`, and passes others on to `otherwise`. Gives the offset at which
/// the jump to that ends.
pub fn emit_indirect_entry(asm: &mut Asm<'_>, target: GuestAddr, otherwise: CacheAddr) -> u32 {
    asm.state = StateMap::looking_up();
    asm.load(Rcx, asm.slot(Slot::TARGET));
    asm.subtract_address_from_rcx(target);
    asm.skip_jump_if_rcx_zero();
    asm.jump(None, otherwise);
    let jump_end = asm.offset();
    asm.give_back(Rcx);
    asm.give_back(Rax);
    asm.link(None, target);
    jump_end
}
