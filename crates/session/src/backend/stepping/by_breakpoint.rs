//! Finds the nearest stop where examining every instruction is too slow: breakpoints go where
//! a stop can lie, and the rule is shown only those.

use std::ops::{ControlFlow, Range};

use raconteur_analysis::{Run, break_if};
use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, Direction, GuestAddr, Moment, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::GOROUTINE_EXIT;
use raconteur_core::timeline::{Context, Frame, Hit, Probes};
use rustc_hash::FxHashSet;

use super::rule::{Decision, StopRule};
use super::stops::{Accept, StartFrame, StepGoal, StepStop, StopSearch};
use super::strand::Strand;
use crate::backend::coroutine::register_is;
use crate::backend::goroutine::{self, GOROUTINE};

/// Where a scan back shows its hits in pieces, they are fetched and put in order this many at a time.
const BATCH: usize = 64;
/// The stacks of two fibers lie further apart than this, and few functions have a larger frame.
const NEAR_ON_STACK: u64 = 4096;

pub struct ByBreakpoint {
    rule: StopRule,
    filter: HitFilter,
    probes: Probes,
    /// The breakpoints that begin a function.
    entries: FxHashSet<GuestAddr>,
    /// Where a goroutine ends.
    exit: Option<GuestAddr>,
    origin: StartFrame,
}

/// Tells the hits of the move's strand from others.
#[derive(Clone, Copy)]
struct HitFilter {
    strand: Strand,
    /// The stack pointer of the outermost function. Unwound, a fiber's has no call to be known by.
    base: Option<GuestAddr>,
}

/// A breakpoint that was reached.
struct BreakpointHit {
    pc: GuestAddr,
    tick: Tick,
    calls: Vec<Frame>,
}

/// Gives each call a stand-in for its tick, by which the rule tells calls apart, and which an unwound stack lacks.
/// It is made of where the return address lies and of the call's site, so like a tick it grows with the depth.
fn identify(calls: &[Frame]) -> Vec<Frame> {
    let mut calls = calls.to_vec();
    for call in &mut calls {
        call.tick = Tick(!call.return_slot.0 << 16 | call.site.0 & 0xffff);
    }
    calls
}

impl ByBreakpoint {
    /// For a move that starts at `origin.tick`.
    pub fn new(
        run: &mut Run<'_>,
        goal: StepGoal,
        mut origin: StartFrame,
        strand: Strand,
    ) -> Result<ByBreakpoint> {
        origin.calls = identify(&origin.calls);
        let symbols = run.symbols;
        let (tick, mut places) = (origin.tick, Vec::new());
        let mut sites: Vec<GuestAddr> = origin.calls.iter().map(|call| call.site).collect();
        if matches!(goal, StepGoal::UserCode | StepGoal::OutwardInstruction) {
            for near in [tick.back(1), tick, tick + 1] {
                sites.extend(run.undated_calls(near)?.iter().map(|call| call.site));
                let state = run.state_at(near)?;
                places.extend(state.registers(state.thread()).map(|registers| registers.pc));
            }
            places.extend(&sites);
        }
        if !matches!(goal, StepGoal::Line | StepGoal::OutwardLine) {
            places.extend(sites.iter().filter_map(|&site| after(site, symbols, tick)));
        }
        if goal == StepGoal::Caller && matches!(strand, Strand::Goroutine(_)) {
            places.extend(&sites);
        }
        let is_inlined = symbols.frames(origin.pc, tick).len() > origin.inner + 1;
        let own = (goal != StepGoal::Caller || is_inlined).then_some(origin.pc);
        let code: Vec<(AddrRange, Tick)> = match goal {
            StepGoal::Line | StepGoal::UserCode => {
                symbols.user_modules().map(|module| (module.range, module.alive.end)).collect()
            }
            _ => (sites.into_iter().chain(own).filter(|&pc| symbols.is_user(pc, tick)))
                .collect::<FxHashSet<_>>()
                .into_iter()
                .filter_map(|pc| Some((symbols.symbol_at(pc, tick)?.range, tick)))
                .collect(),
        };
        let (mut rule, mut entries) = (StopRule::new(goal, origin.clone(), symbols), FxHashSet::default());
        for (range, tick) in code {
            // A library's row may begin a call that a line of the user's inlines.
            let mut function = None;
            for row in symbols.lines_in(range, tick) {
                let pc = row.range.start;
                if row.is_user && !function.is_some_and(|code: AddrRange| code.contains(pc)) {
                    let symbol = symbols.symbol_at(pc, tick);
                    function = symbol.as_ref().map(|symbol| symbol.range);
                    entries.extend(symbol.filter(|it| !it.name.contains(".cold")).map(|it| it.range.start));
                }
                let is_in_users = function.is_some_and(|code| code.contains(pc));
                if goal == StepGoal::Caller || row.is_user || is_in_users && rule.may_begin_line(pc, tick) {
                    places.push(pc);
                }
            }
        }
        places.extend(&entries);
        let mut probes = Probes { executed: places, stacks: true, allows_gaps: true, ..Probes::default() };
        let mut exit = None;
        if let Strand::Goroutine(goroutine) = strand {
            exit = symbols.lookup_linkage_name(GOROUTINE_EXIT).pop().map(|symbol| symbol.range.start);
            probes.executed.extend(exit);
            let test = register_is(GOROUTINE, goroutine);
            probes.unless_false =
                probes.executed.iter().filter_map(|&pc| Some((pc, test.clone()?))).collect();
            (probes.stacks, probes.pause) = (false, true);
        }
        let base = match (strand, origin.calls.first()) {
            (Strand::OwnStack(_), Some(outermost)) => Some(outermost.return_slot),
            (Strand::OwnStack(thread), None) => {
                let stack = run.stack_of(Moment { tick, thread })?;
                Some(
                    stack.calls.first().map_or(run.registers_of(thread, tick)?.sp(), |call| call.return_slot),
                )
            }
            _ => None,
        };
        Ok(ByBreakpoint { rule, filter: HitFilter { strand, base }, probes, entries, exit, origin })
    }
}

