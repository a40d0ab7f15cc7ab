//! Recordings by rr, behind the same [`Timeline`] as the built-in ones.
//!
//! A timeline names every instruction by a tick and answers probes. rr offers a list of its events, and a
//! replay that a debugger can drive. Two parts close the gap.
//!
//! The *index* is made once, from what `rr dump` prints, and is a journal in the built-in format: processes,
//! threads, mappings, signals and output (`dump`, `outline`, `outputs`, `index`). Whatever needs no register
//! or memory reads only that.
//!
//! States come from `rr replay`, over the gdb remote protocol. Each layer uses those before it:
//!
//! | file | job |
//! |---|---|
//! | `spans` | Lays rr's counts of branches out as ticks. Read it first: it explains *span* and *slot*. |
//! | `client`, `inferior` | The protocol, and the process behind it. |
//! | `stepping`, `walker` | Find the states of a slot, and go to a tick. |
//! | `search` | Finds the slots in which a breakpoint or a watchpoint hits. |
//! | `frames`, `scan`, `allocations` | Call stacks, probes, and the calls of an allocator. |

mod allocations;
mod client;
mod code;
mod dump;
mod folder;
mod frames;
mod index;
mod inferior;
mod leak_check;
mod loops;
mod outline;
mod outputs;
mod program;
mod record;
mod scan;
mod search;
mod spans;
mod stepping;
#[cfg(test)]
mod tests;
mod unwind;
mod walker;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use raconteur_core::model::{GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use raconteur_core::timeline::{
    AllocationSearch, AllocatorFunctions, Costs, Frame, Observer, Probes, SparseTicks, StackTable, Timeline,
    UnwoundStacks,
};
use raconteur_core::trace::{AddressMap, History, StreamId, ThreadLife, Trace};

use super::error::{EngineError, Result};
use client::Connect;
pub use folder::{can_open, open_trace, record_with_rr};
use frames::StackCache;
use inferior::Inferior;
pub use outputs::verify;
pub use record::try_out;
use scan::RrScan;
use spans::{SLOT, Spans};
use walker::Walker;

/// On rr, accesses are seen only by single steps, and only in this many of its last branches.
const STEPPED_SLOTS: u64 = 3_000;

/// One process of an rr trace, replayed.
pub struct RrReplay {
    /// A scan leaves it elsewhere, so even a look may have to move it.
    walker: RefCell<Walker>,
    stacks: StackCache,
    spans: Rc<Spans>,
    lives: Vec<ThreadLife>,
    cursor: Tick,
    map: AddressMap,
    auxv: Vec<u8>,
    table: StackTable,
}

impl RrReplay {
    pub fn open(trace: &Trace, stream: StreamId) -> Result<RrReplay> {
        let folder = trace.path().to_owned();
        let connect = move |pid, event, progress: &Progress| program::serve(&folder, pid, event, progress);
        RrReplay::over(Box::new(connect), trace, stream)
    }

    fn over(connect: Box<Connect>, trace: &Trace, stream: StreamId) -> Result<RrReplay> {
        let spans = Rc::new(Spans::read(trace, stream)?);
        let mut walker = Walker::new(Inferior::new(connect, spans.clone(), trace.clone()));
        let (auxv, map) = (walker.rr.auxv()?, walker.rr.map_at(0).clone());
        Ok(RrReplay {
            walker: RefCell::new(walker),
            stacks: StackCache::default(),
            spans,
            lives: History::read(trace, stream)?.threads,
            cursor: Tick::ZERO,
            map,
            auxv,
            table: StackTable::default(),
        })
    }

    fn look<T>(&self, look: impl FnOnce(&mut Walker) -> Result<T>) -> Result<T> {
        let mut walker = self.walker.borrow_mut();
        walker.rr.progress = Progress::default();
        walker.go_to(self.cursor)?;
        look(&mut walker)
    }

    fn tid_of(&self, thread: ThreadId) -> Option<Pid> {
        self.threads().into_iter().find(|&(id, _)| id == thread).map(|(_, tid)| tid)
    }
}

fn with_progress<'a>(walker: &'a mut RefCell<Walker>, progress: &Progress) -> &'a mut Walker {
    walker.get_mut().rr.progress = progress.clone();
    walker.get_mut()
}

