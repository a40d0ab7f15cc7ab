//! What one instruction accesses, worked out from the registers before it.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register, UsedMemory,
};

use super::data_flow::{DataFlow, Word, data_flow_of};
use super::operands::{MemoryOperand, RegisterSet};
use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

pub const LONGEST_INSTRUCTION: usize = 15;
const DIRECTION_FLAG: u64 = 1 << 10;

/// An instruction, and what it uses.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub instruction: Instruction,
    pub data_flow: DataFlow,
    /// Those that form addresses are included.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    pub load: Option<MemoryOperand>,
    pub store: Option<MemoryOperand>,
    memory: Vec<UsedMemory>,
}

impl Decoded {
    pub fn new(bytes: &[u8], pc: GuestAddr) -> Decoded {
        let instruction = Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).decode();
        let none = RegisterSet::default();
        let mut decoded = Decoded {
            instruction,
            data_flow: DataFlow::Compute,
            reads: none,
            writes: none,
            load: None,
            store: None,
            memory: Vec::new(),
        };
        if instruction.is_invalid() {
            // Code with no file behind it, such as the vDSO, is trusted to keep to the ABI.
            decoded.writes = RegisterSet::SCRATCH;
            return decoded;
        }
        // It leaves the low lanes alone, and nothing is kept in the high ones across it.
        if instruction.mnemonic() != Mnemonic::Vzeroupper {
            decoded.note_uses();
            decoded.data_flow = data_flow_of(&instruction);
        }
        if instruction.mnemonic() == Mnemonic::Syscall {
            decoded.writes.add(Register::RAX);
        }
        decoded
    }

    fn note_uses(&mut self) {
        use OpAccess::*;
        let reads = |access| matches!(access, Read | CondRead | ReadWrite | ReadCondWrite | CondWrite);
        let writes = |access| matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite);
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&self.instruction);
        for used in info.used_registers() {
            if reads(used.access()) {
                self.reads.add(used.register());
            }
            if writes(used.access()) {
                self.writes.add(used.register());
            }
        }
        self.reads.0 |= if self.instruction.rflags_read() != 0 { RegisterSet::FLAGS.0 } else { 0 };
        self.writes.0 |= if self.instruction.rflags_modified() != 0 { RegisterSet::FLAGS.0 } else { 0 };
        self.memory = info.used_memory().to_vec();
        for used in info.used_memory() {
            let operand = MemoryOperand {
                base: gpr_of(used.base()),
                index: gpr_of(used.index()),
                scale: used.scale() as u8,
                displacement: used.displacement(),
                size: used.memory_size().size().max(self.instruction.memory_size().size()).max(1) as u64,
                is_thread_local: used.segment() == Register::FS,
            };
            if reads(used.access()) && used.access() != CondWrite {
                self.load = Some(operand);
            }
            if writes(used.access()) {
                self.store = Some(operand);
            }
        }
    }

    pub fn is_known(&self) -> bool {
        !self.instruction.is_invalid()
    }

    pub fn is_return(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

    pub fn is_call(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Call)
    }

    pub fn is_conditional_branch(&self) -> bool {
        self.instruction.flow_control() == FlowControl::ConditionalBranch
    }

    pub fn is_indirect_branch(&self) -> bool {
        use FlowControl::*;
        matches!(self.instruction.flow_control(), IndirectBranch | IndirectCall | Return)
    }

    /// The callee-saved register that this pushes.
    pub fn saved_register(&self) -> Option<Gpr> {
        self.callee_saved_operand().filter(|_| self.instruction.mnemonic() == Mnemonic::Push)
    }

    /// The callee-saved register that this pops.
    pub fn restored_register(&self) -> Option<Gpr> {
        match self.instruction.mnemonic() {
            Mnemonic::Leave => Some(Gpr::Rbp),
            Mnemonic::Pop => self.callee_saved_operand(),
            _ => None,
        }
    }

    fn callee_saved_operand(&self) -> Option<Gpr> {
        gpr_of(self.instruction.op0_register()).filter(|&gpr| !RegisterSet::SCRATCH.has(Word::Gpr(gpr)))
    }

    pub fn uses_vectors(&self) -> bool {
        RegisterSet(self.reads.0 | self.writes.0).vectors().next().is_some()
    }

    /// The first operand of a division or of an indirect branch: the divisor, or the target.
    pub fn first_operand(&self) -> Option<Word> {
        match self.instruction.op0_kind() {
            OpKind::Register if !self.is_return() => Word::of(self.instruction.op0_register()),
            _ => self.load.map(|_| Word::Memory(0)),
        }
    }
}

/// One access to memory.
#[derive(Clone, Copy)]
pub struct Touch {
    pub range: AddrRange,
    pub reads: bool,
    pub writes: bool,
}

