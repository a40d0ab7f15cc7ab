//! The screens. Each is a loop over its input.

mod console;
pub mod debugger;
pub mod findings;
pub mod live;
mod page;
pub mod picker;
pub mod recorder;
