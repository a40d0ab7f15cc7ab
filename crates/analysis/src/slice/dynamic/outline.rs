//! What a trail keeps for each instruction: what it does, and how it has run.

use raconteur_core::arch::{DataFlow, Decoded, Operand, RegisterSet};
use raconteur_core::model::{Gpr, GuestAddr, Tick};

use super::step::Step;
use super::value_classes::{ClassCounts, ValueClass, fits};

/// What the sweep asks of every step's instruction, apart from the rest so that it stays in the cache.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub writes: RegisterSet,
    pub load_size: u16,
    pub store_size: u16,
    pub input_size: Option<u8>,
    /// How many bytes it takes from a register, if it copies less than a word.
    pub kept_bytes: Option<u8>,
    pub is_conditional: bool,
    /// It is a jump that can go more than one way.
    pub chooses: bool,
    /// The displacement, if it accesses memory as one does a field: by a pointer and a constant.
    pub field: Option<i32>,
    /// It accesses memory that is neither a fixed place in its frame nor a global by name.
    pub uses_pointer: bool,
    pub keeps_frame_pointer: bool,
    pub(super) next_pc: GuestAddr,
    pub(super) successor: Option<(GuestAddr, u32)>,
    pub(super) is_user: Option<bool>,
}

impl Outline {
    pub(super) fn new(decoded: &Decoded, keeps_frame_pointer: bool) -> Outline {
        let is_frame = |gpr| is_frame_register(gpr, keeps_frame_pointer);
        let operand = decoded.load.or(decoded.store).filter(|_| decoded.memory.len() == 1);
        let field = operand
            .filter(|it| it.index.is_none() && it.is_plain() && it.base.is_some_and(|it| !is_frame(it)));
        Outline {
            writes: decoded.writes,
            load_size: decoded.load.map_or(0, |load| load.size as u16),
            store_size: decoded.store.map_or(0, |store| store.size as u16),
            input_size: ValueClass::size_of_input(decoded),
            kept_bytes: match (&decoded.data_flow, decoded.main_input()) {
                (&DataFlow::Copy { width: width @ ..8, .. }, Some(Operand::Register { .. })) => Some(width),
                _ => None,
            },
            is_conditional: decoded.is_conditional_branch(),
            chooses: decoded.is_conditional_branch() || (decoded.is_jump() && decoded.is_indirect_branch()),
            field: field.map(|field| field.displacement as i32),
            uses_pointer: operand
                .is_some_and(|it| it.index.is_some() || it.base.is_some_and(|it| !is_frame(it))),
            keeps_frame_pointer,
            next_pc: decoded.next_pc(),
            successor: None,
            is_user: None,
        }
    }
}

pub(super) fn is_frame_register(gpr: Gpr, keeps_frame_pointer: bool) -> bool {
    gpr == Gpr::STACK_POINTER || (gpr == Gpr::FRAME_POINTER && keeps_frame_pointer)
}

/// How an instruction has run, over all the steps that were replayed.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub runs: u32,
    pub last: Tick,
    pub classes: ClassCounts,
    /// The runs in which it copied too few bytes of a register to keep its value.
    pub losses: u32,
}

impl Usage {
    pub(super) fn count(&mut self, step: &Step, outline: &Outline) {
        (self.runs, self.last) = (self.runs.saturating_add(1), self.last.max(step.tick));
        if let Some(size) = outline.input_size {
            self.classes.add(ValueClass::of(step.value, size));
        }
        // A byte or a short is cut from an `int`, above which a register may hold anything.
        if outline.kept_bytes.is_some_and(|kept| !fits(step.value, if kept < 4 { 4 } else { 8 }, kept)) {
            self.losses = self.losses.saturating_add(1);
        }
    }
}
