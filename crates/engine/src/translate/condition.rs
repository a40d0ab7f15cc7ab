//! Compiles bytecode into a probe: a test, so that a breakpoint whose condition is false never stops the replay,
//! and the values that a capture logs.
//!
//! The top of the bytecode's stack is in rax, and the rest in the area. A bad pointer and a division by zero
//! simply fault, and the supervisor then skips the code. Such a test counts as true, and such a value is logged
//! as not known.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use raconteur_core::model::Gpr::{self, Rax, Rcx, Rdx};
use raconteur_core::timeline::{Binary, Bytecode, Capture, Conversion, DEEPEST, FloatOp, Op, Predicate};

use super::asm::{Asm, Forward, absolute, at};
use super::log::{append, keep_open_calls, restore_flags, save_flags, with_scratch};
use super::output::SiteKind;
use super::request::Step;
use crate::layout::Slot;

const SCRATCH: [Gpr; 3] = [Rax, Rcx, Rdx];
/// The MXCSR that a process starts with: round to nearest, and raise no exception.
const DEFAULT_MXCSR: u32 = 0x1f80;

/// Gives the jump that is taken if the test is false. Either way the program's state is as before.
pub fn emit_test(asm: &mut Asm<'_>, test: &Predicate) -> Forward {
    save_state(asm);
    let (start, borrowing) = (asm.offset(), asm.state);
    let mut to_true = emit_bytecode(asm, test);
    compute(asm, Code::Test_rm64_r64, Register::RAX);
    to_true.push(asm.jump_forward(Some(ConditionCode::ne)));
    restore_state(asm);
    let is_false = asm.jump_forward(None);
    asm.out.tests.push(start..asm.offset());
    asm.state = borrowing;
    to_true.into_iter().for_each(|jump| asm.land(jump));
    restore_state(asm);
    is_false
}

/// The values are computed straight into the log's next record, which is then appended.
pub fn emit_capture(asm: &mut Asm<'_>, step: &Step<'_>, index: u32, capture: &Capture) {
    let is_false = capture.test.as_ref().map(|test| emit_test(asm, test));
    let known = at(Rcx, 8);
    if !capture.values.is_empty() {
        save_state(asm);
        asm.load(Rcx, asm.slot(Slot::LOG_NEXT));
        asm.store_number(known, 0);
        for (value, number) in capture.values.iter().zip(0..) {
            let start = asm.offset();
            let unknown = emit_bytecode(asm, value);
            asm.load(Rcx, asm.slot(Slot::LOG_NEXT));
            asm.store(at(Rcx, 16 + 8 * number), Rax);
            asm.emit(Instruction::with2(Code::Or_rm32_imm32, known, 1u32 << number));
            asm.out.tests.push(start..asm.offset());
            unknown.into_iter().for_each(|jump| asm.land(jump));
        }
        restore_state(asm);
    }
    let kind = SiteKind::Captured { index, values: capture.values.len() as u8 };
    with_scratch(asm, |asm| append(asm, step, kind, |asm| keep_open_calls(asm, Rcx)));
    is_false.into_iter().for_each(|jump| asm.land(jump));
}

fn save_state(asm: &mut Asm<'_>) {
    asm.r11_for_ticks();
    SCRATCH.into_iter().for_each(|register| asm.borrow(register));
    save_flags(asm);
    asm.store(spare(asm, Spare::Flags), Rax);
}

fn restore_state(asm: &mut Asm<'_>) {
    asm.load(Rax, spare(asm, Spare::Flags));
    restore_flags(asm);
    SCRATCH.into_iter().for_each(|register| asm.give_back(register));
}

/// Leaves the value in rax. The jumps are taken if there is none.
fn emit_bytecode(asm: &mut Asm<'_>, code: &Bytecode) -> Vec<Forward> {
    let (mut jumps, mut unknown, end) = (Vec::new(), Vec::new(), code.ops().len());
    for (index, &(op, depth)) in code.ops().iter().enumerate() {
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
            Op::End if index + 1 < end => jumps.push((end, asm.jump_forward(None))),
            _ => emit_value(asm, op, depth, &mut unknown),
        }
    }
    jumps.into_iter().for_each(|(_, jump)| asm.land(jump));
    unknown
}

/// The value under the top of a stack that has `depth` values.
fn below(asm: &Asm<'_>, depth: usize) -> MemoryOperand {
    absolute(asm.out.region.area.operand(depth - 1))
}