impl Timeline for RrReplay {
    fn name(&self) -> &'static str {
        "rr"
    }

    fn tick(&self) -> Tick {
        self.cursor
    }

    fn end(&self) -> Tick {
        self.spans.end()
    }

    fn thread(&self) -> ThreadId {
        self.spans.at(self.cursor).event.thread
    }

    fn threads(&self) -> Vec<(ThreadId, Pid)> {
        let is_alive = |life: &&ThreadLife| {
            life.started <= self.cursor && life.ended.is_none_or(|gone| self.cursor < gone)
        };
        self.lives.iter().filter(is_alive).map(|life| (life.id, life.tid)).collect()
    }

    fn registers(&self, thread: ThreadId) -> Option<Registers> {
        if thread == self.thread() {
            return self.walker.borrow_mut().state(self.cursor).ok().map(|(_, registers)| registers);
        }
        let tid = self.tid_of(thread)?;
        let resting = self.spans.resting_registers(thread, self.cursor);
        resting.or_else(|| {
            self.look(|walker| walker.rr.client()?.register_file(tid)).ok().map(|file| file.integers())
        })
    }

    fn vector_state(&self, thread: ThreadId) -> raconteur_core::Result<Vec<u8>> {
        let tid =
            self.tid_of(thread).ok_or_else(|| EngineError::Rr(format!("there is no thread {thread}")))?;
        Ok(self.look(|walker| walker.rr.client()?.register_file(tid))?.vector_state())
    }

    fn read_memory(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let len = self.map.extent(addr, buffer.len() as u64, |_| true) as usize;
        self.look(|walker| walker.rr.client()?.read(addr, &mut buffer[..len])).unwrap_or(0)
    }

    fn mappings(&self) -> &AddressMap {
        &self.map
    }

    fn auxv(&self) -> &[u8] {
        &self.auxv
    }

    fn stacks(&self) -> StackTable {
        self.table.clone()
    }

    fn seek(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<()> {
        let walker = with_progress(&mut self.walker, progress);
        let tick = walker.go_to(tick)?;
        self.map = walker.rr.map_at(tick.0 / SLOT).clone();
        self.cursor = tick;
        Ok(())
    }

    fn frames_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<Vec<Frame>> {
        Ok(self.stacks.dated_frames(with_progress(&mut self.walker, progress), tick)?)
    }

    fn scan(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> raconteur_core::Result<()> {
        let walker = with_progress(&mut self.walker, progress);
        Ok(RrScan::new(walker, &mut self.stacks, ticks, probes, &self.table, observer).forward()?)
    }

    /// The hits come newest first.
    fn scan_back(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> raconteur_core::Result<Option<Tick>> {
        let walker = with_progress(&mut self.walker, progress);
        Ok(RrScan::new(walker, &mut self.stacks, ticks, probes, &self.table, observer).backward()?)
    }

    fn costs(&self) -> Costs {
        let time_for_analysis = Duration::from_secs(300);
        Costs { dense_scans: false, cheap_stacks: false, logs_every_write: false, time_for_analysis }
    }

    fn reach_back(&self, tick: Tick, instructions: u64) -> Tick {
        spans::reach_back(tick, instructions)
    }

    fn steppable_from(&self, end: Tick) -> Tick {
        end.back(STEPPED_SLOTS * SLOT)
    }

    fn registers_at(
        &mut self,
        tick: Tick,
        thread: ThreadId,
        progress: &Progress,
    ) -> raconteur_core::Result<Option<Registers>> {
        let (tick, registers) = with_progress(&mut self.walker, progress).state(tick)?;
        if self.spans.at(tick).event.thread == thread {
            return Ok(Some(registers));
        }
        self.seek(tick, progress)?;
        Ok(self.registers(thread))
    }

    fn mappings_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<&AddressMap> {
        Ok(with_progress(&mut self.walker, progress).rr.map_at(tick.0 / SLOT))
    }

    fn sparse_ticks(&mut self) -> Option<&mut dyn SparseTicks> {
        Some(self)
    }

    fn unwound_stacks(&mut self) -> Option<&mut dyn UnwoundStacks> {
        Some(self)
    }

    fn allocation_search(&mut self) -> Option<&mut dyn AllocationSearch> {
        Some(self)
    }
}

impl SparseTicks for RrReplay {
    fn settle(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<Tick> {
        Ok(with_progress(&mut self.walker, progress).state(tick)?.0)
    }

    fn steps_before_gap(&self) -> u64 {
        loops::STEPS_BEFORE_SKIP as u64
    }

    fn hidden_by_gap(&self, tick: Tick) -> raconteur_core::Error {
        loops::hidden_by_gap(tick).into()
    }
}

impl UnwoundStacks for RrReplay {
    fn undated_frames_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<Vec<Frame>> {
        Ok(self.stacks.frames(with_progress(&mut self.walker, progress), tick)?)
    }

    fn date(&mut self, frame: &Frame, progress: &Progress) -> raconteur_core::Result<Tick> {
        Ok(self.stacks.date(with_progress(&mut self.walker, progress), frame)?)
    }
}

impl AllocationSearch for RrReplay {
    fn calls_about(
        &mut self,
        allocators: &AllocatorFunctions<'_>,
        addresses: &[GuestAddr],
        progress: &Progress,
    ) -> raconteur_core::Result<Vec<Range<Tick>>> {
        Ok(allocations::calls_about(with_progress(&mut self.walker, progress), allocators, addresses)?)
    }
}
