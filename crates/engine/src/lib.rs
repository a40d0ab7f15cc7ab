//! The built-in recorder and replayer, and the driver of rr.
//!
//! This crate is a part of `raconteur`, and only what that crate re-exports is stable.

mod cache;
mod check;
pub mod cpu;
mod error;
mod fast_paths;
mod functions;
mod gdb_server;
mod handle;
mod layout;
mod probes;
pub mod record;
mod replay;
mod rr;
mod shadow;
mod syscalls;
mod tracee;
mod translate;
mod unwind;
mod verify;
mod worker;

pub use error::EngineError;
pub use gdb_server::link_map;
pub use handle::Engine;
pub use replay::{CopiedBytes, default_budget, trim};
pub use rr::{can_open, open_trace, record_with_rr, try_out as try_rr};
pub use unwind::final_calls;
pub use verify::verify;
