//! The instructions that change a 4-byte word atomically, of which a futex lock is made.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use super::{Decoded, MemoryOperand, Operand};
use crate::model::{Gpr, GuestAddr};

/// One such instruction.
#[derive(Clone, Copy, Debug)]
pub struct WordUpdate {
    pub pc: GuestAddr,
    pub word: MemoryOperand,
    pub operation: WordOperation,
    /// What it stores, adds or subtracts.
    pub operand: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordOperation {
    Swap,
    /// It stores only if the word is equal to this register.
    SwapIfEqual(Gpr),
    Add,
    Subtract,
}

impl WordUpdate {
    /// Those of `code`, which lies at `pc`. The other instructions are passed over quickly.
    pub fn all_in(code: &[u8], pc: GuestAddr) -> impl Iterator<Item = WordUpdate> {
        Decoder::with_ip(64, code, pc.0, DecoderOptions::NONE).into_iter().filter_map(WordUpdate::of)
    }

    fn of(instruction: Instruction) -> Option<WordUpdate> {
        let is_atomic = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
        if !is_atomic || instruction.op0_kind() != OpKind::Memory || instruction.memory_size().size() != 4 {
            return None;
        }
        let operation = match instruction.mnemonic() {
            Mnemonic::Xchg => WordOperation::Swap,
            Mnemonic::Cmpxchg => WordOperation::SwapIfEqual(Gpr::Rax),
            Mnemonic::Add | Mnemonic::Xadd | Mnemonic::Inc => WordOperation::Add,
            Mnemonic::Sub | Mnemonic::Dec => WordOperation::Subtract,
            _ => return None,
        };
        let decoded = Decoded::of(instruction);
        let operand = decoded.operand(1).unwrap_or(Operand::Constant(1));
        Some(WordUpdate { pc: decoded.pc(), word: decoded.store?, operation, operand })
    }
}
