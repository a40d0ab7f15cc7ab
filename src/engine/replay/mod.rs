//! Rebuilds a recorded process and moves it to any tick.
//!
//! Going backward is forking the nearest earlier checkpoint and running forward. Every operation
//! works on a fork, so the position changes only when a seek has succeeded.

mod caches;
mod checkpoints;
mod copied_bytes;
mod events;
mod execution;
mod feed;
mod machine;
mod process;
mod scouts;
mod sweep;
#[cfg(test)]
mod tests;
mod verify;

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};

pub use checkpoints::default_budget;
pub use copied_bytes::CopiedBytes;
pub use sweep::Sweep;
pub use verify::verify;

use super::error::{Doing, Result};
use super::probes::{Context, Frame, Hit, Observer, Probes, Scan, StackTable};
use crate::model::{GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use crate::trace::{AddressMap, StreamId, Trace};
use checkpoints::Checkpoints;
use machine::{Machine, Shared};

/// On the way to a tick, checkpoints are left this far before it, so that stepping back is quick.
const APPROACH: [u64; 2] = [1 << 20, 1 << 14];
/// By default. One thread makes the forks for all, and cannot keep more busy.
const MOST_JOBS: usize = 16;

/// What a replay may use of the machine. `None` leaves the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    /// Bytes for checkpoints.
    pub memory: Option<u64>,
    /// Stretches to search at once.
    pub jobs: Option<NonZeroUsize>,
}

impl Allowance {
    /// The share of each of that many replays of the memory.
    pub fn divided_by(self, replays: u64) -> Allowance {
        Allowance { memory: Some(self.memory.unwrap_or_else(checkpoints::default_budget) / replays), ..self }
    }
}

/// One process of a trace, replayed. It must stay on the thread that opened it.
pub struct Replayer {
    shared: Shared,
    /// The position. It never runs.
    cursor: Machine,
    checkpoints: Checkpoints,
    table: StackTable,
    auxv: Vec<u8>,
    end: Tick,
    jobs: usize,
}

