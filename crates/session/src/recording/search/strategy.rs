//! Decides what each try aims at, and which tries are learned from.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use raconteur_analysis::preemptions::PreemptionKind;
use raconteur_engine::record::{Aim, RunLength, StopPair};

/// How many pairs successive guided tries aim at. Holds at one pair may spoil a meeting at another, but some failures
/// need two, and a large program has too many to take singly.
const PAIRS_PER_TRY: [usize; 4] = [Aim::MOST_PAIRS, 1, 4, 2];
/// Until this try, one in four is purely random. By then the aims have had their chance, so it is one in two.
const MOSTLY_GUIDED_UNTIL: u32 = 100;
/// Learning may take this long, and then half as long as the tries have.
const FREE_LEARNING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Strategy {
    candidates: Vec<Candidate>,
    /// Of the runs that passed with no aim: the most work, and the least time, since other jobs only add to that.
    usual: Option<RunLength>,
    guided_tries: usize,
    /// The last try that taught something.
    last_lesson: u32,
}

struct Candidate {
    pair: StopPair,
    /// What a try at it adds to `spent`.
    cost: u32,
    spent: u32,
}

/// The time that a search has put into each of its two jobs.
#[derive(Default)]
pub struct TimeSpent {
    pub trying: Duration,
    pub learning: Duration,
}

impl TimeSpent {
    pub fn allows_learning(&self) -> bool {
        self.learning <= FREE_LEARNING + self.trying / 2
    }
}

impl Strategy {
    /// The pairs that have had the least, and among equals those that `seed` draws. `None` leaves the try to chance.
    pub fn aim(&mut self, number: u32, seed: u64) -> Option<Aim> {
        let period = if number < MOSTLY_GUIDED_UNTIL { 4 } else { 2 };
        if number % period == 1 || self.candidates.is_empty() {
            return None;
        }
        let count = PAIRS_PER_TRY[self.guided_tries % PAIRS_PER_TRY.len()];
        self.guided_tries += 1;
        let draw = |pair: &StopPair| {
            BuildHasherDefault::<DefaultHasher>::default()
                .hash_one((seed, pair.stops.each_ref().map(|it| &it.place)))
        };
        self.candidates.sort_by_cached_key(|it| (it.spent + it.cost, draw(&it.pair)));
        let chosen = self.candidates.iter_mut().take(count).map(|candidate| {
            candidate.spent += candidate.cost;
            candidate.pair.clone()
        });
        Some(Aim { pairs: chosen.collect(), usual: self.usual? })
    }

    /// Another schedule may run other code. Once lessons bring nothing new, they grow rare.
    pub fn wants_lesson(&self, number: u32) -> bool {
        number <= 3 * self.last_lesson || number.is_power_of_two()
    }

    pub fn note_usual_run(&mut self, run: RunLength) {
        let usual = self.usual.unwrap_or(run);
        self.usual = Some(RunLength { work: usual.work.max(run.work), time: usual.time.min(run.time) });
    }

    pub fn usual_time(&self) -> Option<Duration> {
        self.usual.map(|usual| usual.time)
    }

    pub fn add(&mut self, number: u32, pairs: Vec<(PreemptionKind, StopPair)>) {
        // What is new gets its share from now on, and not all that it would have had so far.
        let spent = self.candidates.iter().map(|known| known.spent).min().unwrap_or(0);
        for (kind, pair) in pairs {
            let cost = cost_of(kind);
            match self.candidates.iter_mut().find(|known| known.pair.has_same_places(&pair)) {
                Some(known) => known.cost = known.cost.min(cost),
                None => {
                    self.candidates.push(Candidate { pair, cost, spent });
                    self.last_lesson = self.last_lesson.max(number);
                }
            }
        }
    }
}

/// Correct programs are full of handovers, and contention need not even be for the same data, so those are tried less often.
fn cost_of(kind: PreemptionKind) -> u32 {
    match kind {
        PreemptionKind::Race | PreemptionKind::Split | PreemptionKind::Inversion => 1,
        PreemptionKind::Handover => 2,
        PreemptionKind::Contention => 3,
    }
}

#[cfg(test)]
mod tests {
    use raconteur_engine::record::{CodePlace, StopPoint};

    use super::*;

    fn pair(offsets: [u64; 2]) -> StopPair {
        let place = |offset| CodePlace { file: "file".into(), offset };
        let stop = |offset| StopPoint { place: place(offset), end: place(offset + 1), site: String::new() };
        StopPair { stops: offsets.map(stop), is_one_way: false, needs_same_memory: true }
    }

    #[test]
    fn thirty_tries_reach_each_of_many_pairs_and_leave_a_quarter_to_chance() {
        let mut strategy = Strategy::default();
        strategy.note_usual_run(RunLength::default());
        let pairs: Vec<_> = (0..60).map(|offset| pair([offset, 100])).collect();
        strategy.add(1, pairs.iter().map(|pair| (PreemptionKind::Race, pair.clone())).collect());
        let aims: Vec<_> = (2..=30).filter_map(|number| strategy.aim(number, number.into())).collect();
        assert_eq!(aims.len(), 22);
        assert!(pairs.iter().all(|pair| aims.iter().any(|aim| aim.pairs.contains(pair))));
    }

    #[test]
    fn a_known_pair_in_the_other_order_is_no_reason_to_learn_more() {
        let mut strategy = Strategy::default();
        strategy.add(1, vec![(PreemptionKind::Race, pair([1, 2]))]);
        strategy.add(3, vec![(PreemptionKind::Race, pair([2, 1]))]);
        assert_eq!(
            Vec::from_iter((1..20).filter(|&number| strategy.wants_lesson(number))),
            [1, 2, 3, 4, 8, 16]
        );
    }
}
