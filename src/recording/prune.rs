//! Decides which of the store's traces are no longer worth their space.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Outcome, Store, StoredTrace};
use crate::trace::{Summary, Trace};

/// What `--until-crash` adds to the name of a failure, for the run that passed.
const PASSED_SUFFIX: &str = "-passed";

/// What pruning does with a trace that passed or is old, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneDecision {
    Remove(&'static str),
    Spare(&'static str),
}

impl Store {
    /// Leaves out recent failures, and traces that cannot be read, which may be a newer version's.
    pub fn plan_pruning(&self, old: Duration) -> Vec<(StoredTrace, PruneDecision)> {
        let mut traces = self.traces();
        // A failure is decided before its twin.
        traces.sort_by(|a, b| a.path.cmp(&b.path));
        let (mut staying, mut plan) = (HashSet::new(), Vec::new());
        for trace in traces {
            let decision = decide(&trace, old, &staying);
            if !matches!(decision, Some(PruneDecision::Remove(_))) {
                staying.insert(trace.path.clone());
            }
            plan.extend(decision.map(|decision| (trace, decision)));
        }
        plan
    }
}

fn decide(trace: &StoredTrace, old: Duration, staying: &HashSet<PathBuf>) -> Option<PruneDecision> {
    use PruneDecision::{Remove, Spare};
    let Ok(Summary { invocation, ending: Some(ending) }) = &trace.summary else { return None };
    let (path, is_old) = (&trace.path, invocation.age() >= old);
    if !is_old && !Outcome(ending).passed() {
        return None;
    }
    let failure = trace.name().strip_suffix(PASSED_SUFFIX).map(|name| path.with_file_name(name));
    Some(if Trace::has_marks(path) {
        Spare("it has marks")
    } else if Trace::is_open_somewhere(path) {
        Spare("it is open")
    } else if failure.is_some_and(|failure| staying.contains(&failure)) {
        Spare("it is the passing twin of a trace that stays")
    } else if is_old {
        Remove("it is old")
    } else if Trace::has_finding(path) {
        Spare("its report has a finding")
    } else if Trace::open(path).ok()?.has_crash() {
        Spare("a child process crashed")
    } else {
        Remove("the run passed")
    })
}
