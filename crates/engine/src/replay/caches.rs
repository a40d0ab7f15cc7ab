//! The code caches of a replay: one for each kind of probing, shared by all its checkpoints.

use raconteur_core::model::{AddrRange, Tick};

use crate::cache::{CodeCache, Uploaded};
use crate::layout::Area;
use crate::translate::{Mode, Points, ProbeSite};

pub struct Caches {
    area: Area,
    slots: Vec<Cached>,
    uses: u64,
    /// Each step that replaced code, as far as any replay has come.
    changes: Vec<(Tick, AddrRange)>,
    /// Steps before this tick are in `changes`.
    explored: Tick,
}

struct Cached {
    cache: CodeCache,
    /// How much of it is in the memory that the checkpoints share.
    uploaded: Uploaded,
    /// Its translations are of the code as it was at this tick.
    valid_at: Tick,
    last_use: u64,
}

impl Caches {
    pub fn new(area: Area) -> Caches {
        Caches { area, slots: Vec::new(), uses: 0, changes: Vec::new(), explored: Tick::ZERO }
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
            Cached { cache: if Some(number) == index { slot.cache.clone() } else { empty() }, ..*slot }
        };
        let slots = self.slots[..index.map_or(0, |index| index + 1)].iter().enumerate().map(copy).collect();
        Caches { slots, changes: self.changes.clone(), ..*self }
    }

    fn make(&mut self, mode: Mode) -> usize {
        let count = self.slots.len();
        if count < Area::REGIONS {
            let cache = CodeCache::new(self.area.region(count), mode);
            self.slots.push(Cached {
                cache,
                uploaded: Uploaded::default(),
                valid_at: Tick::ZERO,
                last_use: 0,
            });
            return count;
        }
        let oldest = (0..count).min_by_key(|&index| self.slots[index].last_use).unwrap_or(0);
        self.slots[oldest].cache.restart(mode);
        oldest
    }

    /// That cache, rid of whatever is not true of the code at `tick`.
    pub fn valid_at(&mut self, index: usize, tick: Tick) -> &mut CodeCache {
        let slot = &mut self.slots[index];
        between(&self.changes, slot.valid_at, tick).for_each(|range| slot.cache.forget(range));
        slot.valid_at = tick;
        &mut slot.cache
    }

    /// The code that is not the same at these two ticks.
    pub fn changed_between(&self, one: Tick, other: Tick) -> impl Iterator<Item = AddrRange> {
        between(&self.changes, one, other)
    }

    /// The same, for entering it.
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
        if tick >= self.explored {
            self.changes.extend(changed.into_iter().map(|range| (tick, range)));
            self.explored = tick + 1;
        }
    }

    /// Forgets the steps from `tick` on, because another history will follow from there.
    pub fn rewind(&mut self, tick: Tick) {
        for index in 0..self.slots.len() {
            self.valid_at(index, tick);
        }
        self.changes.retain(|&(changed, _)| changed < tick);
        self.explored = tick;
    }
}

fn between(changes: &[(Tick, AddrRange)], one: Tick, other: Tick) -> impl Iterator<Item = AddrRange> {
    let first_at = |tick: Tick| changes.partition_point(|&(changed, _)| changed < tick);
    changes[first_at(one.min(other))..first_at(one.max(other))].iter().map(|&(_, range)| range)
}