impl StopSearch for ByBreakpoint {
    fn forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Option<StepStop>> {
        let (rule, entries, exit, mut found) = (&mut self.rule, &self.entries, self.exit, None);
        let (filter, symbols) = (self.filter, run.symbols);
        let StartFrame { pc, tick, calls, .. } = &self.origin;
        rule.lose_track();
        rule.assume_within(*pc, *tick, calls);
        let (mut gap, shown) = (None, run.sparse_ticks().map_or(0, |sparse| sparse.steps_before_gap()));
        let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            // A gap is the unseen rest of a long loop. If many turns had no stop, the rest is taken to have none.
            // A move that began near the gap has seen too few to tell.
            if matches!(hit, Hit::Gap) && context.tick.since(range.start) < shown / 2 {
                gap = Some(context.tick);
                return ControlFlow::Break(());
            }
            let reached = BreakpointHit::of(hit, context, filter, symbols);
            found = reached
                .and_then(|reached| reached.as_exit(exit).or_else(|| reached.show(rule, entries).stop()));
            break_if(found.is_some())
        };
        run.scan(range.start + 1..range.end, &self.probes, observer)?;
        hidden_by_gap(run, gap).and(Ok(found))
    }

    /// Hits come newest first. Whether a statement begins a line depends on the hit before it, so it waits as
    /// `undecided` until that one comes.
    fn backward(
        &mut self,
        run: &mut Run<'_>,
        range: Range<Tick>,
        accept: Accept<'_>,
    ) -> Result<Option<StepStop>> {
        let (rule, entries, exit, mut found) = (&mut self.rule, &self.entries, self.exit, None);
        let (filter, symbols) = (self.filter, run.symbols);
        let (mut undecided, mut gap): (Option<BreakpointHit>, _) = (None, None);
        let pick = |hit: Hit<'_>, context: &mut Context<'_>| match hit {
            Hit::Gap => Some((context.tick, None)),
            _ => {
                BreakpointHit::of(hit, context, filter, symbols).map(|reached| (context.tick, Some(reached)))
            }
        };
        let is_last = |tick, reached: Option<BreakpointHit>| {
            rule.lose_track();
            let Some(reached) = reached else {
                // The hit before is hidden in the loop, so the first statement after it is taken to begin a line.
                found =
                    undecided.take().and_then(|after| after.show_afresh(rule).stop()).filter(&mut *accept);
                gap = Some(tick);
                return true;
            };
            if let Some(end_of_another) = reached.as_exit(exit) {
                found = Some(end_of_another);
                return true;
            }
            let own = reached.show(rule, entries);
            let later =
                undecided.take_if(|_| !matches!(own, Decision::Pass) || entries.contains(&reached.pc));
            let later = later.map(|later| later.show(rule, entries));
            if matches!(own, Decision::Undecided) {
                undecided = Some(reached);
            }
            found = later.into_iter().chain([own]).find_map(|decision| decision.stop().filter(&mut *accept));
            found.is_some()
        };
        newest_first(run, range, &self.probes, pick, is_last)?;
        hidden_by_gap(run, gap.filter(|_| found.is_none())).and(Ok(found))
    }
}

