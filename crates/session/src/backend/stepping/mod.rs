//! Where `step`, `next`, `finish` and their reverses end, if no breakpoint comes first.
//!
//! A reverse move must undo a forward one, so both directions share one [`StopRule`], which is shown a thread's
//! instructions in the order in which they ran and says which of them are stops. A forward move takes the
//! first stop, and a backward move the last. For `next` from line 7, the stops are the instructions that begin
//! another line in the same call of the function, or in one of its callers.
//!
//! Where every instruction can be looked at, `by_instruction` feeds the rule. Elsewhere `by_breakpoint` shows it
//! only the instructions at which a stop can lie.

mod by_breakpoint;
mod by_instruction;
mod rule;
mod statements;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Direction, Moment, ThreadId, Tick};
use raconteur_core::timeline::Row;
use raconteur_core::trace::Ending;

use crate::backend::{Arrival, Motion, StopReason};
use by_breakpoint::ByBreakpoint;
use by_instruction::ByInstruction;
use rule::{StartFrame, StepGoal, StepStop, StopRule, StopSearch};

/// How far up the stack a move looks for the user's code.
const MAX_LIBRARY_FRAMES: usize = 1000;

pub fn destination(
    run: &mut Run<'_>,
    (from, frame): (Moment, usize),
    (motion, direction): (Motion, Direction),
) -> Result<Arrival> {
    match motion {
        Motion::Continue => return Ok(end_of_recording(run, direction)),
        Motion::Instruction => return Ok(one_instruction(run, from, direction)),
        _ => {}
    }
    let stack = run.stack_of(from)?;
    let rows: Vec<Row> = stack.rows(run.symbols).skip(frame).take(MAX_LIBRARY_FRAMES).collect();
    let Some(selected) = rows.first() else { return Ok(end_of_thread(run, from.thread, direction)) };
    let (goal, row) = match (motion, rows.iter().find(|row| row.frame.is_user)) {
        (Motion::Finish, _) => {
            // Going back out of a real call needs no search: the stack says when it was made.
            let tick = match (rows.get(1), stack.calls[..selected.depth].last(), direction) {
                (None, None, _) => bail!("this is the outermost frame, so nothing called it"),
                (None, Some(call), Direction::Backward) => Some(run.date(call)?),
                (Some(caller), _, Direction::Backward) if !selected.frame.inlined => {
                    Some(stack.calls.get(caller.depth).map_or(Ok(caller.tick), |call| run.date(call))?)
                }
                _ => None,
            };
            if let Some(tick) = tick {
                return Ok(arrived(run, tick, None));
            }
            (StepGoal::Caller, selected)
        }
        (Motion::NextInstruction, _) => (StepGoal::OutwardInstruction, selected),
        // With no lines to go by, an instruction is the next best thing.
        (Motion::Step, Some(user)) if !has_lines(run, user) => (StepGoal::UserCode, user),
        (_, Some(user)) if !has_lines(run, user) => (StepGoal::OutwardInstruction, user),
        (Motion::Next, Some(user)) => (StepGoal::OutwardLine, user),
        (_, Some(user)) => (StepGoal::Line, user),
        (_, None) if run.symbols.user_source_files().is_empty() => (StepGoal::UserCode, selected),
        (_, None) => (StepGoal::Line, selected),
    };
    let calls = stack.calls[..row.depth].to_vec();
    let origin = StartFrame { calls, pc: row.frame.address, tick: from.tick, inner: row.inner };
    let life = run.history.life_of(from.thread);
    let mut search = stop_search(run, goal, origin, Some(from.thread))?;
    let stop = match direction {
        Direction::Forward => search.forward(run, from.tick..life.end.min(run.end()))?,
        Direction::Backward => {
            // From the middle of a line, its own start is passed over: a person expects the line before.
            let mut is_newest = true;
            let mut accept = |stop: &StepStop| {
                !(std::mem::take(&mut is_newest) && (stop.tick == from.tick || stop.is_origins_line))
            };
            search.backward(run, life.start..(from.tick + 1).min(run.end()), &mut accept)?
        }
    };
    let Some(stop) = stop else { return Ok(end_of_thread(run, from.thread, direction)) };
    Ok(arrived(run, stop.tick, stop.frame))
}

