//! Decides which stretches of a run a slice reads.
//!
//! Reading a step costs some fifty times what running it did. So only the stretch before the failure is read
//! whole. Beyond it, the sweep keeps just its heaviest wants in memory, has watchpoints find the last write to
//! any of them, however far back and in whichever thread, and reads a short stretch there. Each such *jump* goes
//! on from the last, so together they replay the run at most once. The wants may use up the jumps before
//! the failing value itself is found, so that gets some more, alone.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{DynamicSlice, Path, Seed};
use super::sweep::{Appointment, Sweep};
use super::trail::Trail;
use super::wants::MemoryWants;
use crate::Run;

/// The instructions that are read whole: this share of the run, within these bounds.
const DENSE_SHARE: u64 = 32;
const DENSE_INSTRUCTIONS: std::ops::RangeInclusive<u64> = 1 << 21..=1 << 25;
/// The same where each step is slow.
const SLOW_INSTRUCTIONS: u64 = 60_000;
const LONGEST_SEGMENT: u64 = 1 << 21;
/// The instructions that are read at the end of a jump.
const LANDING: u64 = 1 << 15;
/// The jumps for all heavy wants. The failing value gets as many again.
const MOST_JUMPS: usize = 8;
/// The wants that are kept across a jump, and the least weight of one.
const MOST_WATCHES: usize = 16;
const LEAST_WATCHED: f32 = 0.3;
/// A word that the slice has this many stores to in one landing is busy.
const BUSY: usize = 16;
/// A jump looks further back than this only for the failing value, or for one that is heavier than any address.
/// It is a second or two of replay.
const FARTHEST: u64 = 1 << 30;
const HEAVY: f32 = 0.7;
/// While all the terms of a total are read: the least weight, which a term's address still has, and the nodes that may be added before it doubles.
const LEAST_IN_TOTAL: f32 = 0.2;
const NODES_OF_TOTAL: usize = 600_000;

/// What the `seeds` depended on. The first is the failure.
pub fn slice(run: &mut Run<'_>, trail: &mut Trail<'_>, seeds: &[Seed]) -> Result<DynamicSlice> {
    trail.read_branches(run)?;
    let planted =
        seeds.iter().map(|&seed| Ok((seed, trail.step_at(run, seed.tick)?))).collect::<Result<Vec<_>>>()?;
    let (floor, is_quick) = (trail.heap.loaded, run.costs().dense_scans);
    let mut sweep = Sweep::new(trail, run.history, &planted);
    let dense = match is_quick {
        true => (sweep.position.since(floor) / DENSE_SHARE)
            .clamp(*DENSE_INSTRUCTIONS.start(), *DENSE_INSTRUCTIONS.end()),
        false => SLOW_INSTRUCTIONS,
    };
    // Jumps need a translation of their own, which costs more than reading a short rest.
    let is_short = is_quick && sweep.position.since(floor) <= 2 * dense;
    sweep.read(run, if is_short { 2 * dense } else { dense })?;
    if is_quick && sweep.position.since(floor) <= *DENSE_INSTRUCTIONS.end() {
        sweep.read_total(run)?;
    }
    sweep.slice.dense_from = sweep.position;
    for jump in 0.. {
        let is_watched = |path: &Path| match jump / MOST_JUMPS {
            0 => is_quick && path.weight >= LEAST_WATCHED,
            1 => is_quick && path.weight >= LEAST_WATCHED && path.carries_failing_value(),
            _ => false,
        };
        let Some(landing) = sweep.jump(run, is_watched)?.filter(|&landing| landing > floor) else { break };
        (sweep.position, sweep.jumps) = (landing, sweep.jumps.saturating_add(1));
        sweep.make_room(LEAST_WATCHED);
        sweep.read(run, if is_quick { LANDING } else { 0 })?;
        sweep.keep_appointments(sweep.position.min(landing.back(1)), None);
    }
    Ok(sweep.finish())
}

impl Sweep<'_, '_> {
    /// Passes about that many instructions.
    fn read(&mut self, run: &mut Run<'_>, instructions: u64) -> Result<()> {
        let goal = run.reach_back(self.position, instructions).max(self.trail.heap.loaded);
        while self.position > goal && !self.is_full() {
            let segment = self.trail.segment(run, self.position, instructions.min(LONGEST_SEGMENT))?;
            self.pass(&segment);
            if segment.follows_gap {
                break;
            }
        }
        Ok(())
    }