/// Shows `is_last` what `pick` makes of each hit, until it says that it is.
fn newest_first<T>(
    run: &mut Run<'_>,
    mut range: Range<Tick>,
    probes: &Probes,
    pick: impl Fn(Hit<'_>, &mut Context<'_>) -> Option<(Tick, T)>,
    mut is_last: impl FnMut(Tick, T) -> bool,
) -> Result<()> {
    if !run.costs().dense_scans {
        let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            pick(hit, context).is_some_and(|(tick, it)| is_last(tick, it))
        };
        return run.latest(range, probes, observer).map(drop);
    }
    loop {
        let batch = run.find((range.clone(), Direction::Backward), probes, BATCH, &pick)?;
        let oldest = batch.last().map(|&(tick, _)| tick).filter(|_| batch.len() == BATCH);
        let is_done = batch.into_iter().any(|(tick, it)| is_last(tick, it));
        let Some(oldest) = oldest.filter(|_| !is_done) else { return Ok(()) };
        range.end = oldest;
    }
}

/// The instruction after the one at `pc`.
fn after(pc: GuestAddr, symbols: &Symbols, tick: Tick) -> Option<GuestAddr> {
    let bytes = symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), tick)?;
    Some(Decoded::new(bytes, pc)).filter(Decoded::is_known).map(|decoded| decoded.next_pc())
}

/// An error, if the search ended at a gap.
fn hidden_by_gap(run: &mut Run<'_>, gap: Option<Tick>) -> Result<()> {
    gap.zip(run.sparse_ticks()).map_or(Ok(()), |(tick, sparse)| Err(sparse.hidden_by_gap(tick)))
}

impl BreakpointHit {
    fn of(
        hit: Hit<'_>,
        context: &Context<'_>,
        filter: HitFilter,
        symbols: &Symbols,
    ) -> Option<BreakpointHit> {
        let (Hit::Executed { registers }, tick) = (hit, context.tick) else { return None };
        let calls = match filter.strand {
            Strand::Goroutine(goroutine) if registers[GOROUTINE] != goroutine.0 => return None,
            Strand::Goroutine(_) => {
                identify(&goroutine::calls(symbols, registers, &|at| context.read_word(at), tick))
            }
            strand => strand.runs(context).then(|| identify(context.frames()))?,
        };
        if calls.is_empty()
            && filter.base.is_some_and(|base| base.0.abs_diff(registers.sp().0) > NEAR_ON_STACK)
        {
            return None;
        }
        Some(BreakpointHit { pc: registers.pc, tick, calls })
    }

    fn as_exit(&self, exit: Option<GuestAddr>) -> Option<StepStop> {
        (Some(self.pc) == exit).then(|| StepStop { tick: self.tick, is_beyond: true, ..StepStop::default() })
    }

    fn show(&self, rule: &mut StopRule, entries: &FxHashSet<GuestAddr>) -> Decision {
        // One call from a site cannot be told from the next, so each entry starts afresh.
        if entries.contains(&self.pc) {
            return self.show_afresh(rule);
        }
        rule.check(self.pc, self.tick, &self.calls)
    }

    fn show_afresh(&self, rule: &mut StopRule) -> Decision {
        rule.lose_track();
        rule.assume_within(GuestAddr(0), self.tick, &self.calls);
        rule.check(self.pc, self.tick, &self.calls)
    }
}
