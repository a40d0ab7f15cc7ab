//! Stopped copies of the process: spread over the whole run, dense where the user is, and within a
//! budget of memory.

use std::ops::Range;

use raconteur_core::model::{PAGE_SIZE, Tick};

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

pub struct Checkpoints {
    /// In order of tick, no two at one. The first is at tick 0, has stacks, and stays.
    kept: Vec<Kept>,
    interval: u64,
    end: Tick,
    /// The bytes that they may take, besides one copy of the program.
    pub budget: u64,
    /// At least what they take. Measuring that walks every page of each, so it is seldom done.
    estimate: u64,
}

struct Kept {
    machine: Machine,
    footprint: Footprint,
    /// The ticks after it in which another would cost more time than it is worth.
    respite: u64,
}

pub fn default_budget() -> u64 {
    available_bytes().map_or(1 << 30, |available| available / 4)
}

impl Checkpoints {
    pub fn new(first: Machine, end: Tick) -> Checkpoints {
        Checkpoints {
            kept: vec![Kept { footprint: first.footprint(), machine: first, respite: 0 }],
            interval: (end.0 / INTERVALS).max(SHORTEST_INTERVAL),
            end,
            budget: default_budget(),
            estimate: 0,
        }
    }

    pub fn interval(&self) -> u64 {
        self.interval
    }

    /// The first tick after `tick` at which a regular checkpoint belongs.
    pub fn next_regular(&self, tick: Tick) -> Tick {
        let last = self.latest(tick);
        let earliest = tick.max(last.machine.tick() + last.respite);
        Tick(earliest.0 - earliest.0 % self.interval) + self.interval
    }

    /// The ticks that are replayed in the time of a fork, at about `tick`.
    pub fn price_of_fork(&self, tick: Tick) -> u64 {
        self.latest(tick).footprint.resident / PAGE_SIZE * TICKS_FOR_A_FORKED_PAGE
    }

    pub fn at(&self, tick: Tick) -> Option<&Machine> {
        self.position(tick).ok().map(|index| &self.kept[index].machine)
    }

    pub fn within(&self, ticks: Range<Tick>) -> impl DoubleEndedIterator<Item = &Machine> {
        self.kept.iter().map(|kept| &kept.machine).filter(move |machine| ticks.contains(&machine.tick()))
    }

    /// The latest one, or `other`, from which `tick` can be reached.
    pub fn nearest<'a>(&'a self, tick: Tick, stacks: bool, other: &'a Machine) -> &'a Machine {
        let usable = |machine: &&Machine| machine.tick() <= tick && (machine.has_stacks() || !stacks);
        let candidates = self.kept.iter().map(|kept| &kept.machine).chain([other]).filter(usable);
        candidates
            .max_by_key(|machine| (machine.tick(), machine.has_stacks()))
            .unwrap_or(&self.kept[0].machine)
    }

    /// Keeps a fork of a machine that has been running, unless there is one as good.
    pub fn keep_copy(&mut self, machine: &Machine, cursor: &Machine) -> Result<()> {
        if self.wants(machine) {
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
        let others: Vec<_> = others.iter().map(|other| other.footprint()).collect();
        let all = || self.kept.iter().map(|kept| kept.footprint).chain(others.iter().copied());
        let largest = all().map(|footprint| footprint.resident).max().unwrap_or(0);
        all().map(|footprint| footprint.share).sum::<u64>().saturating_sub(largest)
    }

    fn count(&mut self, machine: &Machine) -> Footprint {
        // A run with no regular checkpoints has no use for their respite.
        let is_short = self.end.0 < self.interval;
        let footprint =
            if is_short { Footprint::at_most(machine.process.pid()) } else { machine.footprint() };
        self.estimate += footprint.own;
        footprint
    }

    fn insert(&mut self, machine: Machine, footprint: Footprint, focus: Tick) {
        let grown = footprint.resident.saturating_sub(self.latest(machine.tick()).footprint.resident);
        let copied = footprint.own.saturating_sub(grown);
        let respite =
            (footprint.resident * TICKS_FOR_A_FORKED_PAGE + copied * TICKS_FOR_A_COPIED_PAGE) / PAGE_SIZE;
        let kept = Kept { machine, footprint, respite };
        match self.position(kept.machine.tick()) {
            Ok(index) => self.kept[index] = kept,
            Err(index) => self.kept.insert(index, kept),
        }
        if self.kept.len() > NEARBY + (self.end.0 / self.interval) as usize {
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
            let far = (self.end.0 / self.kept.len() as u64).max(self.interval);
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
        self.at(machine.tick()).is_none_or(|kept| machine.has_stacks() && !kept.has_stacks())
    }

    fn position(&self, tick: Tick) -> std::result::Result<usize, usize> {
        self.kept.binary_search_by_key(&tick, |kept| kept.machine.tick())
    }

    fn latest(&self, tick: Tick) -> &Kept {
        &self.kept[self.position(tick).unwrap_or_else(|after| after - 1)]
    }

    /// The gap that dropping it would leave, over the gap that is bearable there: its distance from
    /// `focus`, up to `far`.
    fn worth(&self, index: usize, focus: Tick, far: u64) -> f64 {
        let machine = &self.kept[index].machine;
        let could_stand_in = |other: &&Kept| other.machine.has_stacks() || !machine.has_stacks();
        let tick = |kept: &Kept| kept.machine.tick();
        let before = self.kept[..index].iter().rfind(could_stand_in).map_or(Tick::ZERO, tick);
        let after = self.kept[index + 1..].iter().find(could_stand_in).map_or(self.end, tick);
        after.since(before) as f64 / machine.tick().0.abs_diff(focus.0).clamp(1, far) as f64
    }
}
