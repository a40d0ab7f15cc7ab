//! What went wrong in a recorded run. Everything here reads a [`Run`], and so works on any
//! [`Timeline`](raconteur_core::timeline::Timeline); it cannot name gdb or either replayer.
//!
//! This crate is a part of `raconteur`, and only what that crate re-exports is stable.

pub mod buffered_output;
mod decode_cache;
mod executions;
pub mod failed_tests;
pub mod failure_tick;
pub mod fatal_signal;
pub mod finding;
pub mod go;
pub mod heap;
pub mod investigate;
pub mod late_start;
pub mod locks;
pub mod logs;
pub mod naming;
mod panics;
pub mod preemptions;
mod printed;
pub mod query;
mod quick_stacks;
pub mod races;
mod run;
pub mod runtimes;
pub mod slice;
mod time_limit;
mod unwritten;
pub mod why;

use run::{ALL_MEMORY, every_step};
pub use run::{MemoryWrite, Run, break_if, writes_to};
