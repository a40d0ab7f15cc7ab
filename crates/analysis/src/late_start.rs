//! What is said of a trace that starts in the middle of a run.
//!
//! Such a trace begins with a snapshot: it has the state that the past left, and nothing of how that came about.
//! So every analysis keeps to one rule. What was there at the start is unknown, and never wrong:
//!
//! | at the start there is | it is taken to be |
//! |---|---|
//! | a chunk | no chunk, unless the trace frees it; then it is *inherited*, and what points into it has its provenance |
//! | a value | set, and from [`ValueSource::BeforeStart`](crate::slice::ValueSource::BeforeStart) |
//! | an open call | one whose tick and arguments are not known: a frame that is not dated |
//! | a lock | held by whoever releases it without having taken it |

use raconteur_core::model::Tick;
use raconteur_core::prose;

/// A clause for whatever counts or lists things in the run.
pub fn caveat(start: Tick) -> String {
    let tick = prose::number(start.0);
    format!("the trace starts in the middle of the run, at tick {tick}, and has nothing from before")
}

/// Why no check of such a trace is complete.
pub fn coverage_gap(start: Tick) -> String {
    let tick = prose::number(start.0);
    format!("The trace starts in the middle of the run, at tick {tick}, so what came before was not checked.")
}
