//! What a guided recording keeps track of: where its stop points lie in each process, and when each is next due.

use std::time::Instant;

use raconteur_core::model::{AddrRange, GuestAddr, Pid};
use raconteur_core::trace::{AddressMap, Backing, StoredFile, StreamId};
use rustc_hash::FxHashMap;

use super::aim::{Aim, CodePlace, HeldThread, Meeting, StopPoint};
use super::chaos::Chaos;

/// A point is held at about this many times as often as its hits double, and at each of the first so many. With
/// few, the others get far ahead each time. With many, the one round of a loop that matters is likelier among them.
const DENSITIES: [u64; 4] = [1, 4, 16, 128];
/// A hit that no run comes to.
const NEVER: u64 = u64::MAX / 2;
/// More would not be read.
const MOST_TOLD: usize = 3;

pub struct Guide<'a> {
    pub aim: &'a Aim,
    /// Each place once. The rest of the guide names a *point* by its index here.
    pub points: Vec<&'a CodePlace>,
    /// As in the aim.
    pub pairs: Vec<[Side<'a>; 2]>,
    /// Only spaces that have had threads.
    pub spaces: FxHashMap<StreamId, PlacedPoints>,
    pub random: Chaos,
    density: u64,
    /// The latest holds at different places, oldest first.
    pub told: Vec<HeldThread>,
}

/// One stop of a pair.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub point: usize,
    pub end: usize,
    pub stop: &'a StopPoint,
}

/// The points in one address space.
pub struct PlacedPoints {
    pub points: Vec<PlacedPoint>,
    /// The mappings have changed since the points were looked for.
    pub is_stale: bool,
}

#[derive(Clone, Default)]
pub struct PlacedPoint {
    /// `None` while its file is not mapped.
    pub pc: Option<GuestAddr>,
    pub hits: u64,
    /// The hit at which a thread is next held.
    pub due: u64,
    /// What its countdown would start from, were no thread resuming at the point.
    pub countdown: u64,
    /// How many holds here have lasted as long as they might. Each makes the next one shorter.
    pub expiries: u32,
}

/// What the guide wants of one thread.
#[derive(Default)]
pub struct Guidance {
    pub hold: Option<Hold>,
    pub lead: Option<Lead>,
    /// It takes the next turn that it may.
    pub goes_first: bool,
    /// It has been seen at this point, and has not run since.
    pub stopped_at: Option<GuestAddr>,
}

impl Guidance {
    pub fn release(&mut self) {
        (self.hold, self.goes_first) = (None, true);
    }
}

/// While it lasts, a thread gets no turn.
pub struct Hold {
    pub point: usize,
    /// The time and the recording's work when it began.
    pub since: (Instant, u64),
    /// Until another thread meets it.
    pub rendezvous: Option<Rendezvous>,
}

/// A thread goes first as far as `end`. There it is held, and `follower` released.
pub struct Lead {
    pub end: usize,
    pub follower: Pid,
    pub told: HeldThread,
}

pub struct Rendezvous {
    /// What the held instruction will access. Empty if that is not known.
    pub memory: Vec<AddrRange>,
    /// How often a thread has come to the other point for other memory.
    pub misses: u32,
}

impl<'a> Guide<'a> {
    pub fn new(aim: &'a Aim, seed: u64) -> Guide<'a> {
        let mut points: Vec<&CodePlace> = Vec::new();
        let mut index_of = |place: &'a CodePlace| {
            points.iter().position(|&known| known == place).unwrap_or_else(|| {
                points.push(place);
                points.len() - 1
            })
        };
        let mut side =
            |stop: &'a StopPoint| Side { point: index_of(&stop.place), end: index_of(&stop.end), stop };
        let pairs =
            aim.pairs.iter().take(Aim::MOST_PAIRS).map(|pair| pair.stops.each_ref().map(&mut side)).collect();
        let mut random = Chaos::new(!seed);
        let density = random.pick(&DENSITIES).copied().unwrap_or(1);
        Guide { aim, points, pairs, spaces: FxHashMap::default(), random, density, told: Vec::new() }
    }

    /// Finds the points among a space's mappings. `files` are the trace's, by id.
    pub fn place(&mut self, stream: StreamId, map: &AddressMap, files: &[StoredFile]) -> &[PlacedPoint] {
        let known = self.spaces.remove(&stream).map(|known| known.points);
        let mut placed = known.unwrap_or_else(|| {
            let dues =
                (0..self.points.len()).map(|point| self.stop_at(point).map_or(NEVER, |stop| stop.first_hit));
            dues.map(|due| PlacedPoint { due, ..PlacedPoint::default() }).collect()
        });
        for (placed, point) in placed.iter_mut().zip(&self.points) {
            placed.pc = map.iter().filter(|mapping| mapping.protection.executable()).find_map(|mapping| {
                let Backing::File { file, offset } = mapping.backing else { return None };
                let within =
                    point.offset.checked_sub(offset).filter(|&within| within < mapping.range.len())?;
                (files.get(file.0 as usize)?.local.file_name()? == point.file)
                    .then(|| mapping.range.start + within)
            });
        }
        &self.spaces.entry(stream).or_insert(PlacedPoints { points: placed, is_stale: false }).points
    }

    /// `None` if the point is only the end of a stop.
    pub fn stop_at(&self, point: usize) -> Option<&'a StopPoint> {
        self.pairs.iter().flatten().find(|side| side.point == point).map(|side| side.stop)
    }

    pub fn placed(&mut self, stream: StreamId) -> &mut [PlacedPoint] {
        self.spaces.get_mut(&stream).map_or(&mut [], |placed| &mut placed.points)
    }

    /// Whether a point's latest hit is one to hold at. If so, the next is drawn.
    pub fn take_due(&mut self, stream: StreamId, point: usize) -> bool {
        let Some(placed) = self.spaces.get_mut(&stream).map(|placed| &mut placed.points[point]) else {
            return false;
        };
        let is_due = placed.hits >= placed.due;
        if is_due {
            placed.due = placed.hits + 1 + self.random.below(1 + 2 * placed.hits / self.density);
        }
        is_due
    }

    /// The pair at which threads at these two points may meet.
    pub fn pair_of(&self, one: usize, other: usize) -> Option<usize> {
        self.pairs.iter().zip(&self.aim.pairs).position(|(sides, pair)| {
            [[one, other], [other, one]].contains(&sides.map(|side| side.point))
                && pair.meeting != Meeting::Never
        })
    }

    /// A meeting says more than a hold that nobody came to, so it is not pushed out by one.
    pub fn tell(&mut self, held: HeldThread) {
        let met = |told: &HeldThread| told.overtaken_by.as_ref().map(|(_, site)| site.clone());
        self.told.retain(|told| (&told.site, met(told)) != (&held.site, met(&held)));
        self.told.push(held);
        if self.told.len() > MOST_TOLD {
            self.told.remove(self.told.iter().position(|told| told.overtaken_by.is_none()).unwrap_or(0));
        }
    }
}
