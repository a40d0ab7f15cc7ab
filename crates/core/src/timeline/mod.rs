//! What may be asked of a recorded run, whichever recorder made it.

pub mod kernel_reads;
mod predicate;
mod probes;
mod shadow_stack;
mod stacks;

use std::num::NonZeroUsize;
use std::ops::Range;

use crate::Result;
use crate::model::{GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use crate::trace::AddressMap;
pub use predicate::{Binary, Op, Predicate};
pub use probes::{Context, FunctionProbe, Hit, Observer, Probes, Watch};
pub use shadow_stack::{Row, ShadowStack};
pub use stacks::{Frame, StackId, StackTable};

/// What a replay may use of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Bytes for checkpoints.
    pub memory: u64,
    /// Stretches to search at once, if not one for each core.
    pub jobs: Option<NonZeroUsize>,
}

impl Allowance {
    /// The share of each of that many replays of the memory.
    pub fn divided_by(self, replays: u64) -> Allowance {
        Allowance { memory: self.memory / replays, ..self }
    }
}

/// Reads a size or a pointer from the arguments of the function with this entry.
type ReadArgument<'a> = &'a dyn Fn(GuestAddr, &[u64; 6]) -> Option<u64>;

/// Functions that hand out memory and take it back.
pub struct Allocating<'a> {
    pub entries: &'a [GuestAddr],
    pub requested: ReadArgument<'a>,
    pub released: ReadArgument<'a>,
}

/// One process of a trace, at one moment at a time. It must stay on the thread that opened it.
pub trait Timeline {
    /// The position. Only a seek changes it.
    fn tick(&self) -> Tick;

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

    /// Limits what it uses of the machine from now on.
    fn allow(&mut self, _: Allowance) {}

    /// Whether it is quick to watch all of memory, or every instruction, over the whole run. Where it
    /// is not, such a scan fails at a limit, and questions should name one address.
    fn sees_everything(&self) -> bool {
        true
    }

    /// Where a search back over about `instructions` from `tick` should end.
    fn reach_back(&self, tick: Tick, instructions: u64) -> Tick {
        tick.back(instructions)
    }

    /// The earliest tick from which every instruction up to `end` can be stepped through.
    fn steppable_from(&self, _end: Tick) -> Tick {
        Tick::ZERO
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

    /// The tick of the state that `tick` stands for, where not every number is a state of its own.
    fn settle(&mut self, tick: Tick, _: &Progress) -> Result<Tick> {
        Ok(tick)
    }

    /// As [`Timeline::frames_at`], but where it is costly to find when each call was made, a
    /// frame's tick may be any at which it is open, and tail calls may be missing.
    fn undated_frames_at(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>> {
        self.frames_at(tick, progress)
    }

    /// Stretches, in order, that hold every call which hands out or takes back the memory at `addresses`.
    fn calls_about(
        &mut self,
        _: &Allocating<'_>,
        _addresses: &[GuestAddr],
        _: &Progress,
    ) -> Result<Vec<Range<Tick>>> {
        Ok(Vec::from([Tick::ZERO..self.end()]))
    }

    /// When one of [`Timeline::undated_frames_at`] was opened.
    fn date(&mut self, frame: &Frame, _: &Progress) -> Result<Tick> {
        Ok(frame.tick)
    }
}
