//! The UI's error.

use raconteur_core::config::ConfigError;
use raconteur_core::trace::TraceError;
use raconteur_session::SessionError;
use raconteur_session::recording::RecordingError;

/// Why the UI ended other than by being quit. By then the terminal is restored.
#[derive(Debug, thiserror::Error)]
pub enum UiError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Recording(#[from] RecordingError),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("cannot use the terminal: {0}; `raconteur report` needs none")]
    Terminal(#[from] std::io::Error),
    #[error("the UI stopped because of the panic above")]
    Panicked,
    #[error("ended by signal {0}")]
    Signalled(i32),
}
