//! From a TARGET to a trace: finds the program, records it, and keeps the result.
//! It knows nothing of gdb, bug classes or terminals.

mod describe;
mod error;
mod pack;
mod program;
mod prune;
mod run;
mod sources;
mod store;
mod target;
mod with_rr;

pub use describe::{Outcome, command_line, printable};
pub use error::RecordingError;
pub use pack::{Allowed, PackOptions, pack};
pub use program::{Program, is_core_file};
pub use prune::PruneDecision;
pub use run::{RecordOptions, Recording, Stdio, no_stdio, record};
pub use store::{Store, StoredTrace, own_folders};
pub use target::Target;
pub use with_rr::open_trace;
