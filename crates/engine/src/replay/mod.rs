//! Rebuilds a recorded process and moves it to any tick.
//!
//! The trace's first event, or a snapshot, builds the address space in an empty process. From there the program's own
//! instructions run, translated, up to the tick of the next event, whose effects are then applied. No syscall
//! is made. At each event a hash of the registers is compared with the recorded one, and a difference is an
//! error, never a position.
//!
//! Every operation works on a fork of a checkpoint, so the position changes only when a seek has succeeded.

mod caches;
mod checkpoints;
mod copied_bytes;
mod events;
mod execution;
mod experiment;
mod feed;
mod machine;
mod origins;
mod prescan;
mod process;
mod restore;
mod shadowed;
mod starts;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;
mod trim;
mod verify;

use std::num::NonZeroUsize;

use raconteur_core::model::{Progress, Tick};
use raconteur_core::timeline::{Probes, StackTable};
use raconteur_core::trace::{StreamId, StreamOrigin, Trace};

use super::error::Result;
use super::probes::Scan;
use checkpoints::Checkpoints;
pub use checkpoints::default_budget;
pub use copied_bytes::CopiedBytes;
use machine::{Machine, SharedState};
use origins::Origins;
use starts::Seed;
pub use trim::trim;
pub(crate) use verify::give_output;
pub use verify::verify;

/// On the way to a tick, checkpoints are left this far before it, so that stepping back is quick.
const APPROACH: [u64; 2] = [1 << 20, 1 << 14];
/// Following calls for this many ticks takes less time than translating the program once more, without those probes.
const FOLLOWED_ANYWAY: u64 = 1 << 23;
/// By default. One thread makes the forks for all, and cannot keep more busy.
const MOST_JOBS: usize = 16;

/// One process of a trace, replayed. It must stay on the thread that opened it.
pub struct Replayer {
    shared: SharedState,
    /// The position. It never runs.
    cursor: Machine,
    checkpoints: Checkpoints,
    origins: Origins,
    seed: Option<Seed>,
    table: StackTable,
    /// The first tick that is not its parent's.
    born: Tick,
    start: Tick,
    end: Tick,
    jobs: usize,
}

impl Replayer {
    /// Opens a stream at its last snapshot up to `near`, or with none at the first tick of its history.
    pub fn open(trace: &Trace, stream: StreamId, near: Tick) -> Result<Replayer> {
        let info = trace.stream(stream)?;
        let (born, end) = match info.header.origin {
            StreamOrigin::Fork { tick, .. } => (tick + 1, info.end),
            _ => (info.first_tick(), info.end),
        };
        let (mut shared, empty) = SharedState::open(trace, stream)?;
        let (mut origins, start) = (Origins::new(trace, stream, empty), trace.start_of(stream));
        let first = origins.build(near, &mut shared)?;
        let (cursor, mut checkpoints) = (first.fork()?, Checkpoints::new(first, start..end));
        checkpoints.count_template(origins.template());
        Ok(Replayer {
            shared,
            cursor,
            checkpoints,
            origins,
            seed: None,
            table: StackTable::default(),
            born,
            start,
            end,
            jobs: std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_JOBS),
        })
    }

    /// A new machine at `tick`. If it has to have `stacks`, they are those of the seed.
    fn approach(&mut self, tick: Tick, stacks: bool, progress: &Progress) -> Result<Machine> {
        let tick = tick.max(self.start);
        let seed = stacks.then(|| self.seed_for(tick)).transpose()?;
        self.reach(tick, seed, stacks, progress)
    }

    /// With no `seed`, it `follows` calls only if the machine that it starts from has.
    fn reach(
        &mut self,
        tick: Tick,
        seed: Option<Tick>,
        follows: bool,
        progress: &Progress,
    ) -> Result<Machine> {
        loop {
            let is_near =
                |machine: &Machine| machine.has_stacks() && tick.since(machine.tick()) < FOLLOWED_ANYWAY;
            let near = self.checkpoints.nearest(tick, is_near, &self.cursor).and_then(Machine::stacks_since);
            let mut machine = self.start_toward(tick, seed.or(near))?;
            let stacks = machine.has_stacks() && (follows || is_near(&machine));
            match self.run_up_to(&mut machine, tick, stacks, progress) {
                Err(_) if seed.is_none() && !self.origins.has(machine.state.origin) => {}
                ran => return ran.map(|()| machine),
            }
        }
    }

    fn run_up_to(
        &mut self,
        machine: &mut Machine,
        tick: Tick,
        stacks: bool,
        progress: &Progress,
    ) -> Result<()> {
        let distance = tick.since(machine.tick()).saturating_sub(self.checkpoints.price_of_fork(tick));
        let far_enough = APPROACH.into_iter().filter(|before| distance > 4 * before);
        let stops: Vec<Tick> = far_enough.map(|before| tick.back(before)).collect();
        let table = self.table.clone();
        let mut scan = Scan::new(&Probes { stacks, ..Probes::default() }, None, &table);
        self.run(machine, tick, &stops, &mut scan, progress)
    }

    /// Runs to `goal`, leaving checkpoints at regular ticks and at `stops`.
    fn run(
        &mut self,
        machine: &mut Machine,
        goal: Tick,
        stops: &[Tick],
        scan: &mut Scan<'_, '_>,
        progress: &Progress,
    ) -> Result<()> {
        let start = machine.tick();
        while machine.tick() < goal {
            let regular = self.checkpoints.next_regular(machine.tick());
            let stop = stops.iter().copied().filter(|&stop| stop > machine.tick()).fold(regular, Tick::min);
            let report = |tick: Tick| progress.report(tick.since(start), goal.since(start));
            let advanced = machine.advance(&mut self.shared, stop.min(goal), scan, &|tick| {
                report(tick);
                progress.check()
            });
            advanced.inspect_err(|error| self.blame_origin(machine, error))?;
            self.check_stacks(machine)?;
            if scan.halted {
                break;
            }
            if stop < goal {
                self.checkpoints.keep_copy(machine, &self.cursor)?;
            }
        }
        Ok(())
    }
}
