//! Where a move ends if no breakpoint comes first.

use raconteur_core::Result;
use raconteur_core::model::{Progress, ThreadId, Tick};
use raconteur_core::timeline::{Frame, Row};
use raconteur_core::trace::Ending;

use super::Replay;
use super::places::Places;
use super::search::Search;
use super::stops::{Goal, Judge, Origin, Stop};
use super::waypoints::{Waypoints, identify};
use crate::SessionError;
use crate::backend::{Arrival, Direction, Moment, Motion, StopReason};

impl Replay {
    pub(super) async fn destination(
        &self,
        (from, frame): (Moment, usize),
        (motion, direction): (Motion, Direction),
        progress: &Progress,
    ) -> Result<Arrival> {
        match motion {
            Motion::Continue => return Ok(self.end_of_recording(direction)),
            Motion::Instruction => return Ok(self.one_instruction(from, direction)),
            _ => {}
        }
        let stack = self.shadow_stack(from, progress).await?;
        let rows: Vec<Row> = stack.rows(self.symbols()).skip(frame).take(MAX_LIBRARY_FRAMES).collect();
        let Some(selected) = rows.first() else { return Ok(self.end_of_thread(from.thread, direction)) };
        let (goal, row) = match (motion, rows.iter().find(|row| row.frame.is_user)) {
            (Motion::Finish, _) => {
                let caller = rows.get(1);
                match (
                    caller.filter(|_| !selected.frame.inlined),
                    stack.calls[..selected.depth].last(),
                    direction,
                ) {
                    (_, None, _) if caller.is_none() => {
                        return Err(SessionError::invalid(
                            "this is the outermost frame, so nothing called it",
                        ));
                    }
                    (Some(caller), _, Direction::Backward) => {
                        let tick = match stack.calls.get(caller.depth) {
                            Some(call) => self.date(*call, progress).await?,
                            None => caller.tick,
                        };
                        return Ok(self.arrived(tick, None));
                    }
                    (None, Some(call), Direction::Backward) if caller.is_none() => {
                        return Ok(self.arrived(self.date(*call, progress).await?, None));
                    }
                    _ => (Goal::Caller, selected),
                }
            }
            (Motion::NextInstruction, _) => (Goal::OutwardInstruction, selected),
            // With no lines to go by, an instruction is the next best thing.
            (Motion::Step, Some(user)) if !self.has_lines(user) => (Goal::UserCode, user),
            (_, Some(user)) if !self.has_lines(user) => (Goal::OutwardInstruction, user),
            (Motion::Next, Some(user)) => (Goal::OutwardLine, user),
            (_, Some(user)) => (Goal::Line, user),
            (_, None) if self.symbols().user_source_files().is_empty() => (Goal::UserCode, selected),
            (_, None) => (Goal::Line, selected),
        };
        let calls = stack.calls[..row.depth].to_vec();
        let origin = Origin { calls, pc: row.frame.address, tick: from.tick, inner: row.inner };
        let stop = match direction {
            Direction::Forward => {
                let range = from.tick..self.life_of(from.thread).end.min(self.end());
                self.search(goal, origin, Some(from.thread), progress, move |search| search.forward(range))
                    .await?
            }
            Direction::Backward => self.previous_stop(goal, origin, from, progress).await?,
        };
        Ok(stop.map_or_else(
            || self.end_of_thread(from.thread, direction),
            |stop| self.arrived(stop.tick, stop.frame),
        ))
    }

    /// From the middle of a line, its own start is passed over: a person expects the line before.
    async fn previous_stop(
        &self,
        goal: Goal,
        origin: Origin,
        from: Moment,
        progress: &Progress,
    ) -> Result<Option<Stop>> {
        let range = self.life_of(from.thread).start..(from.tick + 1).min(self.end());
        let mut is_newest = true;
        let accept = move |stop: &Stop| {
            !(std::mem::take(&mut is_newest) && (stop.tick == from.tick || stop.is_origins_line))
        };
        self.search(goal, origin, Some(from.thread), progress, move |search| search.backward(range, accept))
            .await
    }

    /// The nearest tick at which the user's code runs: `tick` itself, or else in `direction` if
    /// there is one that way.
    pub async fn nearest_user_code(
        &self,
        tick: Tick,
        direction: Direction,
        progress: &Progress,
    ) -> Result<Option<Tick>> {
        let at = self.moment(tick);
        if self.symbols().is_user(self.registers_at(at, progress).await?.pc, at.tick) {
            return Ok(Some(at.tick));
        }
        let end = self.end();
        let stop = self.search(
            Goal::UserCode,
            Origin { tick: at.tick, ..Origin::default() },
            None,
            progress,
            move |search| {
                let mut toward = |direction| match direction {
                    Direction::Forward => search.forward(at.tick..end),
                    Direction::Backward => search.backward(Tick::ZERO..at.tick, |_| true),
                };
                toward(direction)?.map_or_else(|| toward(direction.reversed()), |stop| Ok(Some(stop)))
            },
        );
        Ok(stop.await?.map(|stop| stop.tick))
    }

