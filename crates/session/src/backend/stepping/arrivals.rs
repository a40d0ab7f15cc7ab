//! The ways in which a move can end.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Direction, Moment, ThreadId, Tick};
use raconteur_core::timeline::{Context, Hit, Probes};
use raconteur_core::trace::Ending;

use super::statements::Line;
use super::stops::StepStop;
use super::strand::Strand;
use crate::backend::{Arrival, StopReason};

pub fn arrived(run: &Run<'_>, tick: Tick) -> Arrival {
    Arrival::new(run.history.moment(tick), StopReason::Arrived)
}

/// At the stop's outermost line.
pub fn at_stop(run: &Run<'_>, stop: &StepStop) -> Arrival {
    at_line(run, stop, stop.lines.first())
}

pub fn at_line(run: &Run<'_>, stop: &StepStop, line: Option<&Line>) -> Arrival {
    let frame = line.map(|line| stop.frame_of(line));
    Arrival { frame, line: line.map(|line| line.number), ..arrived(run, stop.tick) }
}

pub fn end_of_task(run: &Run<'_>, tick: Tick) -> Arrival {
    Arrival::new(run.history.moment(tick), StopReason::TaskBoundary)
}

/// For a move from `from` that found no stop.
pub fn end_of_strand(
    run: &mut Run<'_>,
    strand: Strand,
    from: Moment,
    direction: Direction,
) -> Result<Arrival> {
    Ok(match (strand, direction) {
        (Strand::Fiber(start), Direction::Backward) => end_of_task(run, start + 1),
        (Strand::Fiber(_), Direction::Forward)
            if Strand::of(&run.calls(run.end())?, from.thread) != strand =>
        {
            let is_its_own = |hit: Hit<'_>, context: &mut Context<'_>| {
                matches!(hit, Hit::Call { .. } | Hit::Return { .. }) && strand.runs(context)
            };
            let last =
                run.latest(from.tick..run.end(), &Probes { calls: true, ..Probes::default() }, is_its_own)?;
            end_of_task(run, last.unwrap_or(from.tick))
        }
        (Strand::Goroutine(_), Direction::Backward) => Arrival::new(from, StopReason::TaskBoundary),
        (Strand::Fiber(_) | Strand::Goroutine(_) | Strand::Any, _) => end_of_recording(run, direction),
        (Strand::Thread(thread) | Strand::OwnStack(thread), _) => end_of_thread(run, thread, direction),
    })
}

pub fn end_of_thread(run: &Run<'_>, thread: ThreadId, direction: Direction) -> Arrival {
    let life = run.history.life_of(thread);
    let tick = match direction {
        Direction::Forward if life.end > run.end() => None,
        Direction::Forward => Some(life.end.back(1)),
        Direction::Backward if life.start <= run.history.start => None,
        Direction::Backward => Some(life.start),
    };
    let boundary = |tick| Arrival::new(Moment { tick, thread }, StopReason::ThreadBoundary);
    tick.map_or_else(|| end_of_recording(run, direction), boundary)
}

pub fn end_of_recording(run: &Run<'_>, direction: Direction) -> Arrival {
    let (tick, reason) = match (direction, &run.history.ending) {
        (Direction::Backward, _) => (run.history.start, StopReason::Start),
        (_, Ending::Killed(info)) => (run.end(), StopReason::Signal { signal: info.signal.to_string() }),
        _ => (run.end(), StopReason::End),
    };
    Arrival::new(run.history.moment(tick), reason)
}
