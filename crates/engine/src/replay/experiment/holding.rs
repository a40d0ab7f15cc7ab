//! Holds one thread back until another changes some bytes, and finds the instruction that does.
//!
//! The bytes are looked at after every few thousand instructions. An experiment runs the same each time, so a second
//! one can take the stretch in which they changed one instruction at a time.

use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::PendingWrite;

use crate::replay::machine::Machine;

/// It makes the two runs cost about the same, if the write is a few million instructions away.
const STRIDE: u64 = 2048;

pub struct Holding {
    pub thread: ThreadId,
    range: AddrRange,
    contents: Vec<u8>,
    /// From this tick on, each instruction is run by itself.
    exact_from: Option<Tick>,
    /// The state at the last look.
    looked: (Tick, GuestAddr),
}

impl Holding {
    pub fn new(machine: &Machine, range: AddrRange, exact_from: Option<Tick>) -> Holding {
        let (thread, contents) = (machine.state.current, machine.process.memory.contents(range));
        Holding { thread, range, contents, exact_from, looked: Default::default() }
    }

    /// How far the machine may run before the next look.
    pub fn limit(&mut self, machine: &Machine) -> Tick {
        let now = machine.tick();
        self.looked = (now, machine.registers().pc);
        match self.exact_from {
            Some(from) if now >= from => now + 1,
            Some(from) => from.min(now + STRIDE),
            None => now + STRIDE,
        }
    }

    /// If the bytes have changed: the tick of the last look, and the thread and instruction that went on from there.
    pub fn look(&self, machine: &Machine) -> Option<(Tick, PendingWrite)> {
        let ((tick, pc), thread) = (self.looked, machine.state.current);
        (machine.process.memory.contents(self.range) != self.contents)
            .then_some((tick, PendingWrite { thread, pc }))
    }
}
