//! The way out of the cache for a thread whose supervisor has been killed.
//!
//! With no tracer, the syscall of the trap routine just returns, and the *escape* routine comes next. It does in the
//! process what [`Runner::recover`](super::Runner::recover) does from outside: it looks up the state map of the exit,
//! gives the program its borrowed registers back, and jumps to the program's own code. A thread that has a budget
//! comes to an exit within a slice.

#![allow(unsafe_code, reason = "the routine is assembled into this crate, as data")]

use raconteur_core::model::Gpr;

use crate::layout::{Area, Field, Slot};
use crate::translate::{CodeBuffer, Phase, StateMap};

const LEN: usize = 512;
/// Offsets in the entry of an exit, after its pc.
const BORROWED: usize = 8;
const IS_INDIRECT: usize = 10;
const IS_IN_FRAME: usize = 11;

std::arch::global_asm!(
    include_str!("escape.s"),
    LEN = const LEN,
    ESCAPE = const Area::ESCAPE,
    EXIT_STATES = const Area::EXIT_STATES,
    OWN_STACK = const Area::OWN_STACK,
    ENTRY_LEN = const CodeBuffer::STUB_LEN,
    BORROWED = const BORROWED,
    IS_INDIRECT = const IS_INDIRECT,
    IS_IN_FRAME = const IS_IN_FRAME,
    EXIT = const Slot::EXIT.0 * 8,
    TARGET = const Slot::TARGET.0 * 8,
    TRAP_RAX = const Slot::TRAP_RAX.0 * 8,
    TRAP_RCX = const Slot::TRAP_RCX.0 * 8,
    TRAP_R11 = const Slot::TRAP_R11.0 * 8,
    FRAME = const Slot::frame(Field(0)).0 * 8,
    PC = const Field::PC.0 * 8,
    FLAGS = const Field::FLAGS.0 * 8,
);

// SAFETY: `escape.s` defines it, in read-only data, and pads it to this length.
unsafe extern "C" {
    pub safe static raconteur_escape: [u8; LEN];
}

/// A state map as the routine reads it. It is as long as a stub, so both have one offset.
pub fn entry(state: StateMap) -> [u8; CodeBuffer::STUB_LEN] {
    let borrowed: u16 = Gpr::ALL.into_iter().map(|it| u16::from(state.is_borrowed(it)) << it as u16).sum();
    let mut entry = [0; CodeBuffer::STUB_LEN];
    entry[..8].copy_from_slice(&state.pc.map_or(0, |pc| pc.0).to_le_bytes());
    entry[BORROWED..][..2].copy_from_slice(&borrowed.to_le_bytes());
    entry[IS_INDIRECT] = state.pc.is_none().into();
    entry[IS_IN_FRAME] = (state.phase != Phase::Outside).into();
    entry
}
