//! Decides which of the store's traces are no longer worth their space.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use raconteur_analysis::logs::parse_log;
use raconteur_core::trace::{
    Summary, Trace, TraceError, default_stream, has_finding, has_marks, has_sanitizer, is_trace_open,
};

use super::{RunOutcome, Store, StoredTrace};

/// What `--until-crash` adds to the name of a failure, for the run that passed.
pub const PASSED_SUFFIX: &str = "-passed";
/// Of each process. It is held in memory.
const MOST_OUTPUT_READ: usize = 256 << 20;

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
        // By name, a failed run comes before the passing run that was kept beside it, whose fate depends on it.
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
    if !is_old && !RunOutcome(ending).passed() {
        return None;
    }
    let failure = trace.name().strip_suffix(PASSED_SUFFIX).map(|name| path.with_file_name(name));
    Some(if has_marks(path) {
        Spare("it has marks")
    } else if has_finding(path) {
        Spare("it has a finding")
    } else if is_trace_open(path) {
        Spare("it is open")
    } else if failure.is_some_and(|failure| staying.contains(&failure)) {
        Spare("it is the passing twin of a trace that stays")
    } else if is_old {
        Remove("it is old")
    } else {
        hidden_failure(&Trace::open(path).ok()?).ok()?.map_or(Remove("the run passed"), Spare)
    })
}

/// What went wrong in a run that exited with 0, as far as that shows with no replay.
fn hidden_failure(trace: &Trace) -> Result<Option<&'static str>, TraceError> {
    if trace.has_crash() {
        return Ok(Some("a child process crashed"));
    }
    if !RunOutcome(&trace.stream(default_stream(trace))?.ending).passed() {
        return Ok(Some("a child process failed"));
    }
    for stream in trace.streams() {
        let (mut events, mut printed) = (trace.events(stream.id)?, Vec::new());
        while printed.len() < MOST_OUTPUT_READ
            && let Some(event) = events.next_event()?
        {
            event.outputs().for_each(|(_, bytes)| printed.extend(bytes));
        }
        if parse_log(&printed[..]).next().is_some() {
            return Ok(Some("it printed the report of a bug"));
        }
    }
    Ok(has_sanitizer(trace).then_some("a sanitizer may have reported a bug"))
}
