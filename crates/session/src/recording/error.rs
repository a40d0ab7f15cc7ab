use std::io;
use std::path::PathBuf;

use raconteur_core::trace::{Ending, TraceError};
use raconteur_engine::EngineError;

use crate::SessionError;

/// Why a target could not be found or recorded. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("{}: {why}", name.display())]
    NotFound { name: PathBuf, why: String },
    #[error("cannot run {}: {why}", program.display())]
    CannotRun { program: PathBuf, why: String },
    #[error("{} is {what}", target.display())]
    WrongTarget { target: PathBuf, what: &'static str },
    #[error("cannot read {} as the program's input: {source}; give --stdin a readable file", path.display())]
    Input { path: PathBuf, source: io::Error },
    #[error("there is no home folder to keep traces in; set RACONTEUR_TRACES to a folder")]
    NoStore,
    #[error("cannot write to {}: {source}; set {variable} to a folder of yours", folder.display())]
    Unwritable { folder: PathBuf, variable: &'static str, source: io::Error },
    #[error("there are no traces in {}; make one with `raconteur record -- PROGRAM`", .0.display())]
    NoTraces(PathBuf),
    #[error("{} is still being recorded; stop its recorder first", .0.display())]
    InUse(PathBuf),
    #[error(
        "cannot blank {names}: {why}; give --allow-secrets to pack the trace as it is, or record without {names}"
    )]
    Secrets { names: String, why: String },
    #[error(transparent)]
    MissingTool(#[from] raconteur_core::tools::Missing),
    #[error("{} could not build the demo ({said}); `raconteur doctor` checks the compiler", compiler.display())]
    Build { compiler: PathBuf, said: String },
    #[error("{source} (what was recorded until then is in {})", trace.display())]
    Interrupted { source: EngineError, trace: PathBuf },
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Trace(#[from] TraceError),
}

impl RecordingError {
    /// For `map_err`: points to the variable that moves a folder which the user never named.
    pub fn moved_by(variable: &'static str) -> impl Fn(TraceError) -> RecordingError {
        move |error| match error {
            TraceError::Io { path: folder, source, .. } => {
                RecordingError::Unwritable { folder, variable, source }
            }
            other => other.into(),
        }
    }

    /// Whether the program exists, but cannot be started.
    pub fn is_unrunnable(&self) -> bool {
        matches!(self, Self::CannotRun { .. } | Self::Engine(EngineError::CannotRun { .. }))
    }

    /// How the run ended, if that was before recording was to begin.
    pub fn ending_before_start(&self) -> Option<&Ending> {
        match self {
            Self::Engine(EngineError::NeverCalled { ending, .. }) => Some(ending),
            _ => None,
        }
    }

    /// Whether the fault is the machine's, so that recording another run is no use.
    pub fn spoils_every_recording(&self) -> bool {
        match self {
            Self::Engine(EngineError::PtraceForbidden(_)) => true,
            Self::Trace(trace)
            | Self::Engine(EngineError::Trace(trace))
            | Self::Interrupted { source: EngineError::Trace(trace), .. } => trace.is_disk_full(),
            _ => false,
        }
    }
}

pub type Result<T, E = RecordingError> = std::result::Result<T, E>;

impl From<RecordingError> for SessionError {
    fn from(error: RecordingError) -> SessionError {
        match error {
            RecordingError::Engine(error) => error.into(),
            RecordingError::Trace(error) => error.into(),
            other => SessionError::Invalid(other.to_string()),
        }
    }
}
