//! The code of probes. It runs before the instruction that it reports, and appends to the log.

use iced_x86::{Code, ConditionCode, Instruction, InstructionInfo, OpKind, Register, UsedMemory};
use raconteur_core::model::Gpr::{self, Rax, Rcx, Rsp};

use super::access::{access_site, emit_repeat_probe, is_selective, load_address};
use super::asm::{Asm, Forward, absolute, at};
use super::decode::InsnKind;
use super::log::{log, mute, restore_flags, save_flags, unless_muted, with_scratch};
use super::output::{Exit, SiteKind};
use super::request::{BlockRequest, Mode, Point, Step};
use super::{branch_counts, condition, countdown, decode, experiment, sharing, trail, transfers};
use crate::layout::{Slot, WIDEST_FILTERED_ACCESS, WIDEST_LOOKED_UP_ACCESS};

/// Whether a probe could come before this instruction, if it is no branch.
pub fn may_probe(request: &BlockRequest<'_>, step: &Step<'_>) -> bool {
    let mode = request.mode;
    let has_memory_operand = || step.instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    mode.steps
        || mode.shadows
        || request.points.contains_key(&step.pc())
        || ((mode.reads || mode.writes) && has_memory_operand())
        || (mode.pages.is_some() && (has_memory_operand() || step.instruction.is_string_instruction()))
}

pub fn emit_probes(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>, info: &InstructionInfo) {
    // The supervisor reports these itself: a thread may wait at one while others run.
    if matches!(step.kind, InsnKind::Exit(_))
        || request.points.get(&step.pc()).is_some_and(|point| point.is_refused)
    {
        return;
    }
    let mode = request.mode;
    let trailed = mode.values.then(|| only_access(step, info)).flatten();
    if mode.values {
        trail::emit_probe(asm, (request, step), trailed);
    } else if mode.steps {
        unless_muted(asm, mode, |asm| log(asm, step, SiteKind::Step, &[]));
    }
    if mode.first_branches {
        branch_counts::emit_probe(asm, step);
    }
    if mode.experiment {
        experiment::emit_mark(asm, step);
    }
    if let Some(point) = request.points.get(&step.pc()) {
        emit_point(asm, mode, step, point);
    }
    if (mode.reads || mode.writes) && trailed.is_none() {
        emit_access_probes(asm, request, step, info);
    }
    if let Some(filter) = mode.pages {
        sharing::emit_probes(asm, filter, step, info);
    }
    let is_transfer = match step.kind {
        InsnKind::Call | InsnKind::IndirectCall | InsnKind::IndirectJump | InsnKind::Return => mode.stacks,
        InsnKind::Jump => mode.stacks && request.guest.leaves_function(step.pc(), step.target()),
        _ => false,
    };
    if is_transfer {
        transfers::emit_probe(asm, request, step);
    }
}

/// The access of an instruction that makes just one, at a place that its registers tell.
fn only_access<'i>(step: &Step<'_>, info: &'i InstructionInfo) -> Option<(&'i UsedMemory, SiteKind)> {
    let ([used], instruction) = (info.used_memory(), &step.instruction) else { return None };
    let is_plain = !is_selective(instruction) && !decode::is_repeated(instruction);
    Some(used).zip(access_site(step, used)).filter(|_| is_plain)
}

fn emit_point(asm: &mut Asm<'_>, mode: Mode, step: &Step<'_>, point: &Point) {
    if point.executed {
        let is_false = point.test.as_ref().map(|test| condition::emit_test(asm, test));
        with_scratch(asm, |asm| {
            save_flags(asm);
            asm.copy(Rcx, Rax);
            log(asm, step, SiteKind::Executed, &Gpr::ALL);
        });
        if let Some(is_false) = is_false {
            asm.land(is_false);
        }
    }
    if let Some(arguments) = point.entered {
        let registers = [&[Rsp], &Gpr::CALL_ARGUMENTS[..arguments.into()]].concat();
        with_scratch(asm, |asm| log(asm, step, SiteKind::Entered { arguments }, &registers));
    }
    for (index, capture) in &point.captures {
        condition::emit_capture(asm, step, *index, capture);
    }
    if let Some(index) = point.countdown {
        countdown::emit(asm, index);
    }
    if point.mutes {
        mute(asm, mode);
    }
    if point.stop {
        asm.pause(|resume| Exit::LogFull { resume });
    }
}

