//! What the translator is asked for.

use iced_x86::Instruction;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::{AllocatorEntry, Capture, Change, CodeFacts, Predicate};
use rustc_hash::FxHashMap;

use super::decode::InsnKind;
use super::guest::GuestCode;

/// What is compiled into every block of a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub replaying: bool,
    /// Handle the commonest syscalls without the supervisor.
    pub fast_syscalls: bool,
    /// The process has no filter of ours and may outlive us. Only clocks are read in the cache, through the vDSO.
    pub attached: bool,
    /// Stop when the counter is no longer negative.
    pub budget: bool,
    /// Log calls, returns and jumps that may leave a function.
    pub stacks: bool,
    /// Take a call back out of the log if it returns before anything else is logged.
    pub cancel_calls: bool,
    pub steps: bool,
    /// Log each step with its access and its main input.
    pub values: bool,
    /// Log the first few times that each branch goes each way.
    pub first_branches: bool,
    /// Log no steps or accesses from a point that mutes until a return or a jump stays in the log.
    pub mutes: bool,
    /// Log reads, or writes, that may touch the watched spans.
    pub reads: bool,
    pub writes: bool,
    /// The spans are all of memory.
    pub everywhere: bool,
    /// Keep shadow memory.
    pub shadows: bool,
    /// Make the points' changes, and mark each branch that runs.
    pub experiment: bool,
    /// Log accesses by their pages.
    pub pages: Option<PageFilter>,
}

/// The two kinds of [`Sharing`](raconteur_core::timeline::Sharing), as far as the code differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageFilter {
    FirstTouches,
    Chosen,
}

impl Mode {
    pub fn recording() -> Mode {
        Mode { fast_syscalls: crate::fast_paths::enabled(), ..Mode::default() }
    }
}

/// What is compiled in at one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub executed: bool,
    /// `executed` is not logged while this is false.
    pub test: Option<Predicate>,
    /// It begins a probed function, of whose arguments this many are logged.
    pub entered: Option<u8>,
    /// Each with its index among the scan's.
    pub captures: Vec<(u32, Capture)>,
    pub mutes: bool,
    /// The supervisor wants to see the log at once.
    pub stop: bool,
    /// With shadow memory: it begins an allocator.
    pub allocator: Option<AllocatorEntry>,
    /// With shadow memory: it would fault, so it is tested and passed over.
    pub is_refused: bool,
    pub change: Option<Change>,
    /// While recording: it is a stop point, with the countdown of this index.
    pub countdown: Option<usize>,
}

pub type Points = FxHashMap<GuestAddr, Point>;

/// What is known of the code for which shadow memory is kept, and when.
#[derive(Clone, Copy)]
pub struct ShadowedCode<'a> {
    pub facts: &'a dyn CodeFacts,
    pub tick: Tick,
}

/// One block to translate.
pub struct BlockRequest<'a> {
    pub guest: GuestCode<'a>,
    pub mode: Mode,
    pub points: &'a Points,
    pub pc: GuestAddr,
    /// Run at most this many instructions, then always call the supervisor.
    pub exactly: Option<u8>,
    /// Whether the code after a conditional branch had better be left to another block.
    pub ends_before: &'a dyn Fn(GuestAddr) -> bool,
    /// Tell [`Visited`](crate::cache::Visited) what runs.
    pub notes_visits: bool,
}

/// One instruction of the program.
pub struct Step<'a> {
    pub instruction: Instruction,
    pub kind: InsnKind,
    pub bytes: &'a [u8],
}

impl Step<'_> {
    pub fn pc(&self) -> GuestAddr {
        GuestAddr(self.instruction.ip())
    }

    pub fn next(&self) -> GuestAddr {
        GuestAddr(self.instruction.next_ip())
    }

    pub fn target(&self) -> GuestAddr {
        GuestAddr(self.instruction.near_branch_target())
    }
}
