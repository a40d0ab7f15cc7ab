//! Decodes the program's code and sorts each instruction by how it must be translated.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, Register,
};
use raconteur_core::model::GuestAddr;

use super::output::Exit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsnKind {
    /// Copied, with its registers and rip-relative operand seen to.
    Plain,
    /// Counted, but not emitted.
    Nop,
    /// `int3`, whose signal replay takes from the trace.
    Breakpoint,
    Pause,
    /// `xsave`, `xrstor` and their older kin, which must keep to the state that the program was shown.
    VectorStateTransfer,
    Jump,
    Branch,
    /// `loop` and `jrcxz`, which have no long form.
    CountBranch,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Left to the supervisor.
    Exit(Exit),
}

impl InsnKind {
    /// Whether a block may go on with the instruction after it.
    pub fn falls_through(self) -> bool {
        matches!(self, InsnKind::Plain | InsnKind::Nop | InsnKind::VectorStateTransfer | InsnKind::Branch)
    }
}

pub fn decoder(bytes: &[u8], pc: GuestAddr) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE)
}

pub fn classify(instruction: &Instruction) -> InsnKind {
    use Mnemonic::*;
    match instruction.code() {
        Code::INVALID => return InsnKind::Exit(Exit::Invalid),
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => return InsnKind::Jump,
        Code::Call_rel32_64 => return InsnKind::Call,
        Code::Fnstenv_m28byte | Code::Fnsave_m108byte => return InsnKind::VectorStateTransfer,
        Code::Jmp_rm64 => return InsnKind::IndirectJump,
        Code::Call_rm64 => return InsnKind::IndirectCall,
        Code::Retnq | Code::Retnq_imm16 => return InsnKind::Return,
        _ => {}
    }
    match instruction.mnemonic() {
        Nop | Reservednop | Endbr64 => InsnKind::Nop,
        Pause => InsnKind::Pause,
        Syscall => InsnKind::Exit(Exit::Syscall),
        Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Xgetbv | Lsl => InsnKind::Exit(Exit::Unrepeatable),
        Rdpkru | Wrpkru => InsnKind::Exit(Exit::Unrepeatable),
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 | Xrstor | Xrstor64 => {
            InsnKind::VectorStateTransfer
        }
        Fxsave | Fxsave64 => InsnKind::VectorStateTransfer,
        Int3 | Int1 => InsnKind::Breakpoint,
        Int => match instruction.immediate8() {
            3 | 4 => InsnKind::Breakpoint,
            0x80 => InsnKind::Exit(Exit::Unsupported),
            _ => InsnKind::Plain,
        },
        // These differ between runs too, and no program that keeps to `cpuid` uses them.
        Rdpru | Tpause | Umwait | Mwaitx => InsnKind::Exit(Exit::Unsupported),
        _ if instruction.is_jcc_short_or_near() => InsnKind::Branch,
        _ => match instruction.flow_control() {
            FlowControl::Next | FlowControl::Exception => InsnKind::Plain,
            FlowControl::ConditionalBranch => InsnKind::CountBranch,
            _ => InsnKind::Exit(Exit::Unsupported),
        },
    }
}

/// Whether it sets every arithmetic flag without reading one, so that their old values are dead.
pub fn overwrites_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Cmp | Test | Add | Sub | And | Or | Xor | Neg)
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

/// Whether an access reads, and whether it writes.
pub fn reads_and_writes(access: OpAccess) -> (bool, bool) {
    match access {
        OpAccess::Read | OpAccess::CondRead => (true, false),
        OpAccess::Write | OpAccess::CondWrite => (false, true),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
        _ => (false, false),
    }
}

/// Whether it writes memory other than through the stack pointer.
pub fn may_write_code(info: &InstructionInfo) -> bool {
    info.used_memory().iter().any(|used| reads_and_writes(used.access()).1 && used.base() != Register::RSP)
}
