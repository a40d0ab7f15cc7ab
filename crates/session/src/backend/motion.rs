//! The vocabulary of moves.

use std::ops::Range;

use raconteur_core::model::{GuestAddr, Moment, Site, Tick};
use raconteur_core::timeline::Predicate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pinned;
use crate::gdb::UserText;

/// How far a move goes, unless a breakpoint or an end of the recording comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Motion {
    /// As far as it can.
    Continue,
    /// To the start of another line of the user's, into calls.
    Step,
    /// To the start of another line of the user's, over calls.
    Next,
    /// Out of the function: to just after its call, or backward to the call itself.
    Finish,
    /// One instruction.
    Instruction,
    /// One instruction, over calls.
    NextInstruction,
}

/// What a watchpoint stops for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Any write, even of the same value.
    #[default]
    Write,
    /// Any read.
    Read,
    /// Either.
    Access,
}

/// A breakpoint or a watchpoint. The word is lldb's.
#[derive(Clone, Debug)]
pub struct Stoppoint {
    pub id: u32,
    pub trigger: Trigger,
    pub condition: Option<UserText>,
    /// For a watchpoint on writes, the condition, if it may depend on the watched memory alone.
    pub predicate: Option<Predicate>,
}

#[derive(Clone, Debug)]
pub enum Trigger {
    Code(Vec<CodePoint>),
    Data(Pinned, Access),
    /// The syscalls with these numbers, or with none, all.
    Syscall(Vec<u32>),
}

/// The instructions that set off some stoppoints, in time order.
#[derive(Clone, Debug, Default)]
pub struct StoppointHits {
    pub certain: Vec<Tick>,
    /// Those whose condition was not tried.
    pub possible: Vec<Tick>,
}

/// One instruction of a breakpoint.
#[derive(Clone, Debug)]
pub struct CodePoint {
    pub address: GuestAddr,
    /// When that code is there. Another library may have the address at other times.
    pub during: Range<Tick>,
    /// The breakpoint's condition, if it is simple enough to try without gdb.
    pub predicate: Option<Predicate>,
}

impl CodePoint {
    pub fn always(address: GuestAddr) -> CodePoint {
        CodePoint { address, during: Tick::ZERO..Tick(u64::MAX), predicate: None }
    }
}

/// Why a move ended where it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "reason", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StopReason {
    /// It went as far as it was asked to.
    Arrived,
    /// A breakpoint's instruction is about to run.
    #[non_exhaustive]
    Breakpoint {
        /// Which one.
        id: u32,
        /// Why its condition could not be evaluated, which counts as true.
        condition_error: Option<String>,
    },
    /// Watched memory was accessed. A forward move stops just after, and a backward one just before.
    #[non_exhaustive]
    Watchpoint {
        /// Which one.
        id: u32,
        /// The tick of the access.
        access_tick: Tick,
        /// Its site.
        loc: Site,
        /// The value before it.
        old_value: String,
        /// The value after it.
        new_value: String,
        /// Why its condition could not be evaluated, which counts as true.
        condition_error: Option<String>,
    },
    /// The start of the recording.
    Start,
    /// The end of the recording, where the program did not crash.
    End,
    /// The first or the last moment of the thread.
    ThreadBoundary,
    /// The fiber, goroutine or coroutine that the move began in runs no further that way.
    TaskBoundary,
    /// The signal that killed the program, or one that a live process received.
    #[non_exhaustive]
    Signal {
        /// Its name, such as `SIGSEGV`.
        signal: String,
    },
    /// A live process is gone.
    #[non_exhaustive]
    Exited {
        /// How, in words.
        how: String,
    },
    /// A live process was stopped by a cancellation.
    Interrupted,
}

/// Where a move ended.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Moment,
    /// The frame to select, if not the default one: `next` stays outside inlined functions.
    pub frame: Option<usize>,
    /// The line to show for that frame, where a statement begins at an instruction of another line.
    pub line: Option<u32>,
    pub reason: StopReason,
}

impl Arrival {
    pub fn new(at: Moment, reason: StopReason) -> Arrival {
        Arrival { at, frame: None, line: None, reason }
    }
}
