//! Turns one instruction of the program into host code with the same effect.

use iced_x86::{Code, ConditionCode, Instruction, InstructionInfo, MemoryOperand, Mnemonic, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{self, R11, Rax, Rbx, Rcx, Rdi, Rdx, Rsi};
use raconteur_core::model::GuestAddr;

use super::asm::{Asm, absolute, at, full, sum};
use super::decode::InsnKind;
use super::output::{Exit, StateMap};
use super::request::{BlockRequest, Step};
use super::{indirect, transfers};
use crate::cpu::xsave;
use crate::layout::Slot;

pub fn emit_step(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>, info: &InstructionInfo) {
    if request.points.get(&step.pc()).is_some_and(|point| point.is_refused) {
        asm.commit(Some(step.next()));
        return leave(asm, request, None, step.next());
    }
    let uses = |register| info.used_registers().iter().any(|used| gpr_of(used.register()) == Some(register));
    match step.kind {
        // r11 is handed back only when it must be, since its uses come in runs.
        InsnKind::Plain | InsnKind::VectorStateTransfer if uses(R11) => asm.r11_for_program(),
        InsnKind::Plain | InsnKind::VectorStateTransfer | InsnKind::Nop => {}
        _ => asm.r11_for_ticks(),
    }
    match step.kind {
        InsnKind::Plain if step.instruction.is_ip_rel_memory_operand() => emit_rip_relative(asm, step, uses),
        InsnKind::Plain => emit_copy(asm, step),
        InsnKind::Nop => asm.commit(Some(step.next())),
        InsnKind::VectorStateTransfer => emit_vector_state_transfer(asm, step),
        // No event brings an experiment the signal.
        InsnKind::Breakpoint if request.mode.experiment => {
            emit_copy(asm, step);
            leave(asm, request, None, step.next());
        }
        InsnKind::Pause | InsnKind::Breakpoint if request.mode.replaying => {
            asm.commit(Some(step.next()));
            leave(asm, request, None, step.next());
        }
        InsnKind::Pause if request.mode.budget => {
            asm.commit(Some(step.next()));
            asm.exit(Exit::Yield);
        }
        InsnKind::Pause | InsnKind::Breakpoint => {
            emit_copy(asm, step);
            leave(asm, request, None, step.next());
        }
        InsnKind::Jump => {
            asm.commit(Some(step.target()));
            leave(asm, request, None, step.target());
        }
        InsnKind::Branch => emit_branch(asm, request, step),
        InsnKind::CountBranch => emit_count_branch(asm, request, step),
        InsnKind::Call => {
            let push = asm.push_constant();
            asm.commit(Some(step.target()));
            leave(asm, request, None, step.target());
            asm.place_constant(push, step.next().0);
        }
        InsnKind::IndirectJump | InsnKind::IndirectCall | InsnKind::Return => {
            indirect::emit_indirect_branch(asm, request, step)
        }
        InsnKind::Exit(exit) => {
            match asm.out.syscall_routine.filter(|_| exit == Exit::Syscall && request.exactly.is_none()) {
                Some(routine) => {
                    asm.borrow(Rcx);
                    asm.set_address(Rcx, step.pc().0);
                    asm.store(asm.slot(Slot::TARGET), Rcx);
                    asm.give_back(Rcx);
                    asm.jump(None, routine);
                }
                None => asm.exit(exit),
            }
        }
    }
}

/// Goes on to `target`, with the counter exact.
pub fn leave(
    asm: &mut Asm<'_>,
    request: &BlockRequest<'_>,
    condition: Option<ConditionCode>,
    target: GuestAddr,
) {
    asm.r11_for_ticks();
    if request.exactly.is_none() {
        return asm.link(condition, target);
    }
    let before = std::mem::replace(&mut asm.state, StateMap::at(target));
    let stub = asm.stub(Exit::Continue);
    asm.state = before;
    asm.jump(condition, stub);
}

fn emit_copy(asm: &mut Asm<'_>, step: &Step<'_>) {
    asm.raw(step.bytes);
    asm.commit(Some(step.next()));
}

/// The program is more than 2 GB from the cache, so the address goes through a register.
fn emit_rip_relative(asm: &mut Asm<'_>, step: &Step<'_>, uses: impl Fn(Gpr) -> bool) {
    let mut instruction = step.instruction;
    let address = instruction.ip_rel_memory_address();
    let destination = gpr_of(instruction.op0_register());
    if let (Code::Lea_r64_m, Some(destination)) = (instruction.code(), destination) {
        asm.set_address(destination, address);
        return asm.commit(Some(step.next()));
    }
    // A plain load can use the register that it is about to overwrite.
    let overwritten = destination
        .filter(|_| matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_r32_rm32))
        .filter(|register| !matches!(register, Gpr::Rsp | R11));
    // These need no REX prefix, which would forbid ah to bh. No instruction uses all six.
    let unused = || [Rax, Rcx, Rdx, Rbx, Rsi].into_iter().find(|&register| !uses(register)).unwrap_or(Rdi);
    let scratch = overwritten.unwrap_or_else(unused);
    asm.borrow(scratch);
    asm.set_address(scratch, address);
    instruction.set_memory_base(full(scratch));
    instruction.set_memory_displacement64(0);
    instruction.set_memory_displ_size(1);
    asm.emit(Ok(instruction));
    asm.commit(Some(step.next()));
    match overwritten {
        Some(_) => asm.state.set_borrowed(scratch, false),
        None => asm.give_back(scratch),
    }
}

