//! Checkpoints: stopped forks of the replayed process, from which any tick is a short run away.
//!
//! A replay can only run forward, so going back is forking the nearest earlier checkpoint and running from
//! there. More checkpoints make that quicker, but each costs a fork, and then the pages that it stops
//! sharing.
//!
//! - *Regular* ones are left at each 1/256 of the run as a replay passes. After one whose fork and copied
//!   pages were costly, the next few are left out.
//! - Others are left just before each tick that is sought, and where the position was, since the next
//!   question is usually nearby.
//!
//! When there are too many, or they take more memory than their budget, the one of least *worth* goes. Its
//! worth is the gap that it would leave, divided by its distance from the *focus*, where the user is. So
//! they thin out with distance. Say the focus is at tick 1,000, with checkpoints at 0, 500, 900, 990 and
//! 1,000. The one at 990 is worth 100/10, that at 900 is worth 490/100, and that at 500 is worth 900/500,
//! and goes first. Distance counts only up to one interval, which keeps the far ones evenly spread.
//!
//! A checkpoint that has followed calls *has stacks*. It can stand in for one that has not, but not the
//! other way round. Its stacks are exact if it has followed them from the start, and otherwise serve only the
//! questions that have the same [seed](super::starts).

use std::cmp::Reverse;
use std::ops::Range;

use raconteur_core::model::{PAGE_SIZE, Pid, Tick};

use super::machine::Machine;
use crate::error::Result;
use crate::tracee::{Footprint, available_bytes};

/// A run is cut into at most this many regular intervals, none shorter than a few milliseconds.
const INTERVALS: u64 = 256;
const SHORTEST_INTERVAL: u64 = 1 << 23;
/// Checkpoints beyond the regular ones.
const NEARBY: usize = 24;
/// The ticks that run in twice the time that a page takes to be forked, and to be copied afterwards.
const TICKS_FOR_A_FORKED_PAGE: u64 = 120;
const TICKS_FOR_A_COPIED_PAGE: u64 = 12_000;
/// Those that run in the time of the smallest fork, which is about a millisecond, and of an event that needs a stop.
const TICKS_FOR_A_FORK: u64 = 1 << 20;
const TICKS_FOR_A_STOP: u64 = 1 << 15;
/// Restoring a snapshot takes about as long as this many forks.
const FORKS_FOR_A_SNAPSHOT: u64 = 16;

pub struct Checkpoints {
    /// In order of tick. Two at one have stacks from different seeds. The first stays.
    kept: Vec<Checkpoint>,
    /// The process in which snapshots are restored, which takes of the budget too.
    template: Option<Pid>,
    /// The snapshots whose machines are not to be used.
    discarded: Vec<Tick>,
    interval: u64,
    start: Tick,
    end: Tick,
    /// The ticks of the run.
    len: u64,
    /// The bytes that they may take, besides one copy of the program.
    pub budget: u64,
    /// At least what they take. Measuring that walks every page of each, so it is seldom done.
    estimate: u64,
}

struct Checkpoint {
    machine: Machine,
    footprint: Footprint,
    /// The ticks after it in which another would cost more time than it is worth.
    min_gap: u64,
}

pub fn default_budget() -> u64 {
    available_bytes().map_or(1 << 30, |available| available / 4)
}

impl Checkpoints {
    pub fn new(first: Machine, Range { start, end }: Range<Tick>) -> Checkpoints {
        let len = end.since(start);
        Checkpoints {
            kept: vec![Checkpoint { footprint: first.footprint(), machine: first, min_gap: 0 }],
            template: None,
            discarded: Vec::new(),
            start,
            interval: (len / INTERVALS).max(SHORTEST_INTERVAL),
            end,
            len,
            budget: default_budget(),
            estimate: 0,
        }
    }

    pub fn interval(&self) -> u64 {
        self.interval
    }

    /// The first tick after `tick` at which a regular checkpoint belongs.
    pub fn next_regular(&self, tick: Tick) -> Tick {
        let earliest = self.latest(tick).map_or(tick, |last| tick.max(last.machine.tick() + last.min_gap));
        Tick(earliest.0 - earliest.0 % self.interval) + self.interval
    }

    /// The ticks that are replayed in the time of a fork, at about `tick`.
    pub fn price_of_fork(&self, tick: Tick) -> u64 {
        self.resident_at(tick) / PAGE_SIZE * TICKS_FOR_A_FORKED_PAGE
    }

