//! The result of a slice: where a value was, how it moved, and where it was made.

use raconteur_core::arch::Word;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};

use super::walker::ExecutedStep;
use crate::heap::{ChunkId, HeapLog};

/// Where a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueLocation {
    /// `byte` is where in the word the value starts.
    Register {
        thread: ThreadId,
        word: Word,
        byte: u8,
        width: u8,
    },
    Memory(AddrRange),
}

impl ValueLocation {
    pub fn gpr(thread: ThreadId, gpr: Gpr) -> ValueLocation {
        ValueLocation::Register { thread, word: Word::Gpr(gpr), byte: 0, width: 8 }
    }
}

/// What to do at arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceMode {
    /// Stop: that is where the value was made.
    Value,
    /// Go on with the pointer that was offset, to the object that it points into.
    Object,
    /// Go on with whichever part spoiled the address: the base, or else the index.
    BadAddress,
}

/// One instruction that the value passed through.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub step: ExecutedStep,
    /// The memory that the value was read from, and written to.
    pub from: Option<AddrRange>,
    pub to: Option<AddrRange>,
    pub is_arithmetic: bool,
}

/// Where a slice ends. Unless it says otherwise, that is at the last transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ValueSource {
    Constant,
    Computed,
    /// It is the low half of a good pointer.
    Truncated,
    /// The address of a global or of a stack slot was taken.
    AddressOf(GuestAddr),
    SyscallResult(u32),
    /// The kernel wrote it, as `read` does.
    Kernel,
    /// An allocator returned it.
    Allocation(ChunkId),
    /// It was read from a chunk that the program had not written there yet.
    UninitialisedHeap(ChunkId, GuestAddr),
    /// It was read from memory that nothing had written since it was mapped.
    Initial(GuestAddr),
    /// It was read from a stack frame that had not written it: it is left over from an earlier call.
    UninitialisedStack,
    /// It was already so when the trace starts, at `address` or else in a register.
    BeforeStart {
        value: u64,
        address: Option<GuestAddr>,
    },
    /// It could not be followed further.
    #[default]
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// Newest first.
    pub transfers: Vec<Transfer>,
    pub source: ValueSource,
    /// An address was rounded to an alignment on the way.
    pub was_rounded: bool,
    /// The slice left a good pointer, to follow what was added to it.
    pub follows_index: bool,
    /// Where and when the value was, before the oldest arithmetic on the slice.
    pub before_arithmetic: Option<(ValueLocation, Tick)>,
}

impl ValueSource {
    /// The chunk that a pointer with this source was made from.
    pub fn chunk(self, heap: &HeapLog) -> Option<ChunkId> {
        match self {
            ValueSource::Allocation(chunk) => Some(chunk),
            ValueSource::BeforeStart { value, .. } => heap.inherited_at(GuestAddr(value)),
            _ => None,
        }
    }

    pub fn is_before_start(self) -> bool {
        matches!(self, ValueSource::BeforeStart { .. })
    }
}
