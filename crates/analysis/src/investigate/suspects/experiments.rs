//! Tries the likeliest [repairs](super::repairs) on the recording, and keeps those that make the failure go away.
//!
//! This is predicate switching (Zhang, Gupta and Gupta, 2006), but for every run of a test at once, as an edit would
//! change it. Many changes *avoid* a failure, by leaving out the work in which it arose. The right one does all that
//! the recorded run did, and goes furthest. So each is judged by the branches of the user's that it *gained*, which
//! the recording never reached, and by those that it *lost*:
//!
//! ```text
//! if (!list->count) grow(list)    reversed: exits with 0, gained 900, lost 2       a cure
//! if (options.sort) sort(list)    reversed: exits with 0, gained 860, lost 120     it only avoids the failure
//! ```

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Experiment, ExperimentEnding, Outcome};
use rustc_hash::{FxHashMap, FxHashSet};

use super::candidates::Candidate;
use super::clues::Clues;
use super::failure::Failure;
use super::places::Place;
use super::repairs::{Repair, Repairs};
use crate::Run;
use crate::slice::dynamic::NodeKind;

/// On the tuning set, 32 find most of the cures that 250 do, and the later ones are more often false.
const MOST_TRIED: usize = 64;
/// After one that exits well and loses no more than an error's way out, this many more are tried for a better.
const FEW_LOST: usize = 20;
const RIVALS: usize = 16;
/// What all may cost together, in ticks: a few tenths of a second, and this many replays up to a few seconds more.
const BASE_BUDGET: u64 = 600 << 20;
const REPLAYS: u64 = 8;
const MOST_BUDGET: u64 = 8 << 30;
/// One gets at most this part of that, so that a long run is tried only where its tests first ran late.
const SHARES: u64 = 4;
/// Starting later than this before the failure would save less than a checkpoint costs.
const SHORTEST: u64 = 1 << 20;

/// A repair with which the run did not fail.
pub struct Survivor {
    pub repair: Repair,
    /// Otherwise it ended only because the recording had no answer for it, or the budget was used up.
    pub has_exited: bool,
    pub gained: usize,
    pub lost: usize,
}

#[derive(Default)]
pub struct Tried {
    pub count: usize,
    pub survivors: Vec<Survivor>,
    /// Why no more could be tried.
    pub error: Option<String>,
}

/// The ranking stands without them, so it fails only if the report is cancelled.
pub fn try_repairs(
    run: &mut Run<'_>,
    clues: &mut Clues<'_, '_>,
    ranked: &[Candidate],
    failure: Failure,
) -> Result<Tried> {
    let mut tried = Tried::default();
    tried.error = try_each(run, clues, (ranked, failure), &mut tried).err().map(|error| error.to_string());
    run.progress.check()?;
    Ok(tried)
}

