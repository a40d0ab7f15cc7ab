//! Frames and variables: calls and returns, the fresh part of a frame, and the addresses that the user's code takes.

use iced_x86::{ConditionCode, Instruction, MemoryOperand, Mnemonic, OpKind, Register};
use raconteur_core::arch::{RED_ZONE, gpr_of};
use raconteur_core::model::Gpr::{self, R11, Rbp, Rsp};
use raconteur_core::model::GuestAddr;

use super::emitter::{Emitter, RoutineCall, op};
use crate::layout::Slot;
use crate::shadow::routines::{IN_PLACE, Routine};
use crate::shadow::state;
use crate::translate::asm::{at, full};
use crate::translate::decode::InsnKind;
use crate::translate::request::Step;

/// Odd, with bits in each byte, so that serial numbers still differ without the top bits of their bytes.
const SERIAL_STEP: i32 = 0x1d3b_5779;

pub fn emit(e: &mut Emitter<'_, '_>) {
    match e.step.kind {
        InsnKind::Call | InsnKind::IndirectCall => open_frame(e),
        InsnKind::Return => close_frame(e),
        InsnKind::Plain => mark_fresh_part(e),
        _ => {}
    }
}

/// The shadow of the stack, `offset` bytes from its pointer.
fn shadow_of_stack(e: &mut Emitter<'_, '_>, offset: i64) -> Gpr {
    e.use_flags();
    let a = e.a();
    e.asm.lea(a, at(Rsp, offset + state::SKEW as i64));
    op!(e, Xor_r64_rm64, full(a), e.word(state::KEY));
    a
}

fn open_frame(e: &mut Emitter<'_, '_>) {
    let (a, b) = (shadow_of_stack(e, -8), e.b());
    e.asm.load(b, e.word(state::SERIAL));
    e.asm.lea(b, at(b, SERIAL_STEP.into()));
    e.asm.store(e.word(state::SERIAL), b);
    op!(e, And_rm64_imm32, full(b), 0x7f7f_7f7f);
    e.asm.store(at(a, 0), b);
    if e.is_user() {
        e.asm.store(e.word(state::CALL_SLOT), a);
        e.asm.store(e.word(state::CALL_SERIAL), b);
        e.asm.set(b, e.step.pc().0);
        e.asm.store(e.word(state::CALL_PC), b);
        e.asm.lea(b, at(R11, e.asm.state.ticks.into()));
        op!(e, Add_r64_rm64, full(b), e.asm.slot(Slot::COUNTER_ZERO));
        e.asm.store(e.word(state::CALL_TICK), b);
    }
}

fn close_frame(e: &mut Emitter<'_, '_>) {
    let a = shadow_of_stack(e, 0);
    // A frame that no call opened, such as a signal handler's, has the serial number 0.
    op!(e, Mov_rm64_imm32, at(a, 0), 1);
    op!(e, Cmp_r64_rm64, Register::RSP, e.word(state::IN_ALLOCATOR));
    e.call_if(ConditionCode::ae, RoutineCall::of(Routine::LeaveAllocator));
}

/// By how much it lowers the stack pointer, if by a constant.
fn growth(instruction: &Instruction) -> Option<i64> {
    let is_on_rsp = instruction.op_count() == 2 && instruction.op0_register() == Register::RSP;
    let amount = is_on_rsp.then(|| instruction.try_immediate(1).ok())?? as i64;
    match instruction.mnemonic() {
        Mnemonic::Sub => Some(amount),
        Mnemonic::Add => Some(-amount),
        _ => None,
    }
}

/// What a function of the user's adds to its frame is unset. A library's frames are left as they are.
fn mark_fresh_part(e: &mut Emitter<'_, '_>) {
    let instruction = &e.step.instruction;
    let is_push = |step: &Step<'_>| step.instruction.mnemonic() == Mnemonic::Push;
    let operands = (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register());
    let len = match operands {
        (Mnemonic::Sub, Register::RSP, size) if size.is_gpr64() && e.is_user() => {
            e.pass(state::SECOND, gpr_of(size));
            return e.call(RoutineCall::of(Routine::MarkUnset));
        }
        // An unoptimised leaf keeps its variables below the stack pointer.
        (Mnemonic::Mov, Register::RBP, Register::RSP) if e.before.last().is_some_and(is_push) => {
            let next = e.after.iter().find(|step| !is_push(step));
            next.is_some_and(|next| growth(&next.instruction).is_none()).then_some(RED_ZONE as i64)
        }
        // A compiler may store there before it lowers the stack pointer.
        _ => growth(instruction).filter(|_| {
            !e.before.iter().map(|step| &step.instruction).any(|earlier| {
                earlier.op0_kind() == OpKind::Memory
                    && matches!(earlier.memory_base(), Register::RSP | Register::RBP)
                    && (earlier.memory_displacement64() as i64) < 0
            })
        }),
    };
    let Some(len) = len.filter(|&len| len > 0 && e.is_user()) else { return };
    if len > RED_ZONE as i64 {
        op!(e, Mov_rm64_imm32, e.word(state::SECOND), len as i32);
        return e.call(RoutineCall::of(Routine::MarkUnset));
    }
    let (a, b) = (shadow_of_stack(e, -len), e.b());
    e.asm.load(b, e.word(state::UNSET));
    (0..len / 8).for_each(|word| e.asm.store(at(a, 8 * word), b));
}

/// The register that the return address is found from, and its distance.
fn return_slot(e: &Emitter<'_, '_>, pc: GuestAddr) -> Option<(Gpr, i64)> {
    let without_table = || e.code.facts.keeps_frame_pointer(pc, e.code.tick).then_some((Rbp, 8));
    e.request.guest.return_slot(pc).or_else(without_table)
}

/// Whether it is the stack pointer, or the frame pointer of a function that has one.
pub fn is_frame(e: &mut Emitter<'_, '_>, gpr: Gpr) -> bool {
    if gpr != Rbp {
        return gpr == Rsp;
    }
    let known = e.block.has_frame_pointer;
    let is_one = known.unwrap_or_else(|| return_slot(e, e.step.pc()).is_some_and(|(base, _)| base == Rbp));
    *e.block.has_frame_pointer.insert(is_one)
}

/// Whether it makes the frame pointer one. An optimiser may say so in the table a few instructions later.
pub fn sets_frame_pointer(e: &Emitter<'_, '_>) -> bool {
    e.step.instruction.op0_register() == Register::RBP
        && return_slot(e, e.step.next()).is_some_and(|(base, _)| base == Rbp)
}

/// Gives where the tag is of an address in the frame, if the code is the user's.
pub fn take_local(e: &mut Emitter<'_, '_>, is_in_place: bool) -> Option<MemoryOperand> {
    let (base, offset) = e.is_user().then(|| return_slot(e, e.step.pc()))??;
    let b = e.b();
    e.asm.lea(b, at(base, offset));
    Some(take(e, is_in_place))
}

/// The same, if `address` is a global's.
pub fn take_global(e: &mut Emitter<'_, '_>, address: GuestAddr, is_in_place: bool) -> Option<MemoryOperand> {
    (e.is_user() && e.code.facts.is_global(address, e.code.tick)).then(|| {
        let b = e.b();
        e.asm.set(b, address.0 | 1 << 63);
        take(e, is_in_place)
    })
}

fn take(e: &mut Emitter<'_, '_>, is_in_place: bool) -> MemoryOperand {
    let b = e.b();
    e.asm.store(e.word(state::ADDRESS), b);
    e.call(RoutineCall { flags: u8::from(is_in_place) * IN_PLACE, ..RoutineCall::of(Routine::Take) });
    e.word(state::RESULT)
}
