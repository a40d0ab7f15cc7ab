use std::io;
use std::path::{Path, PathBuf};

use crate::model::{Pid, Tick};

/// Why a trace could not be written or read. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The path is not a trace's folder or a packed trace.
    #[error("{} is not a raconteur trace; `raconteur traces` lists those you have", .0.display())]
    NotATrace(PathBuf),
    /// Writing would replace something.
    #[error("{} already exists; remove it or choose another name", .0.display())]
    Exists(PathBuf),
    /// The trace is in a format that this version does not know.
    #[error("{} was written by a newer raconteur ({what}); upgrade raconteur to open it", path.display())]
    Newer {
        /// The trace.
        path: PathBuf,
        /// What is not known.
        what: String,
    },
    /// The trace is not as it was written.
    #[error("the trace {} is damaged: {what}; copy it again from its source, or record again", path.display())]
    Damaged {
        /// The trace.
        path: PathBuf,
        /// What is wrong with it.
        what: String,
    },
    /// The recorder stopped before the program's first instruction.
    #[error("the trace {} was cut short before the program started; record again", .0.display())]
    Empty(PathBuf),
    /// An rr trace was to be packed.
    #[error(
        "{0} is an rr trace, whose secrets cannot be blanked; to send it with its whole environment and its marks, run `rr pack {0}` and copy the folder"
    )]
    PackedByRr(PathBuf),
    /// An rr trace was to be trimmed.
    #[error("{} is an rr trace, which cannot be trimmed; record again without `--backend rr`", .0.display())]
    TrimmedByRr(PathBuf),
    /// The process has no such tick.
    #[error("the process has no tick {tick}; give one from {first} to {last}")]
    NoSuchTick {
        /// What was asked for.
        tick: Tick,
        /// The first that it has.
        first: Tick,
        /// The last.
        last: Tick,
    },
    /// The trace has no such process.
    #[error("the trace has no process {0}; `raconteur info` lists its processes")]
    NoSuchProcess(Pid),
    /// One event is more than the format holds.
    #[error("one step of the program changes over 1 GiB, more than a trace holds; record a smaller input")]
    EventTooLarge,
    /// The disk, a quota or the file size limit is used up.
    #[error("no space to write {}: {source}; free some (`raconteur traces --prune`) or record elsewhere with -o", path.display())]
    DiskFull {
        /// What was being written.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The system refused something else.
    #[error("cannot {action} {}: {source}; check the path and its permissions", path.display())]
    Io {
        /// What was being done.
        action: &'static str,
        /// What it was done to.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

pub type Result<T, E = TraceError> = std::result::Result<T, E>;

impl TraceError {
    /// Whether writing failed for lack of space.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, TraceError::DiskFull { .. })
    }

    pub(super) fn damaged(path: &Path, what: impl Into<String>) -> TraceError {
        TraceError::Damaged { path: path.into(), what: what.into() }
    }

    /// For `map_err`: says what was being done to which file.
    pub fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> TraceError {
        use io::ErrorKind::{AlreadyExists, FileTooLarge, QuotaExceeded, StorageFull};
        move |source| match source.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => TraceError::DiskFull { path: path.into(), source },
            AlreadyExists => TraceError::Exists(path.into()),
            _ => TraceError::Io { action, path: path.into(), source },
        }
    }
}
