//! Writes that undid another thread's, because they were computed from a read that came before it.
//!
//! The race check sees every write that follows its thread's read and another thread's write. Most are harmless, as a
//! flag that is cleared whatever it held is. So the written value is followed back: an update was lost only if it was
//! computed from that read, and the user's code did the computing. Unless the accesses race, both threads must
//! also have [read the same value](Overwrite::is_sure).

use std::ops::ControlFlow;

use raconteur_core::Result;

use super::CheckedRaces;
use crate::investigate::case::{Analysis, Case};
use crate::races::{Instances, Overwrite};
use crate::why::wants::{Place, Wants, computed_from, copied_from};

/// Each costs a walk.
const MOST_FOLLOWED: usize = 32;
/// The read is looked for among so many of the thread's own steps before the write.
const LONGEST_WALK: u64 = 200_000;

/// For each set of three instructions, some of its instances in time order, and how many there were.
pub(crate) struct LostUpdates(pub Vec<(Vec<Overwrite>, u64)>);

impl Analysis for LostUpdates {
    fn compute(case: &mut Case<'_>) -> Result<LostUpdates> {
        let (races, symbols) = (case.analysis::<CheckedRaces>()?, case.run.symbols);
        let has_lines =
            |it: &&Instances<Overwrite>| symbols.line_at(it.first.write.pc, it.first.write.tick).is_some();
        let mut overwrites = Vec::from_iter(races.check.overwrites.iter().filter(has_lines));
        overwrites.sort_by_key(|it| !symbols.is_user(it.first.write.pc, it.first.write.tick));
        let mut lost = Vec::new();
        overwrites.retain(|instances| instances.iter().any(|it| it.is_sure || races.check.is_race(it)));
        for instances in overwrites.into_iter().take(MOST_FOLLOWED) {
            if is_computed_from_read(case, &instances.first)? {
                let mut real = Vec::new();
                for it in instances.iter().filter(|it| it.is_sure || races.check.is_race(it)) {
                    real.extend(has_changed(case, it)?.then_some(*it));
                }
                lost.push((real, instances.count));
            }
        }
        Ok(LostUpdates(lost))
    }
}

/// A compare-and-swap that fails leaves the value as it was.
fn has_changed(case: &mut Case<'_>, &Overwrite { changed, range, .. }: &Overwrite) -> Result<bool> {
    Ok(!case.walker.code.at(changed.pc, changed.tick).compares_and_exchanges()
        || case.run.bytes(range, changed.tick)? != case.run.bytes(range, changed.tick + 1)?)
}

fn is_computed_from_read(case: &mut Case<'_>, overwrite: &Overwrite) -> Result<bool> {
    let (Overwrite { read, write, range, .. }, symbols) = (*overwrite, case.run.symbols);
    let (mut wants, mut steps) = (Wants::new(), 0..LONGEST_WALK);
    // Each want says whether the user's code has computed with it on its way to the write.
    wants.add(Place::Memory(range), false);
    let (thread, ticks) = (case.run.history.thread_at(write.tick), read.tick..write.tick + 1);
    let found = case.walker.walk(&mut case.run, thread, ticks, |step, decoded| {
        for (place, was_computed) in wants.take(step, decoded.writes) {
            let (sources, is_computed) = match copied_from(place, step, decoded) {
                Some(source) => (Vec::from_iter(source), was_computed),
                None => (computed_from(step, decoded), was_computed || symbols.is_user(step.pc, step.tick)),
            };
            if step.tick == read.tick && is_computed {
                return ControlFlow::Break(true);
            }
            sources.into_iter().for_each(|source| wants.add(source, is_computed));
        }
        if wants.is_empty() || steps.next().is_none() {
            ControlFlow::Break(false)
        } else {
            ControlFlow::Continue(())
        }
    })?;
    Ok(found == Some(true))
}
