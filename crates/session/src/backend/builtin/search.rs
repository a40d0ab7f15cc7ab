//! Finds the nearest stop in either direction. Instructions are examined one by one only near code
//! where a stop can lie; long stretches elsewhere are crossed by their calls and returns alone.

use std::ops::{ControlFlow, Range};

use raconteur_core::Result;
use raconteur_core::model::{Progress, ThreadId, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, Timeline};

use super::stops::{Judge, Stop, Verdict};
use super::waypoints::Waypoints;

/// How many foreign instructions are worth examining before a new scan is cheaper.
const PATIENCE: u64 = 20_000;
const FIRST_WINDOW: u64 = 2_000;

pub struct Search<'a> {
    pub replayer: &'a mut dyn Timeline,
    pub progress: &'a Progress,
    pub judge: Judge,
    /// `None` follows whichever thread runs, which only suits a search for the user's code.
    pub thread: Option<ThreadId>,
    /// On rr, the only instructions that are examined.
    pub waypoints: Option<&'a Waypoints>,
}

/// What one window of a backward search showed.
#[derive(Default)]
struct Window {
    /// The last two stops, oldest first.
    stops: Vec<Stop>,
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

impl Search<'_> {
    /// The first stop in `range` after the thread's first instruction there.
    pub fn forward(&mut self, range: Range<Tick>) -> Result<Option<Stop>> {
        if let Some(waypoints) = self.waypoints {
            return self.forward_by(waypoints, range);
        }
        let mut start = range.start;
        loop {
            let (judge, thread) = (&mut self.judge, self.thread);
            let (mut found, mut gave_up_at, mut foreign, mut is_first) = (None, None, 0, true);
            judge.lose_track();
            let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
                let (Hit::Step { pc }, true) = (hit, thread.is_none_or(|thread| thread == context.thread))
                else {
                    return ControlFlow::Continue(());
                };
                if std::mem::take(&mut is_first) {
                    judge.assume_within(pc, context.tick, context.frames());
                    return ControlFlow::Continue(());
                }
                match judge.judge(pc, context.tick, context.frames()) {
                    Verdict::Stop(stop) => found = Some(stop),
                    Verdict::Foreign if foreign == PATIENCE => gave_up_at = Some(context.tick),
                    Verdict::Foreign => foreign += 1,
                    Verdict::Pass | Verdict::Undecided => foreign = 0,
                }
                if found.is_some() || gave_up_at.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            self.replayer.scan(start..range.end, &steps(), &mut observer, self.progress)?;
            match gave_up_at {
                Some(tick) => start = self.cross_forward(tick..range.end)?,
                None => return Ok(found),
            }
        }
    }

    /// The thread's last call or return before it is back in code of interest.
    fn cross_forward(&mut self, range: Range<Tick>) -> Result<Tick> {
        let (judge, thread) = (&mut self.judge, self.thread);
        let mut last_foreign = range.start;
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (pc, target, returns) = match hit {
                _ if thread.is_some_and(|thread| thread != context.thread) => {
                    return ControlFlow::Continue(());
                }
                Hit::Call { pc, target } => (pc, target, false),
                Hit::Return { pc, target, .. } => (pc, target, true),
                _ => return ControlFlow::Continue(()),
            };
            let calls = context.frames();
            if judge.is_of_interest(pc, context.tick, calls) {
                return ControlFlow::Break(());
            }
            last_foreign = context.tick;
            let caller = calls.iter().rposition(|call| !call.tail_jump).unwrap_or(0);
            let comes_back = returns && judge.is_of_interest(target, context.tick, &calls[..caller]);
            if comes_back { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.replayer.scan(range, &calls(), &mut observer, self.progress)?;
        Ok(last_foreign)
    }

    /// The last stop in `range` that `accept` takes. It is shown them newest first, and may turn
    /// down only the newest.
    pub fn backward(
        &mut self,
        range: Range<Tick>,
        mut accept: impl FnMut(&Stop) -> bool,
    ) -> Result<Option<Stop>> {
        if let Some(waypoints) = self.waypoints {
            return self.backward_by(waypoints, range, accept);
        }
        let (mut end, mut width) = (range.end, FIRST_WINDOW);
        while end > range.start {
            let start = end.back(width).max(range.start);
            let window = self.examine(start..end)?;
            if let Some(stop) = window.stops.iter().rev().find(|stop| accept(stop)) {
                return Ok(Some(*stop));
            }
            if start == range.start {
                break;
            }
            (end, width) = match (window.undecided, window.inside_call) {
                (Some(tick), _) => (tick + 1, width.saturating_mul(4)),
                (None, Some(call)) => (call + 1, FIRST_WINDOW),
                (None, None) if window.saw_interest || width < PATIENCE => (start, width.saturating_mul(4)),
                (None, None) => (self.cross_backward(range.start..start)?, PATIENCE),
            };
        }
        Ok(None)
    }

    fn examine(&mut self, range: Range<Tick>) -> Result<Window> {
        let (judge, thread, mut window) = (&mut self.judge, self.thread, Window::default());
        judge.lose_track();
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (Hit::Step { pc }, true) = (hit, thread.is_none_or(|thread| thread == context.thread)) else {
                return ControlFlow::Continue(());
            };
            if !std::mem::replace(&mut window.saw_thread, true) {
                window.inside_call = judge.foreign_since(context.frames());
            }
            match judge.judge(pc, context.tick, context.frames()) {
                Verdict::Foreign => return ControlFlow::Continue(()),
                Verdict::Pass => {}
                Verdict::Undecided => window.undecided = Some(context.tick),
                Verdict::Stop(stop) => {
                    window.stops.drain(..window.stops.len().saturating_sub(1));
                    window.stops.push(stop);
                }
            }
            window.saw_interest = true;
            ControlFlow::Continue(())
        };
        self.replayer.scan(range, &steps(), &mut observer, self.progress)?;
        Ok(window)
    }

    /// Just past the thread's last call or return in, or just after a tail jump from, code of interest.
    fn cross_backward(&mut self, range: Range<Tick>) -> Result<Tick> {
        let (judge, thread) = (&mut self.judge, self.thread);
        let mut predicate = |hit: Hit<'_>, context: &mut Context<'_>| {
            let (Hit::Call { pc, .. } | Hit::Return { pc, .. }) = hit else {
                return ControlFlow::Continue(());
            };
            let calls = context.frames();
            let jumps = calls.iter().enumerate().rev().take_while(|(_, call)| call.tail_jump);
            let mut places =
                [(calls.len(), pc)].into_iter().chain(jumps.map(|(depth, call)| (depth, call.site)));
            let wanted = thread.is_none_or(|thread| thread == context.thread)
                && places.any(|(depth, pc)| judge.is_of_interest(pc, context.tick, &calls[..depth]));
            if wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let found = self.replayer.scan_back(range.clone(), &calls(), &mut predicate, self.progress)?;
        Ok(found.map_or(range.start, |tick| tick + 1))
    }
}
