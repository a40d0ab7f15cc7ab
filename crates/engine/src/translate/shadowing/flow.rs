//! Moves shadows as an instruction moves values.
//!
//! A copy copies its shadow byte for byte, and a sum has the XOR of its operands'. Whatever is not listed here makes
//! a plain number that is set. So the rules would rather miss a mistake than invent one: `or` may be filling in a
//! bit-field, and a vector comparison may be reading past the end of a string.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Mnemonic, OpKind, Register};
use raconteur_core::arch::{VECTOR_REGISTERS, gpr_of, may_be_fixed_address};
use raconteur_core::model::Gpr::{self, Rax, Rcx, Rdi, Rsi};
use raconteur_core::model::GuestAddr;

use super::checks::flags_of_access;
use super::emitter::{Emitter, RoutineCall, op};
use super::frames;
use super::operands::{
    clear_register, has_same_operands, is_block_move, load, memory, set_register, set_result, shadow_to_read,
    size_of, store,
};
use super::vectors::{clear_lanes, copy_lanes};
use crate::shadow::routines::Routine;
use crate::shadow::state;
use crate::translate::access::{access_size, is_selective};
use crate::translate::asm::{at, full, low_half};
use crate::translate::decode::{self, InsnKind};

/// Masks for a shadow. The first keeps a tag but sets the low byte, and the second leaves a mixed number.
const SET_LOW_BYTE: i32 = !0x80;
const MIX: i32 = 0x7f7f_7f7f;
const LOW_BYTE_IF_UNSET: i32 = 0x80;
/// Pointers carry flags in so many values of their low bits.
const LOW_BITS: u64 = 8;
/// `memcpy` and its kin round their pointers to so many bytes at most.
const WIDEST_ALIGNMENT: u64 = 128;

pub fn emit(e: &mut Emitter<'_, '_>) {
    if matches!(e.step.kind, InsnKind::Plain | InsnKind::VectorStateTransfer) {
        if scalar(e).or_else(|| copy_lanes(e)).is_none() {
            clear_outputs(e);
        }
        let is_frame_pointer = |register| gpr_of(register) == Some(Gpr::Rbp);
        let mut used = e.info.used_registers().iter();
        if used.any(|used| is_frame_pointer(used.register()) && decode::reads_and_writes(used.access()).1) {
            e.block.has_frame_pointer = None;
        }
    }
}

/// The same, but a copy of the frame's address, or of a global's, is a taking of it.
fn source(e: &mut Emitter<'_, '_>, operand: u32) -> Option<MemoryOperand> {
    let instruction = &e.step.instruction;
    let register = instruction.op_register(operand);
    match instruction.op_kind(operand) {
        OpKind::Register
            if register.is_gpr64() && gpr_of(register).is_some_and(|gpr| frames::is_frame(e, gpr)) =>
        {
            frames::take_local(e, false)
        }
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            let constant = Some(instruction.immediate(operand)).filter(|&it| may_be_fixed_address(it))?;
            frames::take_global(e, GuestAddr(constant), false)
        }
        _ => shadow_to_read(e, operand),
    }
}

fn copy(e: &mut Emitter<'_, '_>, operand: u32) {
    let from = source(e, operand).map(|shadow| load(e, shadow, size_of(&e.step.instruction, operand)));
    set_result(e, from);
}

/// Lets `change` work on the first operand's shadow, unless that is 0.
fn update(e: &mut Emitter<'_, '_>, change: impl FnOnce(&mut Emitter<'_, '_>, Gpr)) {
    if let Some(shadow) = shadow_to_read(e, 0) {
        e.use_flags();
        let b = load(e, shadow, size_of(&e.step.instruction, 0));
        change(e, b);
        set_result(e, Some(b));
    }
}

fn mask(e: &mut Emitter<'_, '_>, bits: i32) {
    update(e, |e, b| op!(e, And_rm64_imm32, full(b), bits));
}

/// Keeps a tag, or what is left of one, and sets every byte.
fn set_all_bytes(e: &mut Emitter<'_, '_>, b: Gpr) {
    op!(e, And_r64_rm64, full(b), e.word(state::TAG_BITS));
}