fn try_each(
    run: &mut Run<'_>,
    clues: &mut Clues<'_, '_>,
    (ranked, failure): (&[Candidate], Failure),
    tried: &mut Tried,
) -> Result<()> {
    let (first, end) = (run.history.start, run.end());
    // A hang has begun once the run reaches no more new code.
    let last_new = clues.trail.branches.firsts(end).last().map_or(end, |&(tick, _)| tick);
    let horizon = failure.tick.unwrap_or(last_new);
    let failed = horizon.min(clues.slice.seeds[0].tick);
    let Some((mut experiments, progress)) = run.experimenting()? else { return Ok(()) };
    let (mut repairs, coverage) = (Repairs::new(clues, end), Coverage::new(clues, end));
    let (start, check) =
        (coverage.start.max(experiments.earliest()), failed_check(clues).filter(|_| failure.is_raised));
    let mut left = (BASE_BUDGET + REPLAYS * horizon.since(first)).min(MOST_BUDGET);
    let (share, mut most, mut recurs_from) = (left / SHARES, MOST_TRIED, BTreeMap::new());
    let mut attempt = |from, changes: &[_]| -> Result<Option<Outcome>> {
        let changes = [changes, &failure.traps].concat();
        let experiment = Experiment { from, changes, held_until: None, horizon, budget: share.min(left) };
        let outcome = (left > 0).then(|| experiments.run(&experiment, &progress)).transpose()?;
        left = left.saturating_sub(outcome.as_ref().map_or(0, |outcome| outcome.cost));
        Ok(outcome)
    };
    for repair in likeliest_lines(ranked).flat_map(|line| repairs.of_line(clues, line.function, line.line)) {
        // Rounding lets many share a checkpoint.
        let distance = horizon.since(repair.place.tick).max(SHORTEST).next_power_of_two();
        let from = horizon.back(distance).max(start);
        if horizon.since(from) > share / 2 || check.is_some_and(|check| repair.touches(check)) {
            continue;
        }
        // The control: a failure that hangs on a signal or on the threads' turns may not come again.
        let recurs = match recurs_from.entry(from) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(attempt(from, &[])?.is_some_and(|it| failure.recurs(&it.ending)))
            }
        };
        if !recurs {
            continue;
        }
        let Some(outcome) = attempt(from, &repair.changes)? else { break };
        tried.count += 1;
        let has_exited = outcome.ending == ExperimentEnding::Exited(0);
        let is_cut_short =
            matches!(outcome.ending, ExperimentEnding::LeftTheRecording(_) | ExperimentEnding::OutOfBudget);
        if has_exited || (is_cut_short && outcome.tick > failed) {
            let (gained, lost) = coverage.compare(&outcome, from);
            if has_exited && lost <= FEW_LOST {
                most = most.min(tried.count + RIVALS);
            }
            tried.survivors.push(Survivor { repair, has_exited, gained, lost });
        }
        if tried.count == most {
            break;
        }
    }
    Ok(())
}

fn likeliest_lines(ranked: &[Candidate]) -> impl Iterator<Item = Place> {
    let lines =
        ranked.iter().flat_map(|it| it.lines.iter().map(move |line| (it.score_of(line), line[0].place)));
    let mut lines = Vec::from_iter(lines);
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    lines.into_iter().map(|(_, place)| place)
}

/// The last test of the user's that the failure depended on. If the program raised it, reversing that always gets
/// past it, and tells nothing.
fn failed_check(clues: &mut Clues<'_, '_>) -> Option<Place> {
    let slice = clues.slice;
    let mut branches = slice.nodes.iter().filter(|node| node.kind == NodeKind::Branch);
    branches.find_map(|node| clues.owner(&node.step).map(|it| it.0).filter(|it| it.tick == node.step.tick))
}

/// The branches of the user's that the recorded run reached.
struct Coverage<'a> {
    symbols: &'a Symbols,
    first_runs: FxHashMap<GuestAddr, Tick>,
    /// The tick of the first.
    start: Tick,
}

impl<'a> Coverage<'a> {
    fn new(clues: &mut Clues<'_, 'a>, end: Tick) -> Coverage<'a> {
        let firsts = clues.trail.branches.firsts(end).iter().rev();
        let own = firsts.filter(|&&(tick, pc)| clues.places.at(pc, tick).next().is_some());
        let first_runs = FxHashMap::from_iter(own.map(|&(tick, pc)| (pc, tick)));
        let start = first_runs.values().min().copied().unwrap_or(end);
        Coverage { symbols: clues.symbols, first_runs, start }
    }

    /// How many an experiment that began at `from` gained, and how many it lost.
    fn compare(&self, outcome: &Outcome, from: Tick) -> (usize, usize) {
        let reached = FxHashSet::from_iter(outcome.branches.iter().copied());
        let new = reached.iter().filter(|pc| !self.first_runs.contains_key(pc));
        let lost = self.first_runs.iter().filter(|&(pc, &first)| first >= from && !reached.contains(pc));
        (new.filter(|&&pc| self.symbols.is_user(pc, from)).count(), lost.count())
    }
}
