//! The kernel's side of tracing: ptrace, seccomp and `/proc`, behind safe types.
#![allow(unsafe_code)]

mod borrowed;
mod caught;
mod disposition;
mod footprint;
mod forwarding;
mod front;
mod inherited;
mod limits;
mod memory;
mod pagemap;
pub mod procfs;
mod ptrace;
mod running;
pub mod seccomp;
mod spawn;
mod unfiltered;
mod wait;
mod wakeups;

pub use borrowed::{BorrowedDescriptor, SocketName};
pub use caught::SaveSignal;
pub use disposition::ignoring;
pub use footprint::{Footprint, available_bytes};
pub use forwarding::{HeldSignals, SignalForwarding};
pub use front::{Side, fork_tracer};
pub use limits::{MoreDescriptors, inherits_limit};
pub use memory::{ProcessMemory, is_zero};
pub use pagemap::Pagemap;
pub use ptrace::*;
pub use running::{Following, Rseq, has_file_capabilities, on_processor};
pub use spawn::{Spawn, spawn};
pub use unfiltered::set_unfiltered;
pub use wait::{Death, PtraceStop, wait_for_any};
pub use wakeups::WakeupTimer;
