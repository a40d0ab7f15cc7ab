//! What an instruction does with data: which 8-byte cells it copies, adds or just computes.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::effect::{Cell, Effect, effect_of};

pub const LONGEST_INSTRUCTION: u64 = 15;

/// Bits 0 to 15 are the general registers, 16 to 47 the vector registers, and 48 the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub u64);

impl RegisterSet {
    pub const FLAGS: RegisterSet = RegisterSet(1 << 48);
    /// What a call may change (System V ABI, figure 3.4): all but rbx, rsp, rbp and r12 to r15.
    pub const SCRATCH: RegisterSet = RegisterSet(!0xf038 & ((1 << 49) - 1));

    pub fn of(cell: Cell) -> RegisterSet {
        RegisterSet(match cell {
            Cell::Gpr(gpr) => 1 << gpr as u8,
            Cell::Lane(vector, _) => 1 << (16 + vector),
            Cell::Memory(_) => 0,
        })
    }

    pub fn has(self, cell: Cell) -> bool {
        self.0 & RegisterSet::of(cell).0 != 0
    }

    pub fn gprs(self) -> impl Iterator<Item = Gpr> {
        bits(self.0 & 0xffff).map(|bit| Gpr::ALL[usize::from(bit)])
    }

    pub fn vectors(self) -> impl Iterator<Item = u8> {
        bits(self.0 >> 16 & 0xffff_ffff)
    }

    fn add(&mut self, register: Register) {
        self.0 |= Cell::of(register).map_or(0, |cell| RegisterSet::of(cell).0);
    }
}

fn bits(mut set: u64) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(bit)
    })
}

/// How an instruction forms an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub base: Option<Gpr>,
    pub index: Option<Gpr>,
    pub scale: u8,
    /// With no base, this is the address itself, also for one that is relative to rip.
    pub displacement: u64,
    pub size: u64,
    pub is_thread_local: bool,
}

impl Operand {
    pub fn range(&self, registers: &Registers) -> AddrRange {
        let value = |gpr: Option<Gpr>| gpr.map_or(0, |gpr| registers[gpr]);
        let segment = if self.is_thread_local { registers.fs_base } else { 0 };
        let scaled = value(self.index).wrapping_mul(self.scale.into());
        AddrRange::new(GuestAddr(segment) + value(self.base) + scaled + self.displacement, self.size)
    }
}

#[derive(Clone, Debug)]
pub struct Flow {
    pub instruction: Instruction,
    pub effect: Effect,
    /// Those that form addresses are included.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    pub load: Option<Operand>,
    pub store: Option<Operand>,
}

impl Flow {
    pub fn decode(bytes: &[u8], pc: GuestAddr) -> Flow {
        let instruction = Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).decode();
        let none = RegisterSet::default();
        let mut flow =
            Flow { instruction, effect: Effect::Compute, reads: none, writes: none, load: None, store: None };
        if instruction.is_invalid() {
            // Code with no file behind it, such as the vDSO, is trusted to keep to the ABI.
            flow.writes = RegisterSet::SCRATCH;
            return flow;
        }
        // It leaves the low lanes alone, and nothing is kept in the high ones across it.
        if instruction.mnemonic() != Mnemonic::Vzeroupper {
            flow.note_uses();
            flow.effect = effect_of(&instruction);
        }
        if instruction.mnemonic() == Mnemonic::Syscall {
            flow.writes.add(Register::RAX);
        }
        flow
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
        for used in info.used_memory() {
            let operand = Operand {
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
        gpr_of(self.instruction.op0_register()).filter(|&gpr| !RegisterSet::SCRATCH.has(Cell::Gpr(gpr)))
    }

    pub fn uses_vectors(&self) -> bool {
        RegisterSet(self.reads.0 | self.writes.0).vectors().next().is_some()
    }

    /// The first operand of a division or of an indirect branch: the divisor, or the target.
    pub fn first_operand(&self) -> Option<Cell> {
        match self.instruction.op0_kind() {
            OpKind::Register if !self.is_return() => Cell::of(self.instruction.op0_register()),
            _ => self.load.map(|_| Cell::Memory(0)),
        }
    }
}

pub fn gpr_of(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| Gpr::ALL[register.full_register().number()])
}

/// Decodes each instruction once. It reads the modules' files, since an observer cannot read memory.
pub struct Flows<'a> {
    symbols: &'a Symbols,
    flows: Vec<Flow>,
    indices: FxHashMap<GuestAddr, usize>,
}

impl<'a> Flows<'a> {
    pub fn new(symbols: &'a Symbols) -> Flows<'a> {
        Flows { symbols, flows: Vec::new(), indices: FxHashMap::default() }
    }

    pub fn index_of(&mut self, pc: GuestAddr, tick: Tick) -> usize {
        *self.indices.entry(pc).or_insert_with(|| {
            let bytes = self.symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION), tick);
            self.flows.push(Flow::decode(bytes.unwrap_or(&[]), pc));
            self.flows.len() - 1
        })
    }

    pub fn by_index(&self, index: usize) -> &Flow {
        &self.flows[index]
    }

    pub fn at(&mut self, pc: GuestAddr, tick: Tick) -> &Flow {
        let index = self.index_of(pc, tick);
        &self.flows[index]
    }

    /// Other code may come to lie where an unmapped library was.
    pub fn forget(&mut self, range: AddrRange, tick: Tick) {
        if self.symbols.module_at(range.start, tick).is_some() {
            self.indices.retain(|&pc, _| !range.contains(pc));
        }
    }
}
