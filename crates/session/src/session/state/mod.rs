//! What a session remembers between operations. Nothing here knows of `Session`.

mod breakpoint_list;
mod breakpoint_spec;
mod breakpoints;
mod check;
mod kept;
mod marks;
mod position;

pub use breakpoint_list::{Binding, BreakpointList};
pub use breakpoint_spec::{BreakpointKind, BreakpointSpec};
pub use breakpoints::{Breakpoint, Breakpoints};
pub use check::{Check, Truth};
pub use kept::KeptFile;
pub use marks::{Mark, MarkBook, Marks};
pub use position::{Position, Viewpoint, Visited, locate, place};
