//! One target being debugged: how it is recorded and opened, and the operations on it. This is the only
//! layer that talks to gdb.
//!
//! This crate is a part of `raconteur`, and only what that crate re-exports is stable.

mod backend;
mod compare;
mod gdb;
pub mod recording;
mod report;
mod session;

pub use raconteur_core::Error as SessionError;

pub use report::Dispatcher;
pub use session::*;
