//! One instruction, and what it does.

use std::fmt;

use iced_x86::{
    ConditionCode, CpuidFeature, Decoder, DecoderOptions, FlowControl, Formatter, Instruction,
    InstructionInfoFactory, IntelFormatter, MemorySize, Mnemonic, OpAccess, OpKind, Register,
};

use super::abi::may_be_fixed_address;
use super::data_flow::{DataFlow, data_flow_of};
use super::operands::{MemoryOperand, Operand, RegisterSet, Word, gpr_of, is_write, main_input_of};
use crate::model::{Gpr, GuestAddr};

pub const LONGEST_INSTRUCTION: usize = 15;

/// An instruction. Bytes that are none decode too: see [`Decoded::is_known`].
#[derive(Clone, Debug)]
pub struct Decoded {
    pub(super) instruction: Instruction,
    pub data_flow: DataFlow,
    /// Those that form addresses are included.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    /// All that it uses, with what is only implied, such as the slot that a `push` fills.
    pub memory: Vec<MemoryOperand>,
    /// The last of them that it reads, and the last that it writes.
    pub load: Option<MemoryOperand>,
    pub store: Option<MemoryOperand>,
    /// The constant that it moves or adds, if that may be the address of a global.
    pub fixed_address: Option<GuestAddr>,
}

/// For the engine, which has to know encodings. A layer without the decoder cannot name the result.
impl From<&Decoded> for Instruction {
    fn from(decoded: &Decoded) -> Instruction {
        decoded.instruction
    }
}

impl Decoded {
    /// The instruction that `bytes` begin with, if they lie at `pc`.
    pub fn new(bytes: &[u8], pc: GuestAddr) -> Decoded {
        Decoded::of(Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).decode())
    }

    /// All the instructions of `bytes`, one after the other.
    pub fn all(bytes: &[u8], pc: GuestAddr) -> impl Iterator<Item = Decoded> {
        Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).into_iter().map(Decoded::of)
    }

    pub(super) fn of(instruction: Instruction) -> Decoded {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&instruction);
        let flags = |bits: u32| if bits == 0 { RegisterSet::NONE } else { RegisterSet::FLAGS };
        let (mut reads, mut writes) =
            (flags(instruction.rflags_read()), flags(instruction.rflags_modified()));
        for used in info.used_registers() {
            let register = Word::of(used.register()).map_or(RegisterSet::NONE, RegisterSet::of);
            // A conditional write may keep the old value, and so reads it.
            if !matches!(used.access(), OpAccess::None | OpAccess::NoMemAccess | OpAccess::Write) {
                reads |= register;
            }
            if is_write(used.access()) {
                writes |= register;
            }
        }
        match instruction.mnemonic() {
            // Code with no file behind it, such as the vDSO, is trusted to keep to the ABI.
            Mnemonic::INVALID => writes = RegisterSet::SCRATCH,
            // It leaves the low lanes alone, and nothing is kept in the high ones across it.
            Mnemonic::Vzeroupper => (reads, writes) = (RegisterSet::NONE, RegisterSet::NONE),
            Mnemonic::Syscall => writes |= Gpr::RETURN_VALUE.into(),
            _ => {}
        }
        let memory: Vec<_> =
            info.used_memory().iter().map(|&used| MemoryOperand::new(&instruction, used)).collect();
        Decoded {
            instruction,
            data_flow: data_flow_of(&instruction),
            reads,
            writes,
            load: memory.iter().copied().rfind(MemoryOperand::reads),
            store: memory.iter().copied().rfind(MemoryOperand::writes),
            memory,
            fixed_address: wide_constant(&instruction).filter(|&it| may_be_fixed_address(it)).map(GuestAddr),
        }
    }

    pub fn is_known(&self) -> bool {
        !self.instruction.is_invalid()
    }

    #[inline]
    pub fn pc(&self) -> GuestAddr {
        GuestAddr(self.instruction.ip())
    }

    pub fn next_pc(&self) -> GuestAddr {
        GuestAddr(self.instruction.next_ip())
    }

    /// In Intel's syntax as gdb has it, with numbers such as `0x1f`. `Display` gives `1Fh`.
    pub fn listing(&self) -> String {
        let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);
        formatter.format(&self.instruction, &mut text);
        text
    }
}

/// Where it goes next.
impl Decoded {
    #[inline]
    pub fn is_call(&self) -> bool {
        self.instruction.mnemonic() == Mnemonic::Call
    }

    #[inline]
    pub fn is_return(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

    /// A jump of any kind, but not a call or a return.
    pub fn is_jump(&self) -> bool {
        use FlowControl::*;
        matches!(self.instruction.flow_control(), UnconditionalBranch | ConditionalBranch | IndirectBranch)
    }

    pub fn is_conditional_branch(&self) -> bool {
        self.instruction.flow_control() == FlowControl::ConditionalBranch
    }

    /// A conditional jump on which of two numbers is the greater.
    pub fn branches_on_order(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Ja | Jae | Jb | Jbe | Jg | Jge | Jl | Jle)
    }

