//! What a search for a move's stop is asked, and what it answers.

use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::Frame;

use super::statements::Line;

/// What counts as a stop. The *origin* is the frame that the move starts in, and "outward" means in that same
/// call of its function, or in one of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepGoal {
    /// The start of a line of the user's.
    Line,
    /// The same, outward.
    OutwardLine,
    /// The same, or the first instruction after the origin's function has returned.
    LineOrReturn,
    /// Any instruction outward.
    OutwardInstruction,
    /// Any instruction outward that is not part of the origin's function.
    Caller,
    /// Any instruction of the user's.
    UserCode,
}

/// The frame that a move starts in.
#[derive(Clone, Debug, Default)]
pub struct StartFrame {
    /// The calls that are open in it, outermost first.
    pub calls: Vec<Frame>,
    pub pc: GuestAddr,
    pub tick: Tick,
    /// How many inlined functions at `pc` lie inside it.
    pub inner: usize,
    /// The functions and files in which no stop lies, nor in what they call.
    pub skips: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct StepStop {
    pub tick: Tick,
    pub pc: GuestAddr,
    /// The lines that begin here, outermost first: `step` stops at an inlined call, and then inside it.
    pub lines: Vec<Line>,
    /// How many functions the instruction belongs to.
    pub depth: usize,
    /// It is the start of the line that the origin is in.
    pub is_origins_line: bool,
    /// The origin's function has returned, for [`StepGoal::LineOrReturn`], or its goroutine has ended.
    pub is_beyond: bool,
}

impl StepStop {
    /// The number of the frame that one of its lines belongs to.
    pub fn frame_of(&self, line: &Line) -> usize {
        self.depth - 1 - line.level
    }
}

/// Decides whether a backward search takes a stop. It is shown them newest first, and may refuse only the newest.
pub type Accept<'a> = &'a mut dyn FnMut(&StepStop) -> bool;

/// A way of showing a run's instructions to the [rule](super::rule).
pub trait StopSearch {
    /// The first stop in `range` after the thread's first instruction there.
    fn forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Option<StepStop>>;

    /// The last stop in `range` that is accepted.
    fn backward(
        &mut self,
        run: &mut Run<'_>,
        range: Range<Tick>,
        accept: Accept<'_>,
    ) -> Result<Option<StepStop>>;
}
