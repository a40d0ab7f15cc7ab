//! Registers, flags and calls of routines for the code of shadows.
//!
//! That code needs two registers and the flags at nearly every instruction, and putting them away each time would
//! cost more than the work itself. So it borrows two that the program will not need soon, and keeps them until it
//! does. The flags are put away only if they are *live*, that is, read before they are next set.

use iced_x86::{
    Code, CodeSize, ConditionCode, Instruction, InstructionInfo, InstructionInfoFactory, MemoryOperand,
    Register, UsedMemory,
};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{self, R11, Rax};
use raconteur_core::model::GuestAddr;

use crate::layout::{CacheAddr, Slot};
use crate::shadow::routines::Routine;
use crate::shadow::state;
use crate::translate::asm::{Asm, Forward, absolute, at, full, low_half};
use crate::translate::decode::{self, InsnKind};
use crate::translate::log::{restore_flags, save_flags};
use crate::translate::output::{ProbeSite, SiteKind, StateMap};
use crate::translate::request::{BlockRequest, ShadowedCode, Step};

/// No instruction uses these without naming them, and nothing else in the translator borrows them.
const SPARE: [Gpr; 7] = [Gpr::R8, Gpr::R9, Gpr::R10, Gpr::R12, Gpr::R13, Gpr::R14, Gpr::R15];
const CALL_REL32: u8 = 0xe8;

/// Emits an instruction with two operands.
macro_rules! op {
    ($emitter:expr, $code:ident, $first:expr, $second:expr) => {{
        let instruction = iced_x86::Instruction::with2(iced_x86::Code::$code, $first, $second);
        $emitter.asm.emit(instruction)
    }};
}
pub(super) use op;

/// What lasts from one instruction of a block to the next.
pub struct ShadowedBlock {
    /// For each step, a bit for each register that it uses, and whether the flags are live before it.
    uses: Vec<u16>,
    are_flags_live: Vec<bool>,
    held: [Option<Gpr>; 2],
    are_flags_saved: bool,
    /// A bit for each general register, and then for each vector register, whose shadow is known to be 0.
    pub(super) clean: u64,
    /// Whether the frame pointer is one, once that has been looked up.
    pub(super) has_frame_pointer: Option<bool>,
    /// The calls that are seldom made, each with the jumps to it and the place to go back to.
    cold: Vec<(Vec<Forward>, PlacedCall, CacheAddr)>,
}

/// A call of a routine.
#[derive(Clone, Copy)]
pub struct RoutineCall {
    pub routine: Routine,
    /// For ADDRESS. Without it, that stays as it is.
    pub access: Option<UsedMemory>,
    /// Where FIRST and SECOND come from, if they are not in place.
    pub arguments: [Option<MemoryOperand>; 2],
    /// The base and the index of the access.
    pub registers: [Option<Gpr>; 2],
    pub size: u16,
    pub flags: u8,
}

struct PlacedCall {
    call: RoutineCall,
    pc: GuestAddr,
    state: StateMap,
    scratch: Gpr,
}

/// One instruction of the program, as its shadow's code is emitted.
pub struct Emitter<'e, 'a> {
    pub asm: &'e mut Asm<'a>,
    pub request: &'e BlockRequest<'e>,
    pub code: ShadowedCode<'e>,
    pub block: &'e mut ShadowedBlock,
    pub step: &'e Step<'e>,
    /// The steps of the block before it, and those after it.
    pub before: &'e [Step<'e>],
    pub after: &'e [Step<'e>],
    pub info: &'e InstructionInfo,
    is_user: Option<bool>,
}

impl RoutineCall {
    pub fn of(routine: Routine) -> RoutineCall {
        RoutineCall { routine, access: None, arguments: [None; 2], registers: [None; 2], size: 0, flags: 0 }
    }
}

fn stays_in_block(step: &Step<'_>) -> bool {
    matches!(step.kind, InsnKind::Plain | InsnKind::Nop | InsnKind::VectorStateTransfer)
}

impl ShadowedBlock {
    pub fn new(steps: &[Step<'_>], infos: &mut InstructionInfoFactory) -> ShadowedBlock {
        let used = |step: &Step<'_>| {
            let registers = infos.info(&step.instruction).used_registers().iter();
            registers.filter_map(|used| gpr_of(used.register())).fold(0, |all, gpr| all | 1 << gpr as u16)
        };
        let mut are_flags_live = vec![true; steps.len() + 1];
        for (index, step) in steps.iter().enumerate().rev() {
            let passes_them_on = are_flags_live[index + 1] && !decode::overwrites_flags(&step.instruction);
            are_flags_live[index] =
                !stays_in_block(step) || step.instruction.rflags_read() != 0 || passes_them_on;
        }
        ShadowedBlock {
            uses: steps.iter().map(used).collect(),
            are_flags_live,
            held: [None; 2],
            are_flags_saved: false,
            clean: 0,
            has_frame_pointer: None,
            cold: Vec::new(),
        }
    }

