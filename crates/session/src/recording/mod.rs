//! From a program to a trace: finds the program, records it, and keeps the result.
//! It knows nothing of gdb, bug classes or terminals.

mod attach;
mod checks;
mod describe;
mod error;
mod options;
mod pack;
mod program;
mod prune;
mod recorder;
mod run;
mod search;
mod store;
mod trim;

pub use attach::attach;
pub use checks::{try_recorder, try_rr, verify};
pub use describe::{RunOutcome, command_line, cut_short};
pub use error::RecordingError;
pub use options::{RecordOptions, Recording, Stdio, no_stdio};
pub use pack::{Allowed, PackOptions, pack};
pub use program::Program;
pub(crate) use program::is_core_file;
pub(crate) use prune::PASSED_SUFFIX;
pub use prune::PruneDecision;
pub use raconteur_engine::record::{Side, Start, attaching_is_limited, fork_tracer};
pub use run::{record, record_unattended};
pub use store::{Store, StoredTrace};
pub use trim::{KeptMarks, trim};
