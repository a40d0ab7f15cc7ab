//! Which blocks are translated along with the one that is needed.

use std::collections::VecDeque;

use raconteur_core::model::GuestAddr;

use crate::translate::Block;

pub struct LookAhead {
    /// Each with whether indirect branches should find it. The last is next.
    wanted: VecDeque<(GuestAddr, bool)>,
    budget: usize,
}

impl LookAhead {
    /// Blocks translated for each miss. Starting Python takes twice as long with 1, and no less with more.
    pub const BLIND: usize = 24;
    /// The same, among blocks that are known to run.
    pub const GUIDED: usize = 64;

    pub fn new(pc: GuestAddr, indirect: bool, budget: usize) -> LookAhead {
        LookAhead { wanted: VecDeque::from([(pc, indirect)]), budget }
    }

    pub fn next(&mut self) -> Option<(GuestAddr, bool)> {
        self.wanted.pop_back().filter(|_| self.budget > 0)
    }

    /// `block` has been translated, and its ways out that `may_run` are wanted.
    pub fn follow(&mut self, block: &Block, may_run: impl Fn(GuestAddr) -> bool) {
        // Code that is still being written is not worth translating early.
        self.budget = if block.volatile { 0 } else { self.budget - 1 };
        // The way on is placed next, where it needs no taken branch. Side branches come last.
        let (onward, aside) =
            block.links.split_last().map_or((None, &[][..]), |(last, rest)| (Some(last), rest));
        let aside = aside.iter().filter(|&&(target, _)| may_run(target));
        aside.for_each(|&(target, _)| self.wanted.push_front((target, false)));
        self.wanted.extend(block.return_address.filter(|&pc| may_run(pc)).map(|pc| (pc, true)));
        let onward = onward.filter(|&&(target, _)| block.is_cut || may_run(target));
        self.wanted.extend(onward.map(|&(target, _)| (target, false)));
    }
}
