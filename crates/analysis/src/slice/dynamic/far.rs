//! Decides which stretches of a run a slice reads.
//!
//! Reading a step costs some fifty times what running it did. So only the stretch before the failure is read
//! whole. Beyond it, the sweep keeps just its heaviest wants in memory, has watchpoints find the last write to
//! any of them, however far back and in whichever thread, and reads a short stretch there. Each such *jump* goes
//! on from the last, so together they replay the run at most once.

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::timeline::{Hit, Probes, Watch};

use super::branch_history::BranchHistory;
use super::graph::{DynamicSlice, Seed};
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
const MOST_JUMPS: usize = 8;
/// The wants that are kept across a jump, and the least weight of one.
const MOST_WATCHES: usize = 16;
const LEAST_WATCHED: f32 = 0.3;

/// What the `seeds` depended on. The first is the failure.
pub fn slice(run: &mut Run<'_>, trail: &mut Trail<'_>, seeds: &[Seed]) -> Result<DynamicSlice> {
    if trail.branches.is_empty() {
        trail.branches = BranchHistory::read(run, trail.heap.loaded, trail.passing.as_deref())?;
    }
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
    sweep.slice.dense_from = sweep.position;
    for jump in 0.. {
        let is_watching = is_quick && jump < MOST_JUMPS;
        let Some(landing) = sweep.jump(run, is_watching)?.filter(|&landing| landing > floor) else { break };
        sweep.position = landing;
        sweep.read(run, if is_quick { LANDING } else { 0 })?;
        sweep.keep_appointments(sweep.position.min(landing.back(1)), None);
    }
    Ok(sweep.finish())
}

impl Sweep<'_, '_> {
    /// Passes about that many instructions.
    fn read(&mut self, run: &mut Run<'_>, instructions: u64) -> Result<()> {
        let goal = run.reach_back(self.position, instructions).max(self.trail.heap.loaded);
        while self.position > goal {
            let segment = self.trail.segment(run, self.position, instructions.min(LONGEST_SEGMENT))?;
            self.pass(&segment);
            if segment.follows_gap {
                break;
            }
        }
        Ok(())
    }

    /// Drops what cannot be followed across a jump, and gives the tick after the next step that matters.
    fn jump(&mut self, run: &mut Run<'_>, is_watching: bool) -> Result<Option<Tick>> {
        let mut wants: Vec<_> = self.memory.iter().filter(|want| want.path.weight >= LEAST_WATCHED).collect();
        wants.sort_by(|a, b| b.path.weight.total_cmp(&a.path.weight));
        wants.truncate(if is_watching { MOST_WATCHES } else { 0 });
        (self.registers, self.other_threads, self.interrupted, self.waiting) = Default::default();
        self.memory = MemoryWants::default();
        wants.iter().for_each(|want| self.memory.add(want.word, want.mask, want.path));
        self.appointments.retain(|_, all| {
            all.retain(|appointment| match appointment {
                Appointment::Seed(..) => true,
                Appointment::Node(_, path, _) => is_watching && path.weight >= LEAST_WATCHED,
            });
            !all.is_empty()
        });
        let appointed = self.appointments.keys().next_back().copied();
        let mut target = appointed;
        if !wants.is_empty() {
            let watches = wants.iter().map(|want| Watch { range: want.range(), reads: false, writes: true });
            let probes = Probes { watches: watches.collect(), ..Probes::default() };
            let ticks = appointed.unwrap_or(self.trail.heap.loaded)..self.position;
            target = run.latest(ticks, &probes, |hit, _| matches!(hit, Hit::Access { .. }))?.or(appointed);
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
        if let Some(call) = run.calls(self.position)?.into_iter().find(|call| call.tick > target) {
            self.take_below(call.return_slot, call.tick);
        }
        Ok(Some(target + 1))
    }
}
