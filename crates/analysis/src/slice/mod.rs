//! Where values come from: backward slices over the instructions that ran.
//!
//! A *slice* is the earlier instructions that a value depends on. [`Slicer`] follows one value along its
//! copies, however far back, and [`dynamic`] finds all that it depended on.

pub mod dynamic;
mod post_dominators;
mod slicer;
mod values;
mod walker;
mod wording;

pub(crate) use post_dominators::PostDominators;
pub use slicer::Slicer;
pub(crate) use slicer::is_constant_data;
pub use values::{Slice, SliceMode, Transfer, ValueLocation, ValueSource};
pub use walker::{BackwardWalker, ExecutedStep, StepKind};
pub(crate) use wording::CALLEE_FRAMES;
pub use wording::{InputSource, OriginStep, place_in_words};
