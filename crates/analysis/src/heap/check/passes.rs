//! Runs the check in the quickest way that the timeline has, and gathers what it saw.

use std::ops::{ControlFlow, Range};

use raconteur_core::model::{Progress, Tick};
use raconteur_core::symbols::runtime_names::StringRead;
use raconteur_core::timeline::{AccessSpan, Context, MemoryAccess, Probes, ShadowPlan};
use raconteur_core::{Error, Result};

use super::judge::HeapJudge;
use super::plan::{SymbolFacts, allocator_entries, chunk_changes};
use super::shadowed::{ShadowObserver, UnsetUse};
use super::spans::{AccessAfterReturn, FirstUse};
use super::stepped::StepObserver;
use super::violations::Violation;
use crate::heap::HeapLog;
use crate::{Run, every_step};

const PASS: &str = "following pointers";

#[derive(Default)]
pub struct MemoryCheck {
    pub violations: Vec<Violation>,
    /// What was touched of the stack and the globals, to be held against the variables' bounds.
    pub spans: Vec<AccessSpan>,
    /// What string routines read of them, the latest first. They read ahead on purpose.
    pub(crate) string_reads: Vec<(AccessSpan, StringRead)>,
    pub after_return: Vec<AccessAfterReturn>,
    /// To be held against the variables' blocks.
    pub first_uses: Vec<FirstUse>,
    /// In time order. Only a replay that keeps shadow memory sees them.
    pub unset_uses: Vec<UnsetUse>,
    /// Up to here every access was judged, and every pointer followed from where it was made.
    pub followed_until: Tick,
    /// Where the whole run is too slow to follow, the stretch at its end that was.
    pub tail: Option<Range<Tick>>,
    /// How many doubtful accesses were not looked into, for the sake of time.
    pub passed_over: usize,
    /// Why it ended before the run did.
    pub failure: Option<String>,
}

/// A check under way.
struct Checking<'c, 'p> {
    run: &'c mut Run<'p>,
    judge: HeapJudge<'c>,
    progress: &'c Progress,
    end: Tick,
    fault: Option<MemoryAccess>,
    check: MemoryCheck,
}

impl MemoryCheck {
    /// Checks the run up to `end`, and then `fault`, the access that was stopped there. It looks into up to
    /// `most_strings` of the strings that were read past their chunks, at a seek each. A check that runs out of
    /// time, or whose replay fails, keeps what it saw of the heap.
    pub fn run(
        run: &mut Run<'_>,
        heap: &HeapLog,
        (end, fault): (Tick, Option<MemoryAccess>),
        most_strings: usize,
        progress: &Progress,
    ) -> Result<MemoryCheck> {
        // An allocator's own fault comes from earlier damage.
        let fault = fault.filter(|fault| {
            let thread = run.history.thread_at(fault.tick);
            heap.unfinished.iter().all(|call| call.thread != thread || call.tick > fault.tick)
        });
        let judge = HeapJudge::new(run, heap);
        let mut checking = Checking { run, judge, progress, end, fault, check: MemoryCheck::default() };
        let scanned = checking.scan();
        let Checking { run, mut judge, mut check, .. } = checking;
        match scanned.and_then(|()| judge.check_strings(run, most_strings)) {
            Ok(left_out) => check.passed_over = left_out,
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => check.failure = Some(error.to_string()),
        }
        check.passed_over += judge.violations.dropped;
        Ok(MemoryCheck { violations: judge.violations.into_vec(), ..check })
    }

    /// Counts the ticks from `until` to `end`, which need no check, with whatever reached them.
    pub fn extend(&mut self, until: Tick, end: Tick) {
        let tail = self.tail.as_mut().map(|tail| &mut tail.end);
        for reached in [&mut self.followed_until].into_iter().chain(tail) {
            if *reached == until {
                *reached = end;
            }
        }
    }
}

impl Checking<'_, '_> {
    fn scan(&mut self) -> Result<()> {
        let (heap, end) = (self.judge.heap, self.end);
        let first = heap.records().first().map_or(end, |first| first.allocated.tick.min(end));
        let (start, tail) = (heap.loaded.min(first), self.run.steppable_from(end));
        if heap.is_narrowed {
            self.fault.into_iter().for_each(|fault| self.judge.fault(fault, None));
        } else if !self.scan_shadowed(start)? {
            self.step_through(if tail <= heap.loaded { start } else { first.max(tail) }, first)?;
        }
        Ok(())
    }

    /// Says whether the timeline could.
    fn scan_shadowed(&mut self, start: Tick) -> Result<bool> {
        let (heap, symbols) = (self.judge.heap, self.run.symbols);
        self.progress.begin_pass(PASS, 0.0..1.0, self.end.since(start));
        let plan = ShadowPlan {
            code: &SymbolFacts(symbols),
            allocators: allocator_entries(heap),
            changes: &mut std::iter::once_with(|| chunk_changes(heap)).flatten(),
            mapped: self.run.history.mappings.iter().map(|(_, mapping)| mapping.range).collect(),
            ends_in_fault: self.fault.is_some(),
        };
        let mut observer = ShadowObserver::new(symbols, &mut self.judge, self.fault.map(|fault| fault.tick));
        let scanned = self.run.scan_shadowed(start..self.end, plan, |hit, context| {
            self.check.followed_until = context.tick;
            observer.observe(hit, context);
            ControlFlow::Continue(())
        });
        let Some(spans) = scanned? else { return Ok(false) };
        self.check.followed_until = self.end;
        self.check.string_reads = observer.string_reads(&spans);
        (self.check.spans, self.check.unset_uses) = (observer.spans(spans), observer.unset_uses());
        self.check.first_uses = std::mem::take(&mut observer.first_uses);
        self.check.after_return = observer.after_return(self.run)?;
        if let Some((fault, (_, pointer))) = self.fault.zip(observer.fault) {
            self.judge.fault(fault, pointer);
        }
        Ok(true)
    }

    /// From `start` on. That sees all of the heap if it is before the `first` allocation.
    fn step_through(&mut self, start: Tick, first: Tick) -> Result<()> {
        let (allocators, end) = (&self.judge.heap.allocators, self.end);
        self.progress.begin_pass(PASS, 0.0..1.0, end.since(start));
        let probes = Probes { functions: allocators.probes(), opaque: allocators.opaque(), ..every_step() };
        let (mut observer, mut reached) = (StepObserver::new(self.run.symbols, &mut self.judge), start);
        let scanned = self.run.each(start..end, &probes, |hit, context| {
            reached = context.tick;
            observer.observe(hit, context);
        });
        match scanned {
            Ok(()) => reached = end,
            Err(_) => observer.note_gap(),
        }
        let is_too_slow = matches!(scanned, Err(Error::TooSlow(_)));
        match start <= first && (self.run.costs().dense_scans || !observer.has_gaps) {
            true => self.check.followed_until = reached,
            false => self.check.tail = Some(start..reached),
        }
        let fault = self.fault.filter(|_| scanned.is_ok() || is_too_slow).map(|fault| {
            let (thread, stacks) = (self.run.history.thread_at(fault.tick), self.run.stacks());
            (
                fault,
                observer.trace_fault(fault, &Context::new(fault.tick, thread, &mut [], &stacks, &|_| None)),
            )
        });
        (self.check.spans, self.check.after_return) = observer.variables.finish();
        fault.into_iter().for_each(|(fault, pointer)| self.judge.fault(fault, pointer));
        if is_too_slow { Ok(()) } else { scanned }
    }
}
