//! Where values come from: backward slices over the instructions that ran.
//!
//! A *slice* is the earlier instructions that a value depends on. [`Slicer`] follows one value along its
//! copies, however far back, and `influences` finds all that fed it, but only over a short stretch.

mod influence;
mod slicer;
mod values;
mod walker;
mod wording;

pub(crate) use influence::influences;
pub use slicer::Slicer;
pub use values::{Slice, SliceMode, Transfer, ValueLocation, ValueSource};
pub use walker::{BackwardWalker, ExecutedStep, StepKind};
pub use wording::{InputSource, OriginStep};
