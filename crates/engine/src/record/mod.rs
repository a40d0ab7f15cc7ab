//! Runs a program under the translator and writes what replay will need.
//!
//! One supervisor follows every process. The threads of an address space take turns, so that their
//! order is all there is to log; address spaces run in parallel unless they share memory.

mod bpf;
mod buffered;
mod chaos;
mod descriptors;
mod disguise;
mod fallback;
mod ignored;
mod image;
mod instruction;
mod job;
mod kills;
mod lifecycle;
mod mapped_files;
mod mappings;
mod options;
mod ptrace;
mod running;
mod scratch;
mod seccomp;
mod shared;
mod signals;
mod space;
mod storms;
mod supervisor;
mod syscall;
mod task;
mod turns;
mod vdso;

use std::io;

use raconteur_core::model::Progress;
use raconteur_core::trace::{TraceError, TraceWriter};

use super::error::Result;
pub use super::tracee::HeldSignals;
pub use options::*;
use supervisor::Supervisor;

/// Records until the program ends, a limit is reached or `progress` is cancelled.
///
/// It blocks, and reaps every child of the calling thread, so give it a thread of its own.
pub fn record(launch: Launch, writer: &mut TraceWriter, progress: &Progress) -> Result<Recorded> {
    Supervisor::launch(&launch, writer, progress)?.run()
}

/// Why a stop could not be handled.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// The text completes "cannot record".
    #[error("{0}")]
    Unsupported(String),
}

type Handled<T = ()> = Result<T, Trouble>;
