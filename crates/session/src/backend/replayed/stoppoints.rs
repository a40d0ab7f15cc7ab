//! Breakpoints and watchpoints in a replay. A scan finds where they are hit, and gdb is asked only
//! about conditions and values.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Direction, GuestAddr, Progress, Tick};
use raconteur_core::timeline::{Context, Hit, Predicate, Probes, Watch};
use raconteur_core::trace::Cause;

use super::{ReplayBackend, conditional_writes};
use crate::SessionError;
use crate::backend::{Access, Arrival, Backend, StopReason, Stoppoint, Trigger};

/// Hits are fetched in growing batches, so that a condition that is often false costs few scans.
const LARGEST_BATCH: usize = 1024;

/// The tick of an instruction, and the indices of the stoppoints that it sets off.
type Candidate = (Tick, Vec<usize>);

impl ReplayBackend {
    /// The first stop on the way from `from` to `to`, if there is one.
    pub(super) async fn first_stop(
        &mut self,
        (from, to): (Tick, Tick),
        direction: Direction,
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Option<Arrival>> {
        let (compiled, plain): (Vec<_>, Vec<_>) =
            stoppoints.iter().cloned().partition(|stoppoint| stoppoint.predicate.is_some());
        let mut first = self.first_stop_of((from, to), direction, &plain, progress).await?;
        for stoppoint in compiled.chunks(1) {
            let to = first.as_ref().map_or(to, |stop| stop.at.tick);
            first = self.first_stop_of((from, to), direction, stoppoint, progress).await?.or(first);
        }
        Ok(first)
    }

    /// `stoppoints` is either one watchpoint with a compiled condition, which has a search of its own, or any others.
    async fn first_stop_of(
        &mut self,
        (from, to): (Tick, Tick),
        direction: Direction,
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Option<Arrival>> {
        let shared: Arc<[Stoppoint]> = stoppoints.into();
        let mut range = match direction {
            Direction::Forward => from..(to + 1).min(self.replay.end()),
            Direction::Backward => to..from,
        };
        let mut batch = 1;
        while !range.is_empty() && !stoppoints.is_empty() {
            let (ticks, shared) = (range.clone(), shared.clone());
            let next = move |mut run: Run<'_>| next_batch(&mut run, (ticks, direction), &shared, batch);
            let (candidates, is_full) = self.replay.query(progress, next).await?;
            for (tick, indices) in &candidates {
                for stoppoint in indices.iter().map(|&index| &stoppoints[index]) {
                    let is_data = matches!(stoppoint.trigger, Trigger::Data(..));
                    let stop = *tick + u64::from(is_data && direction == Direction::Forward);
                    let stop = self.settle_tick(stop, progress).await?;
                    if stop == from || stop > from.max(to) {
                        continue;
                    }
                    if let Some(reason) = self.confirm(stoppoint, *tick, progress).await? {
                        return Ok(Some(Arrival::new(self.replay.moment(stop), reason)));
                    }
                }
            }
            let Some(&(last, _)) = candidates.last().filter(|_| is_full) else { break };
            match direction {
                Direction::Forward => range.start = last + 1,
                Direction::Backward => range.end = last,
            }
            batch = (batch * 4).min(LARGEST_BATCH);
        }
        Ok(None)
    }

    /// Why `stoppoint`, set off by the instruction at `tick`, stops the move, unless its condition is false.
    async fn confirm(
        &mut self,
        stoppoint: &Stoppoint,
        tick: Tick,
        progress: &Progress,
    ) -> Result<Option<StopReason>> {
        let condition_error = match self.holds(stoppoint, tick, progress).await {
            Ok(true) => None,
            Ok(false) => return Ok(None),
            Err(SessionError::Invalid(why)) => Some(why),
            Err(other) => return Err(other),
        };
        let id = stoppoint.id;
        let Trigger::Data(object, _) = &stoppoint.trigger else {
            return Ok(Some(StopReason::Breakpoint { id, condition_error }));
        };
        let loc = self.replay.query(progress, move |mut run| run.site_frame(tick)).await?.1.site;
        let old_value = self.show(object, self.replay.moment(tick), progress).await?;
        let new_value = self.show(object, self.replay.moment(tick + 1), progress).await?;
        Ok(Some(StopReason::Watchpoint { id, access_tick: tick, loc, old_value, new_value, condition_error }))
    }

    /// Asks gdb whether the condition is true for the instruction at `tick`. A watchpoint's is evaluated after the
    /// access, whichever way the move goes, and in the user's frame.
    pub(super) async fn holds(
        &mut self,
        stoppoint: &Stoppoint,
        tick: Tick,
        progress: &Progress,
    ) -> Result<bool> {
        let Some(condition) = &stoppoint.condition else { return Ok(true) };
        let (mut at, mut frame) = (self.replay.moment(tick), 0);
        if let Trigger::Data(..) = stoppoint.trigger {
            at = self.replay.moment(tick + 1);
            frame = self.replay.query(progress, move |mut run| run.site_frame(tick + 1)).await?.0;
        }
        let scope = self.scope(at, frame, progress).await?.at_tick(at.tick);
        self.inspector(at.tick, progress).await?.is_true(scope, condition).await
    }
}

/// About `count` candidates, nearest first, and whether there may be more.
fn next_batch(
    run: &mut Run<'_>,
    (range, direction): (Range<Tick>, Direction),
    stoppoints: &[Stoppoint],
    count: usize,
) -> Result<(Vec<Candidate>, bool)> {
    if let [Stoppoint { trigger: Trigger::Data(object, _), predicate: Some(predicate), .. }] = stoppoints {
        let found = conditional_writes::nearest(run, (range, direction), object.range, predicate)?;
        return Ok((Vec::from_iter(found.map(|tick| (tick, vec![0]))), found.is_some()));
    }
    let probes = probes_for(stoppoints);
    let pick = |hit: Hit<'_>, context: &mut Context<'_>| {
        let indices: Vec<_> = (0..stoppoints.len())
            .filter(|&index| sets_off(&stoppoints[index].trigger, hit, context))
            .collect();
        (!indices.is_empty()).then_some((context.tick, indices))
    };
    let mut found = run.find((range, direction), &probes, count, pick)?;
    let is_full = found.len() == count;
    // One instruction can be several hits, and the count may have come between them.
    if let Some(&(last, _)) = found.last().filter(|_| is_full && stoppoints.len() > 1) {
        found.retain(|&(tick, _)| tick != last);
        found.extend(run.find((last..last + 1, direction), &probes, usize::MAX, pick)?);
    }
    Ok((found, is_full))
}

pub(super) fn probes_for(stoppoints: &[Stoppoint]) -> Probes {
    let mut probes = Probes::default();
    let mut tests: BTreeMap<GuestAddr, Vec<Option<&Predicate>>> = BTreeMap::new();
    for stoppoint in stoppoints {
        match &stoppoint.trigger {
            Trigger::Code(points) => {
                for point in points {
                    tests.entry(point.address).or_default().push(point.predicate.as_ref());
                }
                probes.pause |= points.iter().flat_map(|point| &point.predicate).any(Predicate::reads_memory);
            }
            Trigger::Syscall(_) => probes.every_event = true,
            Trigger::Data(object, access) => probes.watches.push(Watch {
                range: object.range,
                reads: *access != Access::Write,
                writes: *access != Access::Read,
            }),
        }
    }
    for (address, tests) in tests {
        probes.executed.push(address);
        let any = tests.into_iter().collect::<Option<Vec<_>>>().and_then(|tests| Predicate::any_of(&tests));
        probes.unless_false.extend(any.map(|test| (address, test)));
    }
    probes
}

pub(super) fn sets_off(trigger: &Trigger, hit: Hit<'_>, context: &Context<'_>) -> bool {
    match (trigger, hit) {
        (Trigger::Code(points), Hit::Executed { registers }) => points.iter().any(|point| {
            let verdict = || point.predicate.as_ref()?.holds(registers, |address| context.read_word(address));
            point.address == registers.pc && point.during.contains(&context.tick) && verdict() != Some(false)
        }),
        (Trigger::Data(object, access), Hit::Access { range, reads, writes, .. }) => {
            range.overlaps(object.range)
                && (reads && *access != Access::Write || writes && *access != Access::Read)
        }
        (Trigger::Syscall(numbers), Hit::Event(event)) => {
            matches!(event.cause, Cause::Syscall { number, .. } if numbers.is_empty() || numbers.contains(&number))
        }
        _ => false,
    }
}
