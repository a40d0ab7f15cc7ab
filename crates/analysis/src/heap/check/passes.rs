//! Divides a run between the check's two depths.
//!
//! *By address*, only the accesses to the heap are seen, and each is held against the chunk that lies
//! there. *By pointer*, every instruction is followed. Only that finds a stale pointer into a reused chunk,
//! or a mistake on the stack, but it costs about ten times as much for each tick. So a long run is divided:
//!
//! ```text
//! crashed:   | by address ............................ | by pointer |
//! otherwise: | by pointer, to a budget | by address .. | by pointer |
//! ```
//!
//! A crash points back to its mistake, so a slice can find one that the check passed over. A run that
//! did not crash has only the check.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use raconteur_core::model::{AddrRange, Progress, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, Watch};
use raconteur_core::{Error, Result};

use super::observer::CheckObserver;
use super::spans::{AccessAfterReturn, AccessSpan};
use super::violations::{MemoryAccess, Violation};
use crate::heap::HeapLog;
use crate::{Run, every_step};

/// Pointers are always followed over this many of the last ticks.
const TAIL_TICKS: u64 = 16_000_000;
/// The instructions that are followed from the start of a run that did not crash. Those inside
/// `malloc` and `free` are passed over, and do not count.
const HEAD_INSTRUCTIONS: u64 = 200_000_000;
/// The most ticks that [`CheckScope::Minimal`] checks by address.
const FEW_TICKS: u64 = 500_000_000;
/// How many ticks are judged by address in the time that one is followed. It only paces the progress shown.
const COST_OF_FOLLOWING: u64 = 10;
const INSTRUCTIONS_BETWEEN_REPORTS: u64 = 1 << 18;
/// Chunks further apart than this get watches of their own, so that what lies between is not logged.
const WATCH_GAP: u64 = 1 << 20;
const MAX_WATCHES: usize = 16;
/// Each costs a seek.
const MAX_STRINGS: usize = 256;

/// Over how much of a long run pointers are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckScope {
    /// The tail. What comes before it is not even judged by address, if it is long.
    Minimal,
    Tail,
    HeadAndTail,
    WholeRun,
}

#[derive(Default)]
pub struct MemoryCheck {
    pub violations: Vec<Violation>,
    /// What was touched of the stack and the globals, to be held against the variables' bounds.
    pub spans: Vec<AccessSpan>,
    pub after_return: Vec<AccessAfterReturn>,
    /// The ticks whose accesses to the heap were all judged.
    pub judged: Range<Tick>,
    /// Up to here every pointer was followed from where it was made.
    pub followed_until: Tick,
    /// A later stretch, in which those that were made in it were followed.
    pub tail: Option<Range<Tick>>,
    /// How many doubtful accesses were not looked into, for the sake of time.
    pub passed_over: usize,
    /// Why it ended before the run did.
    pub failure: Option<String>,
}

/// A check under way.
struct Checking<'c, 'p> {
    run: &'c mut Run<'p>,
    heap: &'c HeapLog,
    observer: CheckObserver<'c>,
    progress: &'c Progress,
    check: MemoryCheck,
    /// The tick of the latest hit.
    reached: Tick,
}

impl MemoryCheck {
    /// Checks the run up to `end`, and then `fault`, the access that was stopped there. A check that
    /// runs out of time, or whose replay fails, keeps what it saw.
    pub fn run(
        run: &mut Run<'_>,
        heap: &HeapLog,
        (end, fault): (Tick, Option<MemoryAccess>),
        scope: CheckScope,
        progress: &Progress,
    ) -> Result<MemoryCheck> {
        let observer = CheckObserver::new(run, heap);
        let mut checking =
            Checking { run, heap, observer, progress, check: MemoryCheck::default(), reached: Tick::ZERO };
        let scanned = match checking.run.costs().dense_scans {
            _ if heap.is_narrowed => Ok(()),
            true => checking.divide_and_scan(end, scope),
            false => checking.follow_steppable_part(end),
        };
        match scanned.and_then(|()| checking.check_the_rest(fault, scope)) {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            judged => checking.check.failure = judged.err().map(|error| error.to_string()),
        }
        let Checking { observer, mut check, .. } = checking;
        check.passed_over += observer.violations.dropped;
        (check.spans, check.after_return) = observer.variables.finish();
        Ok(MemoryCheck { violations: observer.violations.into_vec(), ..check })
    }

    /// Counts the ticks from `until` to `end`, which need no check, with whatever reached them.
    pub fn extend(&mut self, until: Tick, end: Tick) {
        let tail = self.tail.as_mut().map(|tail| &mut tail.end);
        for reached in [&mut self.judged.end, &mut self.followed_until].into_iter().chain(tail) {
            if *reached == until {
                *reached = end;
            }
        }
    }
}

impl Checking<'_, '_> {
    fn first_allocation(&self, end: Tick) -> Tick {
        self.heap.records().first().map_or(end, |first| first.allocated.tick.min(end))
    }

