//! The few instructions of the code that is written into an attached process, outside its cache. None of them
//! touches the flags or the stack.

use raconteur_core::model::{Gpr, GuestAddr};

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// `movabs register, value`
pub fn set(register: Gpr, value: u64) -> Vec<u8> {
    [&[0x48 | (register as u8 / 8), 0xb8 | (register as u8 % 8)], &value.to_le_bytes()[..]].concat()
}

/// `jmp [rip]`, and the address.
pub fn jump(target: GuestAddr) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &target.0.to_le_bytes()[..]].concat()
}
