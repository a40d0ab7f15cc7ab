//! The probe that logs a branch only the first few times that it goes each way.
//!
//! That tells which code was new at a moment, and which had long been routine, for little more than the
//! cost of a plain replay. Each probe site counts in a byte of its own.

use iced_x86::{Code, Instruction, Register};
use raconteur_core::model::Gpr::{Rax, Rcx};
use raconteur_core::timeline::COUNTED_BRANCHES;

use super::asm::{Asm, absolute, at};
use super::decode::InsnKind;
use super::log::log;
use super::output::SiteKind;
use super::request::Step;
use crate::layout::Area;

pub fn emit_probe(asm: &mut Asm<'_>, step: &Step<'_>) {
    use InsnKind::*;
    match step.kind {
        Branch => {
            asm.r11_for_ticks();
            let is_taken = asm.jump_forward(Some(step.instruction.condition_code()));
            emit_count(asm, step, false);
            let done = asm.jump_forward(None);
            asm.land(is_taken);
            emit_count(asm, step, true);
            asm.land(done);
        }
        Jump | Call | IndirectJump | IndirectCall | Return => {
            asm.r11_for_ticks();
            emit_count(asm, step, true);
        }
        _ => {}
    }
}

fn emit_count(asm: &mut Asm<'_>, step: &Step<'_>, is_taken: bool) {
    let index = asm.out.sites.len() % Area::BRANCH_COUNTS_LEN;
    let count = absolute(asm.out.region.area.branch_counts() + index as u64);
    let limit = i64::from(COUNTED_BRANCHES);
    asm.borrow(Rcx);
    asm.load_bytes(Rcx, count, 1);
    asm.lea(Rcx, at(Rcx, -limit));
    asm.unless_rcx_zero(|asm| {
        asm.lea(Rcx, at(Rcx, limit + 1));
        asm.emit(Instruction::with2(Code::Mov_rm8_r8, count, Register::CL));
        asm.borrow(Rax);
        log(asm, step, SiteKind::Branch { is_taken }, &[]);
        asm.give_back(Rax);
    });
    asm.give_back(Rcx);
}
