//! Holds one access against the stamps of its word, and keeps what that shows, once for each set of instructions.

use std::collections::VecDeque;
use std::hash::Hash;

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::clocks::Clocks;
use super::shadow::{Cell, range_of};
use super::sites::{AccessSite, Means, SiteId, Sites};
use super::stamp::Stamp;

/// A word remembers no more reads, so that memory does not grow with the threads. That can only hide a race.
const MOST_STAMPS: usize = 16;
/// The one that a failure depends on is most likely among so many of the latest.
const LATEST_KEPT: usize = 32;

/// What an access did to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AccessKind {
    /// It read it.
    Read,
    /// It wrote it, and may have read it too.
    Write,
    /// It freed the chunk.
    Free,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub tick: Tick,
    /// For an access inside `memcpy` or `free`, the call.
    pub pc: GuestAddr,
    pub kind: AccessKind,
}

/// Two accesses with nothing to order them.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub earlier: Access,
    pub later: Access,
    /// What both touched, within one word.
    pub range: AddrRange,
    /// The last step of the earlier one's thread that happens before the later one, or 0.
    pub seen_by_later: Tick,
    /// The same, the other way round.
    pub seen_by_earlier: Tick,
}

impl Conflict {
    /// Where it is not known what either thread had seen of the other.
    pub fn of([earlier, later]: [Access; 2], range: AddrRange) -> Conflict {
        Conflict { earlier, later, range, seen_by_later: Tick::ZERO, seen_by_earlier: Tick::ZERO }
    }
}

/// A thread read some bytes, another `changed` them, and the first wrote them without reading them again.
#[derive(Clone, Copy, Debug)]
pub struct Overwrite {
    pub read: Access,
    pub changed: Access,
    pub write: Access,
    pub range: AddrRange,
    /// Both threads had read the same value. Otherwise it may be a work list, whose slot is taken and filled by turns.
    pub is_sure: bool,
}

/// The times that the same instructions did the same thing.
#[derive(Clone, Debug)]
pub struct Instances<T> {
    pub first: T,
    latest: VecDeque<T>,
    pub count: u64,
}

impl<T> Instances<T> {
    /// The first and the latest few, in time order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        std::iter::once(&self.first).chain(&self.latest)
    }
}

fn note<K: Hash + Eq, T: Copy>(known: &mut FxHashMap<K, Instances<T>>, key: K, instance: T) {
    let fresh = || Instances { first: instance, latest: VecDeque::new(), count: 0 };
    let instances = known.entry(key).or_insert_with(fresh);
    if instances.latest.len() == LATEST_KEPT {
        instances.latest.pop_front();
    }
    instances.latest.extend((instances.count > 0).then_some(instance));
    instances.count += 1;
}

/// What the running thread last did that another may order itself after.
#[derive(Clone, Copy, Default)]
pub struct Releases {
    /// Any write to shared memory, or one of the others.
    pub any: Tick,
    /// A lock's call, a locked instruction or a syscall.
    pub explicit: Tick,
    /// When its turn began.
    pub turn: Tick,
}

#[derive(Default)]
pub struct Seen {
    pub conflicts: FxHashMap<[SiteId; 2], Instances<Conflict>>,
    pub overwrites: FxHashMap<[SiteId; 3], Instances<Overwrite>>,
    splits: FxHashMap<[SiteId; 2], [Access; 2]>,
    /// For each instruction that ran under a lock, the first write of another thread's that it met.
    pub locked: Vec<[Access; 2]>,
}

/// One access, on its way over the words that it touches.
pub struct Touch<'t, 'a> {
    pub clocks: &'t mut Clocks,
    pub sites: &'t mut Sites<'a>,
    pub seen: &'t mut Seen,
    pub releases: Releases,
    pub holds_lock: bool,
    pub reads: bool,
}

impl Seen {
    pub fn splits(&self, sites: &Sites<'_>) -> Vec<[Access; 2]> {
        let contested =
            self.splits.iter().filter(|(pair, _)| pair.iter().any(|&site| sites[site].is_contested));
        let mut splits = Vec::from_iter(contested.map(|(_, &split)| split));
        splits.sort_by_key(|split| split.map(|access| access.tick));
        splits
    }
}

fn is_programs(stamp: Stamp) -> bool {
    stamp.site() != SiteId::LIBRARY
}

/// A thread is about to write after its `read`. If nobody has written since, it overtakes all who read the same value.
fn overtake(cell: &mut Cell, read: Stamp) {
    let overlaps = |old: &Stamp| old.bytes() & read.bytes() != 0;
    let written = cell.iter().filter(|old| overlaps(old) && old.writes()).map(|old| old.tick).max();
    for old in cell.iter_mut().filter(|old| overlaps(old) && written < Some(old.tick.min(read.tick))) {
        old.overtake();
    }
}

impl Touch<'_, '_> {
    /// Most accesses repeat one that their thread has made since it last synchronised or was preempted. They can show
    /// nothing new.
    #[inline(always)]
    pub fn apply(&mut self, cell: &mut Cell, word: GuestAddr, new: Stamp) {
        let Releases { any, explicit, turn } = self.releases;
        for old in cell.iter_mut().filter(|old| old.tick > explicit.max(turn)) {
            if old.is_repeated_by(new) || (old.is_repeated_by(new.with(old.bytes())) && old.tick >= any) {
                *old = new.with(old.bytes());
                return;
            }
        }
        self.check(cell, word, new)
    }

