//! A timeless debugger: records a native program, tells the root cause of its crash, and moves
//! through the run in both directions.

mod backend;
mod cli;
mod engine;
mod gdb;
mod interruptions;
mod investigate;
mod keys;
mod library;
mod logs;
mod mcp;
mod model;
mod pairing;
mod pattern;
mod prose;
mod recording;
mod scratch;
mod session;
mod symbols;
mod text;
mod tools;
mod trace;
pub mod triage;
mod tui;

#[doc(hidden)]
pub use cli::run as run_command_line;
pub use investigate::{Bearing, Case, Dispatcher, Finding, FunctionCall, Investigator, Scene};
pub use library::{Error, analyze_crash, load, narrate, record_and_narrate};
pub use logs::{LogFinding, LogStack, parse_log};
pub use model::{
    AddrRange, AllocEvent, AllocKind, AnalysisReport, Basis, BugClass, Cancelled, Chunk, Claim, Confidence,
    Coverage, Crash, GuestAddr, HeapContext, Keyed, Location, NarrationLine, OtherFinding, Pid, Progress,
    RootCause, Severity, SeverityLevel, Signal, Site, StackFrame, ThreadId, Tick,
};
pub use session::heap::presets;
pub use session::{
    Access, AddressClass, AddressKind, AllocatorRole, AllocatorSpec, AllocatorSuggestions, Answer, Argument,
    Availability, BadAllocatorSpec, Breakpoint, Breakpoints, Call, Calls, Capabilities, Check, CheckedClaim,
    Children, ChunkState, CrashContext, Direction, Disassembly, HeapHistory, InputSource, Instruction,
    Locals, MappedRange, Mappings, Mark, Marks, Matches, Memory, Motion, Narration, NumberedFrame, Operation,
    Origin, OriginStep, Outcome, OutputLine, OutputLines, Position, Process, Processes, RecentCall,
    RecentCalls, RegisterValues, SeekTarget, Session, SessionError, SessionOptions, SourceExcerpt,
    SourceFile, SourceLine, Stack, Stop, StopReason, SymbolMatch, SymbolMatches, Thread, Threads, Truth,
    Value, ValuePath, Verification, Viewpoint, WriteEvent, Writes,
};