fn scalar(e: &mut Emitter<'_, '_>) -> Option<()> {
    use Mnemonic::*;
    let instruction = &e.step.instruction;
    let is_ordinary = |operand| {
        instruction.op_kind(operand) != OpKind::Register || instruction.op_register(operand).is_gpr()
    };
    (0..instruction.op_count()).all(is_ordinary).then_some(())?;
    let (first, size) = (instruction.op0_register(), size_of(instruction, 0));
    let constant = (instruction.op_count() == 2)
        .then(|| instruction.try_immediate(1).ok())
        .flatten()
        .map(|it| it as i64);
    match (instruction.mnemonic(), constant) {
        _ if is_block_move(instruction) => move_block(e),
        (Mov | Lea | Add | Sub | And, _) if first == Register::RSP => {}
        (Mov | Lea, None) if reads_stack_pointer(instruction) && frames::sets_frame_pointer(e) => {
            clear_register(e, first)
        }
        (Mov | Movzx | Movsx | Movsxd | Movnti, _) => copy(e, 1),
        (Push, _) if first == Register::RBP => {
            let from = shadow_to_read(e, 0).map(|shadow| load(e, shadow, 8));
            set_result(e, from);
        }
        (Push, _) => copy(e, 0),
        (Pop | Leave, _) if memory(e, true).is_none() => {
            let shadow = e.shadow_at(&memory(e, false)?);
            let b = load(e, shadow, 8);
            set_register(e, if instruction.mnemonic() == Leave { Register::RBP } else { first }, Some(b));
        }
        (Cdqe, _) => {
            let from = (!e.is_clean(Rax)).then(|| load(e, e.shadow_of(Some(Rax)), 4));
            set_register(e, Register::RAX, from);
        }
        (Xchg, _) if size == 8 => {
            let shadow = shadow_to_read(e, 0).unwrap_or(e.word(state::ZERO));
            let b = load(e, shadow, 8);
            e.asm.store(e.word(state::FIRST), b);
            let from = shadow_to_read(e, 1).map(|shadow| load(e, shadow, 8));
            set_result(e, from);
            e.asm.load(b, e.word(state::FIRST));
            set_register(e, instruction.op1_register(), Some(b));
        }
        (Lea, _) => address(e),
        (Xor | Sub, _) if has_same_operands(instruction) => clear_register(e, first),
        (Add | Sub, _) => sum(e),
        (Inc | Dec, _) => narrow(e),
        (Not | Neg, _) | (Xor, Some(_)) => mask(e, LOW_BYTE_IF_UNSET),
        (And, Some(bits)) if size == 8 && bits < 0 => round(e, bits.unsigned_abs()),
        (And, Some(bits)) if bits as u8 == u8::MAX => mask(e, LOW_BYTE_IF_UNSET),
        (Or, Some(bits @ 0..4096)) if size == 8 => round(e, bits as u64 + 1),
        // The distance between two pointers is divided by an element's size, and multiplied again.
        (Shl | Sal | Sar, Some(0..8)) => narrow(e),
        (Shr, Some(0..8)) => mask(e, LOW_BYTE_IF_UNSET),
        (Imul, _) if instruction.op_count() == 3 => copy(e, 1),
        (Imul, _) if instruction.op_count() == 2 && size == 8 => {
            sum(e);
            update(e, set_all_bytes);
        }
        (Idiv, _) if size == 8 => {
            e.use_flags();
            let b = load(e, e.shadow_of(Some(Rax)), 8);
            set_all_bytes(e, b);
            set_register(e, Register::RAX, Some(b));
            clear_register(e, Register::RDX);
        }
        _ if instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2 => select(e),
        _ => return None,
    }
    Some(())
}

/// A pointer that is rounded far may lead to another object, such as the header of its page.
fn round(e: &mut Emitter<'_, '_>, alignment: u64) {
    let keeps_tag = alignment <= LOW_BITS || (alignment <= WIDEST_ALIGNMENT && !e.is_user());
    mask(e, if keeps_tag { SET_LOW_BYTE } else { MIX });
}

fn reads_stack_pointer(instruction: &Instruction) -> bool {
    instruction.op1_register() == Register::RSP
        || (instruction.mnemonic() == Mnemonic::Lea && instruction.memory_base() == Register::RSP)
}

/// The shadow stays, but a result of 32 bits has only half of it.
fn narrow(e: &mut Emitter<'_, '_>) {
    if let Some(shadow) = e.step.instruction.op0_register().is_gpr32().then(|| shadow_to_read(e, 0)).flatten()
    {
        let b = load(e, shadow, 4);
        set_result(e, Some(b));
    }
}

fn sum(e: &mut Emitter<'_, '_>) {
    let instruction = &e.step.instruction;
    let Some(second) = source(e, 1) else { return narrow(e) };
    e.use_flags();
    let size = size_of(instruction, 0);
    let b = load(e, second, size);
    let first = shadow_to_read(e, 0).unwrap_or(e.word(state::ZERO));
    if instruction.mnemonic() == Mnemonic::Sub && size == 8 && instruction.op0_kind() == OpKind::Register {
        // A number less a pointer is no pointer.
        let a = e.a();
        op!(e, Mov_r32_rm32, low_half(a), low_half(b));
        op!(e, Cmp_rm64_imm8, first, 0);
        op!(e, Cmove_r64_rm64, full(b), full(a));
    }
    match size {
        8 => op!(e, Xor_r64_rm64, full(b), first),
        _ => op!(e, Xor_r32_rm32, low_half(b), first),
    }
    set_result(e, Some(b));
}

