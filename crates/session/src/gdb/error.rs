use std::io;
use std::path::PathBuf;
use std::time::Duration;

use raconteur_core::model::Cancelled;

use crate::SessionError;

/// Why gdb gave no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GdbError {
    /// There is no such program.
    #[error("{0}")]
    Missing(String),
    /// The program is there and would not start.
    #[error("cannot start {}: {}; check RACONTEUR_GDB, or run `raconteur doctor`", .0.display(), .1)]
    CannotStart(PathBuf, io::Error),
    /// gdb exited or was killed.
    #[error("gdb died ({0}); if it does so again, run `raconteur doctor`")]
    Died(String),
    /// gdb took too long and was interrupted.
    #[error("gdb gave no answer within {} s and was interrupted; ask for something smaller", .0.as_secs())]
    TimedOut(Duration),
    /// gdb understood the command and said no, in these words.
    #[error("{0}")]
    Refused(String),
    /// The text is not fit to be handed to gdb.
    #[error("{0}")]
    UnsafeText(&'static str),
    /// gdb's answer lacks something that the manual promises.
    #[error("gdb's answer has no usable `{0}`; raconteur needs gdb 11 or later")]
    Unexpected(&'static str),
    /// The wait was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub type Result<T, E = GdbError> = std::result::Result<T, E>;

/// `None` in place of a refusal.
pub fn unless_refused<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(GdbError::Refused(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl From<GdbError> for SessionError {
    fn from(error: GdbError) -> SessionError {
        match error {
            GdbError::Cancelled(_) => SessionError::Cancelled,
            GdbError::Refused(_) | GdbError::UnsafeText(_) => SessionError::Invalid(error.to_string()),
            other => SessionError::Gdb(other.into()),
        }
    }
}
