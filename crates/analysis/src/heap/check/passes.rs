//! Runs the check in the quickest way that the timeline has, and gathers what it saw.

use std::ops::{ControlFlow, Range};

use raconteur_core::model::{Progress, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::StringRead;
use raconteur_core::timeline::{AccessSpan, Context, Hit, MemoryAccess, Probes, ShadowPlan, ShadowScan};
use raconteur_core::{Error, Result};

use super::judge::HeapJudge;
use super::plan::{SymbolFacts, allocator_entries, chunk_changes, inherited_chunks};
use super::shadowed::{ShadowObserver, UnsetUse, after_return};
use super::spans::{AccessAfterReturn, FirstUse, LateAccesses};
use super::stepped::StepObserver;
use super::violations::Violation;
use crate::heap::HeapLog;
use crate::time_limit::TimeLimit;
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
    /// Whether the replay kept shadow memory, without which there are no `unset_uses`.
    pub sees_unset: bool,
    /// In time order.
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

/// A check under way. Its longest part, [`Checking::scan`], needs no [`Run`], so it can have a thread of its own.
pub struct Checking<'c> {
    judge: HeapJudge<'c>,
    symbols: &'c Symbols,
    progress: &'c Progress,
    ticks: Range<Tick>,
    fault: Option<MemoryAccess>,
    /// The scan to be made, if the timeline can keep shadow memory, and the time that it has.
    shadowed: Option<(Box<dyn ShadowScan>, TimeLimit)>,
    outcome: Result<()>,
    late: LateAccesses,
    check: MemoryCheck,
}

impl MemoryCheck {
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

impl<'c> Checking<'c> {
    /// Prepares to check the run up to `end`, and then `fault`, the access that was stopped there.
    pub fn begin<'p: 'c>(
        run: &mut Run<'p>,
        heap: &'c HeapLog,
        (end, fault): (Tick, Option<MemoryAccess>),
        progress: &'c Progress,
    ) -> Checking<'c> {
        // An allocator's own fault comes from earlier damage.
        let fault = fault.filter(|fault| {
            let thread = run.history.thread_at(fault.tick);
            heap.unfinished.iter().all(|call| call.thread != thread || call.tick > fault.tick)
        });
        let ticks = heap.loaded.min(first_allocation(heap, end))..end;
        let (shadowed, outcome) = match if heap.is_narrowed { Ok(None) } else { run.shadow_scan(ticks.start) }
        {
            Ok(scan) => (scan.map(|scan| (scan, run.limit)), Ok(())),
            Err(error) => (None, Err(error)),
        };
        let check = MemoryCheck {
            sees_unset: shadowed.is_some(),
            followed_until: run.history.start,
            ..MemoryCheck::default()
        };
        let (judge, symbols, late) = (HeapJudge::new(run, heap), run.symbols, LateAccesses::default());
        Checking { judge, symbols, progress, ticks, fault, shadowed, outcome, late, check }
    }

    /// Whether the timeline can keep shadow memory.
    pub fn has_scan(&self) -> bool {
        self.shadowed.is_some()
    }

    /// Replays the run with shadow memory, if it can.
    pub fn scan(&mut self) {
        if let Some((scan, limit)) = self.shadowed.take() {
            self.outcome = self.scan_shadowed(scan, limit);
        }
    }

    /// Does what is left. It looks into up to `most_strings` of the strings that were read past their chunks, at a
    /// seek each. A check that has run out of time, or whose replay failed, keeps what it saw of the heap.
    pub fn finish(mut self, run: &mut Run<'_>, most_strings: usize) -> Result<MemoryCheck> {
        let scanned = std::mem::replace(&mut self.outcome, Ok(())).and_then(|()| self.complete(run));
        let Checking { mut judge, mut check, .. } = self;
        match scanned.and_then(|()| judge.check_strings(run, most_strings)) {
            Ok(left_out) => check.passed_over = left_out,
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => check.failure = Some(error.to_string()),
        }
        check.passed_over += judge.violations.dropped;
        Ok(MemoryCheck { violations: judge.violations.into_vec(), ..check })
    }

    fn complete(&mut self, run: &mut Run<'_>) -> Result<()> {
        let (heap, Range { start, end }) = (self.judge.heap, self.ticks.clone());
        if self.check.sees_unset {
            self.check.after_return =
                after_return(run, std::mem::take(&mut self.late), &mut self.judge.code)?;
        } else if heap.is_narrowed {
            self.fault.into_iter().for_each(|fault| self.judge.fault(fault, None));
        } else {
            let (first, tail) = (first_allocation(heap, end), run.steppable_from(end));
            self.step_through(run, if tail <= heap.loaded { start } else { first.max(tail) }, first)?;
        }
        Ok(())
    }

    fn scan_shadowed(&mut self, scan: Box<dyn ShadowScan>, limit: TimeLimit) -> Result<()> {
        let (heap, Range { start, end }) = (self.judge.heap, self.ticks.clone());
        self.progress.begin_pass(PASS, 0.0..1.0, end.since(start));
        let plan = ShadowPlan {
            code: &SymbolFacts(self.symbols),
            allocators: allocator_entries(heap),
            changes: &mut chunk_changes(heap),
            inherited: inherited_chunks(heap),
            ends_in_fault: self.fault.is_some(),
        };
        let mut observer =
            ShadowObserver::new(self.symbols, &mut self.judge, self.fault.map(|fault| fault.tick));
        let observe = |hit: Hit<'_>, context: &mut Context<'_>| {
            self.check.followed_until = context.tick;
            observer.observe(hit, context);
            ControlFlow::Continue(())
        };
        let spans =
            limit.scan((self.progress, false), observe, |it, progress| scan.run(end, plan, it, progress))?;
        self.check.followed_until = end;
        self.check.string_reads = observer.string_reads(&spans);
        (self.check.spans, self.check.unset_uses) = (observer.spans(spans), observer.unset_uses());
        (self.check.first_uses, self.late) = (observer.first_uses, observer.late);
        if let Some((fault, (_, pointer))) = self.fault.zip(observer.fault) {
            self.judge.fault(fault, pointer);
        }
        Ok(())
    }

    /// From `start` on. That sees all of the heap if it is before the `first` allocation.
    fn step_through(&mut self, run: &mut Run<'_>, start: Tick, first: Tick) -> Result<()> {
        let (allocators, end) = (&self.judge.heap.allocators, self.ticks.end);
        self.progress.begin_pass(PASS, 0.0..1.0, end.since(start));
        let probes = Probes { functions: allocators.probes(), opaque: allocators.opaque(), ..every_step() };
        let (mut observer, mut reached) = (StepObserver::new(self.symbols, &mut self.judge), start);
        let scanned = run.each(start..end, &probes, |hit, context| {
            reached = context.tick;
            observer.observe(hit, context);
        });
        match scanned {
            Ok(()) => reached = end,
            Err(_) => observer.note_gap(),
        }
        let is_too_slow = matches!(scanned, Err(Error::TooSlow(_)));
        match start <= first && (run.costs().dense_scans || !observer.has_gaps) {
            true => self.check.followed_until = reached,
            false => self.check.tail = Some(start..reached),
        }
        let fault = self.fault.filter(|_| scanned.is_ok() || is_too_slow).map(|fault| {
            let (thread, stacks) = (run.history.thread_at(fault.tick), run.stacks());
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

fn first_allocation(heap: &HeapLog, end: Tick) -> Tick {
    heap.records().first().map_or(end, |first| first.allocated.tick.min(end))
}
