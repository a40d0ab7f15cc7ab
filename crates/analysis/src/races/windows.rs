//! The places at which another order of threads may make a run that passed fail.

use raconteur_core::Result;

use super::{Access, Conflict, Instances, RaceCheck};
use crate::Run;
use crate::heap::HeapLog;

/// Two instructions between which, or around which, the order of threads matters.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kind: WindowKind,
    /// In this run it came first.
    pub first: Access,
    pub second: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Two threads' accesses that nothing orders, and that are not known to be atomic.
    Race,
    /// The same between atomics, or two that only a lock put in order.
    Handover,
    /// One thread read a word that others write, synchronised, and read or wrote it again.
    Split,
}

/// Those of each kind together, in the order above.
pub fn windows(run: &mut Run<'_>, heap: &HeapLog) -> Result<Vec<Window>> {
    let RaceCheck { races, undecided, handovers, splits, locked, .. } = RaceCheck::of(run, heap)?;
    let of = |kind| {
        move |it: Instances<Conflict>| Window { kind, first: it.first.earlier, second: it.first.later }
    };
    let races = races.into_iter().chain(undecided).map(of(WindowKind::Race));
    let between = |kind| move |[first, second]: [Access; 2]| Window { kind, first, second };
    let handovers = handovers.into_iter().map(of(WindowKind::Handover));
    let locked = locked.into_iter().map(between(WindowKind::Handover));
    Ok(races
        .chain(handovers)
        .chain(locked)
        .chain(splits.into_iter().map(between(WindowKind::Split)))
        .collect())
}
