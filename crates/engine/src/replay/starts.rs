//! Chooses where each run of a replay starts: at a checkpoint, or at a snapshot that is nearer.
//!
//! Registers and memory are the same either way. Stacks are not: from a snapshot, the calls that were open already
//! are found by unwinding, and have no ticks. So stacks are followed from the start, unless a question has asked for a
//! *seed*, a snapshot from which all of its stacks are to come.
//!
//! Say that a run has a snapshot each second, and crashes after 300.4. `rnext` takes the seed at 300, and replays 0.4
//! seconds. If the line before is a call that began at 299.7, the search reaches the seed without finding it. The seed
//! has then *fallen short*, and the question is asked again with the one at 299.
//!
//! A seed also falls short if a stack does not unwind to its thread's first function, or if a thread goes on to a fiber
//! that was parked before it. And a snapshot from which a replay diverges is discarded. The question is
//! then asked again from further back, so it takes longer but has the same answer.

use raconteur_core::model::{Moment, Progress, ThreadId, Tick};
use raconteur_core::timeline::{Frame, SeededStacks};

use super::Replayer;
use super::machine::Machine;
use crate::error::{EngineError, Result};

/// An earlier seed gives more frames their ticks. It is worth this many ticks more, some hundredths of a second.
const DETOUR: u64 = 1 << 26;

/// That of the question that is being answered.
#[derive(Clone, Copy)]
pub struct Seed {
    tick: Tick,
    /// An earlier tick whose stacks have been asked for.
    missed: Option<Tick>,
}

impl Replayer {
    /// A new machine at or before `tick`, with stacks from the seed if one is given.
    pub(super) fn start_toward(&mut self, tick: Tick, seed: Option<Tick>) -> Result<Machine> {
        let fits = |machine: &Machine| seed.is_none() || machine.stacks_since() == seed;
        let origin = seed.unwrap_or(self.origins.latest(tick));
        let price = self.checkpoints.price_of_snapshot(origin);
        let nearest = self.checkpoints.nearest(tick, fits, &self.cursor);
        if let Some(nearest) = nearest.filter(|nearest| origin.since(nearest.tick()) <= price) {
            return nearest.fork();
        }
        let machine = self.build(origin)?;
        self.checkpoints.keep(machine.fork()?, &self.cursor);
        Some(machine).filter(fits).ok_or(EngineError::SeedFellShort)
    }

    /// See [`Origins::build`](super::origins::Origins::build).
    pub(super) fn build(&mut self, tick: Tick) -> Result<Machine> {
        let built = self.origins.build(tick, &mut self.shared);
        self.checkpoints.count_template(self.origins.template());
        built
    }

    /// The tick from which calls are being followed.
    pub(super) fn seed(&self) -> Tick {
        self.seed.map_or(self.start, |seed| seed.tick)
    }

    /// The same, if it will do for the stacks at `tick`.
    pub(super) fn seed_for(&mut self, tick: Tick) -> Result<Tick> {
        match &mut self.seed {
            Some(seed) if tick < seed.tick || !self.origins.can_seed(seed.tick) => {
                seed.missed = Some(tick);
                Err(EngineError::SeedFellShort)
            }
            _ => Ok(self.seed()),
        }
    }

    /// The seed that is quickest to follow to `tick`, or an earlier one that is nearly as quick.
    fn best_seed(&self, tick: Tick) -> Tick {
        let followed =
            self.checkpoints.up_to(tick, &self.cursor).filter_map(|it| Some((it.tick(), it.stacks_since()?)));
        let fresh = self.origins.ticks().take_while(|&origin| origin <= tick).map(|origin| (origin, origin));
        let ways = Vec::from_iter(followed.chain(fresh).filter(|&(_, seed)| self.origins.can_seed(seed)));
        let nearest = ways.iter().map(|&(from, _)| from).max().unwrap_or(self.start);
        let near = ways.into_iter().filter(|&(from, _)| nearest.since(from) <= DETOUR);
        near.map(|(_, seed)| seed).min().unwrap_or(self.start)
    }

    /// Takes away a machine's stacks if its seed has turned out not to know them.
    pub(super) fn check_stacks(&mut self, machine: &mut Machine) -> Result<()> {
        let Some(lost) = machine.state.shadow.take_if(|it| it.has_lost_one && it.since > self.start) else {
            return Ok(());
        };
        self.origins.distrust_stacks(lost.since);
        if lost.since == self.seed() { Err(EngineError::SeedFellShort) } else { Ok(()) }
    }

    /// Discards the snapshot of a machine that has failed. Those before it may have the same fault, so as many more go
    /// as it takes for the next try to start twice as far back.
    pub(super) fn blame_origin(&mut self, machine: &Machine, error: &EngineError) {
        let failed_at = match error {
            EngineError::Diverged { tick, .. } => *tick,
            EngineError::System { .. } => machine.tick(),
            _ => return,
        };
        let origin = machine.state.origin;
        let suspects = origin.back(failed_at.since(origin)).max(self.start + 1)..=origin;
        for suspect in Vec::from_iter(self.origins.ticks().filter(|tick| suspects.contains(tick))) {
            self.origins.discard(suspect);
            self.checkpoints.discard(suspect);
        }
    }

    /// The open calls of a thread, by default the current one.
    pub(super) fn frames(
        &mut self,
        tick: Tick,
        thread: Option<ThreadId>,
        progress: &Progress,
    ) -> Result<Vec<Frame>> {
        let frames_in = |machine: &Machine| {
            let (stacks, current) = (machine.state.shadow.as_ref(), machine.state.current);
            stacks.map_or(Vec::new(), |it| it.frames_of(thread.unwrap_or(current), current).to_vec())
        };
        let tick = tick.clamp(self.start, self.end);
        let seed = Some(self.seed_for(tick)?);
        let is_there = |machine: &Machine| machine.tick() == tick && machine.stacks_since() == seed;
        if let Some(machine) = self.checkpoints.nearest(tick, is_there, &self.cursor) {
            return Ok(frames_in(machine));
        }
        let machine = self.approach(tick, true, progress)?;
        let frames = frames_in(&machine);
        self.checkpoints.keep(machine, &self.cursor);
        Ok(frames)
    }
}

impl SeededStacks for Replayer {
    fn seed_by(&mut self, tick: Tick) -> Option<Tick> {
        if self.seed.is_some() {
            return None;
        }
        self.seed = Some(Seed { tick: self.best_seed(tick), missed: None });
        Some(self.seed())
    }

    fn unseed(&mut self) -> Option<Tick> {
        let Seed { tick, missed } = self.seed.take()?;
        let has_fallen_short = missed.is_some() || !self.origins.can_seed(tick);
        has_fallen_short.then(|| missed.unwrap_or(tick).min(tick.back(1)))
    }

    fn frames_of(&mut self, at: Moment, progress: &Progress) -> raconteur_core::Result<Vec<Frame>> {
        Ok(self.frames(at.tick, Some(at.thread), progress)?)
    }
}
