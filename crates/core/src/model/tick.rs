use std::fmt;
use std::ops::Add;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One moment of one recorded process: tick N is the state before step N.
///
/// A step is an instruction, or an event that changes state without one, such as a signal's
/// delivery. The tick of a write, a call or a fault is that of its instruction.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Tick(pub u64);

impl Tick {
    /// The state before the first step.
    pub const ZERO: Tick = Tick(0);

    /// The number of steps from `earlier` to here, or 0 if `earlier` comes later.
    pub fn since(self, earlier: Tick) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The tick `steps` earlier, stopping at zero.
    pub fn back(self, steps: u64) -> Tick {
        Tick(self.0.saturating_sub(steps))
    }
}

impl Add<u64> for Tick {
    type Output = Tick;

    fn add(self, steps: u64) -> Tick {
        Tick(self.0.saturating_add(steps))
    }
}

impl fmt::Display for Tick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
