//! The code caches of a replay: one for each kind of probing, shared by all its checkpoints.
//!
//! A translation is of the code at one tick. Before a cache serves a machine at another, it forgets what the steps
//! between the two have replaced. Those are known if a machine has run them. But one that was restored from a snapshot
//! has run nothing before it. So across a snapshot, a cache keeps only the code that is sure to be the same.

use std::sync::Arc;

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::trace::{AddressMap, Backing, Mapping};

use super::machine::MachineState;
use crate::cache::{CodeCache, Uploaded};
use crate::layout::Area;
use crate::translate::{Mode, Points, ProbeSite};

const ALL_CODE: AddrRange = AddrRange { start: GuestAddr(0), end: GuestAddr(u64::MAX) };

pub struct Caches {
    area: Area,
    slots: Vec<Cached>,
    uses: u64,
    /// Each step that replaced code, in order, of those that any machine has run.
    changes: Vec<(Tick, AddrRange)>,
    snapshots: Arc<[Tick]>,
}

struct Cached {
    cache: CodeCache,
    /// How much of it is in the memory that the checkpoints share.
    uploaded: Uploaded,
    /// Its translations are of the code as it was at this tick.
    valid_at: Tick,
    /// The mappings and the altered code of the last machine that it served.
    served: (Arc<AddressMap>, Arc<[AddrRange]>),
    last_use: u64,
}

impl Caches {
    pub fn new(area: Area, snapshots: Arc<[Tick]>) -> Caches {
        Caches { area, slots: Vec::new(), uses: 0, changes: Vec::new(), snapshots }
    }

    /// The number of a cache with these probes. The one unused for longest makes room.
    pub fn choose(&mut self, mode: Mode, points: &Points) -> usize {
        let index =
            self.slots.iter().position(|slot| slot.cache.mode() == mode).unwrap_or_else(|| self.make(mode));
        self.uses += 1;
        self.slots[index].last_use = self.uses;
        self.slots[index].cache.set_points(points);
        index
    }

    /// A copy for running on another thread, which has the translations of that one cache, or none.
    pub fn with_only(&self, index: Option<usize>) -> Caches {
        let copy = |(number, slot): (usize, &Cached)| {
            let empty = || CodeCache::new(self.area.region(number), slot.cache.mode());
            let cache = if Some(number) == index { slot.cache.clone() } else { empty() };
            Cached { cache, served: slot.served.clone(), ..*slot }
        };
        let slots = self.slots[..index.map_or(0, |index| index + 1)].iter().enumerate().map(copy).collect();
        Caches { slots, changes: self.changes.clone(), snapshots: self.snapshots.clone(), ..*self }
    }

    fn make(&mut self, mode: Mode) -> usize {
        let count = self.slots.len();
        if count < Area::REGIONS {
            let cache = CodeCache::new(self.area.region(count), mode);
            self.slots.push(Cached {
                cache,
                uploaded: Uploaded::default(),
                valid_at: Tick::ZERO,
                served: Default::default(),
                last_use: 0,
            });
            return count;
        }
        let oldest = (0..count).min_by_key(|&index| self.slots[index].last_use).unwrap_or(0);
        self.slots[oldest].cache.restart(mode);
        oldest
    }

    /// Prepares a cache for a machine that may have come by another way than the last.
    pub fn arrive(&mut self, index: usize, machine: &MachineState) {
        let slot = &mut self.slots[index];
        let (map, altered) =
            std::mem::replace(&mut slot.served, (machine.map.clone(), machine.altered_code.clone()));
        if !has_snapshot_between(&self.snapshots, slot.valid_at, machine.tick) {
            return;
        }
        let changed =
            || self.changes.iter().map(|(_, range)| range).chain(&*altered).chain(&*machine.altered_code);
        // Translations of writable code check themselves.
        let is_sure = |code: &&Mapping| {
            (matches!(code.backing, Backing::File { .. }) || code.protection.writable())
                && code.protection.executable()
                && map.find(code.range.start) == Some(code)
                && !changed().any(|range| range.overlaps(code.range))
        };
        let mut start = ALL_CODE.start;
        for kept in machine.map.iter().filter(is_sure) {
            slot.cache.forget(AddrRange { start, end: kept.range.start });
            start = kept.range.end;
        }
        slot.cache.forget(AddrRange { start, ..ALL_CODE });
    }

    /// That cache, rid of whatever is not true of the code at `tick`.
    pub fn valid_at(&mut self, index: usize, tick: Tick) -> &mut CodeCache {
        let slot = &mut self.slots[index];
        between(&self.changes, slot.valid_at, tick).for_each(|range| slot.cache.forget(range));
        slot.valid_at = tick;
        &mut slot.cache
    }

    /// The code that may not be the same at these two ticks.
    pub fn changed_between(&self, one: Tick, other: Tick) -> impl Iterator<Item = AddrRange> {
        between(&self.changes, one, other)
            .chain(has_snapshot_between(&self.snapshots, one, other).then_some(ALL_CODE))
    }

    /// As [`Caches::valid_at`], for entering it.
    pub fn with_uploaded(&mut self, index: usize, tick: Tick) -> (&mut CodeCache, &mut Uploaded) {
        self.valid_at(index, tick);
        let slot = &mut self.slots[index];
        (&mut slot.cache, &mut slot.uploaded)
    }

    pub fn forget_uploads(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.uploaded = Uploaded::default());
    }

    pub fn sites(&self, index: usize) -> &[ProbeSite] {
        &self.slots[index].cache.output().sites
    }

    /// Notes the code that the step at `tick` replaces.
    pub fn note_step(&mut self, tick: Tick, changed: Vec<AddrRange>) {
        if !changed.is_empty()
            && let Err(place) = self.changes.binary_search_by_key(&tick, |&(known, _)| known)
        {
            self.changes.splice(place..place, changed.into_iter().map(|range| (tick, range)));
        }
    }

    /// Forgets the steps from `tick` on, because another history will follow from there.
    pub fn rewind(&mut self, tick: Tick) {
        for index in 0..self.slots.len() {
            self.valid_at(index, tick);
        }
        self.changes.retain(|&(changed, _)| changed < tick);
    }
}

fn has_snapshot_between(snapshots: &[Tick], one: Tick, other: Tick) -> bool {
    let taken_by = |tick: Tick| snapshots.partition_point(|&snapshot| snapshot <= tick);
    taken_by(one) != taken_by(other)
}

fn between(changes: &[(Tick, AddrRange)], one: Tick, other: Tick) -> impl Iterator<Item = AddrRange> {
    let first_at = |tick: Tick| changes.partition_point(|&(changed, _)| changed < tick);
    changes[first_at(one.min(other))..first_at(one.max(other))].iter().map(|&(_, range)| range)
}
