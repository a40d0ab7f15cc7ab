//! A scan that keeps *shadow memory* inside the replay: beside each byte, whether it was ever set, and beside each
//! pointer, the chunk or the variable that it was made from.
//!
//! Every access is tested there, and only those that look wrong come out as hits. The test may over-report, since
//! it knows nothing of libc's tricks, so whoever asked judges each hit again.

use super::Observer;
use crate::Result;
use crate::arch::Word;
use crate::model::{AddrRange, Gpr, GuestAddr, Progress, Tick};

/// A timeline that can keep shadow memory.
pub trait Shadowing {
    /// A scan from `start`, where all is set and only [`InheritedChunk`]s have pointers. `mapped` is all that the process ever maps.
    /// `None` if that leaves no room for its shadow.
    fn shadow_scan(
        &mut self,
        start: Tick,
        mapped: &[AddrRange],
        progress: &Progress,
    ) -> Result<Option<Box<dyn ShadowScan>>>;
}

/// It has a process of its own, so it can run on another thread while the timeline answers other questions.
pub trait ShadowScan: Send {
    /// Reports [`Hit::Shadow`](super::Hit::Shadow), events, and the kernel's accesses, with stacks.
    ///
    /// It gives the spans that are most likely to be out of bounds, each with the instruction or the call that made
    /// it: of each such place the widest, the lowest, the highest and the last.
    fn run(
        self: Box<Self>,
        end: Tick,
        plan: ShadowPlan<'_>,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<Vec<(GuestAddr, AccessSpan)>>;
}

/// What is known of the run before it is replayed.
pub struct ShadowPlan<'a> {
    pub code: &'a dyn CodeFacts,
    pub allocators: Vec<AllocatorEntry>,
    /// In time order.
    pub changes: &'a mut dyn Iterator<Item = ChunkChange>,
    /// In the order of their addresses.
    pub inherited: Vec<InheritedChunk>,
    /// The instruction at the end of the ticks was refused. It is tested too, but not run.
    pub ends_in_fault: bool,
}

/// What the symbols say. It is asked once for each translation of an instruction, not for each run of it.
pub trait CodeFacts {
    /// Only the user's code has its variables followed.
    fn is_user(&self, pc: GuestAddr, tick: Tick) -> bool;

    fn is_global(&self, address: GuestAddr, tick: Tick) -> bool;

    /// It is asked only of code that has no unwind table.
    fn keeps_frame_pointer(&self, pc: GuestAddr, tick: Tick) -> bool;
}

/// A function inside which nothing is tested. The heap changes as the outermost of them returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocatorEntry {
    pub entry: GuestAddr,
    /// The argument that is a chunk to give back.
    pub released: Option<Gpr>,
    /// The argument through which it stores its result.
    pub result_through: Option<Gpr>,
}

/// A chunk that is live when the scan starts. Whatever points into it then is taken to have come from it.
#[derive(Clone, Copy, Debug)]
pub struct InheritedChunk {
    /// As in [`ChunkChange`].
    pub chunk: u32,
    /// The bytes that it is known to have.
    pub range: AddrRange,
    /// Where it may end, at the most.
    pub limit: GuestAddr,
}

/// A chunk begins, changes its size, or ends.
#[derive(Clone, Copy, Debug)]
pub struct ChunkChange {
    /// For one that is not freed, the tick of the allocator's `ret`.
    pub tick: Tick,
    /// The number that hits give it.
    pub chunk: u32,
    pub range: AddrRange,
    pub is_freed: bool,
    /// The part that holds nothing yet.
    pub unset: AddrRange,
}

#[derive(Clone, Copy, Debug)]
pub enum ShadowHit {
    /// It is outside the live `chunk` that its pointer came from. If that is not known, it is in a freed chunk or
    /// just beside a live one. `meets_nul` says that a live chunk has a 0 between the access and its end, or close
    /// before its end if the access is past that: a string that is read there has ended in time.
    Access { access: MemoryAccess, chunk: Option<u32>, meets_nul: bool },
    /// The frame's return address has been used or overwritten since the variable's address was taken.
    AfterReturn { access: MemoryAccess, taken: TakenAddress },
    /// The first time that this instruction, or this call of a library, uses an address that is taken at that place.
    FirstUse { access: MemoryAccess, taken: TakenAddress },
    /// A syscall is about to be given `value`, which points to a variable.
    Argument { value: GuestAddr, taken: TakenAddress },
    /// An allocator is given a pointer to a freed chunk.
    Released { entry: GuestAddr, value: GuestAddr, chunk: u32 },
    /// A pointer to a freed chunk was found equal to one that came from elsewhere.
    Compared { freed: u32 },
    /// A value that was never set is used. Of each instruction the first few uses are reported, and those near the end.
    Unset { pc: GuestAddr, usage: Usage, place: UnsetPlace },
}

/// What a value decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    Branch,
    Address,
    /// Where a jump or a call goes.
    Target,
    /// The chunk that an allocator takes back.
    Release,
    /// What a syscall does. A register is reported whether or not the syscall takes it.
    Syscall,
}

/// Where an unset byte is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsetPlace {
    Register(Word),
    Memory(GuestAddr),
}

/// One read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub range: AddrRange,
    pub writes: bool,
    pub by_kernel: bool,
}

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Frame { return_slot: GuestAddr },
    Global(GuestAddr),
}

/// One time that the user's code took the address of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TakenAddress {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub storage: Storage,
}

/// What one instruction, or one call to a library, touched through one taken address.
#[derive(Clone, Copy, Debug)]
pub struct AccessSpan {
    pub taken: TakenAddress,
    pub first: MemoryAccess,
    pub last: MemoryAccess,
    pub extent: AddrRange,
    /// The tick of the call, if a function of the library's did it.
    pub call: Option<Tick>,
}

impl Storage {
    /// What its variables are measured from.
    pub fn base(self) -> GuestAddr {
        let (Storage::Frame { return_slot: base } | Storage::Global(base)) = self;
        base
    }
}

impl AccessSpan {
    pub fn new(taken: TakenAddress, access: MemoryAccess, call: Option<Tick>) -> AccessSpan {
        AccessSpan { taken, first: access, last: access, extent: access.range, call }
    }

    pub fn add(&mut self, access: MemoryAccess) {
        (self.last, self.extent) = (access, self.extent.hull(access.range));
    }

    /// An address that was rightly touched, if any was. A copy may begin at either end.
    pub fn anchor(&self) -> GuestAddr {
        if self.call.is_some() { self.extent.start } else { self.first.range.start }
    }

    /// Whether it is more than a lone access.
    pub fn is_many(&self) -> bool {
        self.call.is_some() || self.extent != self.first.range
    }

    /// A compiler may widen the last read of an array.
    pub fn leaves(&self, bounds: AddrRange) -> bool {
        let slack = if self.first.writes || self.call.is_some() { 0 } else { self.last.range.len() - 1 };
        self.extent.start < bounds.start || self.extent.end > bounds.end + slack
    }
}
