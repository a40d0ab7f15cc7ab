//! Recordings by rr, behind the same [`Timeline`] as the built-in ones.
//!
//! An rr trace gets an index, in the built-in format, of all that `rr dump` tells. States come from
//! `rr replay`, which is driven by the gdb remote protocol, with breakpoints and single steps.

mod code;
mod dump;
mod frames;
mod hunt;
mod index;
pub mod leak_check;
mod link;
mod loops;
mod narrow;
mod outline;
mod outputs;
mod program;
mod record;
mod scan;
mod spans;
#[cfg(test)]
mod tests;
mod unwind;
mod walker;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use raconteur_core::model::{GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use raconteur_core::timeline::{
    Allocating, AllocationSearch, Frame, Observer, Probes, SparseTicks, StackTable, Timeline, UnwoundStacks,
};
use raconteur_core::trace::{AddressMap, History, StreamId, ThreadLife, Trace};

use super::error::{EngineError, Result};
pub use index::{holds_trace, write_index};
use link::Connect;
pub use outputs::verify;
pub use record::{Recorded, record, try_out};
use spans::{SLOT, Spans};
use walker::Walker;

/// On rr, accesses are seen only by single steps, and only in this many of its last branches.
const STEPPED_SLOTS: u64 = 3_000;

/// One process of an rr trace, replayed.
pub struct RrReplay {
    /// A scan leaves it elsewhere, so even a look may have to move it.
    walker: RefCell<Walker>,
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
        let mut walker = Walker::new(connect, spans.clone(), trace.clone());
        let (auxv, map) = (walker.auxv()?, walker.map_at(0).clone());
        Ok(RrReplay {
            walker: RefCell::new(walker),
            spans,
            lives: History::read(trace, stream)?.threads,
            cursor: Tick::ZERO,
            map,
            auxv,
            table: StackTable::default(),
        })
    }

    fn walker(&mut self, progress: &Progress) -> &mut Walker {
        let walker = self.walker.get_mut();
        walker.progress = progress.clone();
        walker
    }

    fn look<T>(&self, look: impl FnOnce(&mut Walker) -> Result<T>) -> Result<T> {
        let mut walker = self.walker.borrow_mut();
        walker.progress = Progress::default();
        walker.go_to(self.cursor)?;
        look(&mut walker)
    }

    fn tid_of(&self, thread: ThreadId) -> Option<Pid> {
        self.threads().into_iter().find(|&(id, _)| id == thread).map(|(_, tid)| tid)
    }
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
            self.look(|walker| walker.link()?.register_file(tid)).ok().map(|file| file.integers())
        })
    }

    fn vector_state(&self, thread: ThreadId) -> raconteur_core::Result<Vec<u8>> {
        let tid =
            self.tid_of(thread).ok_or_else(|| EngineError::Rr(format!("there is no thread {thread}")))?;
        Ok(self.look(|walker| walker.link()?.register_file(tid))?.vector_state())
    }

    fn read_memory(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let len = self.map.extent(addr, buffer.len() as u64, |_| true) as usize;
        self.look(|walker| walker.link()?.read(addr, &mut buffer[..len])).unwrap_or(0)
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
        let walker = self.walker(progress);
        let tick = walker.go_to(tick)?;
        self.map = walker.map_at(tick.0 / SLOT).clone();
        self.cursor = tick;
        Ok(())
    }

    fn frames_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<Vec<Frame>> {
        Ok(self.walker(progress).dated_frames(tick)?)
    }

    fn scan(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> raconteur_core::Result<()> {
        let table = self.stacks();
        Ok(scan::Scan::new(self.walker(progress), ticks, probes, &table, observer).forward()?)
    }

    /// The hits come newest first.
    fn scan_back(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> raconteur_core::Result<Option<Tick>> {
        let table = self.stacks();
        Ok(scan::Scan::new(self.walker(progress), ticks, probes, &table, observer).backward()?)
    }

    fn sees_everything(&self) -> bool {
        false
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
        let (tick, registers) = self.walker(progress).state(tick)?;
        if self.spans.at(tick).event.thread == thread {
            return Ok(Some(registers));
        }
        self.seek(tick, progress)?;
        Ok(self.registers(thread))
    }

    fn mappings_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<&AddressMap> {
        Ok(self.walker(progress).map_at(tick.0 / SLOT))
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
        Ok(self.walker(progress).state(tick)?.0)
    }

    fn steps_before_gap(&self) -> u64 {
        loops::STEPS_BEFORE_LEAP as u64
    }

    fn hidden_by_gap(&self, tick: Tick) -> raconteur_core::Error {
        loops::hidden_by_gap(tick).into()
    }
}

impl UnwoundStacks for RrReplay {
    fn undated_frames_at(&mut self, tick: Tick, progress: &Progress) -> raconteur_core::Result<Vec<Frame>> {
        Ok(self.walker(progress).frames(tick)?)
    }

    fn date(&mut self, frame: &Frame, progress: &Progress) -> raconteur_core::Result<Tick> {
        Ok(self.walker(progress).date(frame)?)
    }
}

impl AllocationSearch for RrReplay {
    fn calls_about(
        &mut self,
        allocators: &Allocating<'_>,
        addresses: &[GuestAddr],
        progress: &Progress,
    ) -> raconteur_core::Result<Vec<Range<Tick>>> {
        Ok(self.walker(progress).calls_about(allocators, addresses)?)
    }
}
