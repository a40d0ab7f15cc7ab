//! Sorts values into a few classes, and counts how often each instruction met each class.
//!
//! A load that gave a pointer ten thousand times and null once did something odd that once. Finer ranges
//! would call every new maximum of a counter odd.

use raconteur_core::arch::{Decoded, Operand, is_user_space};
use raconteur_core::model::GuestAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ValueClass {
    Zero,
    Byte,
    Short,
    Int,
    MinusOne,
    Negative,
    Pointer,
    Huge,
}

const CLASSES: usize = ValueClass::Huge as usize + 1;

impl ValueClass {
    /// The class of the low `size` bytes of `value`.
    pub fn of(value: u64, size: u8) -> ValueClass {
        let unused = 64 - 8 * u32::from(size.clamp(1, 8));
        let (unsigned, signed) = (value << unused >> unused, (value << unused).cast_signed() >> unused);
        match unsigned {
            0 => ValueClass::Zero,
            // The top bit of a byte or of a short is seldom a sign.
            _ if size >= 4 && signed == -1 => ValueClass::MinusOne,
            _ if size >= 4 && (-(1 << 24)..0).contains(&signed) => ValueClass::Negative,
            1..0x100 => ValueClass::Byte,
            0x100..0x1_0000 => ValueClass::Short,
            0x1_0000..0x1_0000_0000 => ValueClass::Int,
            _ if is_user_space(GuestAddr(unsigned)) && unsigned >> 40 != 0 => ValueClass::Pointer,
            _ => ValueClass::Huge,
        }
    }

    /// The size of the instruction's main input, if it has one that varies.
    pub fn size_of_input(decoded: &Decoded) -> Option<u8> {
        match decoded.main_input()? {
            Operand::Register { size, .. } => Some(size),
            Operand::Memory => decoded.load.map(|load| load.size as u8),
            Operand::Constant(_) => None,
        }
    }
}

/// Whether the low `narrow` bytes of a value of `wide` bytes, taken as signed or not, are the same number.
pub fn fits(value: u64, wide: u8, narrow: u8) -> bool {
    let signed = |size: u8| (value << (64 - 8 * size)).cast_signed() >> (64 - 8 * size);
    signed(wide) == signed(narrow)
        || value << (64 - 8 * wide) >> (64 - 8 * wide) >> 1 >> (8 * narrow - 1) == 0
}

/// What one instruction has met.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClassCounts([u32; CLASSES]);

impl ClassCounts {
    pub fn add(&mut self, class: ValueClass) {
        self.0[class as usize] = self.0[class as usize].saturating_add(1);
    }

    pub fn of(&self, class: ValueClass) -> u32 {
        self.0[class as usize]
    }

    pub fn total(&self) -> u32 {
        self.0.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_classed_by_its_own_bytes() {
        assert_eq!(ValueClass::of(0xffff_ffff, 4), ValueClass::MinusOne);
        assert_eq!(ValueClass::of(0xffff_ffff, 8), ValueClass::Int);
        assert_eq!(ValueClass::of(0x7fff_0000_ff00, 1), ValueClass::Zero);
        assert_eq!(ValueClass::of(0x5555_5555_92a0, 8), ValueClass::Pointer);
        assert_eq!(ValueClass::of(0x4141_4141_4141_4141, 8), ValueClass::Huge);
    }

    #[test]
    fn a_number_fits_if_either_reading_keeps_it() {
        assert!(fits(200, 4, 1) && fits(0xffff_fffe, 4, 1) && fits(0xdead_0000_0007, 4, 1));
        assert!(!fits(256, 4, 1) && !fits(0xffff_fe00, 4, 1) && !fits(0x5555_5555_92a0, 8, 4));
    }
}
