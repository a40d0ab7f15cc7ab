//! Where values come from: backward slices over the instructions that ran.

mod influence;
mod slicer;
mod telling;
mod walker;

pub use influence::influences;
pub use slicer::{Slice, SliceMode, Slicer, Transfer, ValueLocation, ValueSource};
pub use telling::{InputSource, OriginStep};
pub use walker::{BackwardWalker, ExecutedStep, StepKind};
