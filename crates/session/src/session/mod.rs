//! One debugging session: a position in one process, and everything that can be asked from there.
//!
//! Each operation is a typed method here and a row of the table in [`operations`]. Methods that
//! move or change something add a sentence to the narration. Those that only look are silent, so
//! that a front end can refresh its panes; run through the table, they are narrated too.

mod addresses;
mod allocators;
mod breakpoints;
mod calls;
mod change;
mod claims;
mod configured;
mod crash;
mod disassembly;
mod glance;
mod heap_history;
mod look;
mod marks;
mod memory;
mod moves;
mod narration;
mod opening;
pub mod operations;
mod origin;
mod output;
mod position;
mod processes;
mod returned;
mod seek;
mod sharing;
mod source;
mod twin;
mod writes;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use raconteur_analysis::heap::HeapLog;
pub use raconteur_analysis::heap::{AllocatorRole, AllocatorSpec, BadAllocatorSpec};
pub use raconteur_analysis::slice::{InputSource, OriginStep};
pub use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, NarrationLine, Pid, Progress};
use raconteur_core::symbols::{LibraryCode, Symbols};
use raconteur_core::timeline::Allowance;
use raconteur_core::trace::{StreamId, Trace};
use raconteur_engine::replay::default_budget;

use crate::SessionError;
pub use crate::backend::{
    Access, Availability, Capabilities, Children, Direction, Moment, Motion, Replay, StopReason, StopperHits,
    Value, ValuePath,
};
use crate::backend::{Backend, Builtin, Files, Present};
pub use addresses::{
    AddressClass, AddressKind, ChunkState, MappedRange, Mappings, SymbolMatch, SymbolMatches,
};
pub use allocators::AllocatorSuggestions;
pub use breakpoints::{Breakpoint, Breakpoints};
pub use calls::{Argument, Call, Calls, RecentCall, RecentCalls};
pub use claims::{Check, CheckedClaim, ClaimList, Truth, Verification, claims_in};
pub use crash::CrashContext;
pub use disassembly::{Disassembly, Instruction};
pub use heap_history::HeapHistory;
pub use look::{Locals, NumberedFrame, RegisterValues, Stack};
pub use marks::{Mark, Marks};
pub use memory::{Matches, Memory};
pub use moves::Stop;
pub use narration::{Answer, Narration};
pub use operations::{Operation, Outcome};
pub use origin::Origin;
pub use output::{OutputLine, OutputLines};
pub use position::{Position, Viewpoint};
pub use processes::{Process, Processes, Thread, Threads};
pub use seek::SeekTarget;
pub use sharing::Place;
pub use source::{SourceExcerpt, SourceFile, SourceLine};
pub use writes::{WriteEvent, Writes};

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
    /// Whether a report follows pointers over all of a long run, however long that takes.
    pub check_whole_run: bool,
}

impl SessionOptions {
    /// For each of so many sessions that work side by side: one core, and its share of the memory.
    pub fn one_of(&self, sessions: usize) -> SessionOptions {
        let memory = self.allowance().divided_by(sessions.max(1) as u64).memory;
        SessionOptions { checkpoint_memory: Some(memory), jobs: Some(NonZeroUsize::MIN), ..self.clone() }
    }

    fn stream_in(&self, trace: &Trace) -> Result<StreamId> {
        Ok(self.pid.map_or(Ok(trace.default_stream()), |pid| trace.stream_of(pid))?)
    }

    fn builtin(&self, trace: Trace, stream: StreamId) -> Result<Builtin> {
        let replay = Replay::with_debug_dirs(trace, stream, &self.library_code()?, &self.debug_dirs)?;
        replay.allow(self.allowance());
        Builtin::new(replay)
    }

    fn allowance(&self) -> Allowance {
        Allowance { memory: self.checkpoint_memory.unwrap_or_else(default_budget), jobs: self.jobs }
    }

    fn files(&self) -> Result<Files> {
        Ok(Files {
            executable: self.executable.clone(),
            sysroot: self.sysroot.clone(),
            library_code: self.library_code()?,
            debug_dirs: self.debug_dirs.clone(),
        })
    }

    fn library_code(&self) -> Result<LibraryCode> {
        LibraryCode::with_globs(&self.library_code).map_err(|error| SessionError::Invalid(error.to_string()))
    }
}