impl Replayer {
    /// Opens a stream at tick 0.
    pub fn open(trace: &Trace, stream: StreamId) -> Result<Replayer> {
        let end = trace.stream(stream)?.end;
        let (shared, first, auxv) = Machine::start(trace, stream)?;
        let cursor = first.fork()?;
        Ok(Replayer {
            shared,
            cursor,
            checkpoints: Checkpoints::new(first, end),
            table: StackTable::default(),
            auxv,
            end,
            jobs: std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_JOBS),
        })
    }

    pub fn allow(&mut self, allowance: Allowance) {
        self.checkpoints.budget = allowance.memory.unwrap_or(self.checkpoints.budget);
        self.jobs = allowance.jobs.map_or(self.jobs, NonZeroUsize::get);
    }

    pub fn tick(&self) -> Tick {
        self.cursor.tick()
    }

    /// The last tick. Its instruction, such as the one that faulted, never completed.
    pub fn end(&self) -> Tick {
        self.end
    }

    /// The thread that takes the next step.
    pub fn thread(&self) -> ThreadId {
        self.cursor.state.current
    }

    pub fn threads(&self) -> Vec<(ThreadId, Pid)> {
        self.cursor.state.threads.iter().map(|(&id, thread)| (id, thread.tid)).collect()
    }

    pub fn registers(&self, thread: ThreadId) -> Option<Registers> {
        self.cursor.state.threads.get(&thread).map(|thread| thread.registers)
    }

    /// In the layout of [`crate::trace::Effect::VectorState`].
    pub fn vector_state(&self, thread: ThreadId) -> Result<Vec<u8>> {
        match self.cursor.state.threads.get(&thread).and_then(|thread| thread.vectors.as_ref()) {
            Some(saved) => Ok(saved.to_vec()),
            None => self.cursor.process.vector_state().doing("read the vector registers"),
        }
    }

    /// Reads as far as memory is mapped, and says how far that was.
    pub fn read_memory(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let len = self.mappings().extent(addr, buffer.len() as u64, |_| true) as usize;
        self.cursor.process.memory.read(addr, &mut buffer[..len])
    }

    pub fn mappings(&self) -> &AddressMap {
        &self.cursor.state.map
    }

    pub fn auxv(&self) -> &[u8] {
        &self.auxv
    }

    pub fn stacks(&self) -> StackTable {
        self.table.clone()
    }

    /// Moves to `tick`, or to the end if that comes first.
    pub fn seek(&mut self, tick: Tick, progress: &Progress) -> Result<()> {
        let tick = tick.min(self.end);
        if tick != self.tick() {
            // The stack is usually asked for next, and following calls costs less than a second run.
            let stacks = self.checkpoints.nearest(tick, false, &self.cursor).has_stacks();
            let arrived = self.approach(tick, stacks, progress)?;
            let left = std::mem::replace(&mut self.cursor, arrived);
            self.checkpoints.keep_left(left, &self.cursor);
        }
        Ok(())
    }

    /// The open calls at `tick` of the thread that is current then, outermost first.
    pub fn frames_at(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>> {
        self.thread_frames_at(tick, None, progress)
    }

    /// The same for any thread.
    pub fn thread_frames_at(
        &mut self,
        tick: Tick,
        thread: Option<ThreadId>,
        progress: &Progress,
    ) -> Result<Vec<Frame>> {
        let tick = tick.min(self.end);
        let nearest = self.checkpoints.nearest(tick, true, &self.cursor);
        if let Some(frames) = (nearest.tick() == tick).then(|| nearest.frames(thread)).flatten() {
            return Ok(frames);
        }
        let machine = self.approach(tick, true, progress)?;
        let frames = machine.frames(thread).unwrap_or_default();
        self.checkpoints.keep(machine, &self.cursor);
        Ok(frames)
    }

    /// Reports the hits of the steps in `ticks`, in order, until the observer breaks.
    pub fn scan(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let end = ticks.end.min(self.end);
        if ticks.start >= end {
            return Ok(());
        }
        let mut machine = self.approach(ticks.start, probes.needs_stacks(), progress)?;
        self.checkpoints.keep_copy(&machine, &self.cursor)?;
        let table = self.table.clone();
        self.run(&mut machine, end, &[], &mut Scan::new(probes, Some(observer), &table), progress)?;
        self.checkpoints.keep(machine, &self.cursor);
        Ok(())
    }

    /// The latest tick in `ticks` at which the observer breaks. It may be shown hits in any order,
    /// and not all of them.
    pub fn scan_back(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<Option<Tick>> {
        let mut sweep = Sweep::backward(ticks);
        while let Some(piece) = self.next_piece(&mut sweep, probes, progress)? {
            let mut latest = None;
            let mut note = |hit: Hit<'_>, context: &mut Context<'_>| {
                if observer(hit, context).is_break() {
                    latest = Some(context.tick);
                }
                ControlFlow::Continue(())
            };
            self.scan(piece, probes, &mut note, progress)?;
            if latest.is_some() {
                return Ok(latest);
            }
        }
        Ok(None)
    }

    /// A new machine at `tick`.
    fn approach(&mut self, tick: Tick, stacks: bool, progress: &Progress) -> Result<Machine> {
        let base = self.checkpoints.nearest(tick, stacks, &self.cursor);
        let mut machine = base.fork()?;
        let distance = tick.since(machine.tick()).saturating_sub(self.checkpoints.price_of_fork(tick));
        let stops: Vec<Tick> = APPROACH
            .iter()
            .filter(|&&before| distance > 4 * before)
            .map(|&before| tick.back(before))
            .collect();
        let table = self.table.clone();
        let mut scan = Scan::new(&Probes { stacks, ..Probes::default() }, None, &table);
        self.run(&mut machine, tick, &stops, &mut scan, progress)?;
        Ok(machine)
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
            machine.advance(&mut self.shared, stop.min(goal), scan, &|tick| {
                report(tick);
                progress.check()
            })?;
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