    fn divide_and_scan(&mut self, end: Tick, scope: CheckScope) -> Result<()> {
        let (first, tail) = (self.first_allocation(end), end.back(TAIL_TICKS));
        let start = self.heap.loaded.min(first);
        let budget = match scope {
            _ if tail <= start => u64::MAX,
            CheckScope::Minimal | CheckScope::Tail => 0,
            CheckScope::HeadAndTail => HEAD_INSTRUCTIONS,
            CheckScope::WholeRun => u64::MAX,
        };
        let head = end.since(start).min(budget);
        let rest = end.since(start) - head;
        let skips_middle = scope == CheckScope::Minimal && rest > FEW_TICKS;
        let costs = [
            head * COST_OF_FOLLOWING,
            if skips_middle { 0 } else { rest },
            rest.min(TAIL_TICKS) * COST_OF_FOLLOWING,
        ];
        let share =
            |done: usize| costs[..done].iter().sum::<u64>() as f64 / costs.iter().sum::<u64>().max(1) as f64;

        self.reached = start;
        let followed =
            if budget == 0 { Ok(()) } else { self.follow(start..end, 0.0..share(1), budget, tail) };
        (self.check.judged.end, self.check.followed_until) = (self.reached, self.reached);
        if followed.is_err() || self.reached == end {
            return followed;
        }
        self.observer.end_scan();
        if skips_middle {
            (self.check.judged.start, self.reached) = (tail, tail);
        } else {
            let judged = self.check_addresses(self.reached.max(first.min(tail))..tail, share(1)..share(2));
            self.check.judged.end = self.reached;
            judged?;
        }
        let followed = self.follow(tail..end, share(2)..1.0, u64::MAX, end);
        (self.check.judged.end, self.check.tail) = (self.reached, Some(tail..self.reached));
        followed
    }

    /// Where it is too slow to watch all of memory, only the end that can be stepped through is checked.
    fn follow_steppable_part(&mut self, end: Tick) -> Result<()> {
        let (first, tail) = (self.first_allocation(end), self.run.steppable_from(end));
        let is_short = tail <= self.heap.loaded;
        let start = if is_short { self.heap.loaded.min(first) } else { first.max(tail) };
        match self.follow(start..end, 0.0..1.0, u64::MAX, end) {
            Err(Error::TooSlow(_)) => {
                self.observer.end_scan();
                self.observer.has_gaps = true;
            }
            followed => followed?,
        }
        self.check.tail = Some(start..self.reached.max(start));
        if start <= first && !self.observer.has_gaps {
            (self.check.judged.end, self.check.followed_until, self.check.tail) = (end, end, None);
        }
        Ok(())
    }

    /// Follows pointers over `ticks`, but stops if `budget` instructions are spent before `tail`.
    fn follow(&mut self, ticks: Range<Tick>, share: Range<f64>, budget: u64, tail: Tick) -> Result<()> {
        self.progress.begin_pass("following pointers", share, ticks.end.since(ticks.start));
        let allocators = &self.heap.allocators;
        let probes = Probes { functions: allocators.probes(), opaque: allocators.opaque(), ..every_step() };
        let (mut is_spent, end) = (false, ticks.end);
        self.run.scan(ticks, &probes, |hit, context| {
            self.reached = context.tick;
            if matches!(hit, Hit::Step { .. })
                && self.observer.followed.is_multiple_of(INSTRUCTIONS_BETWEEN_REPORTS)
            {
                self.progress.advance_pass(self.observer.followed as f64 / budget as f64);
                is_spent = self.observer.followed >= budget && context.tick < tail;
                if is_spent {
                    return ControlFlow::Break(());
                }
            }
            self.observer.observe(hit, context);
            ControlFlow::Continue(())
        })?;
        self.reached = if is_spent { self.reached } else { end };
        Ok(())
    }

    fn check_addresses(&mut self, ticks: Range<Tick>, share: Range<f64>) -> Result<()> {
        self.progress.begin_pass("checking the heap", share, ticks.end.since(ticks.start));
        let opaque = self.heap.allocators.opaque();
        let (probes, end) =
            (Probes { opaque, watches: watches(self.heap), stacks: true, ..Probes::default() }, ticks.end);
        self.run.each(ticks, &probes, |hit, context| {
            self.reached = context.tick;
            self.observer.observe(hit, context)
        })?;
        self.reached = end;
        Ok(())
    }

    /// What no scan shows: the access that faulted, and whether strings ended inside their chunks.
    fn check_the_rest(&mut self, fault: Option<MemoryAccess>, scope: CheckScope) -> Result<()> {
        if let Some(fault) = fault {
            let (thread, stacks) = (self.run.history.thread_at(fault.tick), self.run.stacks());
            self.observer.check_fault(fault, &Context::new(fault.tick, thread, &mut [], &stacks, &|_| None));
        }
        let most = if scope == CheckScope::WholeRun { usize::MAX } else { MAX_STRINGS };
        self.check.passed_over = self.observer.check_strings(self.run, most)?;
        Ok(())
    }
}

/// A few ranges that hold every chunk.
fn watches(heap: &HeapLog) -> Vec<Watch> {
    let mut blocks: BTreeMap<u64, AddrRange> = BTreeMap::new();
    for record in heap.records() {
        let pages =
            AddrRange { start: record.address.page_floor(), end: (record.range().end + 1).page_ceil() };
        let block = blocks.entry(pages.start.0 / WATCH_GAP).or_insert(pages);
        *block = block.hull(pages);
    }
    let mut gap = WATCH_GAP;
    loop {
        let mut ranges: Vec<AddrRange> = Vec::new();
        for &block in blocks.values() {
            match ranges.last_mut() {
                Some(last) if block.start.offset_from(last.end) <= gap => *last = last.hull(block),
                _ => ranges.push(block),
            }
        }
        if ranges.len() <= MAX_WATCHES {
            return ranges.into_iter().map(|range| Watch { range, reads: true, writes: true }).collect();
        }
        gap *= 8;
    }
}
