//! What the routines that handle a syscall inside the cache have in common.
//!
//! A routine copies the program's state to the frame and may then use every register. The program's
//! `syscall` instruction jumps to it with its own address in the target slot.

use iced_x86::{Code, Instruction, Register};
use raconteur_core::model::Gpr::{self, R11, Rax, Rcx, Rdi, Rsi, Rsp};
use raconteur_core::model::GuestAddr;

use super::asm::{Asm, at};
use super::indirect;
use super::output::{Phase, StateMap};
use crate::layout::{Field, Slot};
use crate::tracee::{FIXED_FLAGS, PROGRAM_FLAGS};

pub fn emit_save(asm: &mut Asm<'_>) {
    asm.state = StateMap::at(GuestAddr(0));
    asm.state.pc = None;
    for register in Gpr::ALL.into_iter().filter(|&register| register != R11) {
        asm.store(asm.field(Field::register(register)), register);
    }
    asm.store(asm.field(Field::COUNTER), R11);
    // No handler can run on this stack: the supervisor sees each signal first.
    asm.borrow(Rsp);
    for (from, to) in [(Slot::saved(R11), Field::register(R11)), (Slot::TARGET, Field::PC)] {
        asm.load(Rsp, asm.slot(from));
        asm.store(asm.field(to), Rsp);
    }
    asm.lea(Rsp, asm.field(Field::FLAGS));
    asm.lea(Rsp, at(Rsp, 8));
    asm.emit(Ok(Instruction::with(Code::Pushfq)));
    asm.state.phase = Phase::BeforeSyscall;
    asm.emit(Instruction::with2(Code::And_rm64_imm32, at(Rsp, 0), (PROGRAM_FLAGS | FIXED_FLAGS) as i32));
    asm.emit(Ok(Instruction::with(Code::Cld)));
}

/// Copies the first `words` of the frame to rdi.
pub fn emit_copy(asm: &mut Asm<'_>, words: usize) {
    // For so few words this is several times quicker than `rep movs`.
    asm.lea(Rsi, asm.field(Field::register(Rax)));
    for offset in (0..words as i64).map(|index| index * 8) {
        asm.load(Rcx, at(Rsi, offset));
        asm.store(at(Rdi, offset), Rcx);
    }
}

/// Goes on after the `syscall` instruction, with the result in rax. The frame stays as it was.
pub fn emit_return(asm: &mut Asm<'_>) {
    asm.store(asm.slot(Slot::saved(Rax)), Rax);
    asm.load(Rcx, asm.field(Field::FLAGS));
    asm.store(asm.slot(Slot::saved(R11)), Rcx);
    asm.load(Rcx, asm.field(Field::PC));
    asm.lea(Rcx, at(Rcx, 2));
    asm.store(asm.slot(Slot::saved(Rcx)), Rcx);
    asm.store(asm.slot(Slot::TARGET), Rcx);
    asm.load(R11, asm.field(Field::COUNTER));
    asm.emit(Instruction::with1(Code::Inc_rm64, Register::R11));
    asm.lea(Rsp, asm.field(Field::FLAGS));
    asm.emit(Ok(Instruction::with(Code::Popfq)));
    for register in Gpr::ALL.into_iter().filter(|register| ![Rax, Rcx, R11].contains(register)) {
        asm.load(register, asm.field(Field::register(register)));
    }
    asm.state = StateMap::looking_up();
    indirect::emit_table_jump(asm);
}
