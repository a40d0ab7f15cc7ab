//! The tests before an instruction: that its accesses are in bounds, and that what decides its course is set.

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register, UsedMemory};
use raconteur_core::arch::{Word, gpr_of, may_be_fixed_address};
use raconteur_core::model::{Gpr, GuestAddr};
use raconteur_core::timeline::{AllocatorEntry, Usage};

use super::emitter::{Emitter, RoutineCall, op};
use super::frames;
use super::operands::{self, is_block_move};
use crate::shadow::routines::{BY_USER, Routine, WRITES};
use crate::shadow::{operand_code, state, usage_code};
use crate::translate::access::{access_size, is_selective};
use crate::translate::asm::{at, full, low_half};
use crate::translate::decode::{self, InsnKind};
use crate::translate::output::Exit;
use crate::translate::request::Step;

/// A block move is tested whole as its shadow is moved, unless it `is_refused` at its first element.
pub fn emit(e: &mut Emitter<'_, '_>, is_refused: bool) {
    let (step, info) = (e.step, e.info);
    let instruction = &step.instruction;
    if step.kind != InsnKind::Nop && !is_selective(instruction) && (is_refused || !is_block_move(instruction))
    {
        info.used_memory().iter().for_each(|used| check_access(e, used));
    }
    match step.kind {
        InsnKind::IndirectCall | InsnKind::IndirectJump => check_set(e, 0, 0, Usage::Target),
        InsnKind::Exit(Exit::Syscall) => e.call(RoutineCall::of(Routine::Syscall)),
        InsnKind::Plain => {
            check_condition(e);
            check_equality(e);
        }
        _ => {}
    }
}

pub fn flags_of_access(e: &mut Emitter<'_, '_>, writes: bool) -> u8 {
    (u8::from(writes) * WRITES) | (u8::from(e.is_user()) * BY_USER)
}

fn check_access(e: &mut Emitter<'_, '_>, used: &UsedMemory) {
    let ((reads, writes), size) =
        (decode::reads_and_writes(used.access()), access_size(&e.step.instruction, used));
    let registers @ [base, index] = [used.base(), used.index()].map(gpr_of);
    let is_segmented = matches!(used.segment(), Register::FS | Register::GS);
    if !(reads || writes) || size == 0 || used.index().is_gpr8() || is_segmented || registers == [None; 2] {
        return;
    }
    let is_in_frame = base.is_some_and(|base| frames::is_frame(e, base));
    if is_in_frame && index.is_none() {
        return;
    }
    let mut call = RoutineCall {
        access: Some(*used),
        arguments: registers.map(|gpr| Some(e.shadow_of(gpr))),
        registers,
        size: size as u16,
        flags: flags_of_access(e, writes),
        ..RoutineCall::of(Routine::Access)
    };
    // An array in the frame, or a global at a fixed address, is indexed with no address being taken.
    let displacement = used.displacement();
    let taken = match is_in_frame {
        true => frames::take_local(e, true),
        false if may_be_fixed_address(displacement) => frames::take_global(e, GuestAddr(displacement), true),
        false => None,
    };
    if taken.is_some() {
        call.arguments = [taken, Some(e.shadow_of(index.or(base)))];
        call.registers = [None, index.or(base)];
        return e.call(call);
    }
    let (a, b) = (e.load_address(used), e.b());
    op!(e, Mov_r32_rm32, low_half(b), e.shadow_of(base));
    if index.is_some_and(|index| !e.is_clean(index)) {
        op!(e, Xor_r32_rm32, low_half(b), e.shadow_of(index));
    }
    op!(e, Shl_rm64_imm8, full(b), state::OBJECT_SHIFT as u32);
    op!(e, Add_r64_rm64, full(b), e.word(state::OBJECTS));
    op!(e, Cmp_r64_rm64, full(a), at(b, 0));
    let below = e.asm.jump_forward(Some(ConditionCode::b));
    e.asm.lea(a, at(a, size as i64));
    op!(e, Cmp_r64_rm64, full(a), at(b, 8));
    let above = e.asm.jump_forward(Some(ConditionCode::a));
    e.call_after(vec![below, above], call);
}

/// The instruction that reads the flags which are set just before `steps`.
fn reader_of_flags<'s>(steps: &'s [Step<'s>]) -> Option<&'s Step<'s>> {
    let touches = |step: &&Step<'_>| step.instruction.rflags_read() | step.instruction.rflags_modified() != 0;
    steps.iter().find(touches).filter(|step| step.instruction.rflags_read() != 0)
}