fn emit_access_probes(
    asm: &mut Asm<'_>,
    request: &BlockRequest<'_>,
    step: &Step<'_>,
    info: &InstructionInfo,
) {
    let instruction = &step.instruction;
    let is_wanted = |used: &&UsedMemory| {
        let (reads, writes) = decode::reads_and_writes(used.access());
        (reads && request.mode.reads) || (writes && request.mode.writes)
    };
    let mut wanted = info.used_memory().iter().filter(is_wanted).peekable();
    if wanted.peek().is_none() {
        return;
    }
    if is_selective(instruction) {
        return asm.pause(|resume| Exit::Inspect { resume });
    }
    // A repeated comparison stops where it likes, so only its first element is known beforehand.
    if decode::is_repeated(instruction) && instruction.rflags_written() == 0 {
        return emit_repeat_probe(asm, step, info);
    }
    for used in wanted {
        emit_access_probe(asm, request.mode, step, used);
    }
}

fn emit_access_probe(asm: &mut Asm<'_>, mode: Mode, step: &Step<'_>, used: &UsedMemory) {
    let Some(kind @ SiteKind::Access { size, .. }) = access_site(step, used) else { return };
    unless_muted(asm, mode, |asm| {
        load_address(asm, used);
        if mode.everywhere {
            return log(asm, step, kind, &[]);
        }
        let is_elsewhere = (u64::from(size) <= WIDEST_LOOKED_UP_ACCESS).then(|| look_up(asm));
        save_flags(asm);
        let outside = filter(asm, size.into());
        // The flags go back first, since the log may stop the program for good.
        restore_flags(asm);
        log(asm, step, kind, &[]);
        if !outside.is_empty() {
            let done = asm.jump_forward(None);
            outside.into_iter().for_each(|jump| asm.land(jump));
            restore_flags(asm);
            asm.land(done);
        }
        is_elsewhere.into_iter().for_each(|jump| asm.land(jump));
    });
}

/// Jumps if the low bits of the address in rcx rule out every watch. That leaves the flags alone, and tells
/// apart watches that lie too far apart for the spans.
fn look_up(asm: &mut Asm<'_>) -> Forward {
    const MOV_CX_AX: [u8; 3] = [0x66, 0x89, 0xc1];
    asm.lea(Rax, at(Rcx, 0));
    asm.lea(Rcx, absolute(asm.out.region.area.watch_table()));
    asm.raw(&MOV_CX_AX);
    asm.load_bytes(Rcx, at(Rcx, 0), 1);
    let is_elsewhere = asm.jump_unless_rcx_zero();
    asm.lea(Rcx, at(Rax, 0));
    is_elsewhere
}

/// Makes the address in rcx an offset from the first span. The jumps are taken if it misses both.
fn filter(asm: &mut Asm<'_>, size: u64) -> Vec<Forward> {
    let compute =
        |asm: &mut Asm<'_>, code, slot| asm.emit(Instruction::with2(code, Register::RCX, asm.slot(slot)));
    compute(asm, Code::Sub_r64_rm64, Slot::WATCH_START);
    let Some(lead) = WIDEST_FILTERED_ACCESS.checked_sub(size) else { return Vec::new() };
    let ends_too_soon = |asm: &mut Asm<'_>| {
        asm.emit(Instruction::with2(Code::Cmp_rm64_imm8, Register::RCX, lead as i32));
        asm.jump_forward(Some(ConditionCode::be))
    };
    compute(asm, Code::Cmp_r64_rm64, Slot::WATCH_LEN);
    let in_first = asm.jump_forward(Some(ConditionCode::b));
    compute(asm, Code::Sub_r64_rm64, Slot::WATCH_GAP);
    compute(asm, Code::Cmp_r64_rm64, Slot::WATCH_SECOND_LEN);
    let mut outside = vec![asm.jump_forward(Some(ConditionCode::ae)), ends_too_soon(asm)];
    compute(asm, Code::Add_r64_rm64, Slot::WATCH_GAP);
    asm.land(in_first);
    outside.push(ends_too_soon(asm));
    outside
}
