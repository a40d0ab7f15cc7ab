//! What an experiment's blocks have beyond a replay's: changed tests, and a mark on each branch that runs.

use iced_x86::{Code, ConditionCode, Instruction};
use raconteur_core::timeline::Change;

use super::asm::{Asm, absolute};
use super::decode::{self, InsnKind};
use super::output::{ProbeSite, SiteKind};
use super::request::{BlockRequest, Step};
use crate::layout::Area;

const INT3: u8 = 0xcc;

/// Changes the instructions in `bytes`, which lie at the request's pc.
pub fn change_code(request: &BlockRequest<'_>, bytes: &mut [u8]) {
    for (&pc, point) in request.points.iter().filter(|&(&pc, _)| pc >= request.pc) {
        let Some(code) = bytes.get_mut(pc.offset_from(request.pc) as usize..) else { continue };
        if let (Some(Change::Trap), [first, ..]) = (point.change, &mut *code) {
            *first = INT3;
        }
        let instruction = decode::decoder(code, pc).decode();
        // The condition is the low half of the opcode, which follows 0F but for a short jump.
        let opcode = match instruction.condition_code() {
            ConditionCode::None => None,
            _ if instruction.is_jcc_short() => Some(instruction.len() - 2),
            _ => code[..instruction.len()].iter().position(|&byte| byte == 0x0f).map(|escape| escape + 1),
        };
        if let Some((opcode, change)) = opcode.zip(point.change) {
            code[opcode] = code[opcode] & 0xf0 | changed(code[opcode] & 0x0f, change);
        }
    }
}

/// Intel's manual, volume 2, table B-10, numbers the conditions. The lowest bit negates one.
fn changed(condition: u8, change: Change) -> u8 {
    const BELOW: u8 = 0x2;
    const BELOW_OR_EQUAL: u8 = 0x6;
    const SIGN: u8 = 0x8;
    const LESS: u8 = 0xc;
    const LESS_OR_EQUAL: u8 = 0xe;
    let shifted = match condition & !1 {
        BELOW => BELOW_OR_EQUAL,
        BELOW_OR_EQUAL => BELOW,
        SIGN | LESS => LESS_OR_EQUAL,
        LESS_OR_EQUAL => LESS,
        other => other,
    };
    match change {
        Change::Reverse => condition ^ 1,
        Change::ShiftBound => shifted | condition & 1,
        Change::Retarget(_) | Change::Trap => condition,
    }
}

pub fn retarget(request: &BlockRequest<'_>, step: &mut Step<'_>) {
    if let Some(Change::Retarget(target)) = request.points.get(&step.pc()).and_then(|point| point.change)
        && step.kind == InsnKind::Branch
    {
        step.instruction.set_near_branch64(target.0);
    }
}

pub fn emit_mark(asm: &mut Asm<'_>, step: &Step<'_>) {
    use InsnKind::*;
    if matches!(step.kind, Branch | Jump | Call | IndirectJump | IndirectCall | Return) {
        let index = asm.out.sites.len() % Area::BRANCH_COUNTS_LEN;
        asm.out.sites.push(ProbeSite { pc: step.pc(), ticks: 0, kind: SiteKind::Step });
        let mark = absolute(asm.out.region.area.branch_counts() + index as u64);
        asm.emit(Instruction::with2(Code::Mov_rm8_imm8, mark, 1));
    }
}
