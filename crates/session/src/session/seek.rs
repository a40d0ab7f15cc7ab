//! Jumping through time, and back through the places visited.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use raconteur_analysis::Run;
use raconteur_core::model::{Direction, Moment, Tick};
use raconteur_core::trace::StreamId;

use super::state::Visited;
use super::{Position, Result, Session, SessionError, Stop};
use crate::backend::stepping::nearest_user_code;

/// Where to jump. It parses from `1200`, `50%`, `2.5s`, `40ms`, `start`, `end`, `crash` or a name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SeekTarget {
    /// That tick.
    Tick(Tick),
    /// A share of the trace's ticks, from 0 to 100.
    Percent(f64),
    /// A time since the first tick.
    Time(Duration),
    /// The first tick, which is 0 unless the trace has lost its beginning.
    Start,
    /// The last tick.
    End,
    /// The fatal signal.
    Crash,
    /// A mark, or a moment of the report, such as `freed_at`.
    Named(String),
}

impl FromStr for SeekTarget {
    type Err = SessionError;

    fn from_str(text: &str) -> Result<SeekTarget> {
        let amount = |unit| text.strip_suffix(unit)?.parse::<f64>().ok();
        let time = |seconds| Duration::try_from_secs_f64(seconds).ok().map(SeekTarget::Time);
        let target = match text {
            "start" => Some(SeekTarget::Start),
            "end" => Some(SeekTarget::End),
            "crash" => Some(SeekTarget::Crash),
            _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
                Some(SeekTarget::Named(text.into()))
            }
            _ if text.starts_with(['+', '-']) => None,
            _ => (text.parse().ok().map(|tick| SeekTarget::Tick(Tick(tick))))
                .or_else(|| amount("%").filter(|share| *share <= 100.0).map(SeekTarget::Percent))
                .or_else(|| time(amount("ms")? / 1000.0))
                .or_else(|| time(amount("s")?)),
        };
        target.ok_or_else(|| {
            invalid!("cannot seek to `{text}`; give a tick, 0% to 100%, 2.5s, start, end, crash or a mark")
        })
    }
}

impl Session {
    /// Jumps to a moment.
    pub async fn seek(&mut self, target: &SeekTarget) -> Result<Stop> {
        let replay = self.replay("`seek`")?.clone();
        let Range { start, end } = replay.history().ticks();
        let (tick, action) = match target {
            SeekTarget::Tick(tick) => (self.recorded(*tick)?, "Jumped to"),
            SeekTarget::Percent(share) => {
                (start + (end.since(start) as f64 * share / 100.0) as u64, "Jumped to")
            }
            SeekTarget::Time(time) => (replay.history().tick_at(*time), "Jumped to"),
            SeekTarget::Start => (start, "Jumped to the start, at"),
            SeekTarget::End => (end, "Jumped to the end, at"),
            SeekTarget::Crash => (self.crash_tick().await?, "Jumped to the crash, at"),
            SeekTarget::Named(name) => return self.seek_named(name).await,
        };
        self.jump(replay.moment(tick), action.to_owned()).await
    }

    /// Jumps without a sentence or an entry for `back`. With `snap`, it rests on the nearest moment
    /// in the user's code, looking that way first.
    pub async fn scrub(&mut self, mut tick: Tick, snap: Option<Direction>) -> Result<Position> {
        let replay = self.replay("scrubbing")?;
        if let Some(direction) = snap {
            let search = move |mut run: Run<'_>| nearest_user_code(&mut run, tick, direction);
            tick = replay.query(&self.progress, search).await?.unwrap_or(tick);
        }
        self.position = self.locate(replay.moment(tick), None).await?;
        Ok(self.position.clone())
    }

    /// Goes `count` places back or forward through those visited.
    pub async fn retrace(&mut self, direction: Direction, count: u32) -> Result<Stop> {
        self.replay("returning to an earlier place")?;
        let places =
            if direction == Direction::Backward { &self.visited.behind } else { &self.visited.ahead };
        let program = places.get(places.len().saturating_sub(count as usize)).map(|last| last.program);
        let changes_process = program.is_some_and(|program| program != self.position.program);
        self.switch_to(StreamId(program.unwrap_or(self.position.program))).await?;
        let Visited { behind, ahead } = &mut self.visited;
        let (from, to, action, none) = match direction {
            Direction::Backward => (behind, ahead, "Returned to", "no earlier place has been visited"),
            Direction::Forward => {
                (ahead, behind, "Went on again to", "there is no later place; `forward` undoes `back`")
            }
        };
        if from.is_empty() {
            return Err(SessionError::invalid(none));
        }
        for position in from.drain(from.len().saturating_sub(count as usize)..).rev() {
            to.push(std::mem::replace(&mut self.position, position));
        }
        Ok(self.tell(Stop { changes_process, ..Stop::arrived(self.position.clone(), action.to_owned()) }))
    }

    /// `tick`, unless the trace lacks it.
    pub(super) fn recorded(&self, tick: Tick) -> Result<Tick> {
        match self.backend.replay().map(|replay| replay.history().ticks()) {
            Some(Range { end, .. }) if tick > end => bail!("tick {tick} is past the end; the last is {end}"),
            Some(Range { start, .. }) if tick < start => {
                bail!("tick {tick} is before the trace starts; the first is {start}")
            }
            _ => Ok(tick),
        }
    }

    /// The first tick, if the trace starts in the middle of the process's run.
    pub fn late_start(&self) -> Option<Tick> {
        self.backend.replay()?.history().late_start()
    }

    async fn seek_named(&mut self, name: &str) -> Result<Stop> {
        if let Some(mark) = self.marks()?.marks.into_iter().find(|mark| mark.name == name) {
            let at = Moment { tick: mark.tick, thread: mark.thread };
            let action = format!("Jumped to the mark {name}, at");
            if StreamId(mark.program) == self.replay("`seek`")?.stream() {
                return self.jump(at, action).await;
            }
            let position = self.enter_stream(StreamId(mark.program), Some(at)).await?;
            return Ok(self.tell(Stop { changes_process: true, ..Stop::arrived(position, action) }));
        }
        let Some(&tick) = self.report.as_ref().and_then(|report| report.ticks.get(name)) else {
            bail!("there is no mark named `{name}`; `marks` lists them");
        };
        self.jump(self.replay("`seek`")?.moment(tick), format!("Jumped to the report's {name}, at")).await
    }

    async fn jump(&mut self, at: Moment, action: String) -> Result<Stop> {
        let position = self.locate(at, None).await?;
        Ok(self.arrive(Stop::arrived(position, action)))
    }

    async fn crash_tick(&mut self) -> Result<Tick> {
        match super::opening::fatal(&mut *self.backend, &self.progress).await? {
            Some(fatal) => Ok(fatal.at.tick),
            None => bail!("no signal killed this process; try `seek end`, or `report` for what went wrong"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_target() {
        let parse = |text: &str| text.parse::<SeekTarget>().ok();
        assert_eq!(parse("12"), Some(SeekTarget::Tick(Tick(12))));
        assert_eq!(parse("12.5%"), Some(SeekTarget::Percent(12.5)));
        assert_eq!(parse("2.5s"), Some(SeekTarget::Time(Duration::from_millis(2500))));
        assert_eq!(parse("250ms"), Some(SeekTarget::Time(Duration::from_millis(250))));
        assert_eq!(parse("infs"), Some(SeekTarget::Named("infs".into())));
        for wrong in ["-1", "101%", "-2s", "1e99s", "12x", "1.5"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