    /// The same for restoring a snapshot.
    pub fn price_of_snapshot(&self, tick: Tick) -> u64 {
        TICKS_FOR_A_FORK + self.price_of_fork(tick) * FORKS_FOR_A_SNAPSHOT
    }

    /// A snapshot has been restored in this process, which may then share nothing with its earlier forks.
    pub fn count_template(&mut self, template: Option<Pid>) {
        self.template = template;
        self.estimate += template.map_or(0, |pid| Footprint::at_most(pid).own);
    }

    /// Drops those that have run from the snapshot at `origin`.
    pub fn discard(&mut self, origin: Tick) {
        self.discarded.push(origin);
        self.kept.retain(|kept| kept.machine.state.origin != origin);
    }

    /// Whether getting to where `machine` is takes longer than keeping a fork of it would.
    fn is_far(&self, machine: &Machine, cursor: &Machine) -> bool {
        let Some(base) = self.nearest(machine.tick(), |other| stands_in(other, machine), cursor) else {
            return true;
        };
        let stops = machine.state.stops.saturating_sub(base.state.stops);
        machine.tick().since(base.tick()) + stops * TICKS_FOR_A_STOP > TICKS_FOR_A_FORK
    }

    pub fn at(&self, tick: Tick) -> Option<&Machine> {
        self.latest(tick).map(|kept| &kept.machine).filter(|machine| machine.tick() == tick)
    }

    pub fn within(&self, ticks: Range<Tick>) -> impl DoubleEndedIterator<Item = &Machine> {
        self.kept.iter().map(|kept| &kept.machine).filter(move |machine| ticks.contains(&machine.tick()))
    }

    /// Those up to `tick`, and `other` if it is.
    pub fn up_to<'a>(&'a self, tick: Tick, other: &'a Machine) -> impl Iterator<Item = &'a Machine> {
        let all = self.kept.iter().map(|kept| &kept.machine).chain([other]);
        all.filter(move |machine| machine.tick() <= tick && !self.discarded.contains(&machine.state.origin))
    }

