//! One target being debugged: how it is recorded and opened, and the operations on it. This is the only
//! layer that talks to gdb.
//!
//! This crate is a part of `raconteur`, and only what that crate re-exports is stable.

/// A [`SessionError::Invalid`], with its message written as for `format!`.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::SessionError::Invalid(format!($($message)*)) };
}

/// Returns that error.
macro_rules! bail {
    ($($message:tt)*) => { return Err(invalid!($($message)*)) };
}

mod backend;
mod compare;
mod compiler;
mod expression;
mod gdb;
pub mod recording;
mod report;
mod serve;
mod session;
mod target;

pub use raconteur_core::Error as SessionError;

pub use compare::compare_traces;
pub use expression::line as source_line;
pub use report::Dispatcher;
pub use serve::RemoteStub;
pub use session::*;
pub use target::Target;
