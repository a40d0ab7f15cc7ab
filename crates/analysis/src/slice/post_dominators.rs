//! Tells whether a branch had any say in whether a later instruction of its function ran.
//!
//! It had none if every way from the branch to the function's end leads through that instruction, which then
//! *post-dominates* it. In `if (a) { if (b) f(); g(); }`, the call of `g` post-dominates the test of `b`, and
//! not that of `a`. So the branch that let a step run is the latest of its call that it does not post-dominate.
//!
//! The tree is found as in Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm", on the reversed
//! flow graph of the function's machine code.

use std::collections::BTreeSet;

use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr};

const UNKNOWN: usize = usize::MAX;

pub struct PostDominators {
    code: AddrRange,
    /// The first address of each block. One block more stands for the function's end.
    starts: Vec<GuestAddr>,
    /// Each block's nearest post-dominator, or [`UNKNOWN`] for one that never reaches the end.
    parents: Vec<usize>,
    /// Each block's place in a postorder from the end, in which a post-dominator comes later.
    order: Vec<usize>,
    /// Some way through it returns, or leaves by a jump.
    pub can_return: bool,
}

impl PostDominators {
    /// A way through an instruction that `is_dead_end` does not count as a way to the end.
    pub fn new(bytes: &[u8], start: GuestAddr, is_dead_end: impl Fn(&Decoded) -> bool) -> PostDominators {
        let code = AddrRange::new(start, bytes.len() as u64);
        let ends_block = |it: &Decoded| it.is_jump() || it.is_return() || it.is_trap() || is_dead_end(it);
        let transfers: Vec<_> = Decoded::all(bytes, start).filter(ends_block).collect();
        let edges = transfers.iter().flat_map(|transfer| [transfer.target(), transfer.next_pc()]);
        let starts: BTreeSet<_> = edges.filter(|&pc| code.contains(pc)).chain([start]).collect();
        let can_return = transfers.iter().any(|it| !it.is_trap() && !code.contains(it.target()));
        let (parents, order) = Default::default();
        let mut tree =
            PostDominators { code, starts: starts.into_iter().collect(), parents, order, can_return };
        let mut successors = tree.successors(&transfers);
        for block in transfers.iter().filter(|it| is_dead_end(it)).filter_map(|it| tree.block_of(it.pc())) {
            successors[block].clear();
        }
        tree.solve(&successors);
        tree
    }

    /// Whether the instruction at `later` runs whichever way the one at `branch` goes.
    pub fn is_inevitable(&self, later: GuestAddr, branch: GuestAddr) -> bool {
        let (Some(later), Some(mut block)) = (self.block_of(later), self.block_of(branch)) else {
            return false;
        };
        while self.parents[block] != UNKNOWN && self.order[block] < self.order[later] {
            block = self.parents[block];
            if block == later {
                return true;
            }
        }
        false
    }

    pub fn are_in_one_block(&self, a: GuestAddr, b: GuestAddr) -> bool {
        self.block_of(a) == self.block_of(b)
    }

    fn block_of(&self, pc: GuestAddr) -> Option<usize> {
        self.code.contains(pc).then(|| self.starts.partition_point(|&start| start <= pc) - 1)
    }

    fn successors(&self, transfers: &[Decoded]) -> Vec<Vec<usize>> {
        let end = self.starts.len();
        let block_of = |pc| self.block_of(pc).unwrap_or(end);
        let mut successors: Vec<_> = (1..=end).map(|next| vec![next]).collect();
        for transfer in transfers {
            let ways = &mut successors[block_of(transfer.pc())];
            ways.retain(|_| transfer.is_conditional_branch());
            ways.push(block_of(transfer.target()));
        }
        // A jump through a table is taken to reach the blocks that nothing else does.
        let mut is_reached = vec![false; end + 1];
        successors.iter().flatten().for_each(|&block| is_reached[block] = true);
        let cases: Vec<_> = (1..end).filter(|&block| !is_reached[block]).collect();
        for switch in
            transfers.iter().filter(|it| it.is_jump() && it.is_indirect_branch() && !cases.is_empty())
        {
            successors[block_of(switch.pc())].clone_from(&cases);
        }
        successors
    }

    fn solve(&mut self, successors: &[Vec<usize>]) {
        let end = successors.len();
        let mut predecessors = vec![Vec::new(); end + 1];
        for (block, ways) in successors.iter().enumerate() {
            ways.iter().for_each(|&way| predecessors[way].push(block));
        }
        let (mut postorder, mut path, mut is_seen) = (Vec::new(), vec![end], vec![false; end + 1]);
        while let Some(&block) = path.last() {
            match predecessors[block].pop() {
                Some(earlier) if !std::mem::replace(&mut is_seen[earlier], true) => path.push(earlier),
                Some(_) => {}
                None => postorder.extend(path.pop()),
            }
        }
        (self.parents, self.order) = (vec![UNKNOWN; end + 1], vec![0; end + 1]);
        postorder.iter().enumerate().for_each(|(place, &block)| self.order[block] = place);
        self.parents[end] = end;
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &block in postorder.iter().rev().skip(1) {
                let known = successors[block].iter().copied().filter(|&way| self.parents[way] != UNKNOWN);
                let parent = known.reduce(|a, b| self.meet(a, b)).unwrap_or(UNKNOWN);
                has_changed |= std::mem::replace(&mut self.parents[block], parent) != parent;
            }
        }
    }

    fn meet(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            let lower = if self.order[a] < self.order[b] { &mut a } else { &mut b };
            *lower = self.parents[*lower];
        }
        a
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const START: GuestAddr = GuestAddr(0x1000);

    /// Each instruction has two bytes: a return, a jump or a conditional jump to the one with this number.
    fn assemble(program: &[(u8, usize)]) -> Vec<u8> {
        let encode = |(at, &(kind, to)): (usize, &(u8, usize))| match kind {
            0 => [0xf3, 0xc3],
            _ => [
                if kind == 1 { 0xeb } else { 0x74 },
                (2 * (to % program.len())).wrapping_sub(2 * at + 2) as u8,
            ],
        };
        program.iter().enumerate().flat_map(encode).collect()
    }

    fn reaches_end(program: &[(u8, usize)], from: usize, avoiding: usize) -> bool {
        let (mut open, mut seen) = (vec![from], BTreeSet::from([from, avoiding]));
        while let Some(at) = open.pop() {
            let Some(&(kind @ 1.., to)) = program.get(at) else { return true };
            let ways = [Some(to % program.len()), (kind > 1).then_some(at + 1)];
            open.extend(ways.into_iter().flatten().filter(|&way| seen.insert(way)));
        }
        false
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn an_instruction_is_inevitable_if_no_way_to_the_end_avoids_it(
            program in prop::collection::vec((0..5u8, 0..24usize), 2..24),
        ) {
            let tree = PostDominators::new(&assemble(&program), START, |_| false);
            for branch in 0..program.len() {
                for later in (0..program.len()).filter(|&later| later != branch) {
                    let expected = reaches_end(&program, branch, branch) && !reaches_end(&program, branch, later);
                    let pc = |at: usize| START + 2 * at as u64;
                    prop_assert_eq!(tree.is_inevitable(pc(later), pc(branch)), expected);
                }
            }
        }
    }
}
