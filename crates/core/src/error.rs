//! The error of every question about a target.

use crate::model::Cancelled;
use crate::trace::TraceError;

/// An error of a layer above this one.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why an operation failed. The session stays usable, at the position it had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation was cancelled.
    #[error("cancelled")]
    Cancelled,
    /// The request makes no sense here: a wrong expression, location, frame or name.
    #[error("{0}")]
    Invalid(String),
    /// This kind of target cannot do that.
    #[error("{0}")]
    Unsupported(String),
    /// This recording cannot answer in reasonable time, though it could answer a narrower question.
    #[error("{0}")]
    TooSlow(String),
    /// gdb is missing, died or gave no answer. A dead one is restarted by the next operation.
    #[error(transparent)]
    Gdb(Cause),
    /// The replay failed.
    #[error(transparent)]
    Engine(Cause),
    /// The trace could not be read or written.
    #[error(transparent)]
    Trace(#[from] TraceError),
}

impl Error {
    /// An [`Error::Invalid`] with this message.
    pub fn invalid(message: impl Into<String>) -> Error {
        Error::Invalid(message.into())
    }

    /// `what` needs a past, and the target has none.
    pub fn needs_recording(what: &str) -> Error {
        Error::Unsupported(format!(
            "{what} needs a recording, and this target has no past; make one with `raconteur record -- PROGRAM`"
        ))
    }
}

impl From<Cancelled> for Error {
    fn from(_: Cancelled) -> Error {
        Error::Cancelled
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
