//! An asynchronous client for gdb's machine interface. It knows nothing of ticks or recordings.

mod client;
mod command;
mod error;
mod launch;
mod parse;
mod record;

pub use client::{Gdb, MiReply};
pub use command::{Command, UserText};
pub use error::{GdbError, unless_refused};
pub use launch::GdbLaunch;
pub use record::{Fields, MiValue};
