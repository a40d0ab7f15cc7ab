//! What one instruction accesses, worked out from the registers before it.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register, UsedMemory,
};

use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

pub const LONGEST_INSTRUCTION: usize = 15;
const DIRECTION_FLAG: u64 = 1 << 10;

/// An instruction, and the memory that it uses.
pub struct Decoded {
    pub instruction: Instruction,
    memory: Vec<UsedMemory>,
}

/// One access to memory.
#[derive(Clone, Copy)]
pub struct Touch {
    pub range: AddrRange,
    pub reads: bool,
    pub writes: bool,
}

impl Decoded {
    pub fn new(bytes: &[u8], pc: GuestAddr) -> Decoded {
        let instruction = Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).decode();
        Decoded {
            instruction,
            memory: InstructionInfoFactory::new().info(&instruction).used_memory().to_vec(),
        }
    }

    pub fn is_call(&self) -> bool {
        self.instruction.is_call_near() || self.instruction.is_call_near_indirect()
    }

    pub fn is_return(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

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
