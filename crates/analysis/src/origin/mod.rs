//! Where values come from: backward slices over the instructions that ran.

mod effect;
mod flow;
mod influence;
mod rewind;
mod telling;
mod trail;

pub use effect::{Cell, Effect, LANES};
pub use flow::{Flow, Flows, LONGEST_INSTRUCTION, Operand, RegisterSet};
pub use influence::influences;
pub use rewind::{Rewind, Step, StepKind};
pub use telling::{InputSource, OriginStep};
pub use trail::{Aim, Hop, Place, Source, Tracer, Trail};
