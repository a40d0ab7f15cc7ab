//! `next`, `finish` and their reverses in an `async` body or a C++ coroutine.
//!
//! To the processor, a suspension is a return and a resumption is a new call, perhaps on another thread. So these
//! moves search one such call at a time, and go on in the coroutine's next or previous one. Each call also runs code
//! that the compiler ascribes to the body's braces, which is passed over. `let got = bump().await;` on line 17 of a
//! body that opens on line 15 has the stops 17, (suspended), 15, 17, 18, and `next` goes from the first 17 to 18.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Direction, Tick};
use raconteur_core::timeline::{Context, Hit, Probes};

use super::arrivals::{arrived, at_stop, end_of_recording, end_of_task};
use super::rule::StopRule;
use super::search::stop_search;
use super::statements::Line;
use super::stops::{StartFrame, StepGoal, StepStop, StopSearch};
use super::strand::Strand;
use crate::backend::Arrival;
use crate::backend::coroutine::{Coroutine, Fate, code_around};

/// A coroutine, from one resumption to the suspension after it.
pub struct Resumption {
    coroutine: Coroutine,
    /// When its function was entered.
    entered: Tick,
    origin: StartFrame,
}

/// Where `next` ends.
pub enum Onward {
    Arrived(Arrival),
    /// The function has returned for good, to this tick, in the middle of its caller's line.
    Returned(Tick),
}

impl Onward {
    pub fn at(run: &Run<'_>, stop: &StepStop) -> Onward {
        if stop.lines.is_empty() { Onward::Returned(stop.tick) } else { Onward::Arrived(at_stop(run, stop)) }
    }
}

impl Resumption {
    /// The one that `origin` is in, if its function is a coroutine's.
    pub fn around(run: &mut Run<'_>, origin: &StartFrame) -> Result<Option<Resumption>> {
        let Some((code, call)) = code_around(run, origin.pc, origin.tick).zip(origin.calls.last()) else {
            return Ok(None);
        };
        let pick = |hit: Hit<'_>, context: &mut Context<'_>| {
            matches!(hit, Hit::Executed { registers } if registers.sp() == call.return_slot)
                .then_some(context.tick)
        };
        let probes = Probes { executed: vec![code.entry], ..Probes::default() };
        let past = (Tick::ZERO..(origin.tick + 1).min(run.end()), Direction::Backward);
        let Some(entered) = run.find(past, &probes, 1, pick)?.pop() else { return Ok(None) };
        let coroutine = Coroutine::resumed_at(run, code, entered)?;
        Ok(coroutine.map(|coroutine| Resumption { coroutine, entered, origin: origin.clone() }))
    }

    pub fn next(mut self, run: &mut Run<'_>) -> Result<Onward> {
        let (line, last_line) = (self.origins_line(run), self.coroutine.code.last_line);
        let is_closing =
            |line: Option<Line>| line.is_some_and(|line| (line.level, line.number) == (0, last_line));
        let (mut at, mut closing) = (self.origin.tick, None);
        let mut ended = (!self.coroutine.is_alive(run, at)?).then_some(at);
        let mut search = self.search(run, StepGoal::LineOrReturn)?;
        loop {
            let stop = search.forward(run, at..run.end())?;
            let inside = stop.as_ref().filter(|stop| !stop.is_beyond);
            if ended.is_none() {
                // One coroutine can resume another, which resumes the first again before its call has returned.
                match self.coroutine.fate(run, at..inside.map_or(run.end(), |stop| stop.tick))? {
                    Some(Fate::Resumed(tick)) => {
                        self.enter(run, tick)?;
                        (at, closing, search) = (tick, None, self.search(run, StepGoal::LineOrReturn)?);
                        continue;
                    }
                    Some(Fate::Ended(tick)) if stop.as_ref().is_none_or(|stop| tick < stop.tick) => {
                        ended = Some(tick)
                    }
                    None if inside.is_some() => {}
                    _ => return Ok(Onward::Arrived(abandoned(run, stop))),
                }
            }
            match inside.map(|stop| (stop, stop.lines.first().copied())) {
                Some((_, reached)) if reached == line => closing = None,
                Some((stop, _)) if !self.is_on_brace(run, stop) => return Ok(Onward::at(run, stop)),
                Some((stop, reached)) if is_closing(reached) => {
                    _ = closing.get_or_insert_with(|| stop.clone())
                }
                _ => {}
            }
            if let Some(ended) = ended {
                if let Some(closing) = &closing {
                    return Ok(Onward::at(run, closing));
                }
                if let Some(waiter) =
                    self.waiter(run, ended)?.filter(|_| inside.is_none() || is_closing(line))
                {
                    return waiter.next(run);
                }
            }
            match stop {
                Some(stop) if stop.is_beyond => return Ok(Onward::at(run, &stop)),
                Some(stop) => at = stop.tick,
                None => return Ok(Onward::Arrived(end_of_recording(run, Direction::Forward))),
            }
        }
    }

