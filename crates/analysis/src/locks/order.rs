//! Finds locks that threads take in opposite orders, in a run that need not have deadlocked.
//!
//! A *nesting* is a thread taking a second lock while it holds a first. Each is an edge of a graph of the live
//! locks. A cycle of edges is a deadlock in waiting if its threads can all be between their two locks at once:
//!
//! ```text
//! thread 2: lock(a); lock(b); ...        thread 3: lock(b); lock(a); ...
//! ```
//!
//! They cannot, and there is no alarm, if:
//!
//! - one thread makes two of the nestings;
//! - two of them hold the same lock, a *gate*, and not both for reading;
//! - a second lock is only tried, as `std::lock` does, or has a time limit;
//! - a reader would wait for a reader;
//! - one nesting could begin only after another, as after a join. [`influence`](super::influence) tells that.
//!
//! An edge keeps only its latest nestings, and goes with either of its locks, so memory follows the live locks.

use std::collections::BTreeMap;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Moment, Tick};
use raconteur_core::timeline::Context;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::earlier::EarlierHolds;
use super::event::{LockAction, LockEvent};
use super::holdings::{Hold, Holdings};
use super::influence::influences;
use super::lives::{Life, Lives};
use super::nesting::{Code, Inversion, Nesting};
use super::tracker::{LockObserver, track_locks};
use crate::Run;
use crate::heap::HeapLog;

/// A thread that holds more is taking a whole table's locks, and each would add an edge to all the others.
const MOST_HELD: usize = 16;
/// Of an edge's nestings, by different threads or under different gates, and of the threads that took a lock.
const MOST_KEPT: usize = 8;
/// The edges that searches for cycles of three or more locks may follow: at once, and for each nesting.
/// A thousand accounts that are locked in order make half a million edges, and no cycle.
const SEARCH_RESERVE: usize = 1 << 16;
const SEARCH_INCOME: usize = 8;
const LONGEST_CYCLE: usize = 64;
/// Cycles are told apart by the code that makes them. Of each, the first occurrence is tried, and the briefest
/// few, in which the threads had least time to learn of each other.
const MOST_CYCLES: usize = 32;
const MOST_OCCURRENCES: usize = 4;
const LEAST_SWEPT: usize = 1024;

/// It replays a run that has several threads once, and stretches of it again if it finds a cycle.
pub fn inversions(run: &mut Run<'_>, heap: &HeapLog) -> Result<Vec<Inversion>> {
    if run.history.threads.len() < 2 {
        return Ok(Vec::new());
    }
    let mut graph = OrderGraph {
        holdings: Holdings::default(),
        earlier: EarlierHolds::new(run)?,
        lives: Lives::new(heap, run.history),
        locks: FxHashMap::default(),
        sweep_at: LEAST_SWEPT,
        turn_began: Tick::ZERO,
        search_steps: SEARCH_RESERVE,
        cycles: BTreeMap::new(),
    };
    track_locks(run, Tick::ZERO..run.end(), &mut graph)?;
    let questions: Vec<_> =
        graph.cycles.values().flatten().flat_map(|cycle| cycle.questions.clone()).collect();
    let ordered = influences(run, questions)?;
    // A lock from before the trace is in no nesting's list, and may be a gate.
    let may_have_gate =
        |nesting: &Nesting| graph.earlier.of(nesting.thread(), nesting.second.tick).next().is_some();
    let is_possible = |cycle: &Inversion| {
        !cycle.questions.iter().any(|it| ordered.contains(it)) && !cycle.nestings.iter().any(may_have_gate)
    };
    let mut found: Vec<_> =
        graph.cycles.into_values().filter_map(|all| all.into_iter().find(is_possible)).collect();
    found.sort_by_key(|cycle| cycle.nestings.last().map(|nesting| nesting.second.tick));
    Ok(found)
}

