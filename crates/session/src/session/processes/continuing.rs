//! `cont` and `rcont` across the processes of a run: they end at the nearest hit by the run's clock.
//!
//! The process that the move starts in is searched as ever. Each other one that lived before that stop is scanned
//! once for all its hits, which are kept until the breakpoints change. So going back and forth between ten workers
//! takes ten scans, and after that only the replay that shows each stop.

use raconteur_core::model::{Direction, Tick};
use raconteur_core::trace::{RunTime, StreamId, StreamInfo, Trace, crashed};
use rustc_hash::FxHashMap;

use crate::backend::{Stoppoint, StoppointHits};
use crate::session::state::BreakpointKind;
use crate::session::{Motion, Position, Result, Session, StopReason};

/// The hits in each process that has been scanned.
#[derive(Default)]
pub struct KnownHits {
    /// The breakpoints that they are of.
    ids: Vec<u32>,
    of: FxHashMap<StreamId, StoppointHits>,
}

/// One `cont` or `rcont`.
struct Search<'a> {
    trace: &'a Trace,
    direction: Direction,
    now: RunTime,
    /// The temporary breakpoints that the move has used up.
    spent: &'a [u32],
}

impl Search<'_> {
    fn time_of(&self, program: u32, tick: Tick) -> Result<RunTime> {
        Ok(self.trace.clock()?.time_of(self.trace.owner_of(StreamId(program), tick), tick))
    }

    /// Whether the move gets to `time` no later than to `limit`.
    fn reaches(&self, time: RunTime, limit: Option<RunTime>) -> bool {
        limit.is_none_or(
            |limit| if self.direction == Direction::Forward { time <= limit } else { time >= limit },
        )
    }

    fn sort<T>(&self, items: &mut [(RunTime, T)]) {
        items.sort_by_key(|&(time, _)| time);
        if self.direction == Direction::Backward {
            items.reverse();
        }
    }

    /// The tick from which the move starts in `stream`, unless all its own steps lie behind.
    fn start_in(&self, stream: &StreamInfo) -> Result<Option<Tick>> {
        let (clock, first) = (self.trace.clock()?, stream.first_tick());
        Ok(match self.direction {
            Direction::Forward => {
                let next = clock.first_tick_from(stream, RunTime { tick: self.now.tick + 1, ..self.now });
                (next <= stream.end).then(|| next.back(1).max(first))
            }
            Direction::Backward => {
                Some(clock.first_tick_from(stream, self.now).min(stream.end)).filter(|&it| it > first)
            }
        })
    }

    /// The nearest of `ticks`, which are in order, that lies beyond `start` and is the stream's own.
    fn nearest(&self, ticks: &[Tick], stream: &StreamInfo, start: Tick) -> Option<Tick> {
        let found = match self.direction {
            Direction::Forward => ticks.get(ticks.partition_point(|&tick| tick <= start)),
            Direction::Backward => ticks[..ticks.partition_point(|&tick| tick < start)].last(),
        };
        found.copied().filter(|&tick| tick > stream.first_tick())
    }
}

impl Session {
    /// Whether a breakpoint may be hit in another process. A watchpoint holds in one alone.
    pub(in crate::session) fn has_breakpoints_elsewhere(&self) -> bool {
        let is_here = |kind: &_| matches!(kind, &BreakpointKind::Memory { program, .. } if program == self.position.program);
        self.run_of_several().is_some()
            && !self.breakpoints.entries.iter().all(|entry| is_here(&entry.spec.kind))
    }

    /// The nearest stop from `from` in any process. With none, it is the end of the process of `from`.
    pub(in crate::session) async fn continue_in_run(
        &mut self,
        from: &Position,
        direction: Direction,
        spent: &[u32],
    ) -> Result<(Position, StopReason)> {
        let trace = &self.replay("`cont`")?.trace().clone();
        let now = trace.clock()?.time_of(trace.owner_of(StreamId(from.program), from.tick), from.tick);
        let search = Search { trace, direction, now, spent };
        let mut best = self.continue_in(StreamId(from.program), from.tick, &search).await?;
        let has_moved = best.0.tick != from.tick;
        let mut limit =
            (is_stop(&best.1) && has_moved).then(|| search.time_of(from.program, best.0.tick)).transpose()?;
        for (time, (stream, start)) in self.candidates(from, limit, &search).await? {
            if !search.reaches(time, limit) {
                break;
            }
            let (position, reason) = self.continue_in(stream.id, start, &search).await?;
            let time = search.time_of(position.program, position.tick)?;
            if is_stop(&reason) && position.tick > stream.first_tick() && search.reaches(time, limit) {
                (best, limit) = ((position, reason), Some(time));
            }
        }
        Ok(best)
    }

