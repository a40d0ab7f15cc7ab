//! Every moment of the run at which the breakpoints and watchpoints would stop a move.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Progress, Registers, Tick};
use raconteur_core::timeline::{Context, Hit};

use super::ReplayBackend;
use super::stoppoints::{probes_for, sets_off};
use crate::SessionError;
use crate::backend::{Stoppoint, StoppointHits, Trigger};

/// Beyond this many hits, those too close to tell apart are thinned out.
const ALL_KEPT: usize = 1_000_000;
/// Asking gdb about a condition costs a seek, so it is asked about this many hits, the latest.
const MOST_ASKED: usize = 100;

/// What a scan has found. Stoppoints are named by their index.
#[derive(Default)]
struct HitTally {
    /// How far apart the hits beyond [`ALL_KEPT`] must lie.
    spacing: u64,
    certain: Vec<Tick>,
    undecided: Vec<(Tick, usize)>,
    /// For each watchpoint with a compiled condition, its last write. Only the next write shows what that one left.
    unjudged: Vec<Option<Tick>>,
}

impl HitTally {
    fn observe(&mut self, index: usize, stoppoint: &Stoppoint, hit: Hit<'_>, context: &Context<'_>) {
        let now = context.tick;
        match (&stoppoint.trigger, &stoppoint.predicate, hit) {
            _ if stoppoint.condition.is_none() => self.add(now, index, Some(true)),
            (Trigger::Code(points), _, Hit::Executed { registers }) => {
                let point =
                    points.iter().find(|point| point.address == registers.pc && point.during.contains(&now));
                let predicate = point.and_then(|point| point.predicate.as_ref());
                let read = |address| context.read_word(address);
                self.add(now, index, predicate.and_then(|predicate| predicate.holds(registers, read)));
            }
            (Trigger::Data(object, _), Some(predicate), _) => {
                if let Some(write) = self.unjudged[index].replace(now).filter(|&write| write != now) {
                    let read =
                        |address| object.range.contains(address).then(|| context.read_word(address))?;
                    self.add(write, index, predicate.holds(&Registers::default(), read));
                }
            }
            _ => self.add(now, index, None),
        }
    }

    fn add(&mut self, tick: Tick, index: usize, holds: Option<bool>) {
        let is_distinct = |kept: usize, last: Option<Tick>| {
            kept < ALL_KEPT || last.is_none_or(|last| tick.0.abs_diff(last.0) > self.spacing)
        };
        let (certain, undecided) = (&mut self.certain, &mut self.undecided);
        match holds {
            Some(true) if is_distinct(certain.len(), certain.last().copied()) => certain.push(tick),
            None if is_distinct(undecided.len(), undecided.last().map(|last| last.0)) => {
                undecided.push((tick, index))
            }
            _ => {}
        }
    }
}

impl ReplayBackend {
    pub(super) async fn all_hits(
        &mut self,
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<StoppointHits> {
        let owned = stoppoints.to_vec();
        let HitTally { mut certain, mut undecided, unjudged, .. } =
            self.replay.query(progress, move |mut run| tally(&mut run, &owned)).await?;
        undecided.extend(unjudged.into_iter().enumerate().filter_map(|(index, write)| Some((write?, index))));
        undecided.sort_unstable();
        for (tick, index) in undecided.split_off(undecided.len().saturating_sub(MOST_ASKED)) {
            match self.holds(&stoppoints[index], tick, progress).await {
                Ok(false) => {}
                // A condition that cannot be evaluated stops a move too.
                Ok(true) | Err(SessionError::Invalid(_)) => certain.push(tick),
                Err(other) => return Err(other),
            }
        }
        certain.sort_unstable();
        Ok(StoppointHits { certain, possible: undecided.into_iter().map(|(tick, _)| tick).collect() })
    }
}

fn tally(run: &mut Run<'_>, stoppoints: &[Stoppoint]) -> Result<HitTally> {
    let mut probes = probes_for(stoppoints);
    probes.pause |= stoppoints.iter().any(|stoppoint| stoppoint.predicate.is_some());
    let (spacing, unjudged) =
        (run.end().since(run.history.start) / ALL_KEPT as u64, vec![None; stoppoints.len()]);
    let mut tally = HitTally { spacing, unjudged, ..HitTally::default() };
    run.each(Tick::ZERO..run.end(), &probes, |hit, context| {
        for (index, stoppoint) in stoppoints.iter().enumerate() {
            if sets_off(&stoppoint.trigger, hit, context) {
                tally.observe(index, stoppoint, hit, context);
            }
        }
    })?;
    Ok(tally)
}
