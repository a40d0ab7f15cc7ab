//! Decides what each try aims at, and which tries are learned from.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use raconteur_engine::record::{Aim, RunLength, StopPair};

use super::learning::Target;

/// How many pairs successive guided tries aim at. A hold at one pair often spoils the order that another needs, so half
/// aim at one. But some failures need two, and a large program has too many to take singly.
const PAIRS_PER_TRY: [usize; 4] = [1, Aim::MOST_PAIRS, 1, 3];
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
    target: Target,
    /// How many tries it has had along with others, and alone.
    tries: [u32; 2],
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
        let (ledger, hasher) = (usize::from(count == 1), BuildHasherDefault::<DefaultHasher>::default());
        self.candidates.sort_by_cached_key(|Candidate { target, tries }| {
            // Each try that passes makes it less likely that the next will fail, hence the square.
            let turn = u64::from(tries[ledger] + 1).pow(2).saturating_mul(target.cost.into());
            (turn, hasher.hash_one((seed, target.pair.stops.each_ref().map(|it| &it.place))))
        });
        let chosen = self.candidates.iter_mut().take(count).map(|Candidate { target, tries }| {
            // Holding at a loop's first round may use up another thread's only move, when the last round needed it.
            let mut pair = target.pair.clone();
            for (stop, hits) in pair.stops.iter_mut().zip(target.hits) {
                stop.first_hit = [1, hits, 1 + hasher.hash_one(seed) % hits][tries[ledger] as usize % 3];
            }
            tries[ledger] += 1;
            pair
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

    /// A try at these held no thread: they may run only before the others start, say. That counts as one try more.
    pub fn note_futile(&mut self, pairs: &[StopPair]) {
        let futile = self
            .candidates
            .iter_mut()
            .filter(|known| pairs.iter().any(|pair| pair.has_same_places(&known.target.pair)));
        futile.flat_map(|known| &mut known.tries).for_each(|tries| *tries += 1);
    }

    /// Takes in what the try with this number has taught.
    pub fn add(&mut self, number: u32, targets: Vec<Target>) {
        for target in targets {
            match self.candidates.iter_mut().find(|known| known.target.pair.has_same_places(&target.pair)) {
                Some(known) if target.cost < known.target.cost => known.target = target,
                Some(_) => {}
                None => {
                    self.candidates.push(Candidate { target, tries: [0; 2] });
                    self.last_lesson = self.last_lesson.max(number);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use raconteur_engine::record::{CodePlace, Meeting, StopPoint};

    use super::*;

    fn target(offsets: [u64; 2], cost: u32) -> Target {
        let place = |offset| CodePlace { file: "file".into(), offset };
        let stop = |offset| StopPoint {
            place: place(offset),
            end: place(offset + 1),
            first_hit: 1,
            site: String::new(),
        };
        Target {
            pair: StopPair { stops: offsets.map(stop), is_one_way: false, meeting: Meeting::Always },
            cost,
            hits: [1, 1],
        }
    }

    #[test]
    fn thirty_tries_reach_each_of_many_pairs_and_begin_with_the_likeliest() {
        let mut strategy = Strategy::default();
        strategy.note_usual_run(RunLength::default());
        let targets = || (0..50).map(|offset| target([offset, 100], if offset == 7 { 1 } else { 3 }));
        strategy.add(1, targets().collect());
        let aims: Vec<_> = (2..=30).filter_map(|number| strategy.aim(number, number.into())).collect();
        assert_eq!(aims.len(), 22, "a quarter are left to chance");
        assert!(targets().all(|target| aims.iter().any(|aim| aim.pairs.contains(&target.pair))));
        assert_eq!(aims[0].pairs, [target([7, 100], 1).pair]);
    }

    #[test]
    fn a_loop_is_held_at_its_first_round_and_then_at_its_last() {
        let mut strategy = Strategy::default();
        strategy.note_usual_run(RunLength::default());
        strategy.add(1, vec![Target { hits: [40, 1], ..target([1, 2], 1) }]);
        let aims = (2..=4).filter_map(|number| strategy.aim(number, 0));
        let first_hits = aims.map(|aim| aim.pairs[0].stops.each_ref().map(|stop| stop.first_hit));
        assert_eq!(Vec::from_iter(first_hits), [[1, 1], [1, 1], [40, 1]]);
    }

    #[test]
    fn a_known_pair_in_the_other_order_is_no_reason_to_learn_more() {
        let mut strategy = Strategy::default();
        strategy.add(1, vec![target([1, 2], 1)]);
        strategy.add(3, vec![target([2, 1], 1)]);
        assert_eq!(
            Vec::from_iter((1..20).filter(|&number| strategy.wants_lesson(number))),
            [1, 2, 3, 4, 8, 16]
        );
    }
}
