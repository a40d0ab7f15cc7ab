//! Races as people read them: one for each pair of lines, with stacks, locks and a name for the memory.

use std::fmt;

use raconteur_core::model::{GuestAddr, Moment, Site, StackFrame, ThreadId, Tick};
use raconteur_core::{Result, prose};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Access, AccessKind, Conflict, Instances};
use crate::Run;
use crate::finding::Scene;
use crate::heap::HeapLog;
use crate::locks::{HeldLock, LockMode, held_at};
use crate::naming::name_of;

/// Each costs two seeks. One unguarded `std::map` makes some dozens.
const MOST_PLACED: usize = 256;

/// Two accesses to the same memory, by two threads, with nothing to order them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Race {
    /// The tick of the later access.
    pub tick: Tick,
    /// Its thread.
    pub thread: ThreadId,
    /// Its line.
    pub site: Site,
    /// The variable, or the place in a chunk.
    pub variable: String,
    /// The first byte that both touched.
    pub address: GuestAddr,
    /// How often these two lines were seen to race.
    pub count: u64,
    /// The access that came first in this run.
    pub earlier: RaceAccess,
    /// The other.
    pub later: RaceAccess,
}

/// One side of a [`Race`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RaceAccess {
    /// When it was made.
    pub tick: Tick,
    /// The thread that made it.
    pub thread: ThreadId,
    /// The innermost line of the user's.
    pub site: Site,
    /// What it did.
    pub access: AccessKind,
    /// The locks that its thread held.
    pub locks: Vec<HeldLock>,
    /// The call stack, innermost first.
    pub stack: Vec<StackFrame>,
}

/// An access with what can be said of it.
#[derive(Clone, Debug)]
pub struct PlacedAccess {
    pub kind: AccessKind,
    pub scene: Scene,
    pub locks: Vec<HeldLock>,
}

#[derive(Clone, Debug)]
pub struct PlacedRace {
    pub conflict: Conflict,
    pub count: u64,
    pub scenes: [Scene; 2],
}

fn scene_at(run: &mut Run<'_>, tick: Tick) -> Result<Scene> {
    Ok(Scene::new(&run.shadow_stack(tick)?, run.history.thread_at(tick), run.symbols))
}

/// The first race of each pair of lines, those with a free first, and whether any were left out.
pub fn by_lines(run: &mut Run<'_>, races: &[Instances<Conflict>]) -> Result<(Vec<PlacedRace>, bool)> {
    let (mut placed, mut known): (Vec<PlacedRace>, _) = (Vec::new(), FxHashSet::default());
    let lines =
        |scenes: &[Scene; 2]| unordered(scenes.each_ref().map(|scene| scene.site().as_str().to_owned()));
    for &Instances { first: conflict, count, .. } in races.iter().take(MOST_PLACED) {
        let scenes = [scene_at(run, conflict.earlier.tick)?, scene_at(run, conflict.later.tick)?];
        if known.insert(lines(&scenes)) {
            placed.push(PlacedRace { conflict, count, scenes });
        } else if let Some(same) = placed.iter_mut().find(|other| lines(&other.scenes) == lines(&scenes)) {
            same.count += count;
        }
    }
    placed.sort_by_key(|race| {
        ![race.conflict.earlier.kind, race.conflict.later.kind].contains(&AccessKind::Free)
    });
    Ok((placed, races.len() > MOST_PLACED))
}

fn unordered<T: Ord>(mut pair: [T; 2]) -> [T; 2] {
    pair.sort();
    pair
}

/// It replays the run once for all of them.
pub fn with_locks(
    run: &mut Run<'_>,
    heap: &HeapLog,
    accesses: Vec<(Access, Scene)>,
) -> Result<Vec<PlacedAccess>> {
    let moments = Vec::from_iter(accesses.iter().map(|(_, it)| Moment { tick: it.tick, thread: it.thread }));
    let held = if moments.is_empty() { Vec::new() } else { held_at(run, heap, &moments)? };
    let place = |((access, scene), locks): ((Access, _), _)| PlacedAccess { kind: access.kind, scene, locks };
    Ok(accesses.into_iter().zip(held).map(place).collect())
}

/// Both accesses of each race.
pub fn sides(run: &mut Run<'_>, heap: &HeapLog, races: &[PlacedRace]) -> Result<Vec<[PlacedAccess; 2]>> {
    let both =
        |race: &PlacedRace| [race.conflict.earlier, race.conflict.later].into_iter().zip(race.scenes.clone());
    Ok(with_locks(run, heap, races.iter().flat_map(both).collect())?.as_chunks().0.to_vec())
}

pub fn describe(run: &mut Run<'_>, heap: &HeapLog, races: &[PlacedRace]) -> Result<Vec<Race>> {
    let mut described = Vec::new();
    for (&PlacedRace { conflict, count, .. }, sides) in races.iter().zip(sides(run, heap, races)?) {
        let [earlier, later] = sides.map(|PlacedAccess { kind: access, scene, locks }| {
            let (tick, thread, site) = (scene.tick, scene.thread, scene.site().clone());
            RaceAccess { tick, thread, site, access, locks, stack: scene.stack }
        });
        let variable = name_of(run, heap, conflict.range, conflict.earlier.tick)?.plain();
        let (tick, thread, site, address) =
            (later.tick, later.thread, later.site.clone(), conflict.range.start);
        described.push(Race { tick, thread, site, variable, address, count, earlier, later });
    }
    Ok(described)
}

/// `holding bank.mu`, or `holding no lock`.
pub fn holding(locks: &[HeldLock]) -> String {
    match locks {
        [] => "holding no lock".into(),
        _ => format!("holding {}", prose::list(&Vec::from_iter(locks.iter().map(lock_in_words)))),
    }
}

fn lock_in_words(held: &HeldLock) -> String {
    let mode = if held.mode == LockMode::Shared { " only for reading" } else { "" };
    format!("{}{mode}", held.phrase)
}

impl AccessKind {
    pub fn past_tense(self) -> &'static str {
        match self {
            AccessKind::Read => "read",
            AccessKind::Write => "wrote",
            AccessKind::Free => "freed",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            AccessKind::Read => "read",
            AccessKind::Write => "write",
            AccessKind::Free => "free",
        }
    }
}

impl fmt::Display for RaceAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RaceAccess { tick, thread, site, access, locks, .. } = self;
        write!(f, "tick {tick}, thread {thread}, {site}: {}, {}", access.noun(), holding(locks))
    }
}
