//! Unwinds through code that has no table: a JIT's, the vDSO, and some assembly.
//!
//! Such a function is taken to begin with `push rbp; mov rbp, rsp`, so that its return address lies above where rbp
//! points. That is not so yet in the prologue, nor ever in a leaf that keeps nothing on the stack. Only a frame that
//! was interrupted can be at such a place, and its return address is then on top of the stack.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use raconteur_core::arch::sets_frame_pointer;
use raconteur_core::model::{Gpr, GuestAddr, Registers};

use super::Unwinder;
use super::cfi::Caller;
use super::code::is_call;

/// The lengths of call instructions. Of two that end alike the longer comes first, as it may be the other with a prefix.
const CALL_LENGTHS: [usize; 6] = [5, 7, 6, 4, 3, 2];
/// A function that keeps nothing on the stack is no longer than this.
const LONGEST_LEAF: u64 = 4096;

impl Unwinder<'_, '_> {
    pub(super) fn caller_without_table(
        &mut self,
        callee: &Registers,
        is_interrupted: bool,
    ) -> Option<Caller> {
        let (sp, frame, mut registers) = (callee.sp(), callee.frame_pointer(), *callee);
        let return_slot = match is_interrupted.then(|| self.bare_depth(callee)).flatten() {
            Some(depth) => sp + depth,
            None => {
                self.code.map.find(sp).filter(|stack| sp <= frame && stack.range.contains(frame))?;
                registers[Gpr::FRAME_POINTER] = (self.read)(frame)?;
                frame + 8
            }
        };
        registers.pc = GuestAddr((self.read)(return_slot)?);
        registers[Gpr::STACK_POINTER] = (return_slot + 8).0;
        Some(Caller::Found { registers, return_slot })
    }

    /// How far above the stack pointer the return address lies, if rbp is still the caller's.
    fn bare_depth(&mut self, registers: &Registers) -> Option<u64> {
        let pc = registers.pc;
        let next = Decoder::with_ip(64, &self.bytes_at(pc), pc.0, DecoderOptions::NONE).decode();
        match (next.mnemonic(), next.op0_register(), next.op1_register()) {
            // After a call through a bad pointer, too.
            _ if !self.code.is_executable(pc) => return Some(0),
            (Mnemonic::Mov, Register::RBP, Register::RSP) => return Some(8),
            (Mnemonic::Push, Register::RBP, _) | (Mnemonic::Endbr64 | Mnemonic::Ret, ..) => return Some(0),
            _ => {}
        }
        let top = GuestAddr((self.read)(registers.sp())?);
        let call = self.call_before(top)?;
        if call.is_call_near_indirect() {
            return Some(0);
        }
        // An unset variable may still hold the return address of an earlier call.
        let callee = self.past_stub(GuestAddr(call.near_branch_target()));
        ((callee..callee + LONGEST_LEAF).contains(&pc) && !sets_frame_pointer(&self.bytes_at(callee)))
            .then_some(0)
    }

    /// With no function to decode from its start, the bytes before `address` are tried.
    pub(super) fn call_without_table(&mut self, address: GuestAddr) -> Option<Instruction> {
        let last = GuestAddr(address.0.checked_sub(1)?);
        if !self.code.is_executable(last) || self.code.function(last).is_some() {
            return None;
        }
        let bytes = (self.read)(GuestAddr(address.0.checked_sub(8)?))?.to_le_bytes();
        let ending_here = |len: usize| {
            Decoder::with_ip(64, &bytes[8 - len..], address.0 - len as u64, DecoderOptions::NONE).decode()
        };
        CALL_LENGTHS.into_iter().map(ending_here).find(|call| {
            let leads_to_code = || self.code.is_executable(GuestAddr(call.near_branch_target()));
            is_call(call) && call.next_ip() == address.0 && (!call.is_call_near() || leads_to_code())
        })
    }
}