    /// A conditional jump, move or set.
    pub fn is_conditional(&self) -> bool {
        self.instruction.condition_code() != ConditionCode::None && !self.instruction.is_loopcc()
    }

    /// Its condition is which of two numbers is the greater, or a number's sign.
    pub fn tests_order(&self) -> bool {
        use ConditionCode::*;
        matches!(self.instruction.condition_code(), a | ae | b | be | g | ge | l | le | s | ns)
    }

    /// Its condition is whether two numbers are equal, or whether one is zero.
    pub fn tests_equality(&self) -> bool {
        matches!(self.instruction.condition_code(), ConditionCode::e | ConditionCode::ne)
    }

    /// A jump, a call or a return whose target is in a register or in memory.
    pub fn is_indirect_branch(&self) -> bool {
        use FlowControl::*;
        matches!(self.instruction.flow_control(), IndirectBranch | IndirectCall | Return)
    }

    pub fn is_syscall(&self) -> bool {
        self.instruction.mnemonic() == Mnemonic::Syscall
    }

    /// What compilers put where the program must never get.
    pub fn is_trap(&self) -> bool {
        self.instruction.mnemonic() == Mnemonic::Ud2
    }

    /// It only marks a place to which an indirect branch may go.
    pub(crate) fn is_landing_pad(&self) -> bool {
        self.instruction.mnemonic() == Mnemonic::Endbr64
    }

    /// Where a direct jump or call goes. For any other instruction, the null address.
    pub fn target(&self) -> GuestAddr {
        GuestAddr(self.instruction.near_branch_target())
    }
}