    pub fn finish(mut self, run: &mut Run<'_>) -> Result<Onward> {
        let mut at = self.origin.tick;
        let mut ended = (!self.coroutine.is_alive(run, at)?).then_some(at);
        while ended.is_none() {
            match self.coroutine.fate(run, at..run.end())? {
                Some(Fate::Resumed(tick)) => at = tick,
                Some(Fate::Ended(tick)) => ended = Some(tick),
                None => break,
            }
        }
        if at != self.origin.tick {
            self.enter(run, at)?;
        }
        let left = self.search(run, StepGoal::Caller)?.forward(run, at..run.end())?;
        let Some(ended) = ended.filter(|&ended| left.as_ref().is_none_or(|left| ended < left.tick)) else {
            return Ok(Onward::Arrived(abandoned(run, left)));
        };
        match (self.waiter(run, ended)?, left) {
            (Some(waiter), _) => waiter.next(run),
            (None, Some(left)) => Ok(Onward::Arrived(arrived(run, left.tick))),
            (None, None) => Ok(Onward::Arrived(end_of_recording(run, Direction::Forward))),
        }
    }

    /// The first stop of the line before. From the coroutine's first line, it is a stop of whatever started it.
    pub fn previous(mut self, run: &mut Run<'_>) -> Result<Option<StepStop>> {
        let line = self.origins_line(run);
        let (mut found, mut opening): (Option<StepStop>, _) = (None, None);
        let (mut before, mut search) = (self.origin.tick, self.search(run, StepGoal::OutwardLine)?);
        loop {
            if let Some(stop) = search.backward(run, self.entered.back(1)..before, &mut |_| true)? {
                before = stop.tick;
                match &found {
                    None if stop.lines.first().copied() == line => opening = None,
                    _ if self.is_on_brace(run, &stop) => opening = Some(stop),
                    Some(later) if later.lines != stop.lines => return Ok(found),
                    _ => found = Some(stop),
                }
                continue;
            }
            let later = self.entered;
            let Some(earlier) = self.coroutine.resumed_before(run, later)? else { break };
            self.enter(run, earlier)?;
            let left = self.host_search(run)?.forward(run, earlier..later)?;
            (before, search) =
                (left.map_or(later, |left| left.tick), self.search(run, StepGoal::OutwardLine)?);
        }
        match found.or(opening) {
            Some(stop) => Ok(Some(stop)),
            None => search.backward(run, self.strand(run).life(run).start..self.entered, &mut |_| true),
        }
    }

    /// The tick of the call that first resumed it.
    pub fn first_call(mut self, run: &mut Run<'_>) -> Result<Tick> {
        while let Some(earlier) = self.coroutine.resumed_before(run, self.entered)? {
            self.entered = earlier;
        }
        let call = run.undated_calls(self.entered)?.pop();
        call.map_or(Ok(self.entered), |call| run.date(&call))
    }

    /// The next resumption of the C++ coroutine that awaited this one, which has `ended`.
    fn waiter(&self, run: &mut Run<'_>, ended: Tick) -> Result<Option<Resumption>> {
        let Some(coroutine) = self.coroutine.waiter(run, ended)? else { return Ok(None) };
        let Some(Fate::Resumed(entered)) = coroutine.fate(run, ended..run.end())? else { return Ok(None) };
        let (pc, calls) = (coroutine.code.entry, run.undated_calls(entered)?);
        let inner = run.symbols.frames(pc, entered).len() - 1;
        let origin = StartFrame { calls, pc, tick: entered, inner, skips: Vec::new() };
        Ok(Some(Resumption { coroutine, entered, origin }))
    }

    fn enter(&mut self, run: &mut Run<'_>, tick: Tick) -> Result<()> {
        (self.entered, self.origin.tick, self.origin.calls) = (tick, tick, run.undated_calls(tick)?);
        Ok(())
    }

    fn is_on_brace(&self, run: &Run<'_>, stop: &StepStop) -> bool {
        stop.lines.first().is_some_and(|line| {
            let inlined = || run.symbols.coroutine_at(stop.pc, stop.frame_of(line), stop.tick);
            let code = if line.level == 0 { Some(self.coroutine.code.clone()) } else { inlined() };
            code.is_some_and(|code| [code.first_line, code.last_line].contains(&line.number))
        })
    }

    fn origins_line(&self, run: &Run<'_>) -> Option<Line> {
        StopRule::new(StepGoal::OutwardLine, self.origin.clone(), run.symbols).origins_line()
    }

    fn strand(&self, run: &Run<'_>) -> Strand {
        Strand::of(&self.origin.calls, run.history.thread_at(self.entered))
    }

    fn search(&self, run: &mut Run<'_>, goal: StepGoal) -> Result<Box<dyn StopSearch>> {
        stop_search(run, goal, self.origin.clone(), self.strand(run))
    }

    /// For the return of the coroutine's own function, whatever inlined one the move began in.
    fn host_search(&self, run: &mut Run<'_>) -> Result<Box<dyn StopSearch>> {
        let inner = run.symbols.frames(self.origin.pc, self.origin.tick).len() - 1;
        stop_search(run, StepGoal::Caller, StartFrame { inner, ..self.origin.clone() }, self.strand(run))
    }
}

/// For a coroutine that is never resumed again: where it `left` off.
fn abandoned(run: &Run<'_>, left: Option<StepStop>) -> Arrival {
    left.map_or_else(|| end_of_recording(run, Direction::Forward), |left| end_of_task(run, left.tick))
}
