//! One debugging session: a position in one process, and everything that can be asked from there.
//!
//! Each operation is a typed method here and a row of the table in [`operations`]. Methods that
//! move or change something add a sentence to the narration. Those that only look are silent, so
//! that a front end can refresh its panes; run through the table, they are narrated too.
//! Those marked `#[doc(hidden)]` are for our own front ends, and are no part of the library.

mod addresses;
mod allocators;
mod answer;
mod background;
mod breakpoints;
mod call_depth;
mod call_tree;
mod callees;
mod calls;
mod catchpoints;
mod change;
mod chunk_list;
mod claims;
mod configured;
mod crash;
mod disassembly;
mod heap_history;
mod history;
mod inspect;
mod kept_breakpoints;
mod last_known;
mod line_counts;
mod locations;
mod locks;
mod log;
mod marks;
mod memory;
mod moves;
mod narration;
mod near_locations;
mod objects;
mod opening;
pub mod operations;
mod options;
mod origin;
mod output;
mod overview;
mod preview;
mod processes;
mod queries;
mod races;
mod recent_calls;
mod release;
mod returned;
mod samples;
mod seek;
mod selection;
mod sharing;
mod skips;
mod source;
mod state;
mod syscalls;
mod tasks;
mod types;
mod why;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use raconteur_analysis::heap::HeapLog;
pub use raconteur_analysis::heap::{AllocatorRole, AllocatorSpec, BadAllocatorSpec};
use raconteur_analysis::locks::LockLog;
pub use raconteur_analysis::locks::LockState;
pub use raconteur_analysis::slice::{InputSource, OriginStep};
pub use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, NarrationLine, Pid, Progress};
pub use raconteur_core::model::{Direction, Moment};
use raconteur_core::symbols::Symbols;
use raconteur_core::trace::{Output, StreamId, Trace};

use crate::SessionError;
pub use crate::backend::{
    Access, Availability, Capabilities, Children, LastKnown, Motion, StopReason, StoppointHits, TypeDetail,
    Value, ValuePath,
};
use crate::backend::{Backend, GdbTarget, Replay};
pub use addresses::{
    AddressClass, AddressKind, ChunkState, MappedRange, Mappings, SymbolMatch, SymbolMatches,
};
pub use allocators::AllocatorSuggestions;
pub use answer::Answer;
pub use background::BackgroundJob;
pub use call_depth::CallDepth;
pub use call_tree::{CallTree, FlameSpan, TreeCall};
pub use calls::{Argument, Call, Calls};
pub use chunk_list::{ChunkList, ChunkQuery};
pub use claims::{CheckedClaim, ClaimList, Verification, claims_in};
pub use crash::CrashContext;
pub use disassembly::{Disassembly, Instruction};
pub use heap_history::{Caller, HeapEvent, HeapHistory, HeapPage};
pub use history::{ValueChange, ValueHistory};
pub use inspect::{Locals, NumberedFrame, RegisterValues, Stack};
pub use line_counts::{LineCount, LineCounts};
pub use locks::{LockLane, LockSpan, Locks};
pub use log::{Log, LogEntry};
pub use memory::{Matches, Memory};
pub use moves::Stop;
pub use narration::Narration;
pub use objects::Lifetime;
pub use operations::{Operation, Outcome};
pub use options::SessionOptions;
pub use origin::Origin;
pub use output::{OutputLine, OutputLines};
pub use overview::RunOverview;
pub use processes::{Lane, LaneReader, Lanes, Process, Processes, Thread, Threads};
pub use queries::{Query, QueryStatus, RowOrder, TablePage, TableRow};
pub use races::{AccessKind, Race, RaceAccess, Races};
pub use recent_calls::{RecentCall, RecentCalls};
pub use release::ReleasedProcess;
pub use samples::{Samples, TickRange};
pub use seek::SeekTarget;
pub use sharing::Place;
pub use source::{SourceExcerpt, SourceFile, SourceLine};
pub(crate) use state::MarkBook;
pub use state::{Breakpoint, Breakpoints, Check, Mark, Marks, Position, Truth, Viewpoint};
use state::{BreakpointList, Visited, locate};
pub use syscalls::{Syscall, Syscalls};
pub use tasks::{Task, TaskFrame, Tasks};
pub use types::TypeDescription;
pub use why::{Reason, ReasonKind, Why};
pub use writes::{WriteEvent, Writes};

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
    /// Where the last move ended. Its line is a statement's, which need not be the instruction's own.
    last_stop: Option<Position>,
    /// The last move was cancelled.
    was_interrupted: bool,
    /// The target is a live process on this machine.
    is_attached: bool,
    visited: Visited,
    others: processes::OtherProcesses,
    /// What each process wrote, once that has been asked for.
    run_outputs: OnceLock<Vec<(StreamId, Output)>>,
    breakpoints: BreakpointList,
    marks: MarkBook,
    narration: Vec<NarrationLine>,
    heap: Option<Arc<HeapLog>>,
    locks: Option<Arc<LockLog>>,
    queries: queries::Queries,
    pub(crate) core_path: Option<PathBuf>,
    pub report: Option<AnalysisReport>,
}

