//! Running and stepping, in both directions.

use std::fmt::{self, Display};

use raconteur_core::model::Direction;
use raconteur_core::symbols::without_template_arguments;
use raconteur_core::trace::StreamId;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::state::{BreakpointKind, BreakpointSpec};
use super::{Answer, Motion, Position, Result, Session, StopReason};
use crate::backend::{Arrival, Stoppoint, Trigger};

const MAX_COUNT: u32 = 1_000_000;
/// Breakpoints are numbered from 1.
const UNTIL: u32 = 0;

/// Where a move ended, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stop {
    /// The new position.
    #[serde(flatten)]
    pub position: Position,
    /// Why there.
    #[serde(flatten)]
    pub reason: StopReason,
    /// What the function that `finish` left returned, if that is a number or a pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned: Option<String>,
    /// The event that a catchpoint stopped for, such as `throw` or `syscall openat`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught: Option<String>,
    /// How the sentence begins, up to the place: "Stepped back to", "Jumped to the crash, at".
    #[serde(skip)]
    pub(super) action: String,
    /// The move began in another program, so the sentence names this one.
    #[serde(skip)]
    pub(super) changes_process: bool,
}

impl Stop {
    pub(super) fn arrived(position: Position, action: String) -> Stop {
        Stop::new(position, StopReason::Arrived, action)
    }

    fn new(position: Position, reason: StopReason, action: String) -> Stop {
        Stop { position, reason, returned: None, caught: None, action, changes_process: false }
    }
}

impl Session {
    /// Makes a move `count` times, or until a breakpoint or an end of the recording comes first.
    /// Continuing `count` times passes that many breakpoints, which may be in any process of the run.
    pub async fn travel(&mut self, motion: Motion, direction: Direction, count: u32) -> Result<Stop> {
        let may_leave = motion == Motion::Continue && self.has_breakpoints_elsewhere();
        self.repeat_move((motion, direction), count, may_leave).await
    }

    /// Continues as [`Session::travel`] does, but keeps to this process.
    pub async fn continue_here(&mut self, direction: Direction, count: u32) -> Result<Stop> {
        self.repeat_move((Motion::Continue, direction), count, false).await
    }

    async fn repeat_move(
        &mut self,
        (motion, direction): (Motion, Direction),
        count: u32,
        may_leave: bool,
    ) -> Result<Stop> {
        if !(1..=MAX_COUNT).contains(&count) {
            bail!("a count is from 1 to 1000000; to go further, use `seek`");
        }
        let start =
            if motion == Motion::Finish { self.frame_to_finish().await? } else { self.position.clone() };
        let (mut stoppoints, mut reached) = (self.breakpoints.stoppoints(), Vec::new());
        let (mut left, mut made) = (start.clone(), 1);
        self.backend.set_skips(&self.breakpoints.skips);
        let (position, reason) = loop {
            let (position, reason) = match may_leave {
                true => self.continue_in_run(&left, direction, &reached).await?,
                false => self.move_once(&left, (motion, direction), &stoppoints).await?,
            };
            if let Some(id) = self.temporary_breakpoint(&reason) {
                stoppoints.retain(|stoppoint| stoppoint.id != id);
                reached.push(id);
            }
            let passes = matches!(reason, StopReason::Breakpoint { .. } | StopReason::Watchpoint { .. });
            if made == count || !(reason == StopReason::Arrived || passes && motion == Motion::Continue) {
                break (position, reason);
            }
            (left, made) = (position, made + 1);
        };
        let finished =
            (motion, direction, &reason) == (Motion::Finish, Direction::Forward, &StopReason::Arrived);
        let returned = if finished { self.returned_by(&left, position.moment()).await? } else { None };
        let action = action(motion, direction, made, &start);
        self.switch_to(StreamId(position.program)).await?;
        let stop = self.end_move(Stop { returned, ..Stop::new(position, reason, action) }, &reached).await;
        self.stay_unless(stop).await
    }