/// What it works on.
impl Decoded {
    /// As they are written, the destination first.
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        (0..self.instruction.op_count()).filter_map(|n| self.operand(n))
    }

    pub fn operand(&self, position: u32) -> Option<Operand> {
        Operand::of(&self.instruction, position)
    }

    /// The first operand of a division or of an indirect branch: the divisor, or the target.
    pub fn first_operand(&self) -> Option<Word> {
        match self.operand(0) {
            Some(Operand::Register { word, .. }) => Some(word),
            _ => self.load.map(|_| Word::Memory(0)),
        }
    }

    /// The operand that says most about one run of it: what a move copies, or the first that a comparison or
    /// a sum takes. It is at most a word.
    pub fn main_input(&self) -> Option<Operand> {
        main_input_of(&self.instruction)
    }

    /// The registers, and the flags, whose values it computes with. Those that only form an address are left out.
    pub fn value_inputs(&self) -> RegisterSet {
        use Mnemonic::*;
        let register = |operand| match operand {
            Operand::Register { word, .. } => RegisterSet::of(word),
            _ => RegisterSet::NONE,
        };
        match self.instruction.mnemonic() {
            // They read their destination only to keep its high lanes.
            Cvtsi2sd | Cvtsi2ss | Cvtss2sd | Cvtsd2ss | Sqrtsd | Sqrtss | Vcvtsi2sd | Vcvtsi2ss
            | Vcvtss2sd | Vcvtsd2ss | Vsqrtsd | Vsqrtss => {
                self.operands().last().map_or(RegisterSet::NONE, register)
            }
            _ => {
                let named = self.operands().fold(RegisterSet::NONE, |all, operand| all | register(operand));
                self.reads.without(self.address_registers().without(named))
            }
        }
    }

    /// The registers that say where it loads and stores.
    pub fn address_registers(&self) -> RegisterSet {
        self.load.iter().chain(&self.store).fold(RegisterSet::NONE, |all, operand| all | operand.registers())
    }

    /// Whether it stores all the vector registers at once.
    pub fn saves_vectors(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Fxsave | Fxsave64 | Xsave | Xsave64 | Xsavec | Xsavec64)
    }

    pub fn restores_vectors(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Fxrstor | Fxrstor64 | Xrstor | Xrstor64)
    }

    /// Whether it widens a number as a signed one.
    pub fn extends_sign(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Movsx | Movsxd | Cdqe | Cwde)
    }

    /// Whether it treats its operands as bits, and not as numbers.
    pub fn is_bitwise(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), And | Or | Xor | Not | Shr | Shrx | Rol | Ror | Rorx | Bswap)
    }

    /// Whether it works on the x87's registers, which hold a `long double` and are no [`Word`].
    pub fn is_x87(&self) -> bool {
        self.instruction
            .cpuid_features()
            .iter()
            .any(|it| matches!(it, CpuidFeature::FPU | CpuidFeature::FPU387))
    }

    pub fn writes_first_operand(&self) -> bool {
        is_write(InstructionInfoFactory::new().info(&self.instruction).op0_access())
    }

    /// The constant part of the address that it names, whether it accesses that or only computes it.
    pub fn displacement(&self) -> u64 {
        self.instruction.memory_displacement64()
    }

    /// The address that it names by its distance from the pc: a global, or a slot of the GOT.
    pub fn pc_relative_address(&self) -> Option<GuestAddr> {
        let instruction = &self.instruction;
        instruction.is_ip_rel_memory_operand().then(|| GuestAddr(instruction.ip_rel_memory_address()))
    }

    pub fn divides(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
    }

    /// Whether it reads and writes memory in one indivisible step. An exchange always does.
    pub fn is_locked(&self) -> bool {
        self.instruction.has_lock_prefix() || (self.instruction.mnemonic() == Mnemonic::Xchg && self.stores())
    }

    /// Whether no earlier comparison's result outlives it, in the code that compilers write.
    pub fn sets_all_flags(&self) -> bool {
        use Mnemonic::*;
        matches!(self.instruction.mnemonic(), Add | Sub | Cmp | Test | And | Or | Xor | Inc | Dec)
    }

    /// Whether it may clear some of its operand's bits before they are compared.
    pub fn masks(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::And | Mnemonic::Test | Mnemonic::Xor)
    }

    pub fn compares_and_exchanges(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b)
    }

    /// Whether both name their memory in the same words.
    pub fn has_operand_of(&self, other: &Decoded) -> bool {
        let operand = |it: &Instruction| {
            (it.memory_base(), it.memory_index(), it.memory_index_scale(), it.memory_displacement64())
        };
        operand(&self.instruction) == operand(&other.instruction)
    }

    pub fn stores(&self) -> bool {
        self.store.is_some()
    }

    /// Whether it changes memory that it names, and that is not a fixed place in its own frame.
    pub fn assigns_outside_frame(&self) -> bool {
        let instruction = &self.instruction;
        let in_frame = matches!(instruction.memory_base(), Register::RSP | Register::RBP)
            && instruction.memory_index() == Register::None;
        instruction.op_count() == 2
            && self.operand(0) == Some(Operand::Memory)
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
            && !in_frame
    }

    /// Whether it sets the stack pointer from another register, as `alloca` does.
    pub fn sizes_frame_at_run_time(&self) -> bool {
        self.instruction.op0_register() == Register::RSP && self.instruction.op1_register().is_gpr64()
    }

    /// A string instruction with a `rep` prefix.
    pub fn repeats(&self) -> bool {
        let instruction = &self.instruction;
        instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
    }

    /// Whether a mask register says which elements it really touches.
    #[inline]
    pub fn is_masked(&self) -> bool {
        self.instruction.op_mask() != Register::None
    }

    /// Whether it compares or searches many bytes at once, as string functions do.
    pub fn compares_vectors(&self) -> bool {
        use Mnemonic::*;
        matches!(
            self.instruction.mnemonic(),
            Pcmpeqb
                | Vpcmpeqb
                | Pminub
                | Vpminub
                | Pcmpistri
                | Vpcmpistri
                | Vpcmpb
                | Vpcmpub
                | Vptestnmb
                | Vptestmb
        )
    }

    /// Whether it computes with one `float` or `double` of a vector register.
    pub fn is_scalar_float(&self) -> bool {
        matches!(self.instruction.memory_size(), MemorySize::Float32 | MemorySize::Float64)
    }

    /// Whether it computes several numbers at once. A sign or a mask is applied to a whole register even for one.
    pub fn is_packed(&self) -> bool {
        use Mnemonic::*;
        let masks = matches!(
            self.instruction.mnemonic(),
            Andps | Andpd | Xorps | Xorpd | Vandps | Vandpd | Vxorps | Vxorpd
        );
        self.instruction.memory_size().is_packed() && !masks
    }

    /// Whether its scalar is a `float`.
    pub fn is_single_precision(&self) -> bool {
        self.instruction.memory_size() == MemorySize::Float32
    }

    pub fn uses_vectors(&self) -> bool {
        (self.reads | self.writes).vectors().next().is_some()
    }

    /// The callee-saved register that it pushes.
    #[inline]
    pub fn saved_register(&self) -> Option<Gpr> {
        (self.instruction.mnemonic() == Mnemonic::Push).then(|| self.callee_saved_operand())?
    }

    /// The callee-saved register that it pops.
    pub fn restored_register(&self) -> Option<Gpr> {
        match self.instruction.mnemonic() {
            Mnemonic::Leave => Some(Gpr::FRAME_POINTER),
            Mnemonic::Pop => self.callee_saved_operand(),
            _ => None,
        }
    }

    fn callee_saved_operand(&self) -> Option<Gpr> {
        gpr_of(self.instruction.op0_register()).filter(|&gpr| !RegisterSet::SCRATCH.has(Word::Gpr(gpr)))
    }
}

/// The constant of at least 32 bits that an instruction moves or adds.
fn wide_constant(instruction: &Instruction) -> Option<u64> {
    use OpKind::*;
    if instruction.mnemonic() == Mnemonic::Lea && !instruction.is_ip_rel_memory_operand() {
        return Some(instruction.memory_displacement64());
    }
    matches!(instruction.op1_kind(), Immediate32 | Immediate32to64 | Immediate64)
        .then(|| instruction.immediate(1))
}

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.instruction.fmt(f)
    }
}