fn emit_branch(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    if request.mode.stacks && request.guest.leaves_function(step.pc(), step.target()) {
        let mut opposite = step.instruction;
        opposite.negate_condition_code();
        let not_taken = asm.jump_forward(Some(opposite.condition_code()));
        transfers::emit_probe(asm, request, step);
        leave(asm, request, None, step.target());
        asm.land(not_taken);
    } else {
        leave(asm, request, Some(step.instruction.condition_code()), step.target());
    }
    asm.commit(Some(step.next()));
}

/// The short branch hops over the jump that stands for falling through.
fn emit_count_branch(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    let mut hop = step.bytes.to_vec();
    hop.pop();
    hop.push(5);
    asm.raw(&hop);
    for target in [step.next(), step.target()] {
        asm.state = StateMap::at(target);
        leave(asm, request, None, target);
    }
}

/// Without the mask, a processor with more state than the program was shown would overrun its buffer.
fn emit_vector_state_transfer(asm: &mut Asm<'_>, step: &Step<'_>) {
    asm.borrow(Rcx);
    let operand = indirect::memory_operand(asm, &step.instruction);
    asm.lea(Rcx, operand);
    asm.borrow(Rax);
    asm.borrow(Rdx);
    asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::EAX, Register::AL));
    asm.lea(Rdx, absolute(asm.out.region.area.xsave_masks()));
    asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::EAX, sum(Rdx, Rax, 1, 0)));
    asm.set(Rdx, 0);
    let code = match step.instruction.code() {
        Code::Xsaveopt_mem => Code::Xsave_mem,
        Code::Xsaveopt64_mem => Code::Xsave64_mem,
        other => other,
    };
    let area = |offset| MemoryOperand { segment_prefix: operand.segment_prefix, ..at(Rcx, offset) };
    asm.emit(Instruction::with1(code, area(0)));
    if matches!(code.mnemonic(), Mnemonic::Xsave | Mnemonic::Xsave64) {
        // Which components count as in use depends on the kernel's context switches. All were saved.
        asm.emit(Instruction::with2(Code::Mov_rm8_r8, area(xsave::IN_USE_OFFSET as i64), Register::AL));
    }
    // The address of the last x87 instruction is one in the cache, and differs in the replay.
    let x87_pointers = match code.mnemonic() {
        Mnemonic::Xrstor | Mnemonic::Xrstor64 => 0..0,
        Mnemonic::Fnstenv | Mnemonic::Fnsave => 12..28,
        _ => xsave::X87_POINTERS,
    };
    for offset in x87_pointers.step_by(8) {
        asm.store(area(offset as i64), Rdx);
    }
    asm.commit(Some(step.next()));
    for register in [Rdx, Rax, Rcx] {
        asm.give_back(register);
    }
}