    /// The latest of those that `fits`, and of several the one that has followed calls for longest.
    pub fn nearest<'a>(
        &'a self,
        tick: Tick,
        fits: impl Fn(&Machine) -> bool,
        other: &'a Machine,
    ) -> Option<&'a Machine> {
        let fitting = self.up_to(tick, other).filter(|machine| fits(machine));
        fitting.max_by_key(|machine| (machine.tick(), machine.stacks_since().map(Reverse)))
    }

    /// Keeps a fork of a machine that has been running, unless there is one nearly as good.
    pub fn keep_copy(&mut self, machine: &Machine, cursor: &Machine) -> Result<()> {
        if self.wants(machine) && self.is_far(machine, cursor) {
            let focus = machine.tick();
            // The fork would share what is new.
            let footprint = self.count(machine);
            let copy = machine.fork().or_else(|_| self.make_room_for(machine, focus))?;
            self.insert(copy, footprint, focus);
            self.fit_budget(&[machine, cursor], focus);
        }
        Ok(())
    }

    /// Keeps `machine`. To make room, it drops those that matter least for work near `cursor`.
    pub fn keep(&mut self, machine: Machine, cursor: &Machine) {
        if self.wants(&machine) {
            let (footprint, focus) = (self.count(&machine), machine.tick());
            self.insert(machine, footprint, focus);
            self.fit_budget(&[cursor], focus);
        }
    }

    /// Keeps the old position, and counts the new one, which will be forked before it is kept.
    pub fn keep_left(&mut self, left: Machine, cursor: &Machine) {
        self.count(cursor);
        if self.wants(&left) {
            let footprint = self.count(&left);
            self.insert(left, footprint, cursor.tick());
        }
        self.fit_budget(&[cursor], cursor.tick());
    }

    /// What they take together with `others`, besides one copy of the program.
    pub fn measure(&mut self, others: &[&Machine]) -> u64 {
        self.kept.iter_mut().for_each(|kept| kept.footprint = kept.machine.footprint());
        let others = others.iter().map(|other| other.footprint());
        let others: Vec<_> = others.chain(self.template.map(Footprint::of)).collect();
        let all = || self.kept.iter().map(|kept| kept.footprint).chain(others.iter().copied());
        let largest = all().map(|footprint| footprint.resident).max().unwrap_or(0);
        all().map(|footprint| footprint.share).sum::<u64>().saturating_sub(largest)
    }

    fn count(&mut self, machine: &Machine) -> Footprint {
        // A run with no regular checkpoints has no use for an exact `min_gap`.
        let is_short = self.len < self.interval;
        let footprint =
            if is_short { Footprint::at_most(machine.process.pid()) } else { machine.footprint() };
        self.estimate += footprint.own;
        footprint
    }

    fn insert(&mut self, machine: Machine, footprint: Footprint, focus: Tick) {
        let grown = footprint.resident.saturating_sub(self.resident_at(machine.tick()));
        let copied = footprint.own.saturating_sub(grown);
        let min_gap =
            (footprint.resident * TICKS_FOR_A_FORKED_PAGE + copied * TICKS_FOR_A_COPIED_PAGE) / PAGE_SIZE;
        let kept = Checkpoint { machine, footprint, min_gap };
        let tick = kept.machine.tick();
        self.kept.retain(|other| other.machine.tick() != tick || other.machine.has_stacks());
        self.kept.insert(self.kept.partition_point(|other| other.machine.tick() <= tick), kept);
        if self.kept.len() > NEARBY + (self.len / self.interval) as usize {
            self.take_least(|checkpoints, index| checkpoints.worth(index, focus, checkpoints.interval));
        }
    }

    fn fit_budget(&mut self, others: &[&Machine], focus: Tick) {
        if self.estimate <= self.budget {
            return;
        }
        self.estimate = self.measure(others);
        // The slack puts off the next measurement.
        while self.estimate > self.budget / 4 * 3 {
            let far = (self.len / self.kept.len().max(1) as u64).max(self.interval);
            let worth_of_a_byte = |checkpoints: &Self, index: usize| {
                checkpoints.worth(index, focus, far) / checkpoints.kept[index].footprint.share.max(1) as f64
            };
            let Some(dropped) = self.take_least(worth_of_a_byte) else { break };
            self.estimate = self.estimate.saturating_sub(dropped.footprint().own);
        }
    }

    /// A fork fails where processes or memory are rationed, so half of them go, and it is tried again.
    fn make_room_for(&mut self, machine: &Machine, focus: Tick) -> Result<Machine> {
        for _ in 0..self.kept.len() / 2 {
            self.take_least(|checkpoints, index| checkpoints.worth(index, focus, checkpoints.interval));
        }
        machine.fork()
    }

    fn take_least(&mut self, worth: impl Fn(&Self, usize) -> f64) -> Option<Machine> {
        let rated = (1..self.kept.len()).map(|index| (worth(self, index), index));
        let (_, least) = rated.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(self.kept.remove(least).machine)
    }

    fn wants(&self, machine: &Machine) -> bool {
        !self.discarded.contains(&machine.state.origin)
            && !self.within(machine.tick()..machine.tick() + 1).any(|kept| stands_in(kept, machine))
    }

    fn latest(&self, tick: Tick) -> Option<&Checkpoint> {
        self.kept[..self.kept.partition_point(|kept| kept.machine.tick() <= tick)].last()
    }

    fn resident_at(&self, tick: Tick) -> u64 {
        self.latest(tick).or(self.kept.first()).map_or(0, |kept| kept.footprint.resident)
    }

    /// The gap that dropping it would leave, over the gap that is bearable there: its distance from
    /// `focus`, up to `far`.
    fn worth(&self, index: usize, focus: Tick, far: u64) -> f64 {
        let machine = &self.kept[index].machine;
        // Stacks from a snapshot can be had again from a later one.
        let is_seeded = machine.stacks_since().is_some_and(|since| since > self.start);
        let could_stand_in = |other: &&Checkpoint| {
            stands_in(&other.machine, machine) || is_seeded && other.machine.has_stacks()
        };
        let tick = |kept: &Checkpoint| kept.machine.tick();
        let before = self.kept[..index].iter().rfind(could_stand_in).map_or(self.start, tick);
        let after = self.kept[index + 1..].iter().find(could_stand_in).map_or(self.end, tick);
        after.since(before) as f64 / machine.tick().0.abs_diff(focus.0).clamp(1, far) as f64
    }
}

/// Whether `one` has the stacks that `other` has.
fn stands_in(one: &Machine, other: &Machine) -> bool {
    other.stacks_since().is_none_or(|since| one.stacks_since() == Some(since))
}
