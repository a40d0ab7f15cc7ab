//! Emits host instructions, and notes for each what the program's state is there.
//!
//! Nothing here changes the flags or touches the program's stack, unless its name says so.

use iced_x86::{Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};
use raconteur_core::model::{Gpr, GuestAddr};

use super::output::{CodeBuffer, Exit, Link, StateMap};
use super::relocation::FieldKind;
use crate::layout::{Area, CacheAddr, CacheRegion, Field, Slot};

pub const JMP_REL32: u8 = 0xe9;
const JRCXZ: u8 = 0xe3;
const STORE: u8 = 0x89;
const LOAD: u8 = 0x8b;
const LEA: u8 = 0x8d;
const STORE_BYTE: u8 = 0xc6;
const STORE_NUMBER: u8 = 0xc7;
const SET: u8 = 0xb8;

pub fn full(register: Gpr) -> Register {
    Register::RAX + register as u32
}

pub fn low_half(register: Gpr) -> Register {
    Register::EAX + register as u32
}

pub fn at(base: Gpr, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(full(base), displacement)
}

pub fn absolute(addr: CacheAddr) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, addr.0 as i64)
}

pub fn sum(base: Gpr, index: Gpr, scale: u32, displacement: i64) -> MemoryOperand {
    let width = u32::from(displacement != 0);
    MemoryOperand::with_base_index_scale_displ_size(full(base), full(index), scale, displacement, width)
}

/// A jump to code that has not been emitted yet.
#[must_use]
pub struct Forward(usize);

pub struct Asm<'a> {
    pub out: &'a mut CodeBuffer,
    /// The program's state before the next host instruction.
    pub state: StateMap,
    /// Made when it is first needed, since most stubs and entries do without.
    encoder: Option<Encoder>,
    links: Vec<(GuestAddr, Link)>,
    error: Option<IcedError>,
}