impl Session {
    /// It needs no gdb.
    pub(crate) async fn on_trace(
        trace: Trace,
        options: SessionOptions,
        progress: Progress,
    ) -> Result<Session> {
        let stream = options.stream_in(&trace)?;
        let backend = options.replay_backend(trace, stream)?;
        Session::on_backend(Box::new(backend), options, progress).await
    }

    /// Opens a core file, at the thread that was struck.
    pub async fn open_core(core: impl AsRef<Path>, options: SessionOptions) -> Result<Session> {
        let backend = GdbTarget::open_core(core.as_ref(), options.files()?).await?;
        let session = Session::on_backend(Box::new(backend), options, Progress::default()).await?;
        Ok(Session { core_path: core.as_ref().canonicalize().ok(), ..session })
    }

    /// Stops a running process, until [`Session::close`].
    pub async fn attach(pid: Pid, options: SessionOptions) -> Result<Session> {
        let backend = GdbTarget::attach(pid, options.files()?).await?;
        let session = Session::on_backend(Box::new(backend), options, Progress::default()).await?;
        Ok(Session { is_attached: true, ..session })
    }

    /// Connects to gdbserver or another remote stub at `HOST:PORT`, until [`Session::close`].
    pub async fn connect(address: &str, options: SessionOptions) -> Result<Session> {
        let backend = GdbTarget::connect_remote(address, options.files()?).await?;
        Session::on_backend(Box::new(backend), options, Progress::default()).await
    }

    async fn on_backend(
        mut backend: Box<dyn Backend>,
        options: SessionOptions,
        progress: Progress,
    ) -> Result<Session> {
        let at = opening::opening(&mut *backend, &progress).await?;
        let position = locate(&mut *backend, at, None, &progress).await?;
        Ok(Session::at(backend, options, progress, position))
    }

    fn at(
        backend: Box<dyn Backend>,
        options: SessionOptions,
        progress: Progress,
        position: Position,
    ) -> Session {
        Session {
            marks: MarkBook::of(backend.replay().map(Replay::trace)),
            backend,
            options,
            progress,
            position,
            chosen_frame: None,
            last_stop: None,
            was_interrupted: false,
            is_attached: false,
            visited: Visited::default(),
            others: Default::default(),
            run_outputs: OnceLock::new(),
            breakpoints: BreakpointList::default(),
            narration: Vec::new(),
            heap: None,
            locks: None,
            queries: Default::default(),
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
    #[doc(hidden)]
    pub fn target_path(&self) -> Option<PathBuf> {
        self.backend.replay().map(|replay| replay.trace().path().into()).or_else(|| self.core_path.clone())
    }

    #[doc(hidden)]
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    #[doc(hidden)]
    pub fn symbols(&self) -> &Symbols {
        self.backend.symbols()
    }

    /// The recording: its trace, history and timeline. Nothing done with it moves the position.
    /// `purpose` begins the error for a target that has none.
    pub(crate) fn replay(&self, purpose: &str) -> Result<&Replay> {
        self.backend.replay().ok_or_else(|| SessionError::needs_recording(purpose))
    }
}