/// The nearest tick at which the user's code runs: `tick` itself, or else in `direction` if there is one that way.
pub fn nearest_user_code(run: &mut Run<'_>, tick: Tick, direction: Direction) -> Result<Option<Tick>> {
    let tick = tick.min(run.end());
    if run.symbols.is_user(run.registers(tick)?.pc, tick) {
        return Ok(Some(tick));
    }
    let mut search =
        stop_search(run, StepGoal::UserCode, StartFrame { tick, ..StartFrame::default() }, None)?;
    let mut toward = |direction| match direction {
        Direction::Forward => search.forward(run, tick..run.end()),
        Direction::Backward => search.backward(run, Tick::ZERO..tick, &mut |_| true),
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
    let mut search =
        stop_search(run, StepGoal::Line, StartFrame::default(), Some(run.history.thread_at(last)))?;
    let stop = search.backward(run, Tick::ZERO..(last + 1).min(run.end()), &mut |_| true)?;
    Ok(stop.map_or(last, |stop| stop.tick))
}

/// The search that this run can afford. With no `thread` it follows whichever runs, which only suits a search
/// for the user's code.
fn stop_search(
    run: &mut Run<'_>,
    goal: StepGoal,
    origin: StartFrame,
    thread: Option<ThreadId>,
) -> Result<Box<dyn StopSearch>> {
    Ok(match run.costs().dense_scans {
        true => Box::new(ByInstruction { rule: StopRule::new(goal, origin, run.symbols), thread }),
        false => Box::new(ByBreakpoint::new(run, goal, origin, thread)?),
    })
}

fn has_lines(run: &Run<'_>, row: &Row) -> bool {
    row.frame.line.is_some() || run.symbols.line_at(row.frame.address, row.tick).is_some()
}

fn one_instruction(run: &Run<'_>, from: Moment, direction: Direction) -> Arrival {
    let tick = match direction {
        Direction::Forward => run.history.turn_at_or_after(Moment { tick: from.tick + 1, ..from }),
        Direction::Backward if from.tick == Tick::ZERO => None,
        Direction::Backward => run.history.turn_at_or_before(Moment { tick: from.tick.back(1), ..from }),
    };
    tick.map_or_else(|| end_of_thread(run, from.thread, direction), |tick| arrived(run, tick, None))
}

fn arrived(run: &Run<'_>, tick: Tick, frame: Option<usize>) -> Arrival {
    Arrival { at: run.history.moment(tick), frame, reason: StopReason::Arrived }
}

fn end_of_thread(run: &Run<'_>, thread: ThreadId, direction: Direction) -> Arrival {
    let life = run.history.life_of(thread);
    let tick = match direction {
        Direction::Forward if life.end > run.end() => None,
        Direction::Forward => Some(life.end.back(1)),
        Direction::Backward if life.start == Tick::ZERO => None,
        Direction::Backward => Some(life.start),
    };
    let boundary =
        |tick| Arrival { at: Moment { tick, thread }, frame: None, reason: StopReason::ThreadBoundary };
    tick.map_or_else(|| end_of_recording(run, direction), boundary)
}

fn end_of_recording(run: &Run<'_>, direction: Direction) -> Arrival {
    let (tick, reason) = match (direction, &run.history.ending) {
        (Direction::Backward, _) => (Tick::ZERO, StopReason::Start),
        (_, Ending::Killed(info)) => (run.end(), StopReason::Signal { signal: info.signal.to_string() }),
        _ => (run.end(), StopReason::End),
    };
    Arrival { at: run.history.moment(tick), frame: None, reason }
}
