//! When each branch of a run first went each way.
//!
//! Code that has run a thousand times with no harm is seldom the mistake, and a failure often follows the
//! first run of the line that is. One quick replay gives the first few ticks of every jump, call and return.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::{COUNTED_BRANCHES, Hit, Probes};
use rustc_hash::FxHashMap;

use crate::Run;

#[derive(Default)]
pub struct BranchHistory {
    /// The first ticks at which it was not taken, and those at which it was.
    ticks: FxHashMap<GuestAddr, [Vec<Tick>; 2]>,
    /// Each way of each branch, in the order of their first ticks.
    firsts: Vec<(Tick, GuestAddr)>,
}

impl BranchHistory {
    /// It is empty where the timeline cannot afford it.
    pub fn read(run: &mut Run<'_>, from: Tick) -> Result<BranchHistory> {
        let mut history = BranchHistory::default();
        let end = if run.costs().dense_scans { run.end() } else { from };
        run.each(from..end, &Probes { first_branches: true, ..Probes::default() }, |hit, context| {
            let Hit::Branch { pc, is_taken } = hit else { return };
            let ticks = &mut history.ticks.entry(pc).or_default()[usize::from(is_taken)];
            if ticks.is_empty() {
                history.firsts.push((context.tick, pc));
            }
            if ticks.len() < COUNTED_BRANCHES.into() {
                ticks.push(context.tick);
            }
        })?;
        Ok(history)
    }

    pub fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    /// How often the branch had gone this way before `tick`, up to [`COUNTED_BRANCHES`].
    pub fn times(&self, pc: GuestAddr, is_taken: bool, tick: Tick) -> usize {
        self.ticks.get(&pc).map_or(0, |ticks| ticks[usize::from(is_taken)].partition_point(|&it| it < tick))
    }

    /// The same for both ways together.
    pub fn runs(&self, pc: GuestAddr, tick: Tick) -> usize {
        (self.times(pc, false, tick) + self.times(pc, true, tick)).min(COUNTED_BRANCHES.into())
    }

    /// The ticks at which a branch first went a way that it goes less often than the other, and at most twice.
    pub fn rare_turns(&self, ticks: Range<Tick>) -> impl Iterator<Item = Tick> {
        let is_rare = |&&(tick, pc): &&(Tick, GuestAddr)| {
            let [not_taken, taken] = &self.ticks[&pc];
            let (own, other) =
                if taken.first() == Some(&tick) { (taken, not_taken) } else { (not_taken, taken) };
            own.len() <= 2 && own.len() < other.len()
        };
        self.firsts(ticks.end)[self.firsts(ticks.start).len()..].iter().filter(is_rare).map(|&(tick, _)| tick)
    }

    /// The branches that went a new way before `tick`, oldest first.
    pub fn firsts(&self, tick: Tick) -> &[(Tick, GuestAddr)] {
        &self.firsts[..self.firsts.partition_point(|&(first, _)| first < tick)]
    }
}
