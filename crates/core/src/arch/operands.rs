//! What an instruction does with data: which 8-byte cells it copies, adds or just computes.

use iced_x86::Register;

use super::data_flow::Word;
use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

/// Bits 0 to 15 are the general registers, 16 to 47 the vector registers, and 48 the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub u64);

impl RegisterSet {
    pub const FLAGS: RegisterSet = RegisterSet(1 << 48);
    /// What a call may change (System V ABI, figure 3.4): all but rbx, rsp, rbp and r12 to r15.
    pub const SCRATCH: RegisterSet = RegisterSet(!0xf038 & ((1 << 49) - 1));

    pub fn of(word: Word) -> RegisterSet {
        RegisterSet(match word {
            Word::Gpr(gpr) => 1 << gpr as u8,
            Word::Vector(vector, _) => 1 << (16 + vector),
            Word::Memory(_) => 0,
        })
    }

    pub fn has(self, word: Word) -> bool {
        self.0 & RegisterSet::of(word).0 != 0
    }

    pub fn gprs(self) -> impl Iterator<Item = Gpr> {
        bits(self.0 & 0xffff).map(|bit| Gpr::ALL[usize::from(bit)])
    }

    pub fn vectors(self) -> impl Iterator<Item = u8> {
        bits(self.0 >> 16 & 0xffff_ffff)
    }

    pub(super) fn add(&mut self, register: Register) {
        self.0 |= Word::of(register).map_or(0, |word| RegisterSet::of(word).0);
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
pub struct MemoryOperand {
    pub base: Option<Gpr>,
    pub index: Option<Gpr>,
    pub scale: u8,
    /// With no base, this is the address itself, also for one that is relative to rip.
    pub displacement: u64,
    pub size: u64,
    pub is_thread_local: bool,
}

impl MemoryOperand {
    pub fn range(&self, registers: &Registers) -> AddrRange {
        let value = |gpr: Option<Gpr>| gpr.map_or(0, |gpr| registers[gpr]);
        let segment = if self.is_thread_local { registers.fs_base } else { 0 };
        let scaled = value(self.index).wrapping_mul(self.scale.into());
        AddrRange::new(GuestAddr(segment) + value(self.base) + scaled + self.displacement, self.size)
    }
}
