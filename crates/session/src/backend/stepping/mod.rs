//! Where `step`, `next`, `finish` and their reverses end, if no breakpoint comes first.
//!
//! A reverse move must undo a forward one, so both directions share one [`StopRule`], which is shown a thread's
//! instructions in the order in which they ran and says which of them are stops. A forward move takes the
//! first stop, and a backward move the last. For `next` from line 7, the stops are the instructions that begin
//! another line in the same call of the function, or in one of its callers.
//!
//! Where every instruction can be looked at, `by_instruction` feeds the rule. Elsewhere `by_breakpoint` shows it
//! only the instructions at which a stop can lie. Either keeps to one [`Strand`]: a thread, a fiber or a goroutine.
//! `across_awaits` joins the pieces in which a coroutine runs.

mod across_awaits;
mod arrivals;
mod by_breakpoint;
mod by_instruction;
mod rule;
mod search;
mod statements;
mod stops;
mod strand;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Direction, GuestAddr, Moment, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Row, ShadowStack};

use super::coroutine::code_around;
use super::{Arrival, Motion, goroutine};
use across_awaits::{Onward, Resumption};
use arrivals::{arrived, at_line, at_stop, end_of_recording, end_of_strand, end_of_task, end_of_thread};
use rule::StopRule;
use search::stop_search;
use statements::is_skipped;
pub use statements::statements_at;
use stops::{StartFrame, StepGoal, StepStop};
use strand::Strand;

/// How far up the stack a move looks for the user's code.
const MAX_LIBRARY_FRAMES: usize = 1000;

/// A move that needs a search.
struct Move {
    from: Moment,
    goal: StepGoal,
    origin: StartFrame,
    strand: Strand,
    /// No call is open inside the origin's.
    is_innermost: bool,
}

/// `step` passes over the functions and files in `skips`, unless it starts in them.
pub fn destination(
    run: &mut Run<'_>,
    (from, frame): (Moment, usize),
    (motion, direction): (Motion, Direction),
    skips: &[String],
) -> Result<Arrival> {
    match motion {
        Motion::Continue => Ok(end_of_recording(run, direction)),
        Motion::Instruction => Ok(one_instruction(run, from, direction)),
        _ => run.near(from.tick, |run| search_for(run, (from, frame), (motion, direction), skips)),
    }
}

fn search_for(
    run: &mut Run<'_>,
    (from, frame): (Moment, usize),
    (motion, direction): (Motion, Direction),
    skips: &[String],
) -> Result<Arrival> {
    let (stack, goroutine) = match motion {
        Motion::NextInstruction => (run.stack_of(from)?, None),
        _ => goroutine::stack_of(run, from)?,
    };
    let rows: Vec<Row> = stack.rows(run.symbols).skip(frame).take(MAX_LIBRARY_FRAMES).collect();
    let Some((goal, row)) = goal_of(run, motion, &rows) else {
        return Ok(end_of_thread(run, from.thread, direction));
    };
    if goal == StepGoal::Caller && rows.len() == 1 && row.depth == 0 {
        bail!("this is the outermost frame, so nothing called it");
    }
    let is_outside =
        |skip: &&String| !rows.iter().any(|row| is_skipped(&row.frame, std::slice::from_ref(skip)));
    let skips = skips.iter().filter(|skip| goal == StepGoal::Line && is_outside(skip)).cloned().collect();
    let calls = stack.calls[..row.depth].to_vec();
    let strand = match (goroutine, goal) {
        (Some(goroutine), _) => Strand::Goroutine(goroutine),
        (None, StepGoal::Line | StepGoal::UserCode) => Strand::Thread(from.thread),
        (None, _) => Strand::of(&stack.calls, from.thread),
    };
    let origin = StartFrame { calls, pc: row.frame.address, tick: from.tick, inner: row.inner, skips };
    let mut plain = Move { from, goal, origin, strand, is_innermost: row.depth == stack.calls.len() };

    let follows_coroutine = goal == StepGoal::OutwardLine || goal == StepGoal::Caller && !row.frame.inlined;
    let resumption = if follows_coroutine { Resumption::around(run, &plain.origin)? } else { None };
    let onward = match (resumption, goal, direction) {
        (Some(it), StepGoal::Caller, Direction::Forward) => it.finish(run)?,
        (Some(it), StepGoal::Caller, Direction::Backward) => {
            return it.first_call(run).map(|tick| arrived(run, tick));
        }
        (Some(it), _, Direction::Forward) => it.next(run)?,
        (Some(it), _, Direction::Backward) => {
            let Some(stop) = it.previous(run)? else { return end_of_strand(run, strand, from, direction) };
            return Ok(at_stop(run, &stop));
        }
        (None, StepGoal::Caller, Direction::Backward) if !row.frame.inlined && goroutine.is_none() => {
            return call_of(run, &stack, &rows);
        }
        (None, _, Direction::Backward) => return plain.backward(run),
        (None, _, Direction::Forward) => {
            // The rest of the caller's line may suspend it.
            let caller = rows.iter().find(|caller| caller.depth < row.depth && caller.frame.is_user);
            if goal == StepGoal::OutwardLine
                && caller.is_some_and(|caller| code_around(run, caller.frame.address, caller.tick).is_some())
            {
                plain.goal = StepGoal::LineOrReturn;
            }
            plain.forward(run)?
        }
    };
    match onward {
        Onward::Arrived(arrival) => Ok(arrival),
        Onward::Returned(tick) => {
            destination(run, (run.history.moment(tick), 0), (Motion::Next, direction), &[])
        }
    }
}

