//! Finds the nearest stop where examining every instruction is too slow: breakpoints go where
//! a stop can lie, and the rule is shown only those.

use std::ops::{ControlFlow, Range};

use raconteur_analysis::{Run, break_if};
use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Frame, Hit, Probes};
use rustc_hash::FxHashSet;

use super::rule::{Accept, Decision, StartFrame, StepGoal, StepStop, StopRule, StopSearch};

pub struct ByBreakpoint {
    rule: StopRule,
    thread: Option<ThreadId>,
    probes: Probes,
    /// The breakpoints that begin a function.
    entries: FxHashSet<GuestAddr>,
    origin: StartFrame,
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
        thread: Option<ThreadId>,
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
        let mut entries = FxHashSet::default();
        for (range, tick) in code {
            let rows = symbols.lines_in(range, tick).into_iter();
            for pc in rows.filter(|row| goal == StepGoal::Caller || row.is_user).map(|row| row.range.start) {
                let function =
                    symbols.symbol_at(pc, tick).filter(|function| !function.name.contains(".cold"));
                entries.extend(function.map(|function| function.range.start));
                places.push(pc);
            }
        }
        places.extend(&entries);
        let probes = Probes { executed: places, stacks: true, allows_gaps: true, ..Probes::default() };
        let rule = StopRule::new(goal, origin.clone(), symbols);
        Ok(ByBreakpoint { rule, thread, probes, entries, origin })
    }
}

impl StopSearch for ByBreakpoint {
    fn forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Option<StepStop>> {
        let (rule, entries, thread, mut found) = (&mut self.rule, &self.entries, self.thread, None);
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
            let reached = BreakpointHit::of(hit, context, thread);
            found = reached.and_then(|reached| reached.show(rule, entries).stop());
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
        let (rule, entries, thread, mut found) = (&mut self.rule, &self.entries, self.thread, None);
        let (mut undecided, mut gap): (Option<BreakpointHit>, _) = (None, None);
        let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let reached = BreakpointHit::of(hit, context, thread);
            rule.lose_track();
            if matches!(hit, Hit::Gap) {
                // The hit before is hidden in the loop, so the first statement after it is taken to begin a line.
                found =
                    undecided.take().and_then(|after| after.show_afresh(rule).stop()).filter(&mut *accept);
                gap = Some(context.tick);
                return true;
            }
            let Some(reached) = reached else { return false };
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
        run.latest(range, &self.probes, observer)?;
        hidden_by_gap(run, gap.filter(|_| found.is_none())).and(Ok(found))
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
    fn of(hit: Hit<'_>, context: &Context<'_>, thread: Option<ThreadId>) -> Option<BreakpointHit> {
        let Hit::Executed { registers } = hit else { return None };
        let reached =
            || BreakpointHit { pc: registers.pc, tick: context.tick, calls: identify(context.frames()) };
        thread.is_none_or(|thread| thread == context.thread).then(reached)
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

impl Decision {
    fn stop(self) -> Option<StepStop> {
        if let Decision::Stop(stop) = self { Some(stop) } else { None }
    }
}
