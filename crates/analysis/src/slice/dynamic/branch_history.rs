//! When each branch of a run first went each way.
//!
//! Code that has run a thousand times with no harm is seldom the mistake, and a failure often follows the
//! first run of the line that is. One quick replay gives the first few ticks of every jump, call and return.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::{COUNTED_BRANCHES, Hit, Probes};
use rustc_hash::FxHashMap;

use super::PassingRun;
use crate::Run;

#[derive(Default)]
pub struct BranchHistory {
    /// The first ticks at which it was not taken, and those at which it was.
    ticks: FxHashMap<GuestAddr, [Vec<Tick>; 2]>,
    /// The same for the whole run, once a part has been left out.
    whole: Option<FxHashMap<GuestAddr, [Vec<Tick>; 2]>>,
    /// How often a passing run went each way.
    passed: FxHashMap<GuestAddr, [usize; 2]>,
    /// Each way of each branch, in the order of their first ticks.
    firsts: Vec<(Tick, GuestAddr)>,
    /// Those of them that no passing run went.
    novelties: Vec<(Tick, GuestAddr)>,
}

impl BranchHistory {
    /// It is empty where the timeline cannot afford it.
    pub fn read(run: &mut Run<'_>, from: Tick, passing: Option<&PassingRun>) -> Result<BranchHistory> {
        let mut history = BranchHistory::default();
        let end = if run.costs().dense_scans { run.end() } else { from };
        let symbols = run.symbols;
        run.each(from..end, &Probes { first_branches: true, ..Probes::default() }, |hit, context| {
            let Hit::Branch { pc, is_taken } = hit else { return };
            let ticks = &mut history.ticks.entry(pc).or_default()[usize::from(is_taken)];
            if ticks.is_empty() {
                let passed = passing.and_then(|passing| passing.times(symbols, pc, context.tick));
                history.passed.extend(passed.map(|times| (pc, times)));
                if passed.is_none_or(|times| times[usize::from(is_taken)] == 0) {
                    history.novelties.push((context.tick, pc));
                }
                history.firsts.push((context.tick, pc));
            }
            if ticks.len() < COUNTED_BRANCHES.into() {
                ticks.push(context.tick);
            }
        })?;
        Ok(history)
    }

    /// From now on, what ran at these ticks does not count. A way that was gone too often to count still does.
    pub fn leave_out(&mut self, is_left_out: impl Fn(Tick) -> bool) {
        self.ticks = self.whole.get_or_insert_with(|| self.ticks.clone()).clone();
        (self.firsts, self.novelties) = Default::default();
        for (&pc, ways) in &mut self.ticks {
            for (way, ticks) in ways.iter_mut().enumerate() {
                if ticks.len() < COUNTED_BRANCHES.into() {
                    ticks.retain(|&tick| !is_left_out(tick));
                }
                let first = ticks.first().map(|&tick| (tick, pc));
                self.firsts.extend(first);
                self.novelties
                    .extend(first.filter(|_| self.passed.get(&pc).is_none_or(|times| times[way] == 0)));
            }
        }
        self.firsts.sort();
        self.novelties.sort();
    }

    pub fn is_empty(&self) -> bool {
        self.ticks.is_empty()
    }

    /// Each branch with a tick at which it ran, and how often it went each way.
    pub(super) fn totals(&self) -> impl Iterator<Item = (GuestAddr, Tick, [usize; 2])> {
        self.ticks.iter().filter_map(|(&pc, ways)| {
            Some((pc, *ways.iter().flatten().next()?, ways.each_ref().map(Vec::len)))
        })
    }

    pub(super) fn passed(&self, pc: GuestAddr, is_taken: bool) -> usize {
        self.passed.get(&pc).map_or(0, |times| times[usize::from(is_taken)])
    }

    /// How often the branch had gone this way before `tick` and in the passing run, up to [`COUNTED_BRANCHES`].
    pub fn times(&self, pc: GuestAddr, is_taken: bool, tick: Tick) -> usize {
        let own = self
            .ticks
            .get(&pc)
            .map_or(0, |ticks| ticks[usize::from(is_taken)].partition_point(|&it| it < tick));
        (own + self.passed(pc, is_taken)).min(COUNTED_BRANCHES.into())
    }

    /// The same for both ways together.
    pub fn runs(&self, pc: GuestAddr, tick: Tick) -> usize {
        (self.times(pc, false, tick) + self.times(pc, true, tick)).min(COUNTED_BRANCHES.into())
    }

    /// The ticks at which a branch first went a way that it goes less often than the other, and at most twice.
    pub fn rare_turns(&self, ticks: Range<Tick>) -> impl Iterator<Item = Tick> {
        let is_rare = |&&(tick, pc): &&(Tick, GuestAddr)| {
            let is_taken = self.ticks[&pc][1].first() == Some(&tick);
            let [own, other] = [is_taken, !is_taken].map(|way| self.times(pc, way, Tick(u64::MAX)));
            own <= 2 && own < other
        };
        self.firsts(ticks.end)[self.firsts(ticks.start).len()..].iter().filter(is_rare).map(|&(tick, _)| tick)
    }

    /// Those of [`BranchHistory::firsts`] that no passing run went.
    pub fn novelties(&self, tick: Tick) -> &[(Tick, GuestAddr)] {
        &self.novelties[..self.novelties.partition_point(|&(first, _)| first < tick)]
    }

    /// The branches that went a new way before `tick`, oldest first.
    pub fn firsts(&self, tick: Tick) -> &[(Tick, GuestAddr)] {
        &self.firsts[..self.firsts.partition_point(|&(first, _)| first < tick)]
    }
}