fn decides_branch(after: &[Step<'_>]) -> bool {
    reader_of_flags(after).is_some_and(|reader| reader.kind == InsnKind::Branch)
}

/// Only one byte of an operand is looked at, the lowest that counts. So a struct that is compared whole, with its
/// padding, or a word of a string that runs past its end, is taken as set.
fn check_condition(e: &mut Emitter<'_, '_>) {
    use Mnemonic::*;
    let instruction = &e.step.instruction;
    let mask = (instruction.op_count() == 2).then(|| instruction.try_immediate(1).ok()).flatten();
    // Unoptimised code masks a bit, and tests the result.
    let is_tested_next = || {
        let tests = |next: &Instruction| {
            next.mnemonic() == Test
                && gpr_of(next.op0_register())
                    .is_some_and(|gpr| Some(gpr) == gpr_of(instruction.op0_register()))
        };
        instruction.mnemonic() == And
            && e.after
                .split_first()
                .is_some_and(|(next, rest)| tests(&next.instruction) && decides_branch(rest))
    };
    if !decides_branch(e.after) && !is_tested_next() {
        return;
    }
    match (instruction.mnemonic(), mask) {
        (Test | And, Some(mask @ 1..)) => {
            check_set(e, 0, u64::from(mask.trailing_zeros() / 8), Usage::Branch)
        }
        (Test, None) if operands::has_same_operands(instruction) => check_set(e, 0, 0, Usage::Branch),
        (Cmp | Sub | Add, Some(_)) => check_set(e, 0, 0, Usage::Branch),
        (Cmp | Ucomisd | Ucomiss | Comisd | Comiss | Vucomisd | Vucomiss | Vcomisd | Vcomiss, None) => {
            check_set(e, 0, 0, Usage::Branch);
            check_set(e, 1, 0, Usage::Branch);
        }
        _ => {}
    }
}

fn check_set(e: &mut Emitter<'_, '_>, operand: u32, byte: u64, usage: Usage) {
    let Some(mut shadow) = operands::shadow_to_read(e, operand) else { return };
    shadow.displacement += byte as i64;
    shadow.displ_size = shadow.displ_size.max(1);
    let (register, access) = (e.step.instruction.op_register(operand), operands::memory(e, false));
    let word = match gpr_of(register) {
        _ if e.step.instruction.op_kind(operand) == OpKind::Memory => Word::Memory(0),
        Some(gpr) => Word::Gpr(gpr),
        None => Word::Vector(register.number() as u8, 0),
    };
    e.use_flags();
    op!(e, Test_rm8_imm8, shadow, 0x80);
    let (size, flags) = (operand_code(word), usage_code(usage));
    e.call_if(ConditionCode::ne, RoutineCall { access, size, flags, ..RoutineCall::of(Routine::UseUnset) });
}

/// Once two pointers are found equal, the program or its compiler may use either for the other.
fn check_equality(e: &mut Emitter<'_, '_>) {
    let instruction = &e.step.instruction;
    let asks_equality = |reader: &Step<'_>| {
        matches!(reader.instruction.condition_code(), ConditionCode::e | ConditionCode::ne)
    };
    let is_candidate = instruction.mnemonic() == Mnemonic::Cmp
        && operands::size_of(instruction, 0) == 8
        && instruction.try_immediate(1).is_err()
        && reader_of_flags(e.after).is_some_and(asks_equality);
    if !is_candidate {
        return;
    }
    let arguments @ [Some(left), Some(right)] = [0, 1].map(|operand| operands::shadow_to_read(e, operand))
    else {
        return;
    };
    e.use_flags();
    let b = e.b();
    e.asm.load(b, left);
    op!(e, Xor_r64_rm64, full(b), right);
    let uses_r11 = e.info.used_registers().iter().any(|used| gpr_of(used.register()) == Some(Gpr::R11));
    if uses_r11 {
        e.asm.r11_for_program();
    }
    if instruction.is_ip_rel_memory_operand() {
        let compared = instruction.op0_register().max(instruction.op1_register());
        e.asm.store(e.word(state::RESULT), b);
        e.asm.set(b, instruction.ip_rel_memory_address());
        op!(e, Cmp_r64_rm64, compared, at(b, 0));
        e.asm.load(b, e.word(state::RESULT));
    } else {
        e.asm.raw(e.step.bytes);
    }
    op!(e, Cmovne_r64_rm64, full(b), e.word(state::ZERO));
    e.asm.r11_for_ticks();
    op!(e, Test_rm64_r64, full(b), full(b));
    e.call_if(ConditionCode::ne, RoutineCall { arguments, ..RoutineCall::of(Routine::Compare) });
}

/// The allocator is given no tag, or it would keep it in its lists and pass it on to what it returns.
pub fn enter_allocator(
    e: &mut Emitter<'_, '_>,
    AllocatorEntry { released, result_through, .. }: AllocatorEntry,
) {
    let shadow = e.shadow_of(released);
    if let Some(gpr) = released {
        e.use_flags();
        op!(e, Test_rm8_imm8, shadow, 0x80);
        let (size, flags) = (operand_code(Word::Gpr(gpr)), usage_code(Usage::Release));
        e.call_if(ConditionCode::ne, RoutineCall { size, flags, ..RoutineCall::of(Routine::UseUnset) });
    }
    e.pass(state::ADDRESS, result_through);
    e.pass(state::SECOND, released);
    e.call(RoutineCall { arguments: [Some(shadow), None], ..RoutineCall::of(Routine::EnterAllocator) });
    released.into_iter().for_each(|gpr| operands::clear_register(e, full(gpr)));
}
