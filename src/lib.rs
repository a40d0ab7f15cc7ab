//! A timeless debugger: records a native program, tells the root cause of its crash, and moves
//! through the run in both directions.

#![warn(missing_docs)]

pub mod analysis;
mod cli;
mod dap;
mod demo;
mod interruptions;
mod library;
mod mcp;
mod pairing;
mod stdio;
mod sync;
pub mod triage;
mod tui;

#[doc(hidden)]
pub use cli::run as run_command_line;
pub use raconteur_analysis::finding::{Bearing, Finding, Scene};
pub use raconteur_analysis::heap::presets;
pub use raconteur_analysis::investigate::{Case, FunctionCall, Investigator};
pub use raconteur_analysis::logs::{LogFinding, LogStack, parse_log};
pub use raconteur_core::model::{
    AddrRange, AllocEvent, AllocKind, AnalysisReport, Basis, BugClass, Cancelled, ChainLink, Chunk, Claim,
    Confidence, Coverage, Crash, GuestAddr, HeapContext, Keyed, Location, NarrationLine, OtherFinding, Pid,
    Progress, RootCause, Severity, SeverityLevel, Signal, Site, StackFrame, Suspect, ThreadId, Tick,
};
pub use raconteur_session::{
    Access, AddressClass, AddressKind, AllocatorRole, AllocatorSpec, AllocatorSuggestions, Answer, Argument,
    Availability, BadAllocatorSpec, Breakpoint, Breakpoints, Call, Calls, Capabilities, Check, CheckedClaim,
    Children, ChunkState, CrashContext, Direction, Disassembly, Dispatcher, HeapHistory, InputSource,
    Instruction, Locals, MappedRange, Mappings, Mark, Marks, Matches, Memory, Motion, Narration,
    NumberedFrame, Operation, Origin, OriginStep, Outcome, OutputLine, OutputLines, Position, Process,
    Processes, Reason, ReasonKind, RecentCall, RecentCalls, RegisterValues, SeekTarget, Session,
    SessionError, SessionOptions, SourceExcerpt, SourceFile, SourceLine, Stack, Stop, StopReason,
    SymbolMatch, SymbolMatches, Task, TaskFrame, Tasks, Thread, Threads, Truth, Value, ValuePath,
    Verification, Viewpoint, Why, WriteEvent, Writes,
};
pub use raconteur_session::{
    CallTree, Caller, HeapEvent, HeapPage, Lifetime, LineCount, LineCounts, Log, LogEntry, Syscall, Syscalls,
    TreeCall, ValueChange, ValueHistory,
};

pub use raconteur_analysis::locks::{HeldLock, LockMode};
pub use raconteur_session::{AccessKind, Race, RaceAccess, Races};
pub use raconteur_session::{LastKnown, LockSpan, LockState, Locks, TypeDescription, TypeDetail};

pub use library::{Error, analyze_crash, load, narrate, record_and_narrate};
