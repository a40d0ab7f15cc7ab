//! Which code a replay has seen run, so that its later caches translate that and little else.
//!
//! A report translates a program once for each kind of probe, and in a short run that takes longer than running it.
//! Translating ahead blindly wastes half of the work, and not doing so costs a stop for each block. So code that is
//! new to the replay sets a byte for each run of instructions that it enters, and the supervisor notes where
//! indirect branches went. Both are only hints: a wrong one costs a stop, or a block that never runs.

use std::ops::Range;

use raconteur_core::model::{GuestAddr, Tick};

use crate::layout::Area;
use crate::tracee::ProcessMemory;

#[derive(Clone, Debug, Default)]
pub struct Visited {
    /// A copy of [`Area::visited`], made when the replay had come to `read_at`.
    bytes: Vec<u8>,
    read_at: Tick,
    /// The furthest that any machine has come.
    reached: Tick,
    /// The first branch to each indirect target, in order.
    targets: Vec<(Tick, GuestAddr)>,
}

impl Visited {
    /// Whether a run of instructions has been entered at `pc`.
    pub fn has(&self, pc: GuestAddr) -> bool {
        self.bytes.get(Area::visited_index(pc)).is_some_and(|&byte| byte != 0)
    }

    /// A machine has stopped at `tick`, perhaps at the target of an indirect branch.
    pub fn note_stop(&mut self, tick: Tick, target: Option<GuestAddr>) {
        if tick > self.reached {
            self.reached = tick;
            self.targets.extend(target.map(|target| (tick, target)));
        }
    }

    /// Catches up with the process, if the replay has come further since the last time.
    pub fn refresh(&mut self, memory: &ProcessMemory, area: Area) {
        if self.read_at < self.reached {
            (self.bytes, self.read_at) = (memory.contents(area.visited()), self.reached);
        }
    }

    /// The targets that indirect branches first go to during `ticks`.
    pub fn targets_in(&self, ticks: Range<Tick>) -> impl Iterator<Item = GuestAddr> {
        let later = &self.targets[self.targets.partition_point(|&(tick, _)| tick < ticks.start)..];
        later.iter().take_while(move |(tick, _)| *tick < ticks.end).map(|&(_, target)| target)
    }
}
