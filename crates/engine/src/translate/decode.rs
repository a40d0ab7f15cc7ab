//! Decodes the program's code and sorts each instruction by how it must be translated.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, Register,
};
use raconteur_core::model::GuestAddr;

use super::output::Exit;

pub const MAX_INSTRUCTION_LEN: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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

impl Kind {
    /// Whether a block may go on with the instruction after it.
    pub fn falls_through(self) -> bool {
        matches!(self, Kind::Plain | Kind::Nop | Kind::VectorStateTransfer | Kind::Branch)
    }
}

pub fn decoder(bytes: &[u8], pc: GuestAddr) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE)
}

pub fn classify(instruction: &Instruction) -> Kind {
    use Mnemonic::*;
    match instruction.code() {
        Code::INVALID => return Kind::Exit(Exit::Invalid),
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => return Kind::Jump,
        Code::Call_rel32_64 => return Kind::Call,
        Code::Fnstenv_m28byte | Code::Fnsave_m108byte => return Kind::VectorStateTransfer,
        Code::Jmp_rm64 => return Kind::IndirectJump,
        Code::Call_rm64 => return Kind::IndirectCall,
        Code::Retnq | Code::Retnq_imm16 => return Kind::Return,
        _ => {}
    }
    match instruction.mnemonic() {
        Nop | Reservednop | Endbr64 => Kind::Nop,
        Pause => Kind::Pause,
        Syscall => Kind::Exit(Exit::Syscall),
        Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Xgetbv => Kind::Exit(Exit::Unrepeatable),
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 | Xrstor | Xrstor64 => {
            Kind::VectorStateTransfer
        }
        Fxsave | Fxsave64 => Kind::VectorStateTransfer,
        Int3 | Int1 => Kind::Breakpoint,
        Int => match instruction.immediate8() {
            3 | 4 => Kind::Breakpoint,
            0x80 => Kind::Exit(Exit::Unsupported),
            _ => Kind::Plain,
        },
        // These differ between runs too, and no program that keeps to `cpuid` uses them.
        Lsl | Rdpru | Tpause | Umwait | Mwaitx | Wrpkru => Kind::Exit(Exit::Unsupported),
        _ if instruction.is_jcc_short_or_near() => Kind::Branch,
        _ => match instruction.flow_control() {
            FlowControl::Next | FlowControl::Exception => Kind::Plain,
            FlowControl::ConditionalBranch => Kind::CountBranch,
            _ => Kind::Exit(Exit::Unsupported),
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
