//! Every moment of the run at which the breakpoints and watchpoints would stop a move.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::model::{Progress, Registers, Tick};
use raconteur_core::timeline::{Context, Hit};

use super::Builtin;
use super::stoppers::{probes_for, sets_off};
use crate::SessionError;
use crate::backend::{Stopper, StopperHits, Trigger};

/// Beyond this many hits, those too close to tell apart are thinned out.
const ALL_KEPT: usize = 1_000_000;
/// Asking gdb about a condition costs a seek, so it is asked about this many hits, the latest.
const MOST_ASKED: usize = 100;

/// What a scan has found. Stoppers are named by their index.
#[derive(Default)]
struct Tally {
    spacing: u64,
    certain: Vec<Tick>,
    undecided: Vec<(Tick, usize)>,
    /// For each stopper with a sieve, its last write, which is judged when the next one comes.
    unjudged: Vec<Option<Tick>>,
}

impl Tally {
    fn observe(&mut self, index: usize, stopper: &Stopper, hit: Hit<'_>, context: &Context<'_>) {
        let now = context.tick;
        match (&stopper.trigger, &stopper.sieve, hit) {
            _ if stopper.condition.is_none() => self.add(now, index, Some(true)),
            (Trigger::Code(points), _, Hit::Executed { registers }) => {
                let point =
                    points.iter().find(|point| point.address == registers.pc && point.during.contains(&now));
                let predicate = point.and_then(|point| point.predicate.as_ref());
                let read = |address| context.read_word(address);
                self.add(now, index, predicate.and_then(|predicate| predicate.holds(registers, read)));
            }
            (Trigger::Data(object, _), Some(sieve), _) => {
                if let Some(write) = self.unjudged[index].replace(now).filter(|&write| write != now) {
                    let read =
                        |address| object.range.contains(address).then(|| context.read_word(address))?;
                    self.add(write, index, sieve.holds(&Registers::default(), read));
                }
            }
            _ => self.add(now, index, None),
        }
    }

    fn add(&mut self, tick: Tick, index: usize, holds: Option<bool>) {
        let is_distinct = |kept: usize, last: Option<Tick>| {
            kept < ALL_KEPT || last.is_none_or(|last| tick.0.abs_diff(last.0) > self.spacing)
        };
        match holds {
            Some(true) if is_distinct(self.certain.len(), self.certain.last().copied()) => {
                self.certain.push(tick)
            }
            None if is_distinct(self.undecided.len(), self.undecided.last().map(|last| last.0)) => {
                self.undecided.push((tick, index))
            }
            _ => {}
        }
    }
}

impl Builtin {
    pub(super) async fn all_hits(
        &mut self,
        stoppers: &[Stopper],
        progress: &Progress,
    ) -> Result<StopperHits> {
        let Tally { mut certain, mut undecided, unjudged, .. } = self.tally(stoppers, progress).await?;
        undecided.extend(unjudged.into_iter().enumerate().filter_map(|(index, write)| Some((write?, index))));
        undecided.sort_unstable();
        for (tick, index) in undecided.split_off(undecided.len().saturating_sub(MOST_ASKED)) {
            let Stopper { trigger, condition: Some(condition), .. } = &stoppers[index] else { continue };
            let is_data = matches!(trigger, Trigger::Data(..));
            match self.holds(condition, tick + u64::from(is_data), is_data, progress).await {
                Ok(false) => {}
                // A condition that cannot be evaluated stops a move too.
                Ok(true) | Err(SessionError::Invalid(_)) => certain.push(tick),
                Err(other) => return Err(other),
            }
        }
        certain.sort_unstable();
        Ok(StopperHits { certain, possible: undecided.into_iter().map(|(tick, _)| tick).collect() })
    }

    async fn tally(&self, stoppers: &[Stopper], progress: &Progress) -> Result<Tally> {
        let (end, stoppers) = (self.replay.end(), stoppers.to_vec());
        let mut probes = probes_for(&stoppers);
        probes.pause |= stoppers.iter().any(|stopper| stopper.sieve.is_some());
        let tally = Tally {
            spacing: end.0 / ALL_KEPT as u64,
            unjudged: vec![None; stoppers.len()],
            ..Tally::default()
        };
        let observer = move |tally: &mut Tally, hit: Hit<'_>, context: &mut Context<'_>| {
            for (index, stopper) in stoppers.iter().enumerate() {
                if sets_off(&stopper.trigger, hit, context) {
                    tally.observe(index, stopper, hit, context);
                }
            }
            ControlFlow::Continue(())
        };
        self.replay.scan(Tick::ZERO..end, probes, progress, tally, observer).await
    }
}
