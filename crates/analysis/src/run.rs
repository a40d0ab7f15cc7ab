//! The one way to ask about a recorded run: any register, byte or stack at any tick, and searches over ticks.
//!
//! A [`Run`] wraps a [`Timeline`] with what every caller would add: the process's history and symbols, progress,
//! and a time limit. It lives on the replay's thread, so nothing here is async.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use raconteur_core::model::{
    AddrRange, Direction, GuestAddr, Moment, Progress, Registers, StackFrame, ThreadId, Tick,
};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{
    AllocatorFunctions, Context, Costs, Experimenting, Frame, Hit, Probes, ShadowScan, ShadowStack,
    SparseTicks, StackTable, Timeline, Watch,
};
use raconteur_core::trace::{AddressMap, History, Mapping};
use raconteur_core::{Error, Result};

use crate::time_limit::TimeLimit;
use crate::unwritten::Unwritten;

pub const ALL_MEMORY: AddrRange = AddrRange { start: GuestAddr(0), end: GuestAddr(u64::MAX) };

pub struct Run<'a> {
    pub(crate) timeline: &'a mut dyn Timeline,
    pub progress: Progress,
    pub history: &'a History,
    pub symbols: &'a Symbols,
    pub(crate) limit: TimeLimit,
    /// The questions so far that needed a replay, which is what analyses spend their time on.
    pub replays: u64,
    unwritten: Unwritten,
}

/// One write to memory.
#[derive(Clone, Copy, Debug)]
pub struct MemoryWrite {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub range: AddrRange,
}