    pub fn begins_with_dead_flags(&self) -> bool {
        !self.are_flags_live[0]
    }

    /// Puts the flags and the registers back.
    pub fn release(&mut self, asm: &mut Asm<'_>) {
        self.restore_flags(asm);
        self.held.iter_mut().filter_map(Option::take).for_each(|gpr| asm.give_back(gpr));
    }

    pub(super) fn restore_flags(&mut self, asm: &mut Asm<'_>) {
        if std::mem::take(&mut self.are_flags_saved) {
            asm.borrow(Rax);
            asm.load(Rax, word(asm, state::FLAGS));
            restore_flags(asm);
            asm.give_back(Rax);
        }
    }

    /// After the block's last jump.
    pub fn emit_cold_calls(self, asm: &mut Asm<'_>) {
        for (jumps, call, back) in self.cold {
            asm.state = call.state;
            jumps.into_iter().for_each(|jump| asm.land(jump));
            let returned = emit_call(asm, &call);
            asm.jump(None, back);
            place_details(asm, &call, returned);
        }
    }
}

impl<'e, 'a> Emitter<'e, 'a> {
    pub fn begin(
        asm: &'e mut Asm<'a>,
        (request, code): (&'e BlockRequest<'e>, ShadowedCode<'e>),
        block: &'e mut ShadowedBlock,
        (steps, index): (&'e [Step<'e>], usize),
        info: &'e InstructionInfo,
    ) -> Self {
        asm.r11_for_ticks();
        let uses = block.uses[index];
        let needed =
            block.held.iter_mut().filter_map(|held| held.take_if(|gpr| uses >> *gpr as u16 & 1 != 0));
        needed.for_each(|gpr| asm.give_back(gpr));
        let (before, step, after) = (&steps[..index], &steps[index], &steps[index + 1..]);
        Emitter { asm, request, code, block, step, before, after, info, is_user: None }
    }

    pub fn end(self) {
        let instruction = &self.step.instruction;
        if !stays_in_block(self.step) {
            self.block.release(self.asm);
        } else if decode::overwrites_flags(instruction) {
            self.block.are_flags_saved = false;
        } else if instruction.rflags_read() | instruction.rflags_modified() != 0 {
            self.block.restore_flags(self.asm);
        }
    }

    pub fn is_user(&mut self) -> bool {
        *self.is_user.get_or_insert_with(|| self.code.facts.is_user(self.step.pc(), self.code.tick))
    }

    /// The register for addresses.
    pub fn a(&mut self) -> Gpr {
        self.scratch(0)
    }

    /// The register for shadows.
    pub fn b(&mut self) -> Gpr {
        self.scratch(1)
    }

    fn scratch(&mut self, which: usize) -> Gpr {
        self.block.held[which].unwrap_or_else(|| {
            let later = &self.block.uses[self.before.len()..];
            let next_use = |&gpr: &Gpr| later.iter().take_while(|&uses| uses >> gpr as u16 & 1 == 0).count();
            let free = SPARE.into_iter().filter(|&gpr| !self.block.held.contains(&Some(gpr)));
            let gpr = free.max_by_key(next_use).unwrap_or(SPARE[which]);
            self.asm.borrow(gpr);
            *self.block.held[which].insert(gpr)
        })
    }

    /// What follows may change the flags.
    pub fn use_flags(&mut self) {
        if self.block.are_flags_live[self.before.len()]
            && !std::mem::replace(&mut self.block.are_flags_saved, true)
        {
            self.asm.borrow(Rax);
            save_flags(self.asm);
            self.asm.store(self.word(state::FLAGS), Rax);
            self.asm.give_back(Rax);
        }
    }

    /// One of the words in [`state`].
    pub fn word(&self, offset: u64) -> MemoryOperand {
        word(self.asm, offset)
    }

    /// With no register, or one that is known to be clean, it is a word that stays 0.
    pub fn shadow_of(&self, gpr: Option<Gpr>) -> MemoryOperand {
        self.word(gpr.filter(|&gpr| !self.is_clean(gpr)).map_or(state::ZERO, state::register))
    }

    /// The stack pointer has no shadow.
    pub fn is_clean(&self, gpr: Gpr) -> bool {
        gpr == Gpr::Rsp || self.block.clean >> gpr as u8 & 1 != 0
    }

    /// Puts an access's address in the register for addresses.
    pub fn load_address(&mut self, used: &UsedMemory) -> Gpr {
        self.use_flags();
        let a = self.a();
        load_address(self.asm, used, a, 0);
        a
    }

    /// The shadow of an access, by way of the register for addresses.
    pub fn shadow_at(&mut self, used: &UsedMemory) -> MemoryOperand {
        self.use_flags();
        let a = self.a();
        load_address(self.asm, used, a, state::SKEW as i32);
        op!(self, Xor_r64_rm64, full(a), self.word(state::KEY));
        at(a, 0)
    }

