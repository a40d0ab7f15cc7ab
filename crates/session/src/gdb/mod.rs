//! An asynchronous client for gdb's machine interface. It knows nothing of ticks or recordings.

mod client;
mod command;
mod error;
mod launch;
mod parse;
mod record;

pub use client::{Gdb, Reply};
pub use command::{Command, UserText};
pub use error::GdbError;
pub use launch::Launch;
pub use record::{Fields, MiValue};
