//! Runs on from a recorded moment with some of the program's tests changed, to see what would have happened.
//!
//! A changed run soon differs from the recording, so events can no longer be applied by their ticks. In their
//! place a `kernel` answers each syscall: from the recording where that has an answer to give (`answers`), and
//! from a small model for memory (`mappings`), threads (`threads`), output and clocks. Where neither can, the
//! experiment ends. No syscall of the program's is ever made, so nothing outside is touched.
//!
//! Hundreds are run for one report, so each is a fork of a *template*: a machine that has been made ready once.
//! Unlike a replay's, its memory has the recorded protections, since no event says when it would fault.
//! Its code cache is its own, so that a stray write cannot reach a replay's. Only the blocks with a changed test are
//! translated again.

mod answers;
mod holding;
mod kernel;
mod mappings;
mod threads;
mod trial;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use raconteur_core::model::{Progress, Tick};
use raconteur_core::timeline::{Experiment, Experimenting, Outcome};
use raconteur_core::trace::Protection;

use super::Replayer;
use super::machine::Machine;
use crate::cache::{CodeCache, Uploaded};
use crate::error::{IoContext, Result};
use crate::layout::Area;
use crate::translate::{Mode, Points};
use answers::Answers;
use trial::Trial;

/// What a fork of a small process and its page faults cost, in ticks.
const LEAST_COST: u64 = 2 << 20;

pub struct Experiments<'r> {
    replayer: &'r mut Replayer,
    templates: BTreeMap<Tick, Template>,
    cache: CodeCache,
    /// The cache's translations are of the code as it was at this tick.
    valid_at: Tick,
}

struct Template {
    machine: Machine,
    answers: Answers,
    /// How much of the cache is in the memory that it shares with its forks.
    uploaded: Uploaded,
}

impl Experiments<'_> {
    pub(super) fn new(replayer: &mut Replayer) -> Experiments<'_> {
        let mode = Mode { replaying: true, budget: true, experiment: true, ..Mode::default() };
        let cache = CodeCache::new(replayer.shared.area.region(0), mode);
        Experiments { replayer, templates: BTreeMap::new(), cache, valid_at: Tick::ZERO }
    }
}

impl Experimenting for Experiments<'_> {
    fn earliest(&self) -> Tick {
        self.replayer.born
    }

    fn run(&mut self, experiment: &Experiment, progress: &Progress) -> raconteur_core::Result<Outcome> {
        let (replayer, cache, from) = (&mut *self.replayer, &mut self.cache, experiment.from);
        let template = match self.templates.entry(from) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Template::at(replayer, from, progress)?),
        };
        let before = std::mem::replace(&mut self.valid_at, from);
        replayer.shared.caches.changed_between(before, from).for_each(|range| cache.forget(range));
        let mut points = Points::default();
        for &(pc, change) in &experiment.changes {
            points.entry(pc).or_default().change = Some(change);
        }
        cache.set_points(&points);
        // It is rounded, since what is resident differs a little from one report to the next.
        let cost = replayer.checkpoints.price_of_fork(from).max(LEAST_COST).next_power_of_two();
        let mut run = |exact_from| {
            Trial::new(template, cache, &mut replayer.shared, cost)?.run(experiment, exact_from, progress)
        };
        match run(None)? {
            (_, Some(before_write)) => Ok(run(Some(before_write))?.0),
            (outcome, None) => Ok(outcome),
        }
    }
}

impl Template {
    fn at(replayer: &mut Replayer, tick: Tick, progress: &Progress) -> Result<Template> {
        let machine = replayer.approach(tick, false, progress)?;
        let (process, area) = (&machine.process, replayer.shared.area);
        let guarded = || machine.state.map.iter().filter(|it| it.protection != Protection::READ_WRITE);
        process
            .renew_common_area()
            .and_then(|()| {
                process.memory.write(area.branch_counts().in_process(), &vec![0; Area::BRANCH_COUNTS_LEN])
            })
            .and_then(|()| {
                guarded().try_for_each(|mapping| process.protect(mapping.range, mapping.protection))
            })
            .doing("prepare for experiments")?;
        let answers = Answers::after(&machine.state, &mut replayer.shared.events)?;
        Ok(Template { machine, answers, uploaded: Uploaded::default() })
    }
}
