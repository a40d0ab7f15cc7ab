//! Compiles a probe's test, so that a breakpoint whose condition is false never stops the replay.
//!
//! The top of the test's stack is in rax, and the rest in the area. What cannot be told counts as
//! true and is left to the supervisor: a bad pointer and a division by zero simply fault.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use raconteur_core::model::Gpr::{self, Rax, Rcx, Rdx};
use raconteur_core::timeline::{Binary, Op, Predicate};

use super::asm::{Asm, Forward, absolute, at};
use super::log::{restore_flags, save_flags};
use crate::layout::Slot;

const SCRATCH: [Gpr; 3] = [Rax, Rcx, Rdx];

/// Gives the jump that is taken if the test is false. Either way the program's state is as before.
pub fn emit_test(asm: &mut Asm<'_>, test: &Predicate) -> Forward {
    asm.r11_for_ticks();
    SCRATCH.into_iter().for_each(|register| asm.borrow(register));
    save_flags(asm);
    let (start, borrowing) = (asm.offset(), asm.state);
    let (mut jumps, mut to_true, mut to_false) = (Vec::new(), Vec::new(), Vec::new());
    for (index, &(op, depth)) in test.ops().iter().enumerate() {
        for (_, jump) in jumps.extract_if(.., |(target, _)| *target == index) {
            asm.land(jump);
        }
        match op {
            Op::Jump(target, false) => jumps.push((target, asm.jump_forward(None))),
            Op::Jump(target, true) => {
                compute(asm, Code::Test_rm64_r64, Register::RAX);
                asm.load(Rax, below(asm, depth));
                jumps.push((target, asm.jump_forward(Some(ConditionCode::ne))));
            }
            Op::End => {
                compute(asm, Code::Test_rm64_r64, Register::RAX);
                to_false.push(asm.jump_forward(Some(ConditionCode::e)));
                to_true.push(asm.jump_forward(None));
            }
            _ => emit_value(asm, op, depth, &mut to_true),
        }
    }
    let finish = |asm: &mut Asm<'_>, jumps: Vec<Forward>| {
        asm.state = borrowing;
        jumps.into_iter().for_each(|jump| asm.land(jump));
        asm.load(Rax, below(asm, 1));
        restore_flags(asm);
        SCRATCH.into_iter().for_each(|register| asm.give_back(register));
    };
    finish(asm, to_false);
    let is_false = asm.jump_forward(None);
    asm.out.tests.push(start..asm.offset());
    finish(asm, to_true);
    is_false
}

/// The value under the top of a stack that has `depth` values. Under the first lie the flags.
fn below(asm: &Asm<'_>, depth: usize) -> MemoryOperand {
    absolute(asm.out.region.area.operand(depth - 1))
}

/// `rax = rax OP source`
fn compute(asm: &mut Asm<'_>, code: Code, source: Register) {
    asm.emit(Instruction::with2(code, Register::RAX, source));
}

fn set_from_flags(asm: &mut Asm<'_>, set: Code) {
    asm.emit(Instruction::with1(set, Register::AL));
    asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::EAX, Register::AL));
}

fn emit_value(asm: &mut Asm<'_>, op: Op, depth: usize, unknown: &mut Vec<Forward>) {
    if matches!(op, Op::Constant(_) | Op::Register(_) | Op::Pick(_)) {
        asm.store(below(asm, depth + 1), Rax);
    }
    match op {
        Op::Constant(value) => asm.set(Rax, value),
        Op::Register(register) if asm.state.is_borrowed(register) => {
            asm.load(Rax, asm.slot(Slot::saved(register)));
        }
        Op::Register(register) => asm.copy(Rax, register),
        Op::Pick(under) => asm.load(Rax, below(asm, depth + 1 - under)),
        Op::Load(bytes) => asm.load_bytes(Rax, at(Rax, 0), bytes as usize),
        Op::Extend(bits, signed) => {
            for code in [Code::Shl_rm64_imm8, if signed { Code::Sar_rm64_imm8 } else { Code::Shr_rm64_imm8 }]
            {
                asm.emit(Instruction::with2(code, Register::RAX, 64 - bits));
            }
        }
        Op::IsZero => {
            compute(asm, Code::Test_rm64_r64, Register::RAX);
            set_from_flags(asm, Code::Sete_rm8);
        }
        Op::Complement => asm.emit(Instruction::with1(Code::Not_rm64, Register::RAX)),
        Op::Pop => asm.load(Rax, below(asm, depth)),
        Op::Swap | Op::Binary(_) => {
            asm.copy(Rcx, Rax);
            asm.load(Rax, below(asm, depth));
            match op {
                Op::Binary(binary) => emit_binary(asm, binary, unknown),
                _ => asm.store(below(asm, depth), Rcx),
            }
        }
        Op::Jump(..) | Op::End => {}
    }
}

/// `rax = rax OP rcx`
fn emit_binary(asm: &mut Asm<'_>, binary: Binary, unknown: &mut Vec<Forward>) {
    let mut shift = |asm: &mut Asm<'_>, code| {
        asm.emit(Instruction::with2(Code::Cmp_rm64_imm8, Register::RCX, 64));
        unknown.push(asm.jump_forward(Some(ConditionCode::ae)));
        compute(asm, code, Register::CL);
    };
    let compare = |asm: &mut Asm<'_>, set| {
        compute(asm, Code::Cmp_rm64_r64, Register::RCX);
        set_from_flags(asm, set);
    };
    match binary {
        Binary::Add => compute(asm, Code::Add_rm64_r64, Register::RCX),
        Binary::Subtract => compute(asm, Code::Sub_rm64_r64, Register::RCX),
        Binary::Multiply => compute(asm, Code::Imul_r64_rm64, Register::RCX),
        Binary::And => compute(asm, Code::And_rm64_r64, Register::RCX),
        Binary::Or => compute(asm, Code::Or_rm64_r64, Register::RCX),
        Binary::Xor => compute(asm, Code::Xor_rm64_r64, Register::RCX),
        Binary::ShiftLeft => shift(asm, Code::Shl_rm64_CL),
        Binary::ShiftRight { signed } => {
            shift(asm, if signed { Code::Sar_rm64_CL } else { Code::Shr_rm64_CL })
        }
        Binary::Equal => compare(asm, Code::Sete_rm8),
        Binary::Less { signed } => compare(asm, if signed { Code::Setl_rm8 } else { Code::Setb_rm8 }),
        Binary::Divide { signed } | Binary::Remainder { signed } => {
            if signed {
                asm.emit(Ok(Instruction::with(Code::Cqo)));
            } else {
                asm.set(Rdx, 0);
            }
            let divide = if signed { Code::Idiv_rm64 } else { Code::Div_rm64 };
            asm.emit(Instruction::with1(divide, Register::RCX));
            if matches!(binary, Binary::Remainder { .. }) {
                asm.copy(Rax, Rdx);
            }
        }
    }
}
