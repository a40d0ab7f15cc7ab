//! Questions compiled into the replay. Probes never change the ticks or what the program sees.

mod functions;
pub mod kernel_reads;
mod predicate;
mod scan;
mod selective;
mod shadow;
mod stacks;
mod vocabulary;
mod watches;

pub(super) use functions::FunctionMap;
pub use predicate::{Binary, Op, Predicate};
pub(super) use scan::{Scan, Subject};
pub(super) use shadow::ShadowStacks;
pub use stacks::{Frame, StackId, StackTable};
pub use vocabulary::*;
pub(super) use watches::WIDEST_FILTERED_ACCESS;
