//! The places in translated code that change when it is moved, or when the program's code is.

use super::output::CodeBuffer;
use crate::layout::CacheRegion;

/// What a field of a host instruction holds.
#[derive(Clone, Copy, Debug)]
pub enum FieldKind {
    /// A 32-bit distance to a slot, a routine, a stub or more of the same code.
    Distance,
    /// A 32-bit offset in the code.
    CodeOffset,
    /// An address in the program, of 64 bits.
    Address,
    NegatedAddress,
}

/// A field, by its kind and the offset at which it ends.
#[derive(Clone, Copy, Debug)]
pub struct Relocation(pub u32);

/// How far the parts of a [`CodeBuffer`] are moved. Its routines stay.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    /// Where the routines end.
    pub routines_len: u32,
    pub code: u32,
    pub stubs: u32,
    pub program: u64,
}

impl Relocation {
    const KINDS: [FieldKind; 4] =
        [FieldKind::Distance, FieldKind::CodeOffset, FieldKind::Address, FieldKind::NegatedAddress];

    pub fn end(self) -> u32 {
        self.0 >> 2
    }

    /// Changes the field in `code`, which begins at the offset `start`.
    pub fn apply(self, shift: Shift, code: &mut [u8], start: u32) {
        const CODE_END: u32 = CacheRegion::CODE_LEN as u32;
        const STUBS_END: u32 = CODE_END + CacheRegion::STUBS_LEN as u32;
        let before_end = &mut code[..(self.end() - start) as usize];
        let add_to_word = |code: &mut [u8], amount: u64| {
            if let Some(field) = code.last_chunk_mut() {
                *field = u64::from_le_bytes(*field).wrapping_add(amount).to_le_bytes();
            }
        };
        match Relocation::KINDS[self.0 as usize % 4] {
            FieldKind::Address => add_to_word(before_end, shift.program),
            FieldKind::NegatedAddress => add_to_word(before_end, shift.program.wrapping_neg()),
            kind => {
                let Some(field) = before_end.last_chunk_mut() else { return };
                let value = u32::from_le_bytes(*field);
                // A link that has become a `nop` reads as a short way into the same code, and so is left alone.
                let amount = match (kind, self.end().wrapping_add(value)) {
                    (FieldKind::CodeOffset, _) => shift.code,
                    (_, CODE_END..STUBS_END) => shift.stubs.wrapping_sub(shift.code),
                    (_, target) if (shift.routines_len..CODE_END).contains(&target) => 0,
                    _ => shift.code.wrapping_neg(),
                };
                *field = value.wrapping_add(amount).to_le_bytes();
            }
        }
    }
}

impl CodeBuffer {
    /// Notes the field that ends at `end`, if this code is to be moved.
    #[inline]
    pub fn note_field(&mut self, kind: FieldKind, end: u32) {
        if let Some(relocations) = &mut self.relocations {
            relocations.push(Relocation(end << 2 | kind as u32));
        }
    }
}