    /// The other processes that may stop the move by `limit`, nearest first: each with the soonest that it could,
    /// and the tick to start from.
    async fn candidates<'a>(
        &mut self,
        from: &Position,
        mut limit: Option<RunTime>,
        search: &Search<'a>,
    ) -> Result<Vec<(RunTime, (&'a StreamInfo, Tick))>> {
        let (mut alive, mut candidates) = (Vec::new(), Vec::new());
        for stream in search.trace.streams().iter().filter(|stream| stream.id.0 != from.program) {
            if let Some(start) = search.start_in(stream)? {
                alive.push((search.time_of(stream.id.0, start)?, (stream, start)));
            }
        }
        search.sort(&mut alive);
        for (time, (stream, start)) in alive {
            if !search.reaches(time, limit) {
                break;
            }
            let hits = self.hits_in(stream.id, search.spent).await?;
            let crash =
                (search.direction == Direction::Forward && crashed(&stream.ending)).then_some(stream.end);
            let certain = search.nearest(&hits.certain, stream, start).or(crash);
            let either: Vec<_> =
                certain.into_iter().chain(search.nearest(&hits.possible, stream, start)).collect();
            if let Some(&soonest) = either.iter().min_by_key(|tick| tick.0.abs_diff(start.0)) {
                candidates.push((search.time_of(stream.id.0, soonest)?, (stream, start)));
            }
            let certain = certain.map(|tick| search.time_of(stream.id.0, tick)).transpose()?;
            limit = certain.filter(|&time| search.reaches(time, limit)).or(limit);
        }
        search.sort(&mut candidates);
        Ok(candidates)
    }

    async fn hits_in(&mut self, stream: StreamId, spent: &[u32]) -> Result<&StoppointHits> {
        let ids: Vec<_> =
            self.breakpoints.entries.iter().map(|entry| entry.id).filter(|id| !spent.contains(id)).collect();
        if self.others.hits.ids != ids {
            self.others.hits = KnownHits { ids, of: FxHashMap::default() };
        }
        if !self.others.hits.of.contains_key(&stream) {
            let left = self.enter(stream).await?;
            let hits = match &self.stoppoints_but(spent)[..] {
                [] => Ok(StoppointHits::default()),
                stoppoints => self.backend.hits(stoppoints, &self.progress).await,
            };
            self.go_back(left);
            self.others.hits.of.insert(stream, hits?);
        }
        Ok(&self.others.hits.of[&stream])
    }

    async fn continue_in(
        &mut self,
        stream: StreamId,
        start: Tick,
        search: &Search<'_>,
    ) -> Result<(Position, StopReason)> {
        let left = self.enter(stream).await?;
        let stop = async {
            let at = self.replay("`cont`")?.moment(start);
            let at = self.backend.exact(at, &self.progress).await?;
            let from = Position { tick: at.tick, thread: at.thread, frame: 0, ..self.position.clone() };
            let stoppoints = self.stoppoints_but(search.spent);
            self.move_once(&from, (Motion::Continue, search.direction), &stoppoints).await
        };
        let stop = stop.await;
        self.go_back(left);
        stop
    }

    fn stoppoints_but(&self, spent: &[u32]) -> Vec<Stoppoint> {
        self.breakpoints.stoppoints().into_iter().filter(|stoppoint| !spent.contains(&stoppoint.id)).collect()
    }
}

fn is_stop(reason: &StopReason) -> bool {
    matches!(
        reason,
        StopReason::Breakpoint { .. } | StopReason::Watchpoint { .. } | StopReason::Signal { .. }
    )
}
