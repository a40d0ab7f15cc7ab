//! What an instruction works on: registers, memory and constants.

use std::ops::{BitOr, BitOrAssign};

use iced_x86::{Instruction, Mnemonic, OpAccess, OpKind, Register, UsedMemory};

use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

/// The 8-byte lanes of a ymm register. What lies above them in a zmm register is not followed.
pub const LANES: u8 = 4;
pub const VECTOR_REGISTERS: usize = 32;

/// Eight bytes that an instruction reads or writes: the unit in which values are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Gpr(Gpr),
    /// A vector register, and a lane of it.
    Vector(u8, u8),
    /// A lane of what the instruction loads or stores.
    Memory(u8),
}

impl Word {
    pub(super) fn of(register: Register) -> Option<Word> {
        match register.is_vector_register() {
            true => Some(Word::Vector(register.number() as u8, 0)),
            false => gpr_of(register).map(Word::Gpr),
        }
    }

    pub(super) fn lane(self, lane: u8) -> Word {
        match self {
            Word::Gpr(_) => self,
            Word::Vector(vector, _) => Word::Vector(vector, lane),
            Word::Memory(_) => Word::Memory(lane),
        }
    }
}

/// The general-purpose register of which `register` is a part.
pub fn gpr_of(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| Gpr::ALL[register.full_register().number()])
}

/// An operand as it is written in the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// The lowest `size` bytes of a register, or with `is_high_byte` its second byte, as in `ah`.
    Register {
        word: Word,
        size: u8,
        is_high_byte: bool,
    },
    Memory,
    Constant(u64),
}

impl Operand {
    /// `None` also for the rare kinds, such as a segment register, and for a branch's target.
    pub(super) fn of(instruction: &Instruction, n: u32) -> Option<Operand> {
        match instruction.try_op_kind(n).ok().filter(|_| n < instruction.op_count())? {
            OpKind::Register => {
                let register = instruction.op_register(n);
                let is_high_byte = (Register::AH..=Register::BH).contains(&register);
                let (word, size) = (Word::of(register)?, register.size() as u8);
                Some(Operand::Register { word, size, is_high_byte })
            }
            OpKind::Memory => Some(Operand::Memory),
            _ => instruction.try_immediate(n).ok().map(Operand::Constant),
        }
    }

    pub(super) fn word(self) -> Option<Word> {
        match self {
            Operand::Register { word, .. } => Some(word),
            Operand::Memory => Some(Word::Memory(0)),
            Operand::Constant(_) => None,
        }
    }
}

/// See [`Decoded::main_input`](super::Decoded::main_input).
pub fn main_input_of(instruction: &Instruction) -> Option<Operand> {
    use Mnemonic::*;
    let position = match instruction.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Movq | Movd | Movsd | Movss => 1,
        Add | Sub | Inc | Dec | Neg | And | Or | Cmp | Test | Shl | Shr | Sar | Div | Idiv | Call | Jmp => 0,
        _ => return None,
    };
    Operand::of(instruction, position).filter(|operand| match operand {
        Operand::Register { word, is_high_byte, .. } => matches!(word, Word::Gpr(_)) && !is_high_byte,
        Operand::Memory => matches!(instruction.memory_size().size(), 1 | 2 | 4 | 8),
        Operand::Constant(_) => true,
    })
}

/// Memory that an instruction uses, written or implied, at `base + index * scale + displacement`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryOperand {
    pub base: Option<Gpr>,
    pub index: Option<Gpr>,
    pub scale: u8,
    /// With no base, this is the address itself, also for one that is relative to the pc.
    pub displacement: u64,
    /// Of one element, for an instruction that repeats.
    pub size: u64,
    pub is_thread_local: bool,
    pub(super) used: UsedMemory,
}

impl MemoryOperand {
    pub(super) fn new(instruction: &Instruction, used: UsedMemory) -> MemoryOperand {
        MemoryOperand {
            base: gpr_of(used.base()),
            index: gpr_of(used.index()),
            scale: used.scale() as u8,
            displacement: used.displacement(),
            size: used.memory_size().size().max(instruction.memory_size().size()).max(1) as u64,
            is_thread_local: used.segment() == Register::FS,
            used,
        }
    }

    /// A vector of indices counts as 0.
    pub fn range(&self, registers: &Registers) -> AddrRange {
        let value = |register, _, _| match register {
            Register::FS => Some(registers.fs_base),
            Register::GS => Some(registers.gs_base),
            _ => Some(gpr_of(register).map_or(0, |gpr| registers[gpr])),
        };
        AddrRange::new(GuestAddr(self.used.virtual_address(0, value).unwrap_or(0)), self.size)
    }

    pub fn reads(&self) -> bool {
        use OpAccess::*;
        matches!(self.used.access(), Read | CondRead | ReadWrite | ReadCondWrite)
    }

    pub fn writes(&self) -> bool {
        is_write(self.used.access())
    }

    /// Whether the sum says it all: it has no segment, no vector of indices and no 32-bit register.
    pub fn is_plain(&self) -> bool {
        let is_whole = |register: Register| register == Register::None || register.is_gpr64();
        !matches!(self.used.segment(), Register::FS | Register::GS)
            && is_whole(self.used.base())
            && is_whole(self.used.index())
    }

    /// The registers that form the address.
    pub fn registers(&self) -> RegisterSet {
        let set = |gpr: Option<Gpr>| gpr.map_or(RegisterSet::NONE, RegisterSet::from);
        set(self.base) | set(self.index)
    }
}

pub(super) fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Bits 0 to 15 are the general registers, 16 to 47 the vector registers, and 48 the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(u64);

impl RegisterSet {
    pub const NONE: RegisterSet = RegisterSet(0);
    pub const FLAGS: RegisterSet = RegisterSet(1 << 48);
    /// What a call may change (System V ABI, figure 3.4): all but rbx, rsp, rbp and r12 to r15.
    pub const SCRATCH: RegisterSet = RegisterSet(!0xf038 & ((1 << 49) - 1));

    #[inline]
    pub fn of(word: Word) -> RegisterSet {
        RegisterSet(match word {
            Word::Gpr(gpr) => 1 << gpr as u8,
            Word::Vector(vector, _) => 1 << (16 + vector),
            Word::Memory(_) => 0,
        })
    }

    #[inline]
    pub fn has(self, word: Word) -> bool {
        self.intersects(RegisterSet::of(word))
    }

    #[inline]
    pub fn intersects(self, other: RegisterSet) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub fn without(self, other: RegisterSet) -> RegisterSet {
        RegisterSet(self.0 & !other.0)
    }

    #[inline]
    pub fn gprs(self) -> impl Iterator<Item = Gpr> {
        bits(self.0 & 0xffff).map(|bit| Gpr::ALL[usize::from(bit)])
    }

    #[inline]
    pub fn vectors(self) -> impl Iterator<Item = u8> {
        bits(self.0 >> 16 & 0xffff_ffff)
    }
}

impl From<Gpr> for RegisterSet {
    fn from(gpr: Gpr) -> RegisterSet {
        RegisterSet::of(Word::Gpr(gpr))
    }
}

impl BitOr for RegisterSet {
    type Output = RegisterSet;

    #[inline]
    fn bitor(self, other: RegisterSet) -> RegisterSet {
        RegisterSet(self.0 | other.0)
    }
}

impl BitOrAssign for RegisterSet {
    #[inline]
    fn bitor_assign(&mut self, other: RegisterSet) {
        self.0 |= other.0;
    }
}

#[inline]
fn bits(mut set: u64) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(bit)
    })
}