struct OrderGraph<'a> {
    holdings: Holdings,
    earlier: EarlierHolds<'a>,
    lives: Lives<'a>,
    /// Only those that have been in a nesting.
    locks: FxHashMap<GuestAddr, Node>,
    /// With so many locks, the dead ones are dropped.
    sweep_at: usize,
    turn_began: Tick,
    search_steps: usize,
    cycles: BTreeMap<Vec<Code>, Vec<Inversion>>,
}

struct Node {
    life: Life,
    /// By the second lock, oldest first.
    edges: FxHashMap<GuestAddr, Vec<Nesting>>,
    /// The locks that have an edge to this one.
    taken_under: FxHashSet<GuestAddr>,
    /// The last threads to take it, oldest first.
    takers: SmallVec<[Moment; 2]>,
}

impl LockObserver for OrderGraph<'_> {
    const SEES_LOADER: bool = false;

    fn on_event(&mut self, event: &LockEvent, pc: Option<GuestAddr>, context: &mut Context<'_>) {
        self.earlier.note(event, &self.holdings);
        let mut released = None;
        self.holdings.apply(event, |hold| released = Some(hold));
        match (event.action, released, self.holdings.of(event.thread)) {
            (LockAction::Acquired { blocks: true, .. }, _, [held @ .., second])
                if second.tick == event.tick && (1..=MOST_HELD).contains(&held.len()) =>
            {
                let (held, second) = (held.into(), *second);
                self.nest(held, second, (context.stack(), pc), context);
            }
            (LockAction::Released, Some(hold), _) => self.leave(hold, event.tick),
            (LockAction::Renewed, ..) => self.forget(event.lock),
            _ => {}
        }
        if let LockAction::Acquired { .. } = event.action
            && let Some(Node { takers, .. }) = self.locks.get_mut(&event.lock)
        {
            let known = takers.iter().position(|taker| taker.thread == event.thread);
            if let Some(replaced) = known.or((takers.len() == MOST_KEPT).then_some(0)) {
                takers.remove(replaced);
            }
            takers.push(Moment { tick: event.tick, thread: event.thread });
        }
    }

    fn on_switch(&mut self, context: &Context<'_>) {
        self.turn_began = context.tick;
        self.lives.end_turn(context);
    }
}

