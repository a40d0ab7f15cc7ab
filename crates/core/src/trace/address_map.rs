//! The mappings of a process at one moment, kept current by applying events' effects.

use std::collections::BTreeMap;

use super::{Backing, Effect, FileId, Mapping};
use crate::model::{AddrRange, GuestAddr};

/// Mappings that do not overlap, in address order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressMap {
    by_start: BTreeMap<GuestAddr, Mapping>,
}

impl AddressMap {
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.by_start.values()
    }

    pub fn find(&self, addr: GuestAddr) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=addr).next_back()?;
        mapping.range.contains(addr).then_some(mapping)
    }

    /// The carried file that is mapped at `addr`, and the offset there.
    pub fn file_at(&self, addr: GuestAddr) -> Option<(FileId, u64)> {
        let mapping = self.find(addr)?;
        let Backing::File { file, offset } = mapping.backing else { return None };
        Some((file, offset.wrapping_add(addr.offset_from(mapping.range.start))))
    }

    /// The parts of mappings that lie inside `range`.
    pub fn within(&self, range: AddrRange) -> impl Iterator<Item = Mapping> + '_ {
        let first = self.find(range.start).map_or(range.start, |mapping| mapping.range.start);
        self.by_start
            .range(first..range.end.max(first))
            .filter_map(move |(_, mapping)| mapping.clipped(range))
    }

    /// How many of the `len` bytes at `addr` lie, with no gap, in mappings that `accept` takes.
    pub fn extent(&self, addr: GuestAddr, len: u64, accept: impl Fn(&Mapping) -> bool) -> u64 {
        let mut end = addr;
        for mapping in self.within(AddrRange::new(addr, len)) {
            if mapping.range.start != end || !accept(&mapping) {
                break;
            }
            end = mapping.range.end;
        }
        end.offset_from(addr)
    }

    /// Follows an effect. Those that leave the mappings alone are ignored.
    pub fn apply(&mut self, effect: &Effect) {
        match *effect {
            Effect::Map(mapping) => self.insert(mapping),
            Effect::Unmap(range) => drop(self.remove(range)),
            Effect::Protect { range, protection } => {
                for part in self.remove(range) {
                    self.insert(Mapping { protection, ..part });
                }
            }
            Effect::Remap { from, to } => {
                // mremap(2) takes one kernel mapping, so its first page speaks for all of it.
                let first_page = self.within(AddrRange::new(from.start, 1)).next();
                self.remove(from);
                if let Some(moved) = first_page {
                    self.insert(Mapping { range: to, ..moved });
                }
            }
            _ => {}
        }
    }

    fn insert(&mut self, mut mapping: Mapping) {
        if mapping.range.is_empty() {
            return;
        }
        self.remove(mapping.range);
        // A heap that grows a little at a time would otherwise be thousands of entries.
        if let Some((_, before)) = self.by_start.range(..mapping.range.start).next_back()
            && before.range.end == mapping.range.start
            && before.protection == mapping.protection
            && (before.backing, mapping.backing) == (Backing::Heap, Backing::Heap)
        {
            mapping.range.start = before.range.start;
        }
        self.by_start.insert(mapping.range.start, mapping);
    }

    fn remove(&mut self, range: AddrRange) -> Vec<Mapping> {
        let removed: Vec<Mapping> = self.within(range).collect();
        for part in &removed {
            let Some(&whole) = self.find(part.range.start) else { continue };
            self.by_start.remove(&whole.range.start);
            let below = AddrRange { start: whole.range.start, end: range.start };
            let above = AddrRange { start: range.end, end: whole.range.end };
            for rest in [below, above].into_iter().filter_map(|side| whole.clipped(side)) {
                self.by_start.insert(rest.range.start, rest);
            }
        }
        removed
    }
}

impl Mapping {
    fn clipped(&self, range: AddrRange) -> Option<Mapping> {
        let range = self.range.intersect(range)?;
        let mut backing = self.backing;
        if let Backing::File { offset, .. } | Backing::Shared { offset, .. } = &mut backing {
            *offset = offset.wrapping_add(range.start.offset_from(self.range.start));
        }
        Some(Mapping { range, protection: self.protection, backing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Protection;

    fn range(start: u64, end: u64) -> AddrRange {
        AddrRange { start: GuestAddr(start), end: GuestAddr(end) }
    }

    fn file(start: u64, end: u64, protection: u8, offset: u64) -> Mapping {
        let backing = Backing::File { file: FileId(0), offset };
        Mapping { range: range(start, end), protection: Protection(protection), backing }
    }

    #[test]
    fn protecting_the_middle_splits_a_mapping_and_keeps_file_offsets() {
        let mut map = AddressMap::default();
        map.apply(&Effect::Map(file(0x1000, 0x4000, 1, 0)));
        map.apply(&Effect::Protect { range: range(0x2000, 0x3000), protection: Protection(5) });
        let expected =
            [file(0x1000, 0x2000, 1, 0), file(0x2000, 0x3000, 5, 0x1000), file(0x3000, 0x4000, 1, 0x2000)];
        assert_eq!(map.iter().copied().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn remapping_moves_and_grows() {
        let mut map = AddressMap::default();
        map.apply(&Effect::Map(file(0x1000, 0x3000, 3, 0)));
        map.apply(&Effect::Remap { from: range(0x2000, 0x3000), to: range(0x8000, 0xa000) });
        let expected = [file(0x1000, 0x2000, 3, 0), file(0x8000, 0xa000, 3, 0x1000)];
        assert_eq!(map.iter().copied().collect::<Vec<_>>(), expected);
    }
}