    /// Copies the program's value of a register to one of the words in [`state`].
    pub fn pass(&mut self, offset: u64, gpr: Option<Gpr>) {
        match gpr {
            None => op!(self, Mov_rm64_imm32, self.word(offset), 0),
            Some(gpr) if self.asm.state.is_borrowed(gpr) => {
                let b = self.b();
                self.asm.load(b, self.asm.slot(Slot::saved(gpr)));
                self.asm.store(self.word(offset), b);
            }
            Some(gpr) => self.asm.store(self.word(offset), gpr),
        }
    }

    /// It uses up the register for shadows.
    pub fn call(&mut self, call: RoutineCall) {
        self.use_flags();
        let call = self.place(call);
        let returned = emit_call(self.asm, &call);
        let onward = self.asm.jump_forward(None);
        place_details(self.asm, &call, returned);
        self.asm.land(onward);
    }

    /// Makes `call` if any of `jumps` is taken, and goes on here. The register for shadows must be in use already.
    pub fn call_after(&mut self, jumps: Vec<Forward>, call: RoutineCall) {
        let call = self.place(call);
        self.block.cold.push((jumps, call, self.asm.here()));
    }

    /// Makes `call` if the last comparison says so.
    pub fn call_if(&mut self, condition: ConditionCode, call: RoutineCall) {
        self.b();
        let jump = self.asm.jump_forward(Some(condition));
        self.call_after(vec![jump], call);
    }

    fn place(&mut self, call: RoutineCall) -> PlacedCall {
        let scratch = self.b();
        PlacedCall { call, pc: self.step.pc(), state: self.asm.state, scratch }
    }
}

fn word(asm: &Asm<'_>, offset: u64) -> MemoryOperand {
    absolute(asm.out.region.area.at_offset(offset))
}

/// It adds `offset`.
fn load_address(asm: &mut Asm<'_>, used: &UsedMemory, into: Gpr, offset: i32) {
    if used.base() == Register::None && used.index() == Register::None {
        asm.set(into, used.displacement().wrapping_add_signed(offset.into()));
    } else {
        let is_narrow = used.address_size() == CodeSize::Code32;
        let [base, index] = [used.base(), used.index()].map(|register| {
            if gpr_of(register) != Some(R11) {
                return register;
            }
            asm.load(into, asm.slot(Slot::saved(R11)));
            if is_narrow { low_half(into) } else { full(into) }
        });
        let folded = (used.displacement() as i32).checked_add(offset).filter(|_| !is_narrow);
        let displacement = i64::from(folded.unwrap_or(used.displacement() as i32));
        let width = u32::from(displacement != 0 || base == Register::None);
        asm.lea(
            into,
            MemoryOperand::with_base_index_scale_displ_size(base, index, used.scale(), displacement, width),
        );
        if folded.is_none() {
            asm.lea(into, at(into, offset.into()));
        }
    }
    let base = match used.segment() {
        Register::FS => Slot::FS_BASE,
        Register::GS => Slot::GS_BASE,
        _ => return,
    };
    asm.emit(Instruction::with2(Code::Add_r64_rm64, full(into), asm.slot(base)));
}

/// Gives the offset to which the routine returns. A jump of five bytes must follow.
fn emit_call(asm: &mut Asm<'_>, PlacedCall { call, scratch, .. }: &PlacedCall) -> u32 {
    for (from, to) in call.arguments.into_iter().zip([state::FIRST, state::SECOND]) {
        if let Some(from) = from {
            asm.load(*scratch, from);
            asm.store(word(asm, to), *scratch);
        }
    }
    if let Some(used) = &call.access {
        load_address(asm, used, *scratch, 0);
        asm.store(word(asm, state::ADDRESS), *scratch);
    }
    asm.store(word(asm, state::STACK_POINTER), Gpr::Rsp);
    asm.lea(Gpr::Rsp, word(asm, state::STACK));
    let entry = asm.out.shadow_routines.unwrap_or(CacheAddr(0)) + call.routine.offset();
    asm.raw(&[CALL_REL32]);
    asm.raw(&crate::translate::displacement(asm.here() + 4, entry));
    let returned = asm.offset();
    asm.load(Gpr::Rsp, word(asm, state::STACK_POINTER));
    returned
}

/// As `routines.s` reads them.
fn place_details(asm: &mut Asm<'_>, PlacedCall { call, pc, state, .. }: &PlacedCall, returned: u32) {
    debug_assert_eq!(asm.offset() - returned, 12);
    let site = asm.out.sites.len() as u32;
    let kind = SiteKind::Shadow { registers: call.registers };
    asm.out.sites.push(ProbeSite { pc: *pc, ticks: state.ticks, kind });
    asm.raw(&pc.0.to_le_bytes());
    asm.raw(&site.to_le_bytes());
    asm.raw(&call.size.to_le_bytes());
    asm.raw(&[call.flags, state.ticks as u8]);
}
