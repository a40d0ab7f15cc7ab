//! Shadow memory: a number for each aligned 8 bytes of the address space. It is stored by page, and a page
//! whose words are all alike takes one number, so that a huge chunk costs little.

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};
use rustc_hash::FxHashMap;

const WORDS: usize = PAGE_SIZE as usize / 8;

enum ShadowPage {
    Uniform(u32),
    Words(Box<[u32; WORDS]>),
}

/// The words of a page that has just come to exist hold 0.
#[derive(Default)]
pub struct ShadowMemory(FxHashMap<u64, ShadowPage>);

fn word_in_page(address: u64) -> usize {
    (address % PAGE_SIZE / 8) as usize
}

impl ShadowMemory {
    /// `None` if nothing was ever set in the page.
    pub fn get(&self, address: GuestAddr) -> Option<u32> {
        Some(match self.0.get(&(address.0 / PAGE_SIZE))? {
            ShadowPage::Uniform(value) => *value,
            ShadowPage::Words(words) => words[word_in_page(address.0)],
        })
    }

    /// Every number that some word holds, at least once.
    pub fn values(&self) -> impl Iterator<Item = u32> {
        let pages = self.0.values().flat_map(|page| match page {
            ShadowPage::Uniform(value) => std::slice::from_ref(value),
            ShadowPage::Words(words) => &words[..],
        });
        pages.copied()
    }

    /// Sets every word that `range` touches. Setting 0 makes no new page.
    pub fn fill(&mut self, range: AddrRange, value: u32) {
        let (mut start, end) = (range.start.0, range.end.0);
        while start < end {
            let number = start / PAGE_SIZE;
            let stop = end.min((number + 1).saturating_mul(PAGE_SIZE));
            let page = match value {
                0 => self.0.get_mut(&number),
                _ => Some(self.0.entry(number).or_insert(ShadowPage::Uniform(0))),
            };
            match page {
                Some(page) if stop - start == PAGE_SIZE => *page = ShadowPage::Uniform(value),
                Some(page) => page.words()[word_in_page(start)..=word_in_page(stop - 1)].fill(value),
                None => {}
            }
            start = stop;
        }
    }

    /// Drops the pages of `range`, which may be terabytes long.
    pub fn forget(&mut self, range: AddrRange) {
        let numbers = range.start.0 / PAGE_SIZE..range.end.0.div_ceil(PAGE_SIZE);
        if numbers.end - numbers.start > self.0.len() as u64 {
            self.0.retain(|number, _| !numbers.contains(number));
        } else {
            numbers.for_each(|number| drop(self.0.remove(&number)));
        }
    }
}

impl ShadowPage {
    fn words(&mut self) -> &mut [u32; WORDS] {
        match self {
            ShadowPage::Words(words) => words,
            ShadowPage::Uniform(value) => {
                *self = ShadowPage::Words(Box::new([*value; WORDS]));
                self.words()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_covers_whole_words_across_pages() {
        let mut map = ShadowMemory::default();
        map.fill(AddrRange::new(GuestAddr(0x1ff4), 0x100d), 7);
        map.fill(AddrRange::new(GuestAddr(0x2800), 1), 0);
        let at = |address| map.get(GuestAddr(address));
        assert_eq!([at(0x1fef), at(0x1ff0), at(0x2807), at(0x2808)], [Some(0), Some(7), Some(0), Some(7)]);
        assert_eq!([at(0x3007), at(0x3008), at(0x4000)], [Some(7), Some(0), None]);
    }
}
