//! How deep the calls go along a run, for a plot of it.
//!
//! A run has millions of calls and a plot has a few hundred columns, so one scan of the calls and returns
//! keeps only the deepest point of each bucket. With buckets of 10 ticks, a depth that goes from 1 to 5 at
//! tick 12 and to 2 at tick 14 gives the buckets 1, 5, 2.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::{Hit, Probes};
use rustc_hash::FxHashMap;

use super::Session;
use super::samples::{Samples, TickRange};

const BUCKETS: u64 = 4096;

/// How deep the calls go in a stretch of time, and whether the user's code runs in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallDepth {
    pub depth: u32,
    pub user: bool,
}

impl CallDepth {
    /// That of two stretches together.
    #[inline]
    pub fn merge(self, other: CallDepth) -> CallDepth {
        CallDepth { depth: self.depth.max(other.depth), user: self.user || other.user }
    }
}

#[doc(hidden)]
impl Session {
    /// The call depth over as much of `range` as the run has. It is flat for a recording in which
    /// following every call would take a step for each instruction.
    pub async fn call_depth(&self, range: TickRange) -> Result<Samples<CallDepth>> {
        let replay = self.replay("the timeline")?;
        replay.query(&self.progress, move |mut run| run.near(range.first, |run| sample(run, range))).await
    }
}

fn sample(run: &mut Run<'_>, TickRange { first, last }: TickRange) -> Result<Samples<CallDepth>> {
    let first = first.max(run.history.start);
    let range = TickRange { first, last: last.clamp(first.min(run.end()), run.end()) };
    if !run.costs().dense_scans {
        return Ok(Profile::new(range, CallDepth { depth: 1, user: true }).finish());
    }
    // A scan asks about the same few addresses millions of times.
    let (symbols, mut known) = (run.symbols, FxHashMap::<GuestAddr, bool>::default());
    let mut is_user = |pc, tick| *known.entry(pc).or_insert_with(|| symbols.is_user(pc, tick));
    let (pc, depth) = (run.registers(first)?.pc, run.calls(first)?.len() as u32);
    let mut profile = Profile::new(range, CallDepth { depth, user: is_user(pc, first) });
    run.each(first..range.last, &Probes { calls: true, ..Probes::default() }, |hit, context| {
        let open = context.frames();
        let (depth, target) = match hit {
            Hit::Call { target, .. } => (open.len() + 1, target),
            Hit::Return { target, .. } => {
                let jumps = open.iter().rev().take_while(|frame| frame.tail_jump).count();
                (open.len().saturating_sub(1 + jumps), target)
            }
            _ => return,
        };
        let user = is_user(target, context.tick);
        profile.change(context.tick + 1, CallDepth { depth: depth as u32, user });
    })?;
    Ok(profile.finish())
}

/// Fills buckets from the changes of depth, which come in order.
struct Profile {
    range: TickRange,
    count: usize,
    buckets: Vec<CallDepth>,
    now: CallDepth,
    /// The first tick that no bucket has been started for.
    boundary: Tick,
}

impl Profile {
    fn new(range: TickRange, now: CallDepth) -> Profile {
        let count = range.ticks().min(BUCKETS) as usize;
        Profile { range, count, buckets: Vec::new(), now, boundary: range.first }
    }

    fn change(&mut self, tick: Tick, next: CallDepth) {
        while self.boundary <= tick && self.buckets.len() < self.count {
            self.buckets.push(if self.boundary == tick { next } else { self.now });
            self.boundary = self.range.tick_at(self.buckets.len(), self.count);
        }
        if let Some(bucket) = self.buckets.last_mut() {
            *bucket = bucket.merge(next);
        }
        self.now = next;
    }

    fn finish(mut self) -> Samples<CallDepth> {
        self.buckets.resize(self.count, self.now);
        Samples { range: self.range, buckets: self.buckets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_the_deepest_call_of_its_own_ticks() {
        let at = |depth| CallDepth { depth, user: false };
        let mut profile = Profile::new(TickRange { first: Tick::ZERO, last: Tick(10 * BUCKETS - 1) }, at(1));
        for (tick, depth) in [(12, 5), (14, 2), (30, 1), (45, 3)] {
            profile.change(Tick(tick), at(depth));
        }
        assert_eq!(profile.finish().buckets[..6], [1, 5, 2, 1, 3, 3].map(at));
    }
}
