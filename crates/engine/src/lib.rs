//! The built-in recorder and replayer, and the driver of rr. It knows nothing of source lines or bug classes.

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
pub mod replay;
pub mod rr;
mod syscalls;
mod tracee;
mod translate;
mod verify;
mod worker;

pub use error::EngineError;
pub use gdb_server::link_map;
pub use handle::Engine;
pub use verify::verify;
