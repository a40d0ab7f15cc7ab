//! What only some timelines can do, or need. Each is reached through a method of
//! [`Timeline`](super::Timeline) that gives `None` by default.

use std::num::NonZeroUsize;
use std::ops::Range;

use super::Frame;
use crate::model::{GuestAddr, Moment, Progress, Tick};
use crate::{Error, Result};

/// A timeline that keeps checkpoints, and can search from several at once.
pub trait Checkpointing {
    /// Limits what it uses of the machine from now on.
    fn allow(&mut self, allowance: Allowance);
}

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

/// A timeline whose ticks order its states but do not count them: some numbers are unused, and the
/// rest of a long loop may be a [`Hit::Gap`](super::Hit::Gap), whose states have no ticks.
pub trait SparseTicks {
    /// The tick of the state that `tick` stands for.
    fn settle(&mut self, tick: Tick, progress: &Progress) -> Result<Tick>;

    /// How many steps of a loop are shown before its gap.
    fn steps_before_gap(&self) -> u64;

    /// The error for a question whose answer may lie in the gap at `tick`.
    fn hidden_by_gap(&self, tick: Tick) -> Error;
}

/// A timeline that finds its stacks by unwinding, so that learning when a call was made costs a search.
pub trait UnwoundStacks {
    /// The open calls, outermost first. A frame's tick may be any at which it is open, and tail calls may be missing.
    fn undated_frames_at(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>>;

    /// When one of those frames was opened.
    fn date(&mut self, frame: &Frame, progress: &Progress) -> Result<Tick>;
}

/// A timeline that follows calls, and can begin to at a snapshot, the *seed*, instead of at its start.
///
/// That saves replaying all that came before. But the calls that were open at the seed are found by unwinding: they
/// are [undated](Frame::is_dated), and a tail call among them may be missing. So stacks can be compared only if they
/// come from one seed.
pub trait SeededStacks {
    /// Takes all stacks from one seed, at or before `tick`, until [`SeededStacks::unseed`]. `None` if it has one already.
    fn seed_by(&mut self, tick: Tick) -> Option<Tick>;

    /// Goes back to exact stacks. If the seed did not do for what was asked meanwhile, the answers are void, and this
    /// gives a tick that the next seed must not be after.
    fn unseed(&mut self) -> Option<Tick>;

    /// The open calls of any thread, outermost first.
    fn frames_of(&mut self, at: Moment, progress: &Progress) -> Result<Vec<Frame>>;
}

/// A timeline that can find the allocator calls for a few addresses without showing all the others.
pub trait AllocationSearch {
    /// Stretches, in order, that hold every call which hands out or takes back the memory at `addresses`.
    fn calls_about(
        &mut self,
        allocators: &AllocatorFunctions<'_>,
        addresses: &[GuestAddr],
        progress: &Progress,
    ) -> Result<Vec<Range<Tick>>>;
}

/// Reads a size or a pointer from the arguments of the function with this entry.
type ReadArgument<'a> = &'a dyn Fn(GuestAddr, &[u64; 6]) -> Option<u64>;

/// Functions that hand out memory and take it back.
pub struct AllocatorFunctions<'a> {
    pub entries: &'a [GuestAddr],
    pub requested: ReadArgument<'a>,
    pub released: ReadArgument<'a>,
}