    /// Runs to a location, or to a breakpoint that comes first.
    pub async fn run_until(&mut self, location: &str, direction: Direction) -> Result<Stop> {
        let points = self.resolve(location, None).await?;
        let trigger = Trigger::Code(points.clone());
        let mut stoppoints = self.breakpoints.stoppoints();
        stoppoints.insert(0, Stoppoint { id: UNTIL, trigger, condition: None, predicate: None });
        let from = self.position.clone();
        let (position, reason) = self.move_once(&from, (Motion::Continue, direction), &stoppoints).await?;
        let position = match reason {
            StopReason::Breakpoint { id: UNTIL, .. } => {
                self.as_meant(position, &self.absolute_location(location)).await?
            }
            _ => position,
        };
        let reached = Vec::from_iter(self.temporary_breakpoint(&reason));
        let ran = action(Motion::Continue, direction, 1, &from);
        let (reason, action) = match reason {
            StopReason::Breakpoint { id: UNTIL, .. } => (StopReason::Arrived, ran),
            // The instruction that faults never runs, so no breakpoint sees it.
            other if points.iter().any(|point| point.address == position.address) => (other, ran),
            other => (other, format!("Did not reach {location}, but {}", ran.to_lowercase())),
        };
        self.end_move(Stop::new(position, reason, action), &reached).await
    }

    /// Arrives, and deletes the temporary breakpoints that were `reached` on the way.
    async fn end_move(&mut self, mut stop: Stop, reached: &[u32]) -> Result<Stop> {
        match self.breakpoint_of(&stop.reason).cloned() {
            Some(BreakpointSpec { kind: BreakpointKind::Code { location, .. }, .. }) => {
                stop.position = self.as_meant(stop.position, &location).await?;
            }
            Some(BreakpointSpec { kind: BreakpointKind::Event, what, .. }) => {
                stop.caught = Some(self.caught_at(&what, stop.position.tick).await?);
            }
            _ => {}
        }
        let stop = self.arrive(stop);
        if !reached.is_empty() {
            self.breakpoints.entries.retain(|entry| !reached.contains(&entry.id));
            self.save_breakpoints();
        }
        Ok(stop)
    }

    fn breakpoint_of(&self, reason: &StopReason) -> Option<&BreakpointSpec> {
        if let StopReason::Breakpoint { id, .. } = reason { self.breakpoints.spec(*id) } else { None }
    }

    fn temporary_breakpoint(&self, reason: &StopReason) -> Option<u32> {
        let StopReason::Breakpoint { id, .. } = *reason else { return None };
        self.breakpoints.spec(id)?.temporary.then_some(id)
    }

    /// A position at an instruction of `location`, with the frame and the line that the location means.
    async fn as_meant(&mut self, position: Position, location: &str) -> Result<Position> {
        if !self.capabilities().past {
            return Ok(position);
        }
        let pc = self.backend.registers(position.moment(), &self.progress).await?.pc;
        let Some((frame, line)) = self.meant_at(location, pc, position.tick) else { return Ok(position) };
        Ok(self.locate(position.moment(), Some(frame)).await?.at_line(Some(line)))
    }

    /// Inside a library the default frame is the user's, but the function to leave is the one that
    /// the user's code called.
    async fn frame_to_finish(&mut self) -> Result<Position> {
        let here = self.position.clone();
        if here.frame == 0 || self.chosen_frame.as_ref() == Some(&here) {
            return Ok(here);
        }
        let inside = self.backend.stack(here.moment(), here.frame, &self.progress).await?;
        match inside.iter().rposition(|frame| !frame.inlined) {
            Some(callee) => self.locate(here.moment(), Some(callee)).await,
            None => Ok(here),
        }
    }

    pub(super) async fn move_once(
        &mut self,
        from: &Position,
        motion: (Motion, Direction),
        stoppoints: &[Stoppoint],
    ) -> Result<(Position, StopReason)> {
        if motion.1 == Direction::Backward {
            self.replay("moving backward")?;
        }
        self.progress.check()?;
        let Arrival { at, frame, line, reason } =
            self.backend.travel((from.moment(), from.frame), motion, stoppoints, &self.progress).await?;
        if matches!(reason, StopReason::Exited { .. }) {
            return Ok((from.clone(), reason));
        }
        // A live process has moved for good, so finding where is not to be cancelled.
        let progress = if self.capabilities().past { self.progress.clone() } else { Default::default() };
        Ok((super::state::locate(&mut *self.backend, at, frame, &progress).await?.at_line(line), reason))
    }

