//! Finds the nearest stop in either direction. Instructions are examined one by one only near code
//! where a stop can lie; long stretches elsewhere are crossed by their calls and returns alone.

use std::ops::{ControlFlow, Range};

use raconteur_analysis::{Run, break_if};
use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::timeline::{Context, Hit, Probes};

use super::rule::{Decision, StopRule};
use super::stops::{Accept, StepStop, StopSearch};
use super::strand::Strand;

/// After this many instructions in which no stop can lie, a new scan of calls and returns alone is cheaper.
const PATIENCE: u64 = 20_000;
/// A backward search examines this many ticks, then four times as many before them, and so on.
const FIRST_WINDOW: u64 = 2_000;

pub struct ByInstruction {
    pub rule: StopRule,
    pub strand: Strand,
}

/// What one window of a backward search showed.
#[derive(Default)]
struct WindowStops {
    /// The last two stops, oldest first.
    stops: Vec<StepStop>,
    undecided: Option<Tick>,
    /// The window begins inside a call, made at this tick, in which no stop can lie.
    inside_call: Option<Tick>,
    saw_thread: bool,
    saw_interest: bool,
}

fn steps() -> Probes {
    Probes { steps: true, stacks: true, ..Probes::default() }
}

fn calls() -> Probes {
    Probes { calls: true, ..Probes::default() }
}

impl StopSearch for ByInstruction {
    fn forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Option<StepStop>> {
        let (mut start, mut is_first) = (range.start, true);
        self.rule.lose_track();
        loop {
            let (rule, strand) = (&mut self.rule, self.strand);
            let (mut found, mut gave_up_at, mut foreign) = (None, None, 0);
            let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
                let Hit::Step { pc } = hit else { return ControlFlow::Continue(()) };
                let decision = match strand.runs(context) {
                    // The strand is still in the foreign code that it was last seen in.
                    false if foreign > 0 => Decision::Foreign,
                    false => return ControlFlow::Continue(()),
                    true if std::mem::take(&mut is_first) => {
                        rule.assume_within(pc, context.tick, context.frames());
                        return ControlFlow::Continue(());
                    }
                    true => rule.check(pc, context.tick, context.frames()),
                };
                match decision {
                    Decision::Stop(stop) => found = Some(stop),
                    Decision::Foreign if foreign == PATIENCE => gave_up_at = Some(context.tick),
                    Decision::Foreign => foreign += 1,
                    Decision::Pass | Decision::Undecided => foreign = 0,
                }
                break_if(found.is_some() || gave_up_at.is_some())
            };
            run.scan(start..range.end, &steps(), observer)?;
            match gave_up_at {
                Some(tick) => (start, is_first) = self.cross_forward(run, tick..range.end)?,
                None => return Ok(found),
            }
        }
    }

    fn backward(
        &mut self,
        run: &mut Run<'_>,
        range: Range<Tick>,
        accept: Accept<'_>,
    ) -> Result<Option<StepStop>> {
        let (mut end, mut width) = (range.end, FIRST_WINDOW);
        while end > range.start {
            let start = end.back(width).max(range.start);
            let window = self.examine(run, start..end)?;
            if let Some(stop) = window.stops.iter().rev().find(|stop| accept(stop)) {
                return Ok(Some(stop.clone()));
            }
            if start == range.start {
                break;
            }
            (end, width) = match (window.undecided, window.inside_call) {
                (Some(tick), _) => (tick + 1, width.saturating_mul(4)),
                (None, Some(call)) => (call + 1, FIRST_WINDOW),
                (None, None) if window.saw_interest || width < PATIENCE => (start, width.saturating_mul(4)),
                (None, None) => (self.cross_backward(run, range.start..start)?, PATIENCE),
            };
        }
        Ok(None)
    }
}

impl ByInstruction {
    /// The strand's last call or return before it is back in code where a stop can lie, and whether the rule has yet
    /// to be shown where that is. A return that wakes a fiber is not the fiber's own instruction, so it is shown here.
    fn cross_forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<(Tick, bool)> {
        self.rule.lose_track();
        let (rule, strand) = (&mut self.rule, self.strand);
        let (mut resume_at, mut has_returned) = (range.start, false);
        let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (Hit::Call { pc, target } | Hit::Return { pc, target }) = hit else {
                return ControlFlow::Continue(());
            };
            if !strand.runs(context) {
                return ControlFlow::Continue(());
            }
            let calls = context.frames();
            if rule.is_of_interest(pc, context.tick, calls) {
                return ControlFlow::Break(());
            }
            resume_at = context.tick;
            let caller = calls.iter().rposition(|call| !call.tail_jump).unwrap_or(0);
            has_returned = matches!(hit, Hit::Return { .. })
                && rule.is_of_interest(target, context.tick, &calls[..caller]);
            if has_returned {
                rule.assume_within(pc, context.tick, calls);
            }
            break_if(has_returned)
        };
        run.scan(range, &calls(), observer)?;
        Ok((resume_at + u64::from(has_returned), !has_returned))
    }

    fn examine(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<WindowStops> {
        let (rule, strand, mut window) = (&mut self.rule, self.strand, WindowStops::default());
        rule.lose_track();
        let observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (Hit::Step { pc }, true) = (hit, strand.runs(context)) else {
                return ControlFlow::Continue(());
            };
            if !std::mem::replace(&mut window.saw_thread, true) {
                window.inside_call = rule.foreign_since(context.frames());
            }
            match rule.check(pc, context.tick, context.frames()) {
                Decision::Foreign => return ControlFlow::Continue(()),
                Decision::Pass => {}
                Decision::Undecided => window.undecided = Some(context.tick),
                Decision::Stop(stop) => {
                    window.stops.drain(..window.stops.len().saturating_sub(1));
                    window.stops.push(stop);
                }
            }
            window.saw_interest = true;
            ControlFlow::Continue(())
        };
        run.scan(range, &steps(), observer)?;
        Ok(window)
    }

    /// The tick after the thread's last call or return in code where a stop can lie, or in code that such code
    /// reached by a tail jump.
    fn cross_backward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Tick> {
        let (rule, strand) = (&mut self.rule, self.strand);
        let is_wanted = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (Hit::Call { pc, .. } | Hit::Return { pc, .. }) = hit else { return false };
            let calls = context.frames();
            let jumps = calls.iter().enumerate().rev().take_while(|(_, call)| call.tail_jump);
            let mut places =
                [(calls.len(), pc)].into_iter().chain(jumps.map(|(depth, call)| (depth, call.site)));
            strand.runs(context)
                && places.any(|(depth, pc)| rule.is_of_interest(pc, context.tick, &calls[..depth]))
        };
        let found = run.latest(range.clone(), &calls(), is_wanted)?;
        Ok(found.map_or(range.start, |tick| tick + 1))
    }
}