/// A target being debugged. An operation that fails or is cancelled leaves the position as it was.
///
/// It must be used inside a tokio runtime. Its gdb and its replay end when it is dropped.
pub struct Session {
    backend: Box<dyn Backend>,
    options: SessionOptions,
    progress: Progress,
    position: Position,
    /// The last position whose frame was asked for, and not just the default.
    chosen_frame: Option<Position>,
    trail: seek::Trail,
    breakpoints: breakpoints::BreakpointList,
    marks: marks::MarkBook,
    narration: Vec<NarrationLine>,
    heap: Option<Arc<HeapLog>>,
    pub(crate) core_path: Option<PathBuf>,
    pub report: Option<AnalysisReport>,
}

impl Session {
    /// Opens a trace, folder or packed, at the crash, or with no crash at the end of the user's code.
    pub async fn open(trace: impl AsRef<Path>, options: SessionOptions) -> Result<Session> {
        let trace = crate::recording::open_trace(trace.as_ref(), &Progress::default())?;
        Session::on_trace(trace, options, Progress::default()).await
    }

    /// The same for a trace that is open already. It needs no gdb.
    pub async fn on_trace(trace: Trace, options: SessionOptions, progress: Progress) -> Result<Session> {
        let stream = options.stream_in(&trace)?;
        let backend = options.builtin(trace, stream)?;
        Session::on_backend(Box::new(backend), options, progress).await
    }

    /// Opens a core file, at the thread that was struck.
    pub async fn open_core(core: impl AsRef<Path>, options: SessionOptions) -> Result<Session> {
        let backend = Present::open_core(core.as_ref(), options.files()?).await?;
        let session = Session::on_backend(Box::new(backend), options, Progress::default()).await?;
        Ok(Session { core_path: core.as_ref().canonicalize().ok(), ..session })
    }

    /// Stops a running process, until [`Session::close`].
    pub async fn attach(pid: Pid, options: SessionOptions) -> Result<Session> {
        let backend = Present::attach(pid, options.files()?).await?;
        Session::on_backend(Box::new(backend), options, Progress::default()).await
    }

    /// Connects to gdbserver or another remote stub at `HOST:PORT`, until [`Session::close`].
    pub async fn connect(address: &str, options: SessionOptions) -> Result<Session> {
        let backend = Present::connect_remote(address, options.files()?).await?;
        Session::on_backend(Box::new(backend), options, Progress::default()).await
    }

    async fn on_backend(
        mut backend: Box<dyn Backend>,
        options: SessionOptions,
        progress: Progress,
    ) -> Result<Session> {
        let at = opening::opening(&mut *backend, &progress).await?;
        let position = position::locate(&mut *backend, at, None, &progress).await?;
        Ok(Session::at(backend, options, progress, position))
    }

    fn at(
        backend: Box<dyn Backend>,
        options: SessionOptions,
        progress: Progress,
        position: Position,
    ) -> Session {
        Session {
            marks: marks::MarkBook::of(backend.replay().map(Replay::trace)),
            backend,
            options,
            progress,
            position,
            chosen_frame: None,
            trail: seek::Trail::default(),
            breakpoints: breakpoints::BreakpointList::default(),
            narration: Vec::new(),
            heap: None,
            core_path: None,
            report: None,
        }
    }

    /// What this kind of target can do.
    pub fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    /// The operations from now on report to `progress`, and stop if it is cancelled. Cancelling is
    /// for good, so give each operation that may be cancelled a new one.
    pub fn set_progress(&mut self, progress: Progress) {
        self.progress = progress;
    }

    /// Starts gdb in the background, so that the first look at a value need not wait for it.
    pub fn warm_up(&mut self) {
        self.backend.warm_up();
    }

    /// How often gdb has died and been replaced, at the same tick.
    pub fn gdb_restarts(&self) -> u32 {
        self.backend.gdb_restarts()
    }

    /// Ends the session. A live target is left running.
    pub async fn close(mut self) {
        self.backend.close().await;
    }

    /// The trace or the core file. A live target has none.
    pub fn target_path(&self) -> Option<PathBuf> {
        self.backend.replay().map(|replay| replay.trace().path().into()).or_else(|| self.core_path.clone())
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn symbols(&self) -> &Symbols {
        self.backend.symbols()
    }

    /// The recording: its trace, history and replayer. Nothing done with it moves the position.
    /// `purpose` begins the error for a target that has none.
    pub fn replay(&self, purpose: &str) -> Result<&Replay> {
        self.backend.replay().ok_or_else(|| SessionError::needs_recording(purpose))
    }
}
