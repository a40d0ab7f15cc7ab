//! Memory for blocking syscalls to write to, while the program's other threads run.

use raconteur_core::model::{AddrRange, PAGE_SIZE};

pub struct Scratch {
    whole: AddrRange,
    /// In address order. There is at most one for each thread.
    taken: Vec<AddrRange>,
}

impl Scratch {
    pub fn new(whole: AddrRange) -> Scratch {
        Scratch { whole, taken: Vec::new() }
    }

    /// Whole pages, if `len` is not zero and there is room.
    pub fn allocate(&mut self, len: u64) -> Option<AddrRange> {
        let len = len.checked_next_multiple_of(PAGE_SIZE).filter(|&len| len > 0)?;
        let gap = self.whole.without(&self.taken).into_iter().find(|gap| gap.len() >= len)?;
        let range = AddrRange::new(gap.start, len);
        self.taken.insert(self.taken.partition_point(|taken| taken.start < range.start), range);
        Some(range)
    }

    pub fn taken(&self) -> &[AddrRange] {
        &self.taken
    }

    pub fn free(&mut self, range: AddrRange) {
        self.taken.retain(|&taken| taken != range);
    }
}
