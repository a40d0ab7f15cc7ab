//! What may be asked of a recorded run, whichever recorder made it.
//!
//! A [`Timeline`] answers two kinds of question. One is about a moment: seek to a tick, then read registers
//! and memory. The other is a *scan*: replay a range of ticks with [`Probes`] in place, and show an observer
//! each [`Hit`]. To learn who last wrote `x`, scan backward with a watch on `x`, and break at the first write.
//!
//! Recorders differ greatly in what a scan costs and in what a tick counts. So callers never subtract ticks
//! to get a distance, nor ask which recorder they have: they ask [`Timeline::reach_back`] and
//! [`Timeline::costs`].

mod abilities;
mod bytecode;
mod experiments;
pub mod kernel_reads;
mod probes;
mod shadow_stack;
mod shadowing;
mod stacks;

use std::ops::Range;
use std::time::Duration;

use crate::Result;
use crate::model::{GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use crate::trace::AddressMap;
pub use abilities::{
    AllocationSearch, AllocatorFunctions, Allowance, Checkpointing, SeededStacks, SparseTicks, UnwoundStacks,
};
pub use bytecode::{Binary, Bytecode, Conversion, DEEPEST, FloatOp, Op, Predicate};
pub use experiments::{Change, Experiment, ExperimentEnding, Experimenting, Outcome, PendingWrite};
pub use probes::{
    COUNTED_BRANCHES, Capture, Context, FunctionProbe, Hit, LoggedStep, Observer, Probes, Sharing, Watch,
};
pub use shadow_stack::{Row, ShadowStack};
pub use shadowing::{
    AccessSpan, AllocatorEntry, ChunkChange, CodeFacts, InheritedChunk, MemoryAccess, ShadowHit, ShadowPlan,
    ShadowScan, Shadowing, Storage, TakenAddress, UnsetPlace, Usage,
};
pub use stacks::{CallId, Frame, StackId, StackTable};

/// What a timeline can afford. Analyses choose their methods by it.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// It is quick to see every instruction, or to watch all of memory, over the whole run. Otherwise such a
    /// scan fails at a limit, each hit is slow, and questions should name one address.
    pub dense_scans: bool,
    /// A scan can keep call stacks at little cost. Otherwise each open call takes a search.
    pub cheap_stacks: bool,
    /// Every write syscall is an event of its own, so what went to any file can be read with no breakpoint.
    pub logs_every_write: bool,
    /// How long one analysis of this run may reasonably take.
    pub time_for_analysis: Duration,
}

/// One process of a trace, at one moment at a time. It must stay on the thread that opened it.
pub trait Timeline {
    /// What users call this kind of recording.
    fn name(&self) -> &'static str;

    /// The position. Only a seek changes it.
    fn tick(&self) -> Tick;

    /// The first tick. It is not 0 if the trace has lost its beginning, and earlier ones then stand for this.
    fn start(&self) -> Tick {
        Tick::ZERO
    }

    /// The last tick. Its instruction, such as the one that faulted, never completed.
    fn end(&self) -> Tick;

    /// The thread that takes the next step.
    fn thread(&self) -> ThreadId;

    fn threads(&self) -> Vec<(ThreadId, Pid)>;

    fn registers(&self, thread: ThreadId) -> Option<Registers>;

    /// In the layout of [`crate::trace::Effect::VectorState`].
    fn vector_state(&self, thread: ThreadId) -> Result<Vec<u8>>;

    /// Reads as far as memory is mapped, and says how far that was.
    fn read_memory(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize;

    fn mappings(&self) -> &AddressMap;

    fn auxv(&self) -> &[u8];

    fn stacks(&self) -> StackTable;

    /// Moves to `tick`, or to the end if that comes first.
    fn seek(&mut self, tick: Tick, progress: &Progress) -> Result<()>;

    /// The open calls at `tick` of the thread that is current then, outermost first.
    fn frames_at(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>>;

    /// Reports the hits of the steps in `ticks`, in order, until the observer breaks.
    fn scan(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()>;

    /// The latest tick in `ticks` at which the observer breaks. It is shown the range in pieces, the newest
    /// piece first, and the hits of each piece in order. The piece in which it breaks is the last.
    fn scan_back(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<Option<Tick>>;

    /// As [`Timeline::scan`], but stretches in which no address or watch is hit may be left out, with their events.
    fn search(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()> {
        self.scan(ticks, probes, observer, progress)
    }

    fn costs(&self) -> Costs;

    /// Where a search back over about `instructions` from `tick` should end.
    fn reach_back(&self, tick: Tick, instructions: u64) -> Tick {
        tick.back(instructions).max(self.start().min(tick))
    }

    /// The earliest tick from which every instruction up to `end` can be stepped through.
    fn steppable_from(&self, _end: Tick) -> Tick {
        self.start()
    }

    /// `None` if the thread does not exist then. It may seek.
    fn registers_at(
        &mut self,
        tick: Tick,
        thread: ThreadId,
        progress: &Progress,
    ) -> Result<Option<Registers>> {
        self.seek(tick, progress)?;
        Ok(self.registers(thread))
    }

    /// It may seek.
    fn mappings_at(&mut self, tick: Tick, progress: &Progress) -> Result<&AddressMap> {
        self.seek(tick, progress)?;
        Ok(self.mappings())
    }

    fn checkpointing(&mut self) -> Option<&mut dyn Checkpointing> {
        None
    }

    fn shadowing(&mut self) -> Option<&mut dyn Shadowing> {
        None
    }

    fn experimenting(&mut self) -> Option<Box<dyn Experimenting + '_>> {
        None
    }

    fn sparse_ticks(&mut self) -> Option<&mut dyn SparseTicks> {
        None
    }

    fn unwound_stacks(&mut self) -> Option<&mut dyn UnwoundStacks> {
        None
    }

    fn seeded_stacks(&mut self) -> Option<&mut dyn SeededStacks> {
        None
    }

    fn allocation_search(&mut self) -> Option<&mut dyn AllocationSearch> {
        None
    }
}