fn address(e: &mut Emitter<'_, '_>) {
    let instruction = &e.step.instruction;
    let [base, index] = [instruction.memory_base(), instruction.memory_index()].map(gpr_of);
    let displacement = instruction.memory_displacement64();
    let taken = match base {
        Some(base) if frames::is_frame(e, base) => frames::take_local(e, false),
        _ if instruction.is_ip_rel_memory_operand() || may_be_fixed_address(displacement) => {
            frames::take_global(e, GuestAddr(displacement), false)
        }
        _ => None,
    };
    let registers =
        [base, index.filter(|_| index != base)].into_iter().flatten().filter(|&gpr| !e.is_clean(gpr));
    let parts: Vec<_> = taken.into_iter().chain(registers.map(|gpr| e.shadow_of(Some(gpr)))).collect();
    let size = if taken.is_some() { 8 } else { size_of(instruction, 0).max(4) };
    let from = parts.split_first().map(|(first, rest)| {
        let b = load(e, *first, size);
        for &part in rest {
            e.use_flags();
            match size {
                8 => op!(e, Xor_r64_rm64, full(b), part),
                _ => op!(e, Xor_r32_rm32, low_half(b), part),
            }
        }
        b
    });
    set_result(e, from);
}

/// A conditional move of the shadows, on the program's own flags.
fn select(e: &mut Emitter<'_, '_>) {
    let instruction = &e.step.instruction;
    let [kept, moved] = [0, 1].map(|operand| shadow_to_read(e, operand).unwrap_or(e.word(state::ZERO)));
    e.block.restore_flags(e.asm);
    let b = load(e, kept, size_of(instruction, 0));
    let size = size_of(instruction, 0);
    let register = [Register::AX, Register::EAX, Register::RAX][size / 4] + b as u32;
    let code: Code = instruction.code();
    e.asm.emit(Instruction::with2(code, register, moved));
    set_result(e, Some(b));
}

/// Runs the instruction itself on the shadows, and then tests the ranges by how far it went.
fn move_block(e: &mut Emitter<'_, '_>) {
    let is_copy = e.step.instruction.op1_kind() != OpKind::Register;
    e.use_flags();
    let b = e.b();
    [Rax, Rcx, Rsi, Rdi].into_iter().for_each(|gpr| e.asm.borrow(gpr));
    e.asm.load(Rax, e.shadow_of(Some(Rax)));
    for pointer in [Rsi, Rdi] {
        e.asm.lea(pointer, at(pointer, state::SKEW as i64));
        op!(e, Xor_r64_rm64, full(pointer), e.word(state::KEY));
    }
    e.asm.store(e.word(state::RESULT), Rdi);
    e.asm.raw(e.step.bytes);
    e.asm.copy(b, Rdi);
    [Rax, Rcx, Rsi, Rdi].into_iter().for_each(|gpr| e.asm.give_back(gpr));
    op!(e, Sub_r64_rm64, full(b), e.word(state::RESULT));
    e.asm.store(e.word(state::RESULT), b);
    for pointer in [Rsi, Rdi].into_iter().skip(usize::from(!is_copy)) {
        e.pass(state::ADDRESS, Some(pointer));
        let arguments = [Some(e.shadow_of(Some(pointer))), Some(e.word(state::RESULT))];
        let (registers, flags) = ([Some(pointer), None], flags_of_access(e, pointer == Rdi));
        e.call(RoutineCall { arguments, registers, flags, ..RoutineCall::of(Routine::AccessRange) });
    }
    if decode::is_repeated(&e.step.instruction) {
        clear_register(e, Register::RCX);
    }
}

fn clear_outputs(e: &mut Emitter<'_, '_>) {
    let (instruction, info) = (&e.step.instruction, e.info);
    match instruction.mnemonic() {
        // It leaves the low lanes alone, and nothing is kept in the high ones across it.
        Mnemonic::Vzeroupper => return,
        Mnemonic::Xrstor | Mnemonic::Xrstor64 | Mnemonic::Fxrstor | Mnemonic::Fxrstor64 => {
            (0..VECTOR_REGISTERS as u8).for_each(|vector| clear_lanes(e, vector, 0));
        }
        _ => {}
    }
    if let Some(used) = memory(e, true).filter(|used| used.vsib_size() == 0) {
        let (mut done, size) = (0, access_size(instruction, &used));
        let (start, a) = (e.asm.offset(), e.shadow_at(&used).base);
        while done < size {
            let piece = 1 << (size - done).min(8).ilog2();
            store(e, MemoryOperand::with_base_displ(a, done as i64), None, piece);
            done += piece;
        }
        // With nothing under its mask, its address may be wild.
        let end = e.asm.offset();
        e.asm.out.tests.extend(is_selective(instruction).then_some(start..end));
    }
    for used in info.used_registers().iter().filter(|used| decode::reads_and_writes(used.access()).1) {
        match used.register() {
            vector if vector.is_vector_register() => clear_lanes(e, vector.number() as u8, 0),
            register => clear_register(e, register),
        }
    }
}
