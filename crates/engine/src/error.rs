use std::io;
use std::path::PathBuf;

use raconteur_core::model::{Cancelled, Pid, Tick};
use raconteur_core::trace::Ending;

/// Why the engine could not record or replay. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Trace(#[from] raconteur_core::trace::TraceError),
    #[error("cannot run {}: {source}; check that it runs by itself", program.display())]
    CannotRun { program: PathBuf, source: io::Error },
    #[error(
        "ptrace is forbidden here ({0}); in a container add --cap-add=SYS_PTRACE, and run `raconteur doctor` for other causes"
    )]
    PtraceForbidden(io::Error),
    #[error("cannot record process {pid}: {why}")]
    CannotAttach { pid: Pid, why: String },
    #[error("{}", never_called(function, *exists))]
    NeverCalled { function: String, exists: bool, ending: Ending },
    #[error("cannot record {0}; the recording ends there, and docs/recording.md lists what can be recorded")]
    Unsupported(String),
    #[error(
        "this processor lacks {0}, which the recorded program was shown; open the trace on a machine that has it"
    )]
    MissingCpuFeature(String),
    #[error(
        "the replay diverged from the recording at tick {tick}: {what}; only earlier ticks can be shown, so please report this with the trace"
    )]
    Diverged { tick: Tick, what: String },
    /// It voids an answer that is then sought again. See `SeededStacks`.
    #[error("calls were not followed from far enough back; please report this")]
    SeedFellShort,
    #[error("{0}")]
    Rr(String),
    /// The question is past what rr can answer in reasonable time.
    #[error("{0}")]
    TooSlowOnRr(String),
    #[error("could not {action}: {source}")]
    System { action: &'static str, source: io::Error },
}

fn never_called(function: &str, exists: bool) -> String {
    match exists {
        true => format!(
            "nothing was recorded, since the launched process never called {function}; calls by its children, and inlined ones, are not seen"
        ),
        false => format!(
            "nothing was recorded, since neither the launched process nor its libraries have a function named {function}; check the name, that it is not stripped or inlined, and that a wrapper starts the program with `exec`"
        ),
    }
}

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// Says what the engine was doing when the kernel refused.
pub trait IoContext<T> {
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|source| EngineError::System { action, source })
    }
}

impl From<EngineError> for raconteur_core::Error {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Cancelled(_) => Self::Cancelled,
            EngineError::TooSlowOnRr(why) => Self::TooSlow(why),
            EngineError::Trace(error) => Self::Trace(error),
            other => Self::Engine(other.into()),
        }
    }
}