impl<'a> Asm<'a> {
    pub fn new(out: &'a mut CodeBuffer, state: StateMap) -> Asm<'a> {
        Asm { out, state, encoder: None, links: Vec::new(), error: None }
    }

    /// The direct branches that were emitted, each with its target.
    pub fn finish(self) -> Result<Vec<(GuestAddr, Link)>, IcedError> {
        self.error.map_or(Ok(self.links), Err)
    }

    pub fn offset(&self) -> u32 {
        self.out.code.len() as u32
    }

    pub fn here(&self) -> CacheAddr {
        self.out.address_of(self.offset())
    }

    pub fn slot(&self, slot: Slot) -> MemoryOperand {
        absolute(self.out.region.area.slot(slot))
    }

    pub fn field(&self, field: Field) -> MemoryOperand {
        self.slot(Slot::frame(field))
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        if self.out.states.last().is_none_or(|&(_, state)| state != self.state) {
            self.out.states.push((self.offset(), self.state));
        }
        self.out.code.extend_from_slice(bytes);
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let (start, here) = (self.offset(), self.here().0);
        self.raw(&[]);
        let encoder = self.encoder.get_or_insert_with(|| Encoder::new(64));
        encoder.set_buffer(std::mem::take(&mut self.out.code));
        let encoded =
            instruction.and_then(|it| encoder.encode(&it, here).map(|_| it.is_ip_rel_memory_operand()));
        self.out.code = encoder.take_buffer();
        match encoded {
            Ok(true) => {
                let end = start + encoder.get_constant_offsets().displacement_offset() as u32 + 4;
                self.out.note_field(FieldKind::Distance, end);
            }
            Ok(false) => {}
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }

    /// Notes what the last bytes that were emitted hold.
    #[inline]
    fn note_field(&mut self, kind: FieldKind) {
        self.out.note_field(kind, self.offset());
    }

    pub fn load(&mut self, register: Gpr, from: MemoryOperand) {
        if !self.encode_plain(true, LOAD, register, from, &[]) {
            self.emit(Instruction::with2(Code::Mov_r64_rm64, full(register), from));
        }
    }

    /// Loads 1, 2, 4 or 8 bytes, and clears the rest of the register.
    pub fn load_bytes(&mut self, register: Gpr, from: MemoryOperand, bytes: usize) {
        match [Code::Movzx_r32_rm8, Code::Movzx_r32_rm16, Code::Mov_r32_rm32].get(bytes.ilog2() as usize) {
            Some(&code) => self.emit(Instruction::with2(code, low_half(register), from)),
            None => self.load(register, from),
        }
    }

    pub fn store(&mut self, to: MemoryOperand, register: Gpr) {
        if !self.encode_plain(true, STORE, register, to, &[]) {
            self.emit(Instruction::with2(Code::Mov_rm64_r64, to, full(register)));
        }
    }

    pub fn store_low_half(&mut self, to: MemoryOperand, register: Gpr) {
        if !self.encode_plain(false, STORE, register, to, &[]) {
            self.emit(Instruction::with2(Code::Mov_rm32_r32, to, low_half(register)));
        }
    }

    pub fn store_number(&mut self, to: MemoryOperand, number: u32) {
        if !self.encode_plain(false, STORE_NUMBER, Gpr::Rax, to, &number.to_le_bytes()) {
            self.emit(Instruction::with2(Code::Mov_rm32_imm32, to, number));
        }
    }

    /// Stores an offset in the code.
    pub fn store_offset(&mut self, to: MemoryOperand, offset: u32) {
        self.store_number(to, offset);
        self.note_field(FieldKind::CodeOffset);
    }

    pub fn note_visit(&mut self, pc: GuestAddr) {
        let place = self.out.region.area.visited().start + Area::visited_index(pc) as u64;
        self.encode_plain(false, STORE_BYTE, Gpr::Rax, absolute(CacheAddr(place.0)), &[1]);
    }

    pub fn copy(&mut self, to: Gpr, from: Gpr) {
        self.emit(Instruction::with2(Code::Mov_r64_rm64, full(to), full(from)));
    }

    pub fn lea(&mut self, register: Gpr, address: MemoryOperand) {
        if !self.encode_plain(true, LEA, register, address, &[]) {
            self.emit(Instruction::with2(Code::Lea_r64_m, full(register), address));
        }
    }

    /// Encodes an instruction whose memory is a slot, or a register and a displacement, and says whether it
    /// was. Those are most of what is emitted, and the general encoder takes five times as long over them.
    #[inline(always)]
    fn encode_plain(
        &mut self,
        is_wide: bool,
        opcode: u8,
        register: Gpr,
        memory: MemoryOperand,
        tail: &[u8],
    ) -> bool {
        let number = (memory.base as u8).wrapping_sub(Register::RAX as u8);
        let base = Some(number).filter(|&base| base < 16 && base % 8 != Gpr::Rsp as u8);
        if memory.index != Register::None || memory.segment_prefix != Register::None {
            return false;
        }
        // Intel's manual, volume 2, 2.1.5 and 2.2.1.
        let rex = u8::from(is_wide) << 3 | (register as u8 / 8) << 2 | base.map_or(0, |base| base / 8);
        let prefix = usize::from(rex != 0);
        let (form, offset, len) = match base {
            Some(base) if i8::try_from(memory.displacement).is_ok() => {
                (0x40 | (base % 8), memory.displacement, 1)
            }
            Some(base) => (0x80 | (base % 8), memory.displacement, 4),
            None if memory.base == Register::RIP => {
                (0b101, memory.displacement - (self.here() + (prefix + 6 + tail.len()) as u64).0 as i64, 4)
            }
            None => return false,
        };
        let Ok(offset) = i32::try_from(offset) else { return false };
        let [a, b, c, d] = offset.to_le_bytes();
        if rex != 0 {
            self.raw(&[0x40 | rex]);
        }
        let modrm = form | (register as u8 % 8) << 3;
        if len == 1 {
            self.raw(&[opcode, modrm, a])
        } else {
            self.raw(&[opcode, modrm, a, b, c, d])
        }
        if base.is_none() {
            self.note_field(FieldKind::Distance);
        }
        self.out.code.extend_from_slice(tail);
        true
    }

    pub fn set(&mut self, register: Gpr, value: u64) {
        let is_wide = value > u32::MAX.into();
        let rex = u8::from(is_wide) << 3 | (register as u8 / 8);
        self.raw(&[0x40 | rex, SET | (register as u8 % 8)][usize::from(rex == 0)..]);
        self.raw(&value.to_le_bytes()[..if is_wide { 8 } else { 4 }]);
    }

    /// Sets a register to an address that moves with the program's code. One that fits in 32 bits never does.
    pub fn set_address(&mut self, register: Gpr, address: u64) {
        self.set(register, address);
        if address > u32::MAX.into() {
            self.note_field(FieldKind::Address);
        }
    }

    /// Puts the program's value of a register away, so that the register is free.
    pub fn borrow(&mut self, register: Gpr) {
        self.store(self.slot(Slot::saved(register)), register);
        self.state.set_borrowed(register, true);
    }

    pub fn give_back(&mut self, register: Gpr) {
        self.load(register, self.slot(Slot::saved(register)));
        self.state.set_borrowed(register, false);
    }

    /// Makes r11 the program's, if it is not.
    pub fn r11_for_program(&mut self) {
        if self.state.is_borrowed(Gpr::R11) {
            self.store(self.slot(Slot::TICKS), Gpr::R11);
            self.give_back(Gpr::R11);
        }
    }

    /// Makes r11 the tick counter, if it is not.
    pub fn r11_for_ticks(&mut self) {
        if !self.state.is_borrowed(Gpr::R11) {
            self.store(self.slot(Slot::saved(Gpr::R11)), Gpr::R11);
            self.load(Gpr::R11, self.slot(Slot::TICKS));
            self.state.set_borrowed(Gpr::R11, true);
        }
    }

    /// Notes that the last host instruction completed the program's. `None`: see the target slot.
    pub fn commit(&mut self, next: Option<GuestAddr>) {
        self.state.pc = next;
        self.state.ticks += 1;
    }

    /// Makes a stub that calls the supervisor in the present state.
    pub fn stub(&mut self, exit: Exit) -> CacheAddr {
        let addr = self.out.region.stubs() + self.out.stubs_len() as u64;
        self.out.exits.push((exit, self.state));
        addr
    }

    pub fn exit(&mut self, exit: Exit) {
        let stub = self.stub(exit);
        self.jump(None, stub);
    }

    /// An exit after which the supervisor may let the code go on.
    pub fn pause(&mut self, exit: fn(CacheAddr) -> Exit) {
        self.exit(exit(self.here() + 5));
    }

    pub fn jump(&mut self, condition: Option<ConditionCode>, target: CacheAddr) {
        let Forward(end) = self.jump_forward(condition);
        let bytes = displacement(self.here(), target);
        self.out.code[end - 4..].copy_from_slice(&bytes);
        self.note_field(FieldKind::Distance);
    }

    /// Skips the five-byte jump that comes next if rcx is zero. No other test leaves the flags alone.
    pub fn skip_jump_if_rcx_zero(&mut self) {
        self.raw(&[JRCXZ, 5]);
    }

    pub fn jump_unless_rcx_zero(&mut self) -> Forward {
        self.skip_jump_if_rcx_zero();
        self.jump_forward(None)
    }

    /// Takes `value` from rcx, with no change to the flags. It uses up rax.
    pub fn subtract_from_rcx(&mut self, value: u64) {
        self.set(Gpr::Rax, value.wrapping_neg());
        self.lea(Gpr::Rcx, sum(Gpr::Rcx, Gpr::Rax, 1, 0));
    }

    /// The same for an address that moves with the program's code.
    pub fn subtract_address_from_rcx(&mut self, address: GuestAddr) {
        self.set(Gpr::Rax, address.0.wrapping_neg());
        if address.0 > u32::MAX.into() {
            self.note_field(FieldKind::NegatedAddress);
        }
        self.lea(Gpr::Rcx, sum(Gpr::Rcx, Gpr::Rax, 1, 0));
    }

    /// Makes rcx 0 if rsp is `below` bytes under the stack pointer that `saved` holds.
    pub fn compare_rsp(&mut self, saved: MemoryOperand, below: i64) {
        self.load(Gpr::Rcx, saved);
        self.emit(Instruction::with1(Code::Not_rm64, Register::RCX));
        self.lea(Gpr::Rcx, sum(Gpr::Rsp, Gpr::Rcx, 1, 1 + below));
    }

    /// Skips the few instructions of `body` if rcx is zero.
    pub fn unless_rcx_zero(&mut self, body: impl FnOnce(&mut Self)) {
        self.raw(&[JRCXZ, 0]);
        let start = self.out.code.len();
        body(self);
        self.out.code[start - 1] = (self.out.code.len() - start) as u8;
    }

    pub fn jump_forward(&mut self, condition: Option<ConditionCode>) -> Forward {
        match condition {
            // iced numbers the conditions in the order of their opcodes, from 1.
            Some(condition) => self.raw(&[0x0f, 0x80 + condition as u8 - 1, 0, 0, 0, 0]),
            None => self.raw(&[JMP_REL32, 0, 0, 0, 0]),
        }
        Forward(self.out.code.len())
    }

    /// Makes the jump land here.
    pub fn land(&mut self, Forward(end): Forward) {
        let distance = (self.out.code.len() - end) as u32;
        self.out.code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }

    /// A branch to the translation of `target`, wherever that will be.
    pub fn link(&mut self, condition: Option<ConditionCode>, target: GuestAddr) {
        let Forward(end) = self.jump_forward(condition);
        self.links.push((target, Link { end: end as u32, unconditional: condition.is_none() }));
    }

    /// Pushes a constant on the program's stack with one store, so that a `ret` can load it from
    /// the store buffer. [`Asm::place_constant`] must follow, where no code runs.
    pub fn push_constant(&mut self) -> Forward {
        self.raw(&[0xff, 0x35, 0, 0, 0, 0]);
        Forward(self.out.code.len())
    }

    /// The constant is an address in the program's code.
    pub fn place_constant(&mut self, push: Forward, value: u64) {
        let aligned = self.out.code.len().next_multiple_of(8);
        self.out.code.resize(aligned, 0xcc);
        self.land(push);
        self.out.code.extend(value.to_le_bytes());
        self.note_field(FieldKind::Address);
    }
}

/// The rel32 of a branch that ends at `end`.
pub fn displacement(end: CacheAddr, target: CacheAddr) -> [u8; 4] {
    (target.0.wrapping_sub(end.0) as u32).to_le_bytes()
}

/// The code of `count` stubs, from `first` on. Each stores its number, which is its place among the region's stubs.
pub fn stubs(region: CacheRegion, first: CacheAddr, count: usize) -> Vec<u8> {
    let mut stubs = vec![[0; CodeBuffer::STUB_LEN]; count];
    for (stub, addr) in stubs.iter_mut().zip((first.0..).step_by(CodeBuffer::STUB_LEN).map(CacheAddr)) {
        let number = (addr.0 - region.stubs().0) as u32 / CodeBuffer::STUB_LEN as u32;
        // mov dword [rip + the slot], number
        stub[..2].copy_from_slice(&[STORE_NUMBER, 0b101]);
        stub[2..6].copy_from_slice(&displacement(addr + 10, region.area.slot(Slot::EXIT)));
        stub[6..10].copy_from_slice(&number.to_le_bytes());
        stub[10] = JMP_REL32;
        stub[11..15].copy_from_slice(&displacement(addr + 15, region.area.trap()));
    }
    stubs.into_flattened()
}
