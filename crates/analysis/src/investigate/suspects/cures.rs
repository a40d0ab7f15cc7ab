//! Weighs the repairs that [experiments](super::experiments) found, and tells of them.
//!
//! A *cure* is a repair with which the run does not fail. It is weak evidence if little was left to run after
//! it, as in a program of twenty lines, if it loses much, or if others do as well.

use raconteur_core::model::{Basis, Suspect};
use serde_json::{Value, json};

use super::candidates::Candidate;
use super::chain;
use super::clues::Clues;
use super::experiments::{Survivor, Tried};
use super::repairs::{Extent, RepairKind};
use super::wording::has_telling_deed;

/// What a sure cure adds to the logarithm of its function's odds. In cross-validation over the tuning set, any from
/// 4 to 8 does as well. People reverse a test more seldom than the benchmark does, so it is a low one.
const WEIGHT: f32 = 5.0;
/// A cure is half as strong if it gained only this many branches. A reversal easily skips the rest of a small
/// program, while a moved bound leaves nearly every run of the test as it was.
const LITTLE_GAINED_BY_REVERSAL: f32 = 40.0;
const LITTLE_GAINED_BY_BOUND: f32 = 4.0;
/// It must gain this many more for each that it lost.
const LOSS: f32 = 3.0;
/// It falls by e for each so many branches by which it is behind the best, and so much of the best's.
const BEHIND: (f32, f32) = (10.0, 0.05);
/// For a run whose end was not seen.
const UNFINISHED: f32 = 0.5;
/// A value that was cut short or a pointer that was kept makes right tests go wrong, so this is left of their cures.
const EXPLAINED: f32 = 0.25;
/// A weaker cure is not given as a suspect's reason.
const LEAST_TOLD: f32 = 0.3;
const LEAST_TOLD_BOUND: f32 = 0.1;

#[derive(Default)]
pub struct Cures {
    tried: usize,
    error: Option<String>,
    /// The best of each function, strongest first, with its strength from 0 to 1.
    best: Vec<(Survivor, f32)>,
}

impl Cures {
    pub fn weigh(Tried { count, mut survivors, error }: Tried, ranked: &[Candidate]) -> Cures {
        let net = |it: &Survivor| it.gained as f32 - it.lost as f32;
        let furthest = survivors.iter().map(net).fold(0.0, f32::max);
        let strength = |it: &Survivor| {
            let (gained, behind) =
                (it.gained as f32, (furthest - net(it)) / (BEHIND.0 + BEHIND.1 * furthest));
            let is_bound = it.repair.kind == RepairKind::Bound;
            let little = if is_bound { LITTLE_GAINED_BY_BOUND } else { LITTLE_GAINED_BY_REVERSAL };
            let is_finished = if it.has_exited { 1.0 } else { UNFINISHED };
            is_finished * (-behind).exp() * gained / (gained + little + LOSS * it.lost as f32)
        };
        // Of two that do as well, a moved bound is the smaller change.
        survivors.sort_by_key(|it| it.repair.kind != RepairKind::Bound);
        survivors.sort_by(|a, b| strength(b).total_cmp(&strength(a)));
        let mut best: Vec<(Survivor, f32)> = Vec::new();
        for survivor in survivors {
            if best.iter().all(|(known, _)| known.repair.place.function != survivor.repair.place.function) {
                let strength = strength(&survivor);
                best.push((survivor, strength));
            }
        }
        let total = best.iter().map(|(_, strength)| strength).sum::<f32>().max(1.0);
        let share = if ranked.first().is_some_and(has_telling_deed) { EXPLAINED } else { 1.0 };
        best.iter_mut().for_each(|(_, strength)| *strength *= share / total);
        Cures { tried: count, error, best }
    }

    /// Raises their functions' scores, and puts `ranked` in order again.
    pub fn favour(&self, ranked: &mut [Candidate]) {
        for candidate in ranked.iter_mut() {
            candidate.score += WEIGHT * self.of(candidate).map_or(0.0, |(_, strength)| *strength);
        }
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    }

    /// Whether the function has a cure that is reason enough to suspect it.
    pub fn is_telling(&self, candidate: &Candidate) -> bool {
        let least =
            |it: &Survivor| if it.repair.kind == RepairKind::Bound { LEAST_TOLD_BOUND } else { LEAST_TOLD };
        self.of(candidate).is_some_and(|(it, strength)| *strength >= least(it))
            && !has_telling_deed(candidate)
    }

    /// The function as a suspect, if so.
    pub fn suspect(&self, clues: &mut Clues<'_, '_>, candidate: &Candidate) -> Option<Suspect> {
        let (Survivor { repair, has_exited, .. }, _) =
            self.of(candidate).filter(|_| self.is_telling(candidate))?;
        let slice = clues.slice;
        let on_slice = slice.iter().filter(|(_, node)| {
            let pc = clues.trail.decoded(&node.step).pc();
            repair.changes.iter().any(|&(changed, _)| changed == pc)
                && (repair.kind == RepairKind::Reversal || node.step.were_equal())
        });
        let node = on_slice.max_by(|a, b| a.1.path.weight.total_cmp(&b.1.path.weight));
        let mut place = repair.place;
        place.tick = node.map_or(place.tick, |(_, node)| node.step.tick);
        let change = match repair.kind {
            RepairKind::Reversal => "is reversed",
            RepairKind::Bound => "has its bound moved by one",
        };
        let outcome = match has_exited {
            true => "goes on to exit with status 0",
            false => "goes further and does not fail, as far as it could be followed",
        };
        let test = match repair.extent {
            Extent::Whole => "this test in",
            Extent::OneOfSeveral => "one of the comparisons on this line of",
            Extent::Each if repair.kind == RepairKind::Bound => "each comparison of order on this line of",
            Extent::Each => "each comparison on this line of",
        };
        let why = format!("If {test} {} {change}, the same run {outcome}.", clues.places.name(place));
        let mut suspect = Suspect::new(&clues.places.frame(place), place.tick, Basis::Suspected, why);
        suspect.chain = chain::onward(clues, place, node.map(|(id, _)| id));
        Some(suspect)
    }

    /// For the report's `evidence`, if any was tried.
    pub fn evidence(&self, clues: &Clues<'_, '_>) -> Option<Value> {
        let cure = |(it, _): &(Survivor, f32)| {
            let frame = clues.places.frame(it.repair.place);
            let change = if it.repair.kind == RepairKind::Bound { "bound" } else { "reversed" };
            json!({"site": frame.site, "function": frame.function, "change": change, "gained": it.gained, "lost": it.lost})
        };
        let passed = Vec::from_iter(self.best.iter().filter(|(it, _)| it.has_exited).map(cure));
        let mut evidence = json!({"tried": self.tried, "passed": passed});
        self.error.iter().for_each(|error| evidence["unfinished"] = json!(error));
        (self.tried > 0 || self.error.is_some()).then_some(evidence)
    }

    fn of(&self, candidate: &Candidate) -> Option<&(Survivor, f32)> {
        self.best.iter().find(|(it, _)| it.repair.place.function == candidate.lines[0][0].place.function)
    }
}
