//! The probes of a [scan for sharing](raconteur_core::timeline::Sharing). Most accesses are to a thread's own memory, and must cost little.
//!
//! Both kinds look the access's page up in the [page table](Area::page_table), by the low bits of its number:
//!
//! - For first touches, an entry is a word: the page's number plus a salt, which the supervisor changes at each stop.
//!   An access is logged if it finds another word there. Reads and writes have entries of their own.
//! - For chosen pages, an entry is a byte, which is not 0 if one of them has those low bits.

use iced_x86::{Code, ConditionCode, Instruction, InstructionInfo, Register, UsedMemory};
use raconteur_core::model::Gpr::{Rcx, Rdx, Rsi};
use raconteur_core::model::PAGE_SIZE;

use super::access::{access_site, emit_repeat_probe, is_selective, load_address};
use super::asm::{Asm, absolute, at, sum};
use super::decode;
use super::log::{log, restore_flags, save_flags, with_scratch};
use super::output::SiteKind;
use super::request::{PageFilter, Step};
use crate::layout::{Area, Slot};

pub fn emit_probes(asm: &mut Asm<'_>, filter: PageFilter, step: &Step<'_>, info: &InstructionInfo) {
    let instruction = &step.instruction;
    if decode::is_repeated(instruction) && instruction.rflags_written() == 0 {
        return emit_repeat_probe(asm, step, info);
    }
    // No other thread knows of a pushed word, and a gather would cost a stop.
    let is_wanted = |used: &&UsedMemory| {
        !(is_selective(instruction) || (instruction.is_stack_instruction() && used.base() == Register::RSP))
    };
    for used in info.used_memory().iter().filter(is_wanted) {
        let Some(SiteKind::Access { size, reads, writes }) = access_site(step, used) else { continue };
        with_scratch(asm, |asm| {
            load_address(asm, used);
            save_flags(asm);
            compare_entry(asm, filter, writes);
            let is_left_out = asm.jump_forward(Some(ConditionCode::e));
            // The flags go back first, since the log may stop the program for good.
            restore_flags(asm);
            log(asm, step, SiteKind::Trail { size, reads, writes, has_value: false }, &[]);
            let is_logged = asm.jump_forward(None);
            asm.land(is_left_out);
            restore_flags(asm);
            asm.land(is_logged);
        });
    }
}

/// Looks up the page of the address in rcx, and sets the zero flag if the access is to be left out.
fn compare_entry(asm: &mut Asm<'_>, filter: PageFilter, writes: bool) {
    let (table, len) = (asm.out.region.area.page_table(), Area::PAGE_TABLE_LEN as u32);
    asm.borrow(Rdx);
    asm.borrow(Rsi);
    asm.copy(Rdx, Rcx);
    asm.emit(Instruction::with2(Code::Shr_rm64_imm8, Register::RDX, PAGE_SIZE.ilog2()));
    match filter {
        PageFilter::FirstTouches => {
            asm.lea(Rsi, sum(Rdx, Rdx, 1, i64::from(writes)));
            asm.emit(Instruction::with2(Code::Add_r64_rm64, Register::RDX, asm.slot(Slot::PAGE_SALT)));
            asm.emit(Instruction::with2(Code::Shl_rm32_imm8, Register::ESI, 3));
            asm.emit(Instruction::with2(Code::And_rm32_imm32, Register::ESI, len - 1));
            asm.emit(Instruction::with2(Code::Add_r64_rm64, Register::RSI, asm.slot(Slot::PAGE_TABLE)));
            asm.emit(Instruction::with2(Code::Cmp_rm64_r64, at(Rsi, 0), Register::RDX));
            asm.store(at(Rsi, 0), Rdx);
        }
        PageFilter::Chosen => {
            asm.emit(Instruction::with2(Code::And_rm32_imm32, Register::EDX, len - 1));
            asm.lea(Rsi, absolute(table));
            asm.emit(Instruction::with2(Code::Cmp_rm8_imm8, sum(Rsi, Rdx, 1, 0), 0));
        }
    }
    asm.give_back(Rsi);
    asm.give_back(Rdx);
}
