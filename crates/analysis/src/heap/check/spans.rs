//! What the check saw of the accesses to the stack and the globals.

use raconteur_core::model::{AddrRange, GuestAddr, Tick};

use super::violations::MemoryAccess;

/// No frame is taken to be larger than this, and no copy is followed further.
pub const LARGEST_FRAME: u64 = 8 << 20;

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The frame of the call that was made at this tick.
    Frame {
        called: Tick,
        return_slot: GuestAddr,
    },
    Global(GuestAddr),
}

/// One time that the user's code took the address of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TakenAddress {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub storage: Storage,
}

/// What one instruction, or one call to a copying function, touched through one taken address.
#[derive(Clone, Copy, Debug)]
pub struct AccessSpan {
    pub taken: TakenAddress,
    pub first: MemoryAccess,
    pub last: MemoryAccess,
    pub extent: AddrRange,
    /// The tick of the call, if a function of the library's did it.
    pub call: Option<Tick>,
}

/// The accesses to a frame that had returned.
#[derive(Clone, Copy, Debug)]
pub struct AccessAfterReturn {
    pub span: AccessSpan,
    pub returned: Tick,
    pub has_written: bool,
}

impl Storage {
    pub(super) fn called(self) -> Option<Tick> {
        if let Storage::Frame { called, .. } = self { Some(called) } else { None }
    }
}

impl AccessSpan {
    pub(super) fn new(taken: TakenAddress, access: MemoryAccess, call: Option<Tick>) -> AccessSpan {
        AccessSpan { taken, first: access, last: access, extent: access.range, call }
    }

    pub(super) fn add(&mut self, access: MemoryAccess) {
        (self.last, self.extent) = (access, self.extent.hull(access.range));
    }

    /// Of its last access, from the frame or the global.
    pub(super) fn offset(&self) -> i64 {
        let (Storage::Frame { return_slot: base, .. } | Storage::Global(base)) = self.taken.storage;
        self.last.range.start.0.wrapping_sub(base.0) as i64
    }
}
