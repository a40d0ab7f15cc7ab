use std::io;
use std::path::{Path, PathBuf};

use raconteur_core::model::Cancelled;
use raconteur_core::trace::TraceError;
use raconteur_session::recording::RecordingError;

/// Why triage, minimizing or fuzzing failed. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TriageError {
    /// The request cannot be carried out as it stands.
    #[error("{0}")]
    Invalid(String),
    /// The file is something other than a store of findings.
    #[error("{} is not a store of findings; name another file", .0.display())]
    NotAStore(PathBuf),
    /// The store is not as it was written.
    #[error("the store {} is damaged; copy it again from its source, or triage into a new one", .0.display())]
    Damaged(PathBuf),
    /// The store is in a format that this version does not know.
    #[error("{} was written by a newer raconteur (format {format}); upgrade raconteur to open it", path.display())]
    Newer {
        /// The store.
        path: PathBuf,
        /// Its format.
        format: u32,
    },
    /// The store could not be read or written.
    #[error("cannot use the store {}: {why}; check its permissions and the space on its disk", path.display())]
    Store {
        /// The store.
        path: PathBuf,
        /// What SQLite said.
        why: String,
    },
    /// The compiler refused the source files.
    #[error("the sources do not build: {0}; --cflags passes options to the compiler")]
    Build(String),
    /// The program was replaced while its inputs were being run.
    #[error("{} changed during the run; what was finished is kept, so start again for the new build", .0.display())]
    Rebuilt(PathBuf),
    /// The fuzzer gave up.
    #[error("the fuzzer stopped: {said}; all its output is in {}", log.display())]
    Fuzzer {
        /// Its last words.
        said: String,
        /// The file with its output.
        log: PathBuf,
    },
    /// The program could not be found, run or recorded.
    #[error(transparent)]
    Recording(#[from] RecordingError),
    /// The system refused something.
    #[error("cannot {action} {}: {source}; check the path and its permissions", path.display())]
    Io {
        /// What was being done.
        action: &'static str,
        /// What it was done to.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The work was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub type Result<T, E = TriageError> = std::result::Result<T, E>;

impl TriageError {
    /// For `map_err`: says what was being done to which file.
    pub(super) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> TriageError {
        move |source| TriageError::Io { action, path: path.into(), source }
    }

    pub(super) fn trace(error: TraceError) -> TriageError {
        RecordingError::Trace(error).into()
    }

    pub(super) fn invalid(why: impl Into<String>) -> TriageError {
        TriageError::Invalid(why.into())
    }
}

impl From<raconteur_core::tools::Missing> for TriageError {
    fn from(missing: raconteur_core::tools::Missing) -> TriageError {
        RecordingError::from(missing).into()
    }
}