    pub(super) fn arrive(&mut self, mut stop: Stop) -> Stop {
        stop.changes_process = stop.position.program != self.position.program;
        // The report of a live process is of the moment that it has now left.
        self.report.take_if(|_| self.backend.replay().is_none());
        self.move_to(stop.position.clone());
        self.last_stop = Some(stop.position.clone());
        self.was_interrupted = stop.reason == StopReason::Interrupted;
        self.tell(stop)
    }

    /// Takes up a new position, remembering the old one for `back`.
    pub(super) fn move_to(&mut self, position: Position) {
        let left = std::mem::replace(&mut self.position, position);
        if (left.program, left.tick) != (self.position.program, self.position.tick) {
            self.visited.behind.push(left);
            self.visited.ahead.clear();
        }
        self.chosen_frame = None;
    }
}

fn action(motion: Motion, direction: Direction, times: u32, from: &Position) -> String {
    let back = if direction == Direction::Backward { " back" } else { "" };
    let several = |noun: &str| if times == 1 { String::new() } else { format!(" {times} {noun}s") };
    let function = from.function.as_deref().map_or("the function".into(), without_template_arguments);
    let verb = match motion {
        Motion::Continue if direction == Direction::Backward => "Ran backward".to_owned(),
        Motion::Continue => "Ran forward".to_owned(),
        Motion::Step => format!("Stepped{back}{}", several("line")),
        Motion::Next => format!("Stepped{back}{}, over calls,", several("line")),
        Motion::Finish if times > 1 => format!("Went{back} out of{}", several("function")),
        Motion::Finish if direction == Direction::Backward => format!("Went back out of {function}"),
        Motion::Finish => format!("Ran out of {function}"),
        Motion::Instruction | Motion::NextInstruction if times == 1 => {
            format!("Stepped{back} one instruction")
        }
        Motion::Instruction | Motion::NextInstruction => format!("Stepped{back}{}", several("instruction")),
    };
    format!("{verb} to")
}

impl Answer for Stop {
    fn sentence(&self) -> String {
        let Stop { position, action, .. } = self;
        let Position { tick, program, pid, .. } = position;
        let place = match self.changes_process {
            true => format!("{} (tick {tick} of program {program}, pid {pid})", position.place()),
            false => format!("{} (tick {tick})", position.place()),
        };
        let doubt = |error: &Option<String>| match error {
            Some(why) => format!("; its condition failed: {}", why.trim_end_matches('.')),
            None => String::new(),
        };
        match &self.reason {
            StopReason::Arrived => match &self.returned {
                Some(value) => format!("{action} {place}; it returned {}.", brief(value)),
                None => format!("{action} {place}."),
            },
            StopReason::Breakpoint { id, condition_error } => match &self.caught {
                Some(event) => {
                    format!("{action} catchpoint {id}, a {event} at {place}{}.", doubt(condition_error))
                }
                None => format!("{action} breakpoint {id} at {place}{}.", doubt(condition_error)),
            },
            StopReason::Watchpoint { id, loc, old_value, new_value, condition_error, .. } => {
                let (old, new) = (brief(old_value), brief(new_value));
                let what = if old_value == new_value {
                    format!("{loc} touches it and leaves it {new}")
                } else {
                    format!("{loc} changes it from {old} to {new}")
                };
                format!("{action} watchpoint {id} at {place}: {what}{}.", doubt(condition_error))
            }
            StopReason::Start => format!("{action} the start of the recording."),
            StopReason::End => format!("{action} the end of the recording (tick {}).", position.tick),
            StopReason::ThreadBoundary => {
                format!("{action} {place}, which is as far as thread {} goes.", position.thread)
            }
            StopReason::TaskBoundary => format!("{action} {place}, since the task runs no further."),
            StopReason::Signal { signal } => format!("{action} the {signal} at {place}."),
            StopReason::Exited { how } => format!("{action} the end: the process {how}."),
            StopReason::Interrupted => format!("{action} {place}, and was interrupted there."),
        }
    }
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.sentence())
    }
}
