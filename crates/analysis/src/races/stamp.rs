//! One remembered access, or several by one instruction that no release lies between.

use raconteur_core::model::Tick;

use super::clocks::Lane;
use super::sites::SiteId;

const WRITES: u64 = 1 << 8;
const OVERTAKEN: u64 = 1 << 9;

/// Two words, so that it stays in registers: copying one with small fields took a fifth of the check's time.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub tick: Tick,
    /// From the top: the site, the lane, the flags, and a bit for each byte of the word.
    packed: u64,
}

impl Stamp {
    /// It has no bytes yet.
    #[inline]
    pub fn new(tick: Tick, site: SiteId, lane: Lane, writes: bool) -> Stamp {
        Stamp {
            tick,
            packed: u64::from(site.0) << 32 | u64::from(lane.0) << 16 | if writes { WRITES } else { 0 },
        }
    }

    #[inline]
    pub fn site(self) -> SiteId {
        SiteId((self.packed >> 32) as u32)
    }

    #[inline]
    pub fn lane(self) -> Lane {
        Lane((self.packed >> 16) as u16)
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.packed & WRITES != 0
    }

    #[inline]
    pub fn bytes(self) -> u8 {
        self.packed as u8
    }

    #[inline]
    pub fn with(self, bytes: u8) -> Stamp {
        Stamp { packed: self.packed | u64::from(bytes), ..self }
    }

    #[inline]
    pub fn give_up(&mut self, bytes: u8) {
        self.packed &= !u64::from(bytes);
    }

    /// Of a read: another thread read the same value, and has written since.
    #[inline]
    pub fn is_overtaken(self) -> bool {
        self.packed & OVERTAKEN != 0
    }

    #[inline]
    pub fn overtake(&mut self) {
        self.packed |= OVERTAKEN;
    }

    /// Whether one thread did the same to the same bytes, by whatever instruction.
    #[inline]
    pub fn is_repeated_by(self, other: Stamp) -> bool {
        self.packed as u32 == other.packed as u32
    }

    /// Whether one instruction of one thread did the same, to whatever bytes.
    #[inline]
    pub fn is_extended_by(self, other: Stamp) -> bool {
        self.packed >> 8 == other.packed >> 8
    }
}