impl Decoded {
    pub fn is_jump(&self) -> bool {
        use FlowControl::*;
        matches!(self.instruction.flow_control(), UnconditionalBranch | ConditionalBranch | IndirectBranch)
    }

    pub fn stores(&self) -> bool {
        self.memory.iter().any(|used| is_write(used.access()))
    }

    pub fn repeats(&self) -> bool {
        let instruction = &self.instruction;
        instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
    }

    /// From the first element of `range` that `mask` selects to the last.
    pub fn under_mask(&self, range: AddrRange, mask: u64) -> Option<AddrRange> {
        let element = self.instruction.memory_size().element_size().max(1) as u64;
        let elements = (range.len() / element).clamp(1, 64);
        let mask = if elements == 1 { 1 } else { mask & u64::MAX >> (64 - elements) };
        let (first, last) = (mask.trailing_zeros(), mask.checked_ilog2()?);
        Some(AddrRange::new(range.start + u64::from(first) * element, u64::from(last + 1 - first) * element))
    }

    /// All that `code` can write, in any order and any number of times, from `state` on. `None` if an
    /// address depends on a register that it changes, or the extent of a store is not known.
    pub fn fixed_stores(code: &[impl AsRef<Decoded>], state: &Registers) -> Option<Vec<AddrRange>> {
        let (mut factory, mut changed) = (InstructionInfoFactory::new(), Vec::new());
        for decoded in code {
            let used = factory.info(&decoded.as_ref().instruction).used_registers().iter();
            changed.extend(used.filter(|it| is_write(it.access())).map(|it| it.register().full_register()));
        }
        let mut stores = Vec::new();
        for decoded in code.iter().map(AsRef::as_ref) {
            let written = || decoded.memory.iter().filter(|used| is_write(used.access()));
            let mut registers = written().flat_map(|used| [used.base(), used.index()]);
            let touches: Vec<_> = decoded.touches(state, 0).filter(|touch| touch.writes).collect();
            if decoded.instruction.is_invalid()
                || touches.len() != written().count()
                || registers.any(|register| changed.contains(&register.full_register()))
            {
                return None;
            }
            stores.extend(touches.iter().map(|touch| touch.range));
        }
        Some(stores)
    }

    /// What it was about to access when it faulted in `state`.
    pub fn attempts(&self, state: &Registers) -> impl Iterator<Item = Touch> {
        self.touches(state, state[Gpr::Rcx].saturating_sub(1))
    }

    /// What it accesses when run from `before`. `left` is rcx afterwards, for one that repeats.
    pub fn touches(&self, before: &Registers, left: u64) -> impl Iterator<Item = Touch> {
        let value = |register, _, _| match register {
            Register::FS => Some(before.fs_base),
            Register::GS => Some(before.gs_base),
            _ if register.is_segment_register() => Some(0),
            _ => gpr_of(register).map(|gpr| before[gpr]),
        };
        self.memory.iter().filter_map(move |used| {
            let (mut start, mut len) = (used.virtual_address(0, value)?, used.memory_size().size() as u64);
            if self.repeats() {
                let element = self.instruction.memory_size().size() as u64;
                len = before[Gpr::Rcx].saturating_sub(left).saturating_mul(element);
                if before.flags & DIRECTION_FLAG != 0 {
                    start = start.wrapping_sub(len.saturating_sub(element));
                }
            }
            let (reads, writes) = match used.access() {
                OpAccess::Read | OpAccess::CondRead => (true, false),
                OpAccess::Write | OpAccess::CondWrite => (false, true),
                OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
                _ => return None,
            };
            (len > 0).then(|| Touch { range: AddrRange::new(GuestAddr(start), len), reads, writes })
        })
    }
}

/// The general-purpose register of which `register` is a part.
pub fn gpr_of(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| Gpr::ALL[register.full_register().number()])
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_fixed_unless_the_code_changes_its_address() {
        const ADD_TO_LOCAL: &[u8] = &[0x83, 0x45, 0xfc, 0x01]; // add dword [rbp-4], 1
        const STORE_AT_RAX: &[u8] = &[0x89, 0x10]; // mov [rax], edx
        const LOAD_EAX: &[u8] = &[0x8b, 0x45, 0xf8]; // mov eax, [rbp-8]
        const PUSH: &[u8] = &[0x50];
        let mut state = Registers::default();
        state[Gpr::Rbp] = 0x1000;
        let stores = |code: &[&[u8]]| {
            let code: Vec<_> = code.iter().map(|bytes| Box::new(Decoded::new(bytes, GuestAddr(0)))).collect();
            Decoded::fixed_stores(&code, &state)
        };
        assert_eq!(stores(&[LOAD_EAX, ADD_TO_LOCAL]), Some(vec![AddrRange::new(GuestAddr(0xffc), 4)]));
        assert_eq!(stores(&[LOAD_EAX, STORE_AT_RAX]), None);
        assert_eq!(stores(&[PUSH]), None);
    }
}