impl OrderGraph<'_> {
    fn nest(&mut self, mut held: SmallVec<[Hold; 2]>, second: Hold, code: Code, context: &Context<'_>) {
        self.sweep(context);
        self.life_of(second.lock, context);
        // A lock may have been destroyed while it was held.
        held.retain(|hold| self.life_of(hold.lock, context).start() <= hold.tick);
        for &first in &held {
            let nesting = Nesting { first, second, held: held.clone(), left: None, code };
            let Some(node) = self.locks.get_mut(&first.lock) else { continue };
            let edge = node.edges.entry(second.lock).or_default();
            let like = edge.iter().position(|known| known.is_like(&nesting));
            let is_repeat = like.is_some_and(|like| edge[like].second.tick > self.turn_began);
            if let Some(replaced) = like.or((edge.len() == MOST_KEPT).then_some(0)) {
                edge.remove(replaced);
            }
            edge.reserve_exact(1);
            edge.push(nesting.clone());
            // Within one turn, no other thread has added to the graph.
            if !is_repeat {
                self.locks.entry(second.lock).and_modify(|node| _ = node.taken_under.insert(first.lock));
                self.search_steps = SEARCH_RESERVE.min(self.search_steps + SEARCH_INCOME);
                self.note_cycles(&nesting, context);
            }
        }
    }

    fn leave(&mut self, released: Hold, tick: Tick) {
        for other in self.holdings.of(released.thread).iter().take(MOST_HELD) {
            let (first, second) =
                if other.tick < released.tick { (other, &released) } else { (&released, other) };
            let edge = self.locks.get_mut(&first.lock).and_then(|node| node.edges.get_mut(&second.lock));
            if let Some(nesting) = edge.into_iter().flatten().find(|it| it.second.tick == second.tick) {
                nesting.left = Some(tick);
            }
        }
    }

    fn note_cycles(&mut self, newest: &Nesting, context: &Context<'_>) {
        let is_live = |node: &Node| !self.lives.is_over(node.life, context);
        let (path, steps) = (vec![newest], self.search_steps);
        let mut search =
            CycleSearch { locks: &self.locks, is_live: &is_live, path, steps, found: Vec::new() };
        search.extend_path();
        self.search_steps = search.steps;
        let last_taken = |thread, lock| {
            self.locks.get(&lock)?.takers.iter().find(|taker| taker.thread == thread).map(|taker| taker.tick)
        };
        for cycle in search.found {
            let mut code: Vec<_> = cycle.iter().map(|nesting| nesting.code).collect();
            code.sort();
            code.dedup();
            if self.cycles.len() < MOST_CYCLES || self.cycles.contains_key(&code) {
                let occurrences = self.cycles.entry(code).or_default();
                occurrences.push(Inversion::new(cycle, last_taken));
                occurrences[1..].sort_by_key(Inversion::duration);
                occurrences.truncate(MOST_OCCURRENCES);
            }
        }
    }

    /// Of the lock that is at this address now, which is given a node.
    fn life_of(&mut self, lock: GuestAddr, context: &Context<'_>) -> Life {
        if let Some(node) = self.locks.get(&lock).filter(|node| !self.lives.is_over(node.life, context)) {
            return node.life;
        }
        self.forget(lock);
        let life = self.lives.of(lock, context);
        let (edges, taken_under, takers) = Default::default();
        self.locks.insert(lock, Node { life, edges, taken_under, takers });
        life
    }

    fn forget(&mut self, lock: GuestAddr) {
        let Some(node) = self.locks.remove(&lock) else { return };
        for &other in node.edges.keys().chain(&node.taken_under) {
            if let Some(other) = self.locks.get_mut(&other) {
                other.edges.remove(&lock);
                other.taken_under.remove(&lock);
            }
        }
    }

    fn sweep(&mut self, context: &Context<'_>) {
        if self.locks.len() >= self.sweep_at {
            let dead = self.locks.iter().filter(|(_, node)| self.lives.is_over(node.life, context));
            dead.map(|(&lock, _)| lock).collect::<Vec<_>>().into_iter().for_each(|lock| self.forget(lock));
            self.sweep_at = LEAST_SWEPT.max(2 * self.locks.len());
        }
    }
}

/// Goes depth first from a nesting's second lock, back to its first.
struct CycleSearch<'a> {
    locks: &'a FxHashMap<GuestAddr, Node>,
    is_live: &'a dyn Fn(&Node) -> bool,
    path: Vec<&'a Nesting>,
    steps: usize,
    found: Vec<Vec<Nesting>>,
}

impl<'a> CycleSearch<'a> {
    /// It stops at the first lock from which an edge closes the cycle.
    fn extend_path(&mut self) {
        let (Some(&start), Some(&last)) = (self.path.first(), self.path.last()) else { return };
        let Some(node) = self.locks.get(&last.second.lock).filter(|node| (self.is_live)(node)) else {
            return;
        };
        for closing in node.edges.get(&start.first.lock).into_iter().flatten().rev() {
            if self.can_follow(last, closing) && closing.would_wait_for(start) {
                self.found.push(self.path.iter().copied().chain([closing]).cloned().collect());
            }
        }
        let onward = node.edges.iter().filter(|(second, _)| **second != start.first.lock);
        for next in onward.flat_map(|(_, edge)| edge.iter().rev()) {
            if !self.found.is_empty() || self.steps == 0 || self.path.len() + 2 > LONGEST_CYCLE {
                return;
            }
            self.steps -= 1;
            if self.can_follow(last, next) && self.path.iter().all(|it| it.second.lock != next.second.lock) {
                self.path.push(next);
                self.extend_path();
                self.path.pop();
            }
        }
    }

    fn can_follow(&self, last: &Nesting, next: &'a Nesting) -> bool {
        last.would_wait_for(next) && self.path.iter().all(|known| known.can_meet(next))
    }
}
