//! The probes of calls, returns and jumps, from which call stacks are kept.
//!
//! Most calls return before anything else is logged, and leave the stack as it was. So the log
//! doubles as a stack: such a return takes its call's record back, and the supervisor sees neither.

use iced_x86::{Code, ConditionCode, Instruction, Register};
use raconteur_core::model::AddrRange;
use raconteur_core::model::Gpr::{Rax, Rcx, Rsp};

use super::asm::{Asm, Forward};
use super::decode::InsnKind;
use super::indirect;
use super::log::{
    append, change_budget, keep_open_calls, log, payload, restore_flags, save_flags, unmute,
    unmute_if_leaving, with_scratch,
};
use super::output::SiteKind;
use super::request::{BlockRequest, Step};
use crate::layout::Slot;

/// The words of a call's payload. A jump's has the first two.
const TARGET: usize = 0;
const SP: usize = 1;
const OUTER_CALL: usize = 2;

pub fn emit_probe(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    with_scratch(asm, |asm| match step.kind {
        InsnKind::Call | InsnKind::IndirectCall => emit_call(asm, step),
        InsnKind::Return => emit_return(asm, request, step),
        _ => emit_jump(asm, request, step),
    });
}

fn emit_call(asm: &mut Asm<'_>, step: &Step<'_>) {
    indirect::load_target(asm, step);
    append(asm, step, SiteKind::Call, |asm| {
        asm.store(payload(TARGET), Rcx);
        asm.store(payload(SP), Rsp);
        asm.load(Rcx, asm.slot(Slot::OPEN_CALL));
        asm.store(payload(OUTER_CALL), Rcx);
        asm.store(asm.slot(Slot::OPEN_CALL), Rax);
    });
}

fn emit_return(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    let cancelled = request.mode.cancel_calls.then(|| {
        compare_with_open_call(asm);
        let is_other = asm.jump_unless_rcx_zero();
        asm.store(asm.slot(Slot::LOG_NEXT), Rax);
        asm.load(Rcx, payload(OUTER_CALL));
        asm.store(asm.slot(Slot::OPEN_CALL), Rcx);
        change_budget(asm, 1);
        unmute_if_leaving(asm, request.mode);
        let cancelled = asm.jump_forward(None);
        asm.land(is_other);
        cancelled
    });
    indirect::load_target(asm, step);
    unmute(asm, request.mode);
    log(asm, step, SiteKind::Return, &[Rsp, Rax]);
    if let Some(cancelled) = cancelled {
        asm.land(cancelled);
    }
}

/// A tail jump goes when its call does. Any other, such as `longjmp`'s, keeps the calls before it.
fn emit_jump(asm: &mut Asm<'_>, request: &BlockRequest<'_>, step: &Step<'_>) {
    let is_stub = step.instruction.is_ip_rel_memory_operand() && request.guest.is_stub(step.pc());
    let redirected = (is_stub && request.mode.cancel_calls).then(|| redirect_open_call(asm, step));
    indirect::load_target(asm, step);
    let function = request.guest.function_at(step.pc()).filter(|_| step.kind == InsnKind::IndirectJump);
    let stays = function.and_then(|function| skip_if_within(asm, function));
    append(asm, step, SiteKind::Jump, |asm| {
        asm.store(payload(TARGET), Rcx);
        asm.store(payload(SP), Rsp);
    });
    compare_with_open_call(asm);
    asm.unless_rcx_zero(|asm| {
        keep_open_calls(asm, Rcx);
        unmute(asm, request.mode);
    });
    stays.into_iter().chain(redirected).for_each(|done| asm.land(done));
}

/// If the open call went to this entry of a PLT, gives it the target of the entry's jump, which then
/// needs no record. It jumps if so.
fn redirect_open_call(asm: &mut Asm<'_>, step: &Step<'_>) -> Forward {
    const ENTRY_LEN: u64 = 16;
    asm.load(Rax, asm.slot(Slot::OPEN_CALL));
    asm.load(Rcx, payload(TARGET));
    asm.subtract_from_rcx(step.pc().0 / ENTRY_LEN * ENTRY_LEN);
    let went_elsewhere = asm.jump_unless_rcx_zero();
    indirect::load_target(asm, step);
    asm.load(Rax, asm.slot(Slot::OPEN_CALL));
    asm.store(payload(TARGET), Rcx);
    let redirected = asm.jump_forward(None);
    asm.land(went_elsewhere);
    redirected
}

/// Puts the open call's record in rax, and makes rcx 0 if rsp is at its return address.
fn compare_with_open_call(asm: &mut Asm<'_>) {
    asm.load(Rax, asm.slot(Slot::OPEN_CALL));
    asm.compare_rsp(payload(SP), 8);
}

/// Jumps if the target in rcx lies in `function`, as that of a `switch` or of an interpreter does.
fn skip_if_within(asm: &mut Asm<'_>, function: AddrRange) -> Option<Forward> {
    let len = i32::try_from(function.len()).ok()?;
    asm.subtract_from_rcx(function.start.0);
    save_flags(asm);
    asm.emit(Instruction::with2(Code::Cmp_rm64_imm32, Register::RCX, len));
    let leaves = asm.jump_forward(Some(ConditionCode::ae));
    restore_flags(asm);
    let stays = asm.jump_forward(None);
    asm.land(leaves);
    restore_flags(asm);
    asm.subtract_from_rcx(function.start.0.wrapping_neg());
    Some(stays)
}