    /// The start of the last line of the user's that ran, or with no lines their last instruction.
    pub async fn end_of_user_code(&self, progress: &Progress) -> Result<Tick> {
        let Some(last) = self.nearest_user_code(self.end(), Direction::Backward, progress).await? else {
            return Ok(self.end());
        };
        let at = self.moment(last);
        if self.symbols().line_at(self.registers_at(at, progress).await?.pc, last).is_none() {
            return Ok(last);
        }
        let range = Tick::ZERO..(last + 1).min(self.end());
        let stop = self.search(Goal::Line, Origin::default(), Some(at.thread), progress, move |search| {
            search.backward(range, |_| true)
        });
        Ok(stop.await?.map_or(last, |stop| stop.tick))
    }

    /// The first tick at which the function entered at `entered` has its arguments in place.
    pub async fn after_prologue(&self, entered: Tick, progress: &Progress) -> Result<Tick> {
        let (range, thread) = (entered.back(1)..self.end(), self.moment(entered).thread);
        let stop = self.search(Goal::Line, Origin::default(), Some(thread), progress, move |search| {
            search.forward(range)
        });
        Ok(stop.await?.map_or(entered, |stop| stop.tick))
    }

    async fn search(
        &self,
        goal: Goal,
        mut origin: Origin,
        thread: Option<ThreadId>,
        progress: &Progress,
        job: impl FnOnce(&mut Search<'_>) -> Result<Option<Stop>> + Send + 'static,
    ) -> Result<Option<Stop>> {
        let (symbols, is_by_rr) = (self.symbols().clone(), self.is_by_rr());
        self.run(progress, move |replayer, progress| {
            let mut waypoints = None;
            if is_by_rr {
                origin.calls = identify(&origin.calls);
                waypoints = Some(Waypoints::new(goal, &origin, &symbols, replayer, progress)?);
            }
            job(&mut Search {
                replayer,
                progress,
                judge: Judge::new(goal, origin, Places::new(symbols)),
                thread,
                waypoints: waypoints.as_ref(),
            })
        })
        .await
    }

    async fn date(&self, call: Frame, progress: &Progress) -> Result<Tick> {
        self.run(progress, move |replayer, progress| replayer.date(&call, progress)).await
    }

    fn has_lines(&self, row: &Row) -> bool {
        row.frame.line.is_some() || self.symbols().line_at(row.frame.address, row.tick).is_some()
    }

    fn one_instruction(&self, from: Moment, direction: Direction) -> Arrival {
        let tick = match direction {
            Direction::Forward => self.turn_at_or_after(Moment { tick: from.tick + 1, ..from }),
            Direction::Backward if from.tick == Tick::ZERO => None,
            Direction::Backward => self.turn_at_or_before(Moment { tick: from.tick.back(1), ..from }),
        };
        tick.map_or_else(|| self.end_of_thread(from.thread, direction), |tick| self.arrived(tick, None))
    }

    fn arrived(&self, tick: Tick, frame: Option<usize>) -> Arrival {
        Arrival { at: self.moment(tick), frame, reason: StopReason::Arrived }
    }

    fn end_of_thread(&self, thread: ThreadId, direction: Direction) -> Arrival {
        let life = self.life_of(thread);
        let tick = match direction {
            Direction::Forward if life.end > self.end() => None,
            Direction::Forward => Some(life.end.back(1)),
            Direction::Backward if life.start == Tick::ZERO => None,
            Direction::Backward => Some(life.start),
        };
        let boundary =
            |tick| Arrival { at: Moment { tick, thread }, frame: None, reason: StopReason::ThreadBoundary };
        tick.map_or_else(|| self.end_of_recording(direction), boundary)
    }

    fn end_of_recording(&self, direction: Direction) -> Arrival {
        let (tick, reason) = match (direction, &self.history().ending) {
            (Direction::Backward, _) => (Tick::ZERO, StopReason::Start),
            (_, Ending::Killed(info)) => (self.end(), StopReason::Signal { signal: info.signal.to_string() }),
            _ => (self.end(), StopReason::End),
        };
        Arrival { at: self.moment(tick), frame: None, reason }
    }
}

/// How far up the stack a move looks for the user's code.
const MAX_LIBRARY_FRAMES: usize = 1000;