impl<'a> Run<'a> {
    pub fn new(
        timeline: &'a mut dyn Timeline,
        history: &'a History,
        symbols: &'a Symbols,
        progress: Progress,
    ) -> Run<'a> {
        let (limit, replays, unwritten) = Default::default();
        Run { timeline, progress, history, symbols, limit, replays, unwritten }
    }

    pub fn end(&self) -> Tick {
        self.history.end
    }

    /// The questions from now on may take `time` together, or any time, unless the user asks for a wrap-up.
    pub fn allow(&mut self, time: Option<Duration>) {
        self.limit = TimeLimit::of(time, &self.progress);
    }

    /// The questions from now on must be answered.
    pub fn lift_limits(&mut self) {
        self.limit = TimeLimit::default();
    }

    pub fn stacks(&self) -> StackTable {
        self.timeline.stacks()
    }

    /// Where a search back over about `instructions` from `tick` should end.
    pub fn reach_back(&self, tick: Tick, instructions: u64) -> Tick {
        self.timeline.reach_back(tick, instructions)
    }

    /// The same, forward.
    pub fn reach_on(&self, tick: Tick, instructions: u64) -> Tick {
        let far = Tick(u64::MAX / 2);
        tick + far.since(self.reach_back(far, instructions))
    }

    pub fn costs(&self) -> Costs {
        self.timeline.costs()
    }

    /// See [`Timeline::name`]. It is for messages.
    pub fn backend(&self) -> &'static str {
        self.timeline.name()
    }

    /// See [`Timeline::steppable_from`].
    pub fn steppable_from(&self, end: Tick) -> Tick {
        self.timeline.steppable_from(end)
    }

    pub fn scan(
        &mut self,
        range: Range<Tick>,
        probes: &Probes,
        observer: impl FnMut(Hit<'_>, &mut Context<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        if range.is_empty() {
            return self.check_deadline();
        }
        self.replays += 1;
        self.limit.scan((&self.progress, !self.costs().dense_scans), observer, |observer, progress| {
            self.timeline.scan(range, probes, observer, progress)
        })
    }

    /// See [`Shadowing`](raconteur_core::timeline::Shadowing). `None` if the timeline cannot.
    pub fn shadow_scan(&mut self, start: Tick) -> Result<Option<Box<dyn ShadowScan>>> {
        self.check_deadline()?;
        let mapped: Vec<_> = self.history.mappings.iter().map(|(_, mapping)| mapping.range).collect();
        let progress = self.scan_progress();
        let scan = self.timeline.shadowing().map_or(Ok(None), |it| it.shadow_scan(start, &mapped, &progress));
        self.check_deadline()?;
        scan
    }

    /// `None` if the timeline cannot. With it comes the progress that its experiments are to be given.
    pub fn experimenting(&mut self) -> Result<Option<(Box<dyn Experimenting + '_>, Progress)>> {
        self.check_deadline()?;
        let progress = self.scan_progress();
        Ok(self.timeline.experimenting().map(|experiments| (experiments, progress)))
    }

    /// Shows `observer` every hit in `range`.
    pub fn each(
        &mut self,
        range: Range<Tick>,
        probes: &Probes,
        mut observer: impl FnMut(Hit<'_>, &mut Context<'_>),
    ) -> Result<()> {
        self.scan(range, probes, |hit, context| {
            observer(hit, context);
            ControlFlow::Continue(())
        })
    }

    /// The latest tick in `range` with a hit that is `wanted`.
    pub fn latest(
        &mut self,
        range: Range<Tick>,
        probes: &Probes,
        mut wanted: impl FnMut(Hit<'_>, &mut Context<'_>) -> bool,
    ) -> Result<Option<Tick>> {
        self.check_deadline()?;
        self.replays += 1;
        let progress = self.scan_progress();
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| break_if(wanted(hit, context));
        let found = self.timeline.scan_back(range, probes, &mut observer, &progress);
        found.or_else(|error| self.check_deadline().and(Err(error)))
    }

    /// The first `count` hits from one end of `range` that `pick` makes something of, nearest first.
    /// Going backward, `pick` must not rely on the order in which it is asked.
    pub fn find<T>(
        &mut self,
        (range, direction): (Range<Tick>, Direction),
        probes: &Probes,
        count: usize,
        mut pick: impl FnMut(Hit<'_>, &mut Context<'_>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut found, mut order) = (BTreeMap::new(), 0u64..);
        let mut has_enough = |hit: Hit<'_>, context: &mut Context<'_>| {
            found.extend(pick(hit, context).map(|it| ((context.tick, order.next()), it)));
            // A backward search finishes its piece, in which each hit is nearer than the one before.
            if found.len() > count {
                found.pop_first();
            }
            found.len() == count
        };
        if direction == Direction::Backward {
            self.latest(range, probes, has_enough)?;
            return Ok(found.into_values().rev().collect());
        }
        self.check_deadline()?;
        self.replays += 1;
        let progress = self.scan_progress();
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| break_if(has_enough(hit, context));
        self.timeline.search(range, probes, &mut observer, &progress)?;
        Ok(found.into_values().collect())
    }

    /// See [`AllocationSearch`](raconteur_core::timeline::AllocationSearch). Without it, the stretch is the whole run.
    pub fn calls_about(
        &mut self,
        allocators: &AllocatorFunctions<'_>,
        addresses: &[GuestAddr],
    ) -> Result<Vec<Range<Tick>>> {
        match self.timeline.allocation_search() {
            Some(search) => search.calls_about(allocators, addresses, &self.progress),
            None => Ok(Vec::from([self.history.ticks()])),
        }
    }

    pub fn sparse_ticks(&mut self) -> Option<&mut dyn SparseTicks> {
        self.timeline.sparse_ticks()
    }

    /// The tick of the state that `tick` stands for.
    pub fn settle(&mut self, tick: Tick) -> Result<Tick> {
        self.timeline.sparse_ticks().map_or(Ok(tick), |sparse| sparse.settle(tick, &self.progress))
    }

    pub fn last_write(&mut self, range: AddrRange, ticks: Range<Tick>) -> Result<Option<Tick>> {
        self.last_write_to_any(&[range], ticks)
    }

    pub fn last_write_to_any(&mut self, ranges: &[AddrRange], ticks: Range<Tick>) -> Result<Option<Tick>> {
        if ranges.is_empty() {
            return Ok(None);
        }
        let watches = ranges.iter().map(|&range| Watch { range, reads: false, writes: true }).collect();
        let (mut unwritten, probes) =
            (std::mem::take(&mut self.unwritten), Probes { watches, ..Probes::default() });
        let found = unwritten.last_write(ranges, ticks, |ticks| {
            self.latest(ticks, &probes, |hit, _| matches!(hit, Hit::Access { writes: true, .. }))
        });
        self.unwritten = unwritten;
        found
    }

    /// The first `limit` writes to `range` during `ticks`.
    pub fn writes(&mut self, range: AddrRange, ticks: Range<Tick>, limit: usize) -> Result<Vec<MemoryWrite>> {
        let mut found = Vec::new();
        self.scan(ticks, &writes_to(range), |hit, context| {
            if let Hit::Access { pc, range, writes: true, .. } = hit {
                found.push(MemoryWrite { tick: context.tick, pc, range });
            }
            break_if(found.len() >= limit)
        })?;
        Ok(found)
    }

    /// The registers of the thread that runs at `tick`.
    pub fn registers(&mut self, tick: Tick) -> Result<Registers> {
        self.registers_of(self.history.thread_at(tick), tick)
    }

    pub fn registers_of(&mut self, thread: ThreadId, tick: Tick) -> Result<Registers> {
        self.count_visit(tick)?;
        if let Some(last) = self.history.final_registers_at(Moment { tick, thread }) {
            return Ok(last);
        }
        // A thread that has just exited is current for one more tick, and has no registers left.
        let has_exited = self.history.life_of(thread).end == tick;
        let registers = self.timeline.registers_at(tick.back(has_exited.into()), thread, &self.progress)?;
        registers.ok_or_else(|| {
            Error::Invalid(format!("there is no thread {thread} at tick {tick}; `threads` lists them"))
        })
    }

    /// Seeks, and gives the state there.
    pub fn state_at(&mut self, tick: Tick) -> Result<&dyn Timeline> {
        self.count_visit(tick)?;
        self.timeline.seek(tick, &self.progress)?;
        Ok(self.timeline)
    }

    /// The bytes of `range`, up to the first that cannot be read.
    pub fn bytes(&mut self, range: AddrRange, tick: Tick) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len() as usize];
        let readable = self.state_at(tick)?.read_memory(range.start, &mut bytes);
        bytes.truncate(readable);
        Ok(bytes)
    }

    /// The little-endian number in `range`, of which at most 8 bytes are read.
    pub fn number(&mut self, range: AddrRange, tick: Tick) -> Result<Option<u64>> {
        let length = range.len().min(8);
        let bytes = self.bytes(AddrRange::new(range.start, length), tick)?;
        Ok((bytes.len() as u64 == length)
            .then(|| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))))
    }

    pub fn word(&mut self, address: GuestAddr, tick: Tick) -> Result<Option<u64>> {
        self.number(AddrRange::new(address, 8), tick)
    }

    /// The C string at `address`, cut at `limit` bytes.
    pub fn string(&mut self, address: GuestAddr, limit: u64, tick: Tick) -> Result<Vec<u8>> {
        let mut bytes = self.bytes(AddrRange::new(address, limit), tick)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Ok(bytes)
    }

    pub fn mappings(&mut self, tick: Tick) -> Result<&AddressMap> {
        self.count_visit(tick)?;
        self.timeline.mappings_at(tick, &self.progress)
    }

    pub fn mapping(&mut self, address: GuestAddr, tick: Tick) -> Result<Option<Mapping>> {
        Ok(self.mappings(tick)?.find(address).copied())
    }

    pub fn is_readable(&mut self, address: GuestAddr, tick: Tick) -> Result<bool> {
        Ok(self.mapping(address, tick)?.is_some_and(|mapping| mapping.protection.readable()))
    }

    /// The open calls of the thread that runs at `tick`, outermost first. One that was made before the trace
    /// starts has the thread's first tick, so that a seek to any call's tick shows it on the stack.
    pub fn calls(&mut self, tick: Tick) -> Result<Vec<Frame>> {
        self.check_deadline()?;
        let mut calls = self.timeline.frames_at(tick, &self.progress)?;
        let start = Moment { tick: self.history.start, thread: self.history.thread_at(tick) };
        if calls.first().is_some_and(|outermost| !outermost.is_dated)
            && let Some(first_turn) = self.history.turn_at_or_after(start)
        {
            calls.iter_mut().take_while(|call| !call.is_dated).for_each(|call| call.tick = first_turn);
        }
        Ok(calls)
    }

    pub fn shadow_stack(&mut self, tick: Tick) -> Result<ShadowStack> {
        Ok(ShadowStack { tick, calls: self.calls(tick)?, pc: self.registers(tick)?.pc })
    }

    /// The frame that names the site of `tick`, with its number: the innermost of the user's.
    pub fn site_frame(&mut self, tick: Tick) -> Result<(usize, StackFrame)> {
        let at = self.history.moment(tick);
        let mut innermost = self.symbols.frames(self.registers(at.tick)?.pc, at.tick);
        if let Some(index) = innermost.iter().position(|frame| frame.is_user) {
            return Ok((index, innermost.swap_remove(index)));
        }
        let stack = self.stack_of(at)?;
        let user = stack.rows(self.symbols).map(|row| row.frame).enumerate().find(|(_, frame)| frame.is_user);
        Ok(user.unwrap_or_else(|| (0, innermost.swap_remove(0))))
    }

    /// The first tick after the last turn that `thread` had before `tick`, or `tick` within a turn.
    pub fn end_of_turn(&self, thread: ThreadId, tick: Tick) -> Option<Tick> {
        let before = Moment { tick: Tick(tick.0.checked_sub(1)?), thread };
        self.history.turn_at_or_before(before).map(|last| last + 1)
    }

    fn count_visit(&mut self, tick: Tick) -> Result<()> {
        self.check_deadline()?;
        self.replays += u64::from(self.timeline.tick() != tick);
        Ok(())
    }

    fn scan_progress(&self) -> Progress {
        self.limit.scan_progress(&self.progress)
    }

    pub(crate) fn check_deadline(&self) -> Result<()> {
        self.limit.check(&self.progress)
    }
}

pub fn break_if(is_done: bool) -> ControlFlow<()> {
    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

pub fn writes_to(range: AddrRange) -> Probes {
    Probes { watches: vec![Watch { range, reads: false, writes: true }], ..Probes::default() }
}

/// Every instruction, and every access that it makes.
pub fn every_step() -> Probes {
    let watches = vec![Watch { range: ALL_MEMORY, reads: true, writes: true }];
    // Stacks come along so that all such scans share one translation of the code.
    Probes { steps: true, stacks: true, allows_gaps: true, watches, ..Probes::default() }
}