    #[inline(never)]
    fn check(&mut self, cell: &mut Cell, word: GuestAddr, new: Stamp) {
        let AccessSite { is_locked, is_exchange, is_blind, .. } = self.sites[new.site()];
        let is_update = self.reads && !is_exchange;
        let (mut has_empty, mut joined, mut own_read) = (false, 0, None);
        for old in cell.iter_mut() {
            if old.bytes() & new.bytes() == 0 {
                // With no release between them, nobody can be after the one and not after the other.
                if old.is_extended_by(new) && old.tick >= self.releases.any {
                    (joined, has_empty) = (joined | old.bytes(), true);
                    old.give_up(joined);
                }
                continue;
            }
            if is_locked || self.sites[old.site()].is_locked {
                (self.sites[old.site()].meets_locked, self.sites[new.site()].meets_locked) = (true, true);
            }
            if old.lane() == new.lane() && !old.writes() {
                own_read = Some(*old);
            } else if old.lane() != new.lane() && (old.writes() || new.writes()) {
                self.meet(*old, new, word);
            }
        }
        if let Some(read) = own_read {
            self.note_split(read, new);
            if new.writes() && !is_update && self.sites[new.site()].means != Means::Free {
                self.note_overwrite(cell, word, read, new);
            }
        }
        if new.writes()
            && let Some(read) = if is_update { Some(new) } else { own_read }
        {
            overtake(cell, read);
        }
        for old in cell.iter_mut() {
            let is_own = old.lane() == new.lane();
            let is_replaced = if old.writes() { new.writes() && (is_own || !is_blind) } else { is_own };
            if is_replaced {
                old.give_up(new.bytes());
                has_empty |= old.bytes() == 0;
            }
        }
        let new = new.with(joined);
        let mut empty = cell.iter_mut().filter(|old| has_empty && old.bytes() == 0);
        match (empty.next(), empty.next().is_some()) {
            (None, _) => {
                let reads = cell.iter().enumerate().filter(|(_, old)| !old.writes());
                match (cell.len() >= MOST_STAMPS).then(|| reads.min_by_key(|(_, old)| old.tick)).flatten() {
                    Some((oldest, _)) => cell[oldest] = new,
                    None => cell.push(new),
                }
            }
            (Some(place), false) => *place = new,
            (Some(place), true) => {
                *place = new;
                cell.retain(|old| old.bytes() != 0);
            }
        }
    }

    /// They are of two threads, and one writes.
    #[inline]
    fn meet(&mut self, old: Stamp, new: Stamp, word: GuestAddr) {
        if old.writes()
            && self.holds_lock
            && !self.sites[new.site()].is_contested
            && is_programs(old)
            && is_programs(new)
        {
            self.seen.locked.push([self.access(old), self.access(new)]);
        }
        self.sites[old.site()].is_contested |= new.writes();
        self.sites[new.site()].is_contested |= old.writes();
        if old.tick > self.clocks.now(new.lane()).of(old.lane()) {
            self.conflict(old, new, word);
        }
    }

    #[cold]
    fn conflict(&mut self, old: Stamp, new: Stamp, word: GuestAddr) {
        if is_programs(old) && is_programs(new) {
            let conflict = Conflict {
                earlier: self.access(old),
                later: self.access(new),
                range: range_of(word, old.bytes() & new.bytes()),
                seen_by_later: self.clocks.now(new.lane()).of(old.lane()),
                seen_by_earlier: self.clocks.at(old.lane(), old.tick).of(new.lane()),
            };
            note(&mut self.seen.conflicts, [old.site(), new.site()], conflict);
        }
        if old.writes() && self.reads && !self.sites[new.site()].is_blind {
            self.clocks.order((old.lane(), old.tick), (new.lane(), new.tick));
        }
    }

    #[inline]
    fn note_split(&mut self, read: Stamp, new: Stamp) {
        if read.tick < self.releases.explicit
            && read.site() != new.site()
            && is_programs(read)
            && is_programs(new)
        {
            let split = [read, new].map(|stamp| self.access(stamp));
            self.seen.splits.entry([read.site(), new.site()]).or_insert(split);
        }
    }

    #[inline]
    fn note_overwrite(&mut self, cell: &Cell, word: GuestAddr, read: Stamp, new: Stamp) {
        let bytes = read.bytes() & new.bytes();
        let mut later = cell.iter().filter(|old| old.bytes() & bytes != 0 && old.tick > read.tick);
        if let Some(&changed) = later.find(|old| old.writes() && old.lane() != new.lane())
            && [read, changed, new].into_iter().all(is_programs)
        {
            let overwrite = Overwrite {
                read: self.access(read),
                changed: self.access(changed),
                write: self.access(new),
                range: range_of(word, bytes & changed.bytes()),
                is_sure: read.is_overtaken(),
            };
            note(&mut self.seen.overwrites, [read.site(), changed.site(), new.site()], overwrite);
        }
    }

    fn access(&self, stamp: Stamp) -> Access {
        let site = &self.sites[stamp.site()];
        let kind = match (site.means, stamp.writes()) {
            (Means::Free, _) => AccessKind::Free,
            (_, true) => AccessKind::Write,
            (_, false) => AccessKind::Read,
        };
        Access { tick: stamp.tick, pc: site.pc, kind }
    }
}
