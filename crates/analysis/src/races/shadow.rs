//! For each word of the shared pages, the accesses that a later one may conflict with.
//!
//! Of each byte that is the last write, and each thread's last read. A page has its
//! cells only from its first access until it is freed or unmapped.

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::shared_pages::pages_of;
use super::stamp::Stamp;

const WORD: u64 = 8;
pub const CELLS_IN_PAGE: usize = (PAGE_SIZE / WORD) as usize;

pub type Cell = SmallVec<[Stamp; 2]>;

pub struct Shadow {
    /// Every shared page. One with nothing to remember has no cells.
    pages: FxHashMap<GuestAddr, Vec<Cell>>,
}

impl Shadow {
    pub fn new(pages: &[GuestAddr]) -> Shadow {
        Shadow { pages: pages.iter().map(|&page| (page, Vec::new())).collect() }
    }

    /// Shows `visit` each shared word of `range`, with its address and the bytes of it that are meant.
    #[inline(always)]
    pub fn each(&mut self, range: AddrRange, mut visit: impl FnMut(&mut Cell, GuestAddr, u8)) {
        let mut start = range.start.0;
        while start < range.end.0 {
            let end = range.end.0.min((start | (PAGE_SIZE - 1)).saturating_add(1));
            if let Some(cells) = self.pages.get_mut(&GuestAddr(start).page_floor()) {
                if cells.is_empty() {
                    cells.resize_with(CELLS_IN_PAGE, Cell::new);
                }
                while start < end {
                    let len = (end - start).min(WORD - start % WORD);
                    let bytes = (((1u16 << len) - 1) << (start % WORD)) as u8;
                    visit(
                        &mut cells[(start % PAGE_SIZE / WORD) as usize],
                        GuestAddr(start & !(WORD - 1)),
                        bytes,
                    );
                    start += len;
                }
            }
            start = end;
        }
    }

    /// The parts of `range` in which something is remembered, page by page.
    pub fn used_parts(&self, range: AddrRange) -> SmallVec<[AddrRange; 2]> {
        let part = |page| AddrRange::new(page, PAGE_SIZE).intersect(range);
        // A reservation may have far more pages than are shared.
        if range.len() / PAGE_SIZE > self.pages.len() as u64 {
            self.pages
                .iter()
                .filter(|(_, cells)| !cells.is_empty())
                .filter_map(|(&page, _)| part(page))
                .collect()
        } else {
            let is_used = |page: &GuestAddr| self.pages.get(page).is_some_and(|cells| !cells.is_empty());
            pages_of(range).filter(is_used).filter_map(part).collect()
        }
    }

    pub fn forget(&mut self, range: AddrRange) {
        for part in self.used_parts(range) {
            if part.len() == PAGE_SIZE {
                self.pages.insert(part.start, Vec::new());
                continue;
            }
            self.each(part, |cell, _, bytes| {
                cell.iter_mut().for_each(|stamp| stamp.give_up(bytes));
                cell.retain(|stamp| stamp.bytes() != 0);
            });
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.pages.values().flatten()
    }

    pub fn cell_count(&self) -> usize {
        self.pages.values().map(Vec::len).sum()
    }
}

/// The run of bytes from the first that `bytes` has, in the word at `word`.
pub fn range_of(word: GuestAddr, bytes: u8) -> AddrRange {
    let skipped = bytes.trailing_zeros();
    AddrRange::new(word + u64::from(skipped), (bytes >> skipped).trailing_ones().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_byte_of_the_shared_pages_is_shown_once(start in 0..4 * PAGE_SIZE, len in 0..2 * PAGE_SIZE) {
            let shared = [GuestAddr(PAGE_SIZE), GuestAddr(3 * PAGE_SIZE)];
            let mut shown = Vec::new();
            Shadow::new(&shared).each(AddrRange::new(GuestAddr(start), len), |_, word, bytes| {
                let range = range_of(word, bytes);
                shown.extend(range.start.0..range.end.0);
            });
            let wanted = (start..start + len).filter(|&byte| shared.contains(&GuestAddr(byte).page_floor()));
            prop_assert_eq!(shown, Vec::from_iter(wanted));
        }
    }
}
