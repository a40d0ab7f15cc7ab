//! How to open a session.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use raconteur_analysis::heap::AllocatorSpec;
use raconteur_core::Result;
use raconteur_core::model::Pid;
use raconteur_core::symbols::LibraryCode;
use raconteur_core::timeline::Allowance;
use raconteur_core::trace::{StreamId, Trace, default_stream};
use raconteur_engine::default_budget;

use crate::SessionError;
use crate::backend::{Files, Replay, ReplayBackend};

/// How to open a session.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The process of a trace to open, if not the one that crashed.
    pub pid: Option<Pid>,
    /// Globs of source files and modules that are not the user's code.
    pub library_code: Vec<String>,
    /// Allocators to follow besides the presets.
    pub allocators: Vec<AllocatorSpec>,
    /// Folders that have moved since the build: where they were, and where they are.
    pub source_map: Vec<(PathBuf, PathBuf)>,
    /// More folders in which to look for separate debug files.
    pub debug_dirs: Vec<PathBuf>,
    /// The program of a core file or a live target, if it is not where it was.
    pub executable: Option<PathBuf>,
    /// A folder with the files of the machine that a core file or a live target is from.
    pub sysroot: Option<PathBuf>,
    /// The bytes that a replay's checkpoints may take, if not a quarter of the available memory.
    pub checkpoint_memory: Option<u64>,
    /// How many cores a search of the run may use, if not all.
    pub jobs: Option<NonZeroUsize>,
    /// Whether a report's checks have no limits on their time and their counts.
    pub check_whole_run: bool,
    /// The trace of a run of the same build that passed, for the ranking of suspects. With none, it is the
    /// one that `--until-crash` kept beside the trace, if there is one.
    pub passing: Option<PathBuf>,
}

#[doc(hidden)]
impl SessionOptions {
    /// For each of so many sessions that work side by side: one core, and its share of the memory.
    pub fn one_of(&self, sessions: usize) -> SessionOptions {
        let memory = self.allowance().divided_by(sessions.max(1) as u64).memory;
        SessionOptions { checkpoint_memory: Some(memory), jobs: Some(NonZeroUsize::MIN), ..self.clone() }
    }

    pub(super) fn stream_in(&self, trace: &Trace) -> Result<StreamId> {
        Ok(self.pid.map_or(Ok(default_stream(trace)), |pid| trace.stream_of(pid))?)
    }

    pub(super) fn replay(&self, trace: Trace, stream: StreamId) -> Result<Replay> {
        let replay = Replay::open(trace, stream, &self.library_code()?, &self.debug_dirs)?;
        replay.allow(self.allowance());
        Ok(replay)
    }

    pub(super) fn replay_backend(&self, trace: Trace, stream: StreamId) -> Result<ReplayBackend> {
        ReplayBackend::new(self.replay(trace, stream)?)
    }

    pub(crate) fn allowance(&self) -> Allowance {
        Allowance { memory: self.checkpoint_memory.unwrap_or_else(default_budget), jobs: self.jobs }
    }

    pub(super) fn files(&self) -> Result<Files> {
        Ok(Files {
            executable: self.executable.clone(),
            sysroot: self.sysroot.clone(),
            library_code: self.library_code()?,
            debug_dirs: self.debug_dirs.clone(),
        })
    }

    pub(super) fn library_code(&self) -> Result<LibraryCode> {
        LibraryCode::with_globs(&self.library_code).map_err(|error| SessionError::Invalid(error.to_string()))
    }
}
