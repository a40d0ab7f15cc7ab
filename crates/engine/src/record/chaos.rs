//! Scheduling that looks for races: slices of every scale, and threads left waiting.

use raconteur_core::model::Tick;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A switch costs as much as some 100,000 instructions, so the longest slice grows with the run,
/// to keep their number near this many times its logarithm.
const SWITCHES_PER_DOUBLING: u64 = 64;

pub struct Chaos {
    seed: u64,
    draws: u64,
    /// This run's slices are up to two to this power.
    scale: u64,
}

impl Chaos {
    pub fn new(seed: u64) -> Chaos {
        let mut chaos = Chaos { seed, draws: 0, scale: 0 };
        chaos.scale = 10 + chaos.below(12);
        chaos
    }

    /// The length of a slice that starts at `tick`.
    pub fn slice(&mut self, tick: Tick) -> u64 {
        let grown = (tick.0 / SWITCHES_PER_DOUBLING).max(1).ilog2().min(24);
        self.log_uniform(self.scale.max(grown.into()))
    }

    /// For how many ticks a thread that has just run goes behind all others. Mostly none.
    pub fn starvation(&mut self) -> u64 {
        if self.below(3) == 0 { self.log_uniform(24) } else { 0 }
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        match choices {
            [] | [_] => choices.first(),
            _ => choices.get(self.below(choices.len() as u64) as usize),
        }
    }

    fn log_uniform(&mut self, scale: u64) -> u64 {
        let floor = 1 << self.below(scale + 1);
        floor + self.below(floor)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) % bound
    }
}