/// What a motion looks for, and the frame that it starts in. `rows` begin with the selected frame.
fn goal_of<'a>(run: &Run<'_>, motion: Motion, rows: &'a [Row]) -> Option<(StepGoal, &'a Row)> {
    let selected = rows.first()?;
    let has_lines =
        |row: &Row| row.frame.line.is_some() || run.symbols.line_at(row.frame.address, row.tick).is_some();
    Some(match (motion, rows.iter().find(|row| row.frame.is_user)) {
        (Motion::Finish, _) => (StepGoal::Caller, selected),
        (Motion::NextInstruction, _) => (StepGoal::OutwardInstruction, selected),
        // With no lines to go by, an instruction is the next best thing.
        (Motion::Step, Some(user)) if !has_lines(user) => (StepGoal::UserCode, user),
        (_, Some(user)) if !has_lines(user) => (StepGoal::OutwardInstruction, user),
        (Motion::Next, Some(user)) => (StepGoal::OutwardLine, user),
        (_, Some(user)) => (StepGoal::Line, user),
        (_, None) if run.symbols.user_source_files().is_empty() => (StepGoal::UserCode, selected),
        (_, None) => (StepGoal::Line, selected),
    })
}

/// Where the first of `rows` was called.
fn call_of(run: &mut Run<'_>, stack: &ShadowStack, rows: &[Row]) -> Result<Arrival> {
    let depth = rows.get(1).map_or(rows[0].depth - 1, |caller| caller.depth);
    let called = stack.calls.get(depth).map_or(Ok(Some(stack.tick)), |call| run.date_if_recorded(call))?;
    Ok(called.map_or_else(|| end_of_recording(run, Direction::Backward), |tick| arrived(run, tick)))
}

impl Move {
    fn forward(self, run: &mut Run<'_>) -> Result<Onward> {
        let Move { from, goal, origin, strand, is_innermost } = self;
        // Entering an inlined call at its first instruction takes no time.
        if goal == StepGoal::Line && is_innermost {
            let here = StopRule::new(goal, origin.clone(), run.symbols).origin_as_stop();
            if let Some(line) = here.lines.iter().find(|line| here.frame_of(line) < origin.inner) {
                return Ok(Onward::Arrived(Arrival { at: from, ..at_line(run, &here, Some(line)) }));
            }
        }
        let range = from.tick..strand.life(run).end;
        Ok(match stop_search(run, goal, origin, strand)?.forward(run, range)? {
            Some(stop) if goal == StepGoal::LineOrReturn => Onward::at(run, &stop),
            Some(stop) if stop.is_beyond => Onward::Arrived(end_of_task(run, stop.tick)),
            Some(stop) => Onward::Arrived(at_stop(run, &stop)),
            None => Onward::Arrived(end_of_strand(run, strand, from, Direction::Forward)?),
        })
    }

