//! Finds room for the shadow beside all that the program will ever map.
//!
//! The address space is 128 *units* of a terabyte. A program uses a few, and a key is any number of units that XOR
//! takes them all to free ones. The tables take one unit more. None of it costs memory until it is written.

use raconteur_core::model::{AddrRange, GuestAddr};

use super::state::SKEW;

pub const UNIT_BITS: u64 = 40;
const UNITS: u64 = 128;
/// The marks of addresses that differ only above this many bits are shared. That can only add a hit, or lose one.
pub const MARK_BITS: u64 = 39;
const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// A bit for each unit that has a shadow.
    pub units: u128,
    pub key: u64,
    tables: u64,
}

impl Placement {
    /// `None` for a program that reserves nearly everything, as ThreadSanitizer does.
    pub fn beside(mapped: impl Iterator<Item = AddrRange>) -> Option<Placement> {
        let mapped = mapped.filter(|range| !range.is_empty());
        let used = mapped
            .flat_map(|range| range.start.0 >> UNIT_BITS..=range.end.0.saturating_add(SKEW - 1) >> UNIT_BITS);
        // The first and the last unit cannot be mapped whole, so they never count as free.
        let units =
            used.filter(|&unit| unit < UNITS).fold(1 | 1 << (UNITS - 1), |all, unit| all | 1u128 << unit);
        (1..UNITS).find_map(|key| {
            let shadows = each_of(units).fold(0, |all, unit| all | 1u128 << (unit ^ key));
            let tables = each_of(!(units | shadows)).next().filter(|_| shadows & units == 0)?;
            Some(Placement { units, key: key << UNIT_BITS, tables: tables << UNIT_BITS })
        })
    }

    /// What must be mapped.
    pub fn ranges(&self) -> impl Iterator<Item = AddrRange> {
        let shadows = each_of(self.units).map(|unit| unit << UNIT_BITS ^ self.key);
        shadows.chain([self.tables]).map(|start| AddrRange::new(GuestAddr(start), 1 << UNIT_BITS))
    }

    /// The shadow of `range`, in a piece for each unit.
    pub fn shadow_of(&self, range: AddrRange) -> impl Iterator<Item = AddrRange> {
        let range = AddrRange::new(range.start + SKEW, range.len());
        let unit = |unit: u64| AddrRange::new(GuestAddr(unit << UNIT_BITS), 1 << UNIT_BITS);
        let pieces = each_of(self.units).filter_map(move |number| unit(number).intersect(range));
        pieces.map(|piece| AddrRange::new(GuestAddr(piece.start.0 ^ self.key), piece.len()))
    }

    /// The marks of `range`, as far as they go without wrapping around.
    pub fn marks_of(&self, range: AddrRange) -> AddrRange {
        let offset = range.start.0 % (1 << MARK_BITS);
        AddrRange::new(self.marks() + offset, range.len().min((1 << MARK_BITS) - offset))
    }

    /// There is room on both sides for the edges of a chunk.
    pub fn marks(&self) -> GuestAddr {
        GuestAddr(self.tables + GIB + 2 * SKEW)
    }

    /// The other tables lie in the gigabyte below. Any 32 bits are a place in it.
    pub fn objects(&self) -> GuestAddr {
        GuestAddr(self.tables + (1 << MARK_BITS) + 3 * GIB)
    }

    /// One of those other tables.
    pub fn table(&self, below: u64) -> GuestAddr {
        GuestAddr(self.objects().0 - below)
    }
}

fn each_of(units: u128) -> impl Iterator<Item = u64> {
    (0..UNITS).filter(move |unit| units >> unit & 1 != 0)
}
