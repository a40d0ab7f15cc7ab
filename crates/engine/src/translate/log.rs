//! Appending to the probes' log, and what every probe needs around that.

use iced_x86::{Code, Instruction, MemoryOperand, Register};
use raconteur_core::model::Gpr::{self, Rax, Rcx, Rsp};

use super::asm::{Asm, absolute, at};
use super::output::{Exit, ProbeSite, SiteKind};
use super::request::{Mode, Step};
use crate::layout::Slot;

/// Runs `body` with rax and rcx free, and the counter in r11.
pub fn with_scratch(asm: &mut Asm<'_>, body: impl FnOnce(&mut Asm<'_>)) {
    asm.r11_for_ticks();
    asm.borrow(Rax);
    asm.borrow(Rcx);
    body(asm);
    asm.give_back(Rcx);
    asm.give_back(Rax);
}

/// The same, but nothing is done while the log is muted.
pub fn unless_muted(asm: &mut Asm<'_>, mode: Mode, body: impl FnOnce(&mut Asm<'_>)) {
    with_scratch(asm, |asm| {
        if !mode.mutes {
            return body(asm);
        }
        asm.load(Rcx, asm.slot(Slot::MUTED));
        let is_muted = asm.jump_unless_rcx_zero();
        asm.load(Rcx, asm.slot(Slot::saved(Rcx)));
        body(asm);
        asm.land(is_muted);
    });
}

/// On entering a function: until it returns.
pub fn mute(asm: &mut Asm<'_>, mode: Mode) {
    if mode.mutes {
        asm.store(asm.slot(Slot::MUTED), Rsp);
    }
}

pub fn unmute(asm: &mut Asm<'_>, mode: Mode) {
    if mode.mutes {
        asm.emit(Instruction::with2(Code::Mov_rm64_imm32, asm.slot(Slot::MUTED), 0));
    }
}

/// Before a `ret`: unmutes if it ends the function that muted. It uses up rcx.
pub fn unmute_if_leaving(asm: &mut Asm<'_>, mode: Mode) {
    if mode.mutes {
        asm.compare_rsp(asm.slot(Slot::MUTED), 0);
        let is_inner = asm.jump_unless_rcx_zero();
        unmute(asm, mode);
        asm.land(is_inner);
    }
}

/// Into ax.
pub fn save_flags(asm: &mut Asm<'_>) {
    asm.emit(Ok(Instruction::with(Code::Lahf)));
    asm.emit(Instruction::with1(Code::Seto_rm8, Register::AL));
}

pub fn restore_flags(asm: &mut Asm<'_>) {
    // This overflows just when al is 1.
    asm.emit(Instruction::with2(Code::Add_AL_imm8, Register::AL, 0x7f));
    asm.emit(Ok(Instruction::with(Code::Sahf)));
}

/// A word of the payload of the record at rax.
pub fn payload(index: usize) -> MemoryOperand {
    at(Rax, 8 * (1 + index as i64))
}

/// One word: the low half of the counter, which is never far from zero in a replay, then the site.
pub fn store_header(asm: &mut Asm<'_>, record: Gpr, site: u32) {
    asm.store_low_half(at(record, 0), Gpr::R11);
    asm.store_number(at(record, 4), site);
}

/// Appends a record. If its kind has one word more than `registers`, the first is rcx as it is now.
pub fn log(asm: &mut Asm<'_>, step: &Step<'_>, kind: SiteKind, registers: &[Gpr]) {
    append(asm, step, kind, |asm| {
        let first = kind.payload_words() - registers.len();
        if first > 0 {
            asm.store(payload(0), Rcx);
        }
        for (index, &register) in (first..).zip(registers) {
            if asm.state.is_borrowed(register) {
                asm.load(Rcx, asm.slot(Slot::saved(register)));
                asm.store(payload(index), Rcx);
            } else {
                asm.store(payload(index), register);
            }
        }
        keep_open_calls(asm, Rcx);
    });
}

/// Appends a record whose payload `fill` writes. rcx reaches it as it is now.
pub fn append(asm: &mut Asm<'_>, step: &Step<'_>, kind: SiteKind, fill: impl FnOnce(&mut Asm<'_>)) {
    let number = asm.out.sites.len() as u32;
    asm.out.sites.push(ProbeSite { pc: step.pc(), ticks: asm.state.ticks, kind });
    asm.load(Rax, asm.slot(Slot::LOG_NEXT));
    store_header(asm, Rax, number);
    fill(asm);
    asm.lea(Rax, payload(kind.payload_words()));
    asm.store(asm.slot(Slot::LOG_NEXT), Rax);
    spend_budget(asm);
}

/// Counts a record, and stops for the log to be read if it was the last. It uses up rcx.
pub fn spend_budget(asm: &mut Asm<'_>) {
    change_budget(asm, -1);
    // jrcxz to the exit; otherwise a short jmp over it.
    asm.raw(&[0xe3, 2, 0xeb, 5]);
    asm.pause(|resume| Exit::LogFull { resume });
}

/// Leaves the new budget in rcx.
pub fn change_budget(asm: &mut Asm<'_>, records: i64) {
    asm.load(Rcx, asm.slot(Slot::LOG_BUDGET));
    asm.lea(Rcx, at(Rcx, records));
    asm.store(asm.slot(Slot::LOG_BUDGET), Rcx);
}

/// The calls that are in the log now must stay there.
pub fn keep_open_calls(asm: &mut Asm<'_>, scratch: Gpr) {
    asm.lea(scratch, absolute(asm.out.region.area.no_call()));
    asm.store(asm.slot(Slot::OPEN_CALL), scratch);
}
