//! What the handler of a stop returns.

use std::io;

use raconteur_core::trace::TraceError;

use crate::error::EngineError;

/// Why a stop could not be handled.
#[derive(Debug, thiserror::Error)]
pub enum StopError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// The text completes "cannot record".
    #[error("{0}")]
    Unsupported(String),
}

pub type Handled<T = ()> = Result<T, StopError>;

impl From<StopError> for EngineError {
    fn from(error: StopError) -> EngineError {
        match error {
            StopError::Io(source) => EngineError::System { action: "follow the program", source },
            StopError::Trace(error) => error.into(),
            StopError::Unsupported(what) => EngineError::Unsupported(what),
        }
    }
}
