//! Experiments: runs that leave the recording at a tick, with some of the program's tests changed or a thread held back.

use crate::Result;
use crate::model::{AddrRange, GuestAddr, Progress, Signal, ThreadId, Tick};

/// A timeline that can run on from a recorded moment with other code. Nothing outside the run is touched.
pub trait Experimenting {
    /// None can begin before this tick. A forked child's earlier ticks are its parent's.
    fn earliest(&self) -> Tick;

    /// Those that begin at one tick share a checkpoint, which lasts as long as `self`.
    fn run(&mut self, experiment: &Experiment, progress: &Progress) -> Result<Outcome>;
}

#[derive(Clone, Debug)]
pub struct Experiment {
    /// Until this tick, the run is the recorded one.
    pub from: Tick,
    /// Each holds whenever its instruction runs.
    pub changes: Vec<(GuestAddr, Change)>,
    /// The thread that is current at `from` does not run until another has changed these bytes.
    pub held_until: Option<AddrRange>,
    /// By this tick the recorded run had failed. An experiment goes on past it only while it reaches new code.
    pub horizon: Tick,
    /// It ends once [`Outcome::cost`] is this much.
    pub budget: u64,
}

/// What an instruction does in place of what it says. All but `Trap` are for a conditional jump, move or set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Reverse,
    /// It gives the other answer for equal numbers: `<` becomes `<=`, and `>=` becomes `>`.
    ShiftBound,
    /// It jumps here.
    Retarget(GuestAddr),
    /// It raises SIGTRAP, which ends the experiment.
    Trap,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub ending: ExperimentEnding,
    pub tick: Tick,
    /// The jumps, calls and returns that ran, in no order. Some may be listed twice.
    pub branches: Vec<GuestAddr>,
    /// Its time, as the ticks of a plain replay that would take about as long.
    pub cost: u64,
    /// The write for which a thread was held back, if it came.
    pub write: Option<PendingWrite>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingWrite {
    pub thread: ThreadId,
    pub pc: GuestAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExperimentEnding {
    Exited(i32),
    /// A fault, or a signal that it sent itself. No handler is run.
    Killed(Signal),
    /// Every thread waits for another.
    Deadlocked,
    /// It needs an answer to this syscall or instruction, and the recording has none.
    LeftTheRecording(String),
    /// It had long reached no new code, or took far too much time or memory.
    Runaway,
    OutOfBudget,
}
