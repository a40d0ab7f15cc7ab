//! The tests that a block makes before it runs: the tick budget, and that its code is unchanged.

use iced_x86::{Code, ConditionCode, Instruction, Register};
use raconteur_core::model::Gpr::{R11, Rax, Rcx};
use raconteur_core::model::GuestAddr;

use super::asm::{Asm, at};
use super::output::Exit;

/// Exits unless the counter is negative.
pub fn emit_budget_check(asm: &mut Asm<'_>) {
    asm.borrow(Rcx);
    asm.copy(Rcx, R11);
    asm.emit(Instruction::with1(Code::Not_rm64, Register::RCX));
    asm.emit(Instruction::with1(Code::Bswap_r64, Register::RCX));
    asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::ECX, Register::CL));
    asm.skip_jump_if_rcx_zero();
    asm.exit(Exit::Budget);
    asm.give_back(Rcx);
}

/// The same in two instructions, for just before one that overwrites the flags.
pub fn emit_budget_check_over_dead_flags(asm: &mut Asm<'_>) {
    asm.r11_for_ticks();
    asm.emit(Instruction::with2(Code::Test_rm64_r64, Register::R11, Register::R11));
    let stub = asm.stub(Exit::Budget);
    asm.jump(Some(ConditionCode::ns), stub);
}

/// Exits unless the program's memory at `pc` still holds `expected`.
pub fn emit_code_check(asm: &mut Asm<'_>, pc: GuestAddr, expected: &[u8]) {
    let loads = [
        (8, Code::Mov_r64_rm64, Register::RCX),
        (4, Code::Mov_r32_rm32, Register::ECX),
        (2, Code::Movzx_r32_rm16, Register::ECX),
        (1, Code::Movzx_r32_rm8, Register::ECX),
    ];
    if expected.is_empty() {
        return;
    }
    asm.borrow(Rax);
    asm.borrow(Rcx);
    let stale = asm.stub(Exit::Stale);
    // Each load is aligned: a program may have alignment checks on, as the JVM does for a moment.
    let fits = |start: usize, width| {
        start + width <= expected.len() && (pc.0 as usize + start).is_multiple_of(width)
    };
    let mut start = 0;
    while let Some((width, load, into)) = loads.into_iter().find(|&(width, ..)| fits(start, width)) {
        let mut word = [0; 8];
        word[..width].copy_from_slice(&expected[start..][..width]);
        asm.set(Rax, pc.0 + start as u64);
        asm.emit(Instruction::with2(load, into, at(Rax, 0)));
        asm.subtract_from_rcx(u64::from_le_bytes(word));
        asm.skip_jump_if_rcx_zero();
        asm.jump(None, stale);
        start += width;
    }
    asm.give_back(Rcx);
    asm.give_back(Rax);
}
