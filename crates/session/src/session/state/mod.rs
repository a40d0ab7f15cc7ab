//! What a session remembers between operations. Nothing here knows of `Session`.

mod breakpoints;
mod check;
mod marks;
mod position;

pub use breakpoints::{Breakpoint, BreakpointList, Breakpoints};
pub use check::{Check, Truth};
pub use marks::{Mark, MarkBook, Marks};
pub use position::{Position, Viewpoint, Visited, locate, place};
