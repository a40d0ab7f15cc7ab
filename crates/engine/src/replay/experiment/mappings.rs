//! A model of the syscalls that change an experiment's mappings.
//!
//! New memory goes where it went in the recording if there is room, since what an overflow hits depends on that.

use libc::{EINVAL, ENOMEM, MAP_ANONYMOUS, MAP_FIXED, MREMAP_MAYMOVE};
use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};
use raconteur_core::trace::{AddressMap, Backing, Effect, Mapping, Protection};

use super::answers::Answer;

/// Where memory goes that the recording has no place for: under the recorder's area, which the sanitizers too count
/// as the program's own.
const SPARE: AddrRange = AddrRange { start: GuestAddr(0x5501 << 32), end: GuestAddr(0x5510 << 32) };

pub struct Mappings<'a>(pub &'a AddressMap);

impl Mappings<'_> {
    /// Whether a recorded `mmap` can stand for this one.
    pub fn accepts_mmap(&self, [addr, len, protection, flags, ..]: [u64; 6], recorded: &Answer) -> bool {
        let Some(Effect::Map(mapping)) = recorded.effects.first() else { return false };
        let is_placed = match flags as i32 & MAP_FIXED {
            0 => self.is_free(mapping.range),
            _ => mapping.range.start.0 == addr,
        };
        is_placed
            && Some(mapping.range.len()) == len.checked_next_multiple_of(PAGE_SIZE)
            && mapping.protection == Protection(protection as u8)
            && (mapping.backing == Backing::Anonymous) == (flags as i32 & MAP_ANONYMOUS != 0)
    }

    /// `None` for a file, whose contents only the recording could give.
    pub fn mmap(&self, [addr, len, protection, flags, ..]: [u64; 6]) -> Option<Answer> {
        if flags as i32 & MAP_ANONYMOUS == 0 {
            return None;
        }
        let range = match flags as i32 & MAP_FIXED {
            0 => self.spare(len),
            _ => pages(addr, len),
        };
        let map = |range: AddrRange| {
            let mapping =
                Mapping { range, protection: Protection(protection as u8), backing: Backing::Anonymous };
            Answer { result: range.start.0 as i64, effects: vec![Effect::Map(mapping)] }
        };
        Some(range.map_or(Answer::error(ENOMEM), map))
    }

    /// `None` while there is no heap, since only the recording knows where it begins.
    pub fn brk(&self, wanted: u64) -> Option<Answer> {
        let heap = || self.0.iter().filter(|mapping| mapping.backing == Backing::Heap);
        let (start, end) = (heap().next()?.range.start, heap().last()?.range.end);
        let new_end = GuestAddr(wanted.checked_next_multiple_of(PAGE_SIZE).unwrap_or(0));
        let added = AddrRange { start: end, end: new_end };
        let effect = match () {
            () if new_end == end => return Some(Answer::of(wanted as i64)),
            () if (start..end).contains(&new_end) => Effect::Unmap(AddrRange { start: new_end, end }),
            () if new_end > end && self.is_free(added) => Effect::Map(Mapping {
                range: added,
                protection: Protection::READ_WRITE,
                backing: Backing::Heap,
            }),
            () => return Some(Answer::of(end.0 as i64)),
        };
        Some(Answer { result: wanted as i64, effects: vec![effect] })
    }

    pub fn munmap(&self, [addr, len, ..]: [u64; 6]) -> Answer {
        let unmap = |range| Answer {
            result: 0,
            effects: self.0.within(range).map(|it| Effect::Unmap(it.range)).collect(),
        };
        pages(addr, len).map_or(Answer::error(EINVAL), unmap)
    }

    pub fn mprotect(&self, [addr, len, protection, ..]: [u64; 6]) -> Answer {
        let protection = Protection(protection as u8);
        let protect = |range| Answer { result: 0, effects: vec![Effect::Protect { range, protection }] };
        self.mapped(addr, len).map_or(Answer::error(ENOMEM), protect)
    }

    pub fn mremap(&self, [addr, len, new_len, flags, ..]: [u64; 6]) -> Answer {
        let Some((from, in_place)) = self.mapped(addr, len).zip(pages(addr, new_len)) else {
            return Answer::error(EINVAL);
        };
        let to = match in_place.end <= from.end
            || self.is_free(AddrRange { start: from.end, end: in_place.end })
        {
            true => Some(in_place),
            false => self.spare(new_len).filter(|_| flags == MREMAP_MAYMOVE as u64),
        };
        let remap =
            |to: AddrRange| Answer { result: to.start.0 as i64, effects: vec![Effect::Remap { from, to }] };
        to.map_or(Answer::error(ENOMEM), remap)
    }

    pub fn madvise(&self, [addr, len, advice, ..]: [u64; 6]) -> Answer {
        let range = self.mapped(addr, len).filter(|_| advice == libc::MADV_DONTNEED as u64);
        let cleared = range.into_iter().flat_map(|range| self.0.within(range));
        let cleared = cleared.filter(|it| it.backing == Backing::Anonymous && it.protection.writable());
        Answer { result: 0, effects: cleared.map(|mapping| Effect::Zero(mapping.range)).collect() }
    }

    pub fn is_free(&self, range: AddrRange) -> bool {
        self.0.within(range).next().is_none()
    }

    fn mapped(&self, addr: u64, len: u64) -> Option<AddrRange> {
        pages(addr, len).filter(|range| self.0.extent(range.start, range.len(), |_| true) == range.len())
    }

    fn spare(&self, len: u64) -> Option<AddrRange> {
        let start = self.0.within(SPARE).last().map_or(SPARE.start, |last| last.range.end);
        pages(start.0, len).filter(|range| range.end <= SPARE.end)
    }
}

fn pages(addr: u64, len: u64) -> Option<AddrRange> {
    let end = addr.checked_add(len.checked_next_multiple_of(PAGE_SIZE)?)?;
    (len > 0 && addr.is_multiple_of(PAGE_SIZE))
        .then_some(AddrRange { start: GuestAddr(addr), end: GuestAddr(end) })
}