/// The words that follow the stack.
#[derive(Clone, Copy)]
enum Spare {
    Flags,
    Mxcsr,
    Operand,
    /// It takes two.
    Xmm0,
}

fn spare(asm: &Asm<'_>, word: Spare) -> MemoryOperand {
    absolute(asm.out.region.area.operand(DEEPEST + word as usize))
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
    if depth > 0 && matches!(op, Op::Constant(_) | Op::Register(_) | Op::Vector(_) | Op::Pick(_)) {
        asm.store(below(asm, depth + 1), Rax);
    }
    match op {
        Op::Constant(value) => asm.set(Rax, value),
        Op::Register(register) if asm.state.is_borrowed(register) => {
            asm.load(Rax, asm.slot(Slot::saved(register)));
        }
        Op::Register(register) => asm.copy(Rax, register),
        Op::Vector(number) => compute(asm, Code::Movq_rm64_xmm, Register::XMM0 + u32::from(number)),
        Op::Captured(_) | Op::Unknown => unknown.push(asm.jump_forward(None)),
        Op::Convert(conversion) => emit_conversion(asm, conversion),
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
        Op::Swap | Op::Binary(_) | Op::Float(_) => {
            asm.copy(Rcx, Rax);
            asm.load(Rax, below(asm, depth));
            match op {
                Op::Binary(binary) => emit_binary(asm, binary, unknown),
                Op::Float(op) => emit_float(asm, op),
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

/// `rax = rax OP rcx`, by an instruction on xmm0 and memory. The program's xmm0 and MXCSR stay as they are.
fn emit_sse(asm: &mut Asm<'_>, code: Code, comparison: Option<u32>) {
    let [mxcsr, operand, xmm0] = [Spare::Mxcsr, Spare::Operand, Spare::Xmm0].map(|word| spare(asm, word));
    asm.emit(Instruction::with2(Code::Movups_xmmm128_xmm, xmm0, Register::XMM0));
    asm.emit(Instruction::with1(Code::Stmxcsr_m32, mxcsr));
    asm.store_number(operand, DEFAULT_MXCSR);
    asm.emit(Instruction::with1(Code::Ldmxcsr_m32, operand));
    asm.store(operand, Rcx);
    asm.emit(Instruction::with2(Code::Movq_xmm_rm64, Register::XMM0, Register::RAX));
    asm.emit(match comparison {
        Some(comparison) => Instruction::with3(code, Register::XMM0, operand, comparison),
        None => Instruction::with2(code, Register::XMM0, operand),
    });
    compute(asm, Code::Movq_rm64_xmm, Register::XMM0);
    asm.emit(Instruction::with1(Code::Ldmxcsr_m32, mxcsr));
    asm.emit(Instruction::with2(Code::Movups_xmm_xmmm128, Register::XMM0, xmm0));
}

fn emit_float(asm: &mut Asm<'_>, op: FloatOp) {
    // `cmpsd` numbers its comparisons, and gives all ones or all zeros.
    let compare = |asm: &mut Asm<'_>, comparison| {
        emit_sse(asm, Code::Cmpsd_xmm_xmmm64_imm8, Some(comparison));
        asm.emit(Instruction::with1(Code::Neg_rm64, Register::RAX));
    };
    match op {
        FloatOp::Add => emit_sse(asm, Code::Addsd_xmm_xmmm64, None),
        FloatOp::Subtract => emit_sse(asm, Code::Subsd_xmm_xmmm64, None),
        FloatOp::Multiply => emit_sse(asm, Code::Mulsd_xmm_xmmm64, None),
        FloatOp::Divide => emit_sse(asm, Code::Divsd_xmm_xmmm64, None),
        FloatOp::Equal => compare(asm, 0),
        FloatOp::Less => compare(asm, 1),
        FloatOp::LessOrEqual => compare(asm, 2),
    }
}

fn emit_conversion(asm: &mut Asm<'_>, conversion: Conversion) {
    asm.copy(Rcx, Rax);
    asm.set(Rax, 0);
    let code = match conversion {
        Conversion::SignedToDouble => Code::Cvtsi2sd_xmm_rm64,
        Conversion::FloatToDouble => Code::Cvtss2sd_xmm_xmmm32,
        Conversion::DoubleToFloat => Code::Cvtsd2ss_xmm_xmmm64,
    };
    emit_sse(asm, code, None);
}
