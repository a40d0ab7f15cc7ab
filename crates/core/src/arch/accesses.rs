//! The bytes that an instruction accesses, worked out from the registers before it. That is the only way
//! to know where nothing watches the accesses themselves: on rr, and for the instruction that faulted.

use super::decoded::Decoded;
use super::operands::{MemoryOperand, RegisterSet};
use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

/// With it set, a repeated string instruction works downward.
const DIRECTION_FLAG: u64 = 1 << 10;

/// The bytes of one memory operand.
#[derive(Clone, Copy)]
pub struct OperandAccess {
    pub range: AddrRange,
    pub reads: bool,
    pub writes: bool,
}

impl Decoded {
    /// What it accesses when run from `before`. `left` is rcx afterwards, for one that repeats.
    /// An operand whose extent the registers do not tell, such as a gather's, is left out.
    pub fn touches(&self, before: &Registers, left: u64) -> impl Iterator<Item = OperandAccess> {
        self.memory.iter().filter(|operand| operand.used.vsib_size() == 0).filter_map(move |operand| {
            let (mut start, mut len) =
                (operand.range(before).start.0, operand.used.memory_size().size() as u64);
            if self.repeats() {
                len = before[Gpr::Rcx].saturating_sub(left).saturating_mul(operand.size);
                if before.flags & DIRECTION_FLAG != 0 {
                    start = start.wrapping_sub(len.saturating_sub(operand.size));
                }
            }
            let (range, reads, writes) =
                (AddrRange::new(GuestAddr(start), len), operand.reads(), operand.writes());
            (len > 0 && (reads || writes)).then_some(OperandAccess { range, reads, writes })
        })
    }

    /// What it was about to access when it faulted in `state`.
    pub fn attempts(&self, state: &Registers) -> impl Iterator<Item = OperandAccess> {
        self.touches(state, state[Gpr::Rcx].saturating_sub(1))
    }

    /// The address of that fault. `allowed` says how many bytes of an attempt, from its first, are permitted.
    pub fn first_refused_byte(
        &self,
        state: &Registers,
        allowed: impl Fn(OperandAccess) -> u64,
    ) -> Option<GuestAddr> {
        self.attempts(state).find_map(|touch| {
            Some(allowed(touch)).filter(|&len| len < touch.range.len()).map(|len| touch.range.start + len)
        })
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
        let changed =
            code.iter().fold(RegisterSet::NONE, |changed, decoded| changed | decoded.as_ref().writes);
        let mut stores = Vec::new();
        for decoded in code.iter().map(AsRef::as_ref) {
            let written = || decoded.memory.iter().filter(|operand| operand.writes());
            let moves = |operand: &MemoryOperand| operand.registers().intersects(changed);
            let touches: Vec<_> = decoded.touches(state, 0).filter(|touch| touch.writes).collect();
            if !decoded.is_known() || touches.len() != written().count() || written().any(moves) {
                return None;
            }
            stores.extend(touches.iter().map(|touch| touch.range));
        }
        Some(stores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_at_the_first_byte_that_is_not_allowed() {
        let copy = Decoded::new(&[0xf3, 0x48, 0xa5], GuestAddr(0)); // rep movsq
        let mut state = Registers::default();
        (state[Gpr::Rsi], state[Gpr::Rdi], state[Gpr::Rcx]) = (0x1000, 0x2ffd, 9);
        let below = |end: u64| move |touch: OperandAccess| end.saturating_sub(touch.range.start.0);
        assert_eq!(copy.first_refused_byte(&state, below(0x3000)), Some(GuestAddr(0x3000)));
        assert_eq!(copy.first_refused_byte(&state, below(0x3005)), None);
    }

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
