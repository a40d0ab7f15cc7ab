//! What the check saw of the accesses to the stack and the globals.

use std::cmp::Reverse;

use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::{AccessSpan, MemoryAccess, TakenAddress};
use rustc_hash::FxHashMap;

/// No frame is taken to be larger than this, and no copy is followed further.
pub const LARGEST_FRAME: u64 = 8 << 20;

/// The accesses to a frame that had returned.
#[derive(Clone, Copy, Debug)]
pub struct AccessAfterReturn {
    pub span: AccessSpan,
    pub returned: Tick,
    pub has_written: bool,
}

/// The first time that one place used an address which is taken at another, while the frame was open.
#[derive(Clone, Copy, Debug)]
pub struct FirstUse {
    pub taken: TakenAddress,
    pub access: MemoryAccess,
    /// Where the frame's own function had got to: the access, or the call that led to it.
    pub owner_at: GuestAddr,
}

/// For each place that takes an address, its first use after a return and its latest.
#[derive(Default)]
pub struct LateAccesses(FxHashMap<GuestAddr, [AccessAfterReturn; 2]>);

impl LateAccesses {
    pub fn note(&mut self, taken: TakenAddress, access: MemoryAccess, returned: Tick) {
        if !(1..LARGEST_FRAME).contains(&taken.storage.base().offset_from(access.range.start)) {
            return;
        }
        let fresh =
            AccessAfterReturn { span: AccessSpan::new(taken, access, None), returned, has_written: false };
        let [first, latest] = self.0.entry(taken.pc).or_insert([fresh; 2]);
        if latest.span.taken != taken {
            *latest = fresh;
        }
        for late in [first, latest].into_iter().filter(|known| known.span.taken == taken) {
            late.span.add(access);
            late.has_written |= access.writes;
        }
    }

    /// In time order.
    pub fn into_vec(self) -> Vec<AccessAfterReturn> {
        let mut all: Vec<_> = self.0.into_values().flatten().collect();
        all.sort_by_key(|late| late.span.first.tick);
        all.dedup_by_key(|late| late.span.first.tick);
        all
    }
}

/// Of those that begin alike, the longest is kept.
pub fn in_time_order(mut spans: Vec<AccessSpan>) -> Vec<AccessSpan> {
    spans.sort_by_key(|span| (span.first.tick, span.first.writes, Reverse(span.last.tick)));
    spans.dedup_by_key(|span| (span.first.tick, span.first.writes));
    spans
}