    fn backward(self, run: &mut Run<'_>) -> Result<Arrival> {
        let Move { from, goal, origin, strand, is_innermost } = self;
        let inner = origin.inner;
        let line_before = |stop: &StepStop| {
            let is_earlier = |line: &&_| stop.tick < from.tick || is_innermost && stop.frame_of(line) > inner;
            stop.lines.iter().rfind(is_earlier).copied()
        };
        // From the middle of a line, its own start is passed over: a person expects the line before.
        let mut is_newest = true;
        let mut accept = |stop: &StepStop| {
            let is_here = stop.tick == from.tick || stop.is_origins_line;
            !(std::mem::take(&mut is_newest) && is_here)
                || stop.tick == from.tick && line_before(stop).is_some()
        };
        let range = strand.life(run).start..(from.tick + 1).min(run.end());
        match stop_search(run, goal, origin, strand)?.backward(run, range, &mut accept)? {
            Some(stop) if !stop.is_beyond => Ok(at_line(run, &stop, line_before(&stop).as_ref())),
            _ => end_of_strand(run, strand, from, Direction::Backward),
        }
    }
}

/// The line that `next` stops at, if it does, when that frame reaches `pc`.
pub fn line_begun_at(symbols: &Symbols, (pc, frame): (GuestAddr, usize), tick: Tick) -> Option<u32> {
    let origin = StartFrame { pc, tick, inner: frame, ..StartFrame::default() };
    let stop = StopRule::new(StepGoal::OutwardLine, origin, symbols).origin_as_stop();
    stop.lines.iter().find(|line| stop.frame_of(line) == frame).map(|line| line.number)
}

/// The nearest tick at which the user's code runs: `tick` itself, or else in `direction` if there is one that way.
pub fn nearest_user_code(run: &mut Run<'_>, tick: Tick, direction: Direction) -> Result<Option<Tick>> {
    let tick = tick.min(run.end());
    if run.symbols.is_user(run.registers(tick)?.pc, tick) {
        return Ok(Some(tick));
    }
    let mut toward = |direction| {
        run.near(tick, |run| {
            let origin = StartFrame { tick, ..StartFrame::default() };
            let mut search = stop_search(run, StepGoal::UserCode, origin, Strand::Any)?;
            match direction {
                Direction::Forward => search.forward(run, tick..run.end()),
                Direction::Backward => search.backward(run, run.history.start..tick, &mut |_| true),
            }
        })
    };
    let stop = toward(direction)?.map_or_else(|| toward(direction.reversed()), |stop| Ok(Some(stop)))?;
    Ok(stop.map(|stop| stop.tick))
}

/// The start of the last line of the user's that ran, or with no lines their last instruction.
pub fn end_of_user_code(run: &mut Run<'_>) -> Result<Tick> {
    let Some(last) = nearest_user_code(run, run.end(), Direction::Backward)? else { return Ok(run.end()) };
    if run.symbols.line_at(run.registers(last)?.pc, last).is_none() {
        return Ok(last);
    }
    let stop = run.near(last, |run| {
        let strand = Strand::Thread(run.history.thread_at(last));
        let mut search = stop_search(run, StepGoal::Line, StartFrame::default(), strand)?;
        search.backward(run, run.history.start..(last + 1).min(run.end()), &mut |_| true)
    })?;
    Ok(stop.map_or(last, |stop| stop.tick))
}

fn one_instruction(run: &Run<'_>, from: Moment, direction: Direction) -> Arrival {
    let tick = match direction {
        Direction::Forward => run.history.turn_at_or_after(Moment { tick: from.tick + 1, ..from }),
        Direction::Backward if from.tick <= run.history.start => None,
        Direction::Backward => run.history.turn_at_or_before(Moment { tick: from.tick.back(1), ..from }),
    };
    tick.map_or_else(|| end_of_thread(run, from.thread, direction), |tick| arrived(run, tick))
}