    /// Reads on for as long as terms are added to a total that failed its test. Jumps would reach only a few.
    fn read_total(&mut self, run: &mut Run<'_>) -> Result<()> {
        let is_adding = |sweep: &Self| {
            let is_near = |term: Tick| term.since(sweep.position) < LONGEST_SEGMENT / 2;
            sweep.position > sweep.trail.heap.loaded && sweep.totals.earliest_term.is_some_and(is_near)
        };
        if is_adding(self) {
            self.least_weight = self.least_weight.max(LEAST_IN_TOTAL);
            self.reads_total = true;
            self.next_doubling += NODES_OF_TOTAL;
        }
        while is_adding(self) && !self.is_full() {
            self.read(run, LONGEST_SEGMENT)?;
        }
        self.reads_total = false;
        Ok(())
    }

    /// The variables that a loop was changing just after the position. A jump to one would gain a turn or two.
    fn busy_words(&self) -> FxHashSet<GuestAddr> {
        let mut stores: FxHashMap<GuestAddr, usize> = FxHashMap::default();
        let near = self.slice.nodes.iter().rev().take_while(|node| node.step.tick < self.position + LANDING);
        for store in near.filter_map(|node| node.store) {
            *stores.entry(GuestAddr(store.start.0 & !7)).or_default() += 1;
        }
        stores.into_iter().filter(|&(_, count)| count >= BUSY).map(|(word, _)| word).collect()
    }

    /// Drops what cannot be followed across a jump, and gives the tick after the next step that matters.
    fn jump(&mut self, run: &mut Run<'_>, is_watched: impl Fn(&Path) -> bool) -> Result<Option<Tick>> {
        let mut wants: Vec<_> = self.memory.iter().collect();
        wants.sort_by(|a, b| b.path.weight.total_cmp(&a.path.weight));
        let (busy, mut watched) = (self.busy_words(), 0);
        wants.retain(|want| {
            let is_kept = watched < MOST_WATCHES && is_watched(&want.path) && !busy.contains(&want.word);
            watched += usize::from(is_kept);
            self.slice.is_cut_short |=
                want.path.is_verdict() && !is_kept && self.position > self.trail.heap.loaded;
            is_kept
        });
        (self.registers, self.other_threads, self.interrupted, self.waiting) = Default::default();
        self.memory = MemoryWants::of(&wants);
        self.appointments.retain(|_, all| {
            all.retain(|appointment| match appointment {
                Appointment::Seed(..) => true,
                Appointment::Node(_, path, _) => is_watched(path),
            });
            !all.is_empty()
        });
        let appointed = self.appointments.keys().next_back().copied();
        let mut target = appointed;
        if !wants.is_empty() {
            let ticks = appointed.unwrap_or(self.trail.heap.loaded)..self.position;
            let ranges: Vec<_> = wants.iter().map(|want| want.range()).collect();
            let near = ticks.start.max(ticks.end.back(FARTHEST));
            target = run.last_write_to_any(&ranges, near..ticks.end)?;
            if target.is_none() && near > ticks.start {
                wants.retain(|want| want.path.carries_failing_value() || want.path.weight > HEAVY);
                self.memory = MemoryWants::of(&wants);
                let ranges: Vec<_> = wants.iter().map(|want| want.range()).collect();
                target = run.last_write_to_any(&ranges, ticks.start..near)?;
            }
            target = target.or(appointed);
        }
        // A write from before a chunk's allocation was to another object.
        while let Some(returned) = self.next_allocation().filter(|&it| Some(it) > target && !wants.is_empty())
        {
            self.pass_allocation();
            if self.appointments.keys().next_back().copied() > appointed {
                return Ok(Some(returned));
            }
        }
        let Some(target) = target else { return Ok(None) };
        self.allocations =
            self.allocations.min(self.trail.heap.records().partition_point(|it| it.returned <= target));
        // So was one from before a frame was opened.
        if let Some(call) =
            run.calls(self.position)?.into_iter().find(|call| call.is_dated && call.tick > target)
        {
            self.take_below(call.return_slot, call.tick);
        }
        Ok(Some(target + 1))
    }
}
