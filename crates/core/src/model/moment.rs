//! A place in time, and the two ways from it.

use super::{ThreadId, Tick};

/// One thread at one tick. A target with no past is always at tick 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Moment {
    pub tick: Tick,
    pub thread: ThreadId,
}

/// Which way time goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Toward the end.
    Forward,
    /// Toward the start.
    Backward,
}

impl Direction {
    /// The other way.
    pub fn reversed(self) -> Direction {
        match self {
            Direction::Forward => Direction::Backward,
            Direction::Backward => Direction::Forward,
        }
    }
}
