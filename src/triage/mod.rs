//! From many inputs, logs and traces to a short, ranked list of causes.
//!
//! [`triage`] and [`fuzz`] write to a store, which is one SQLite file, and [`findings`] reads it.
//!
//! ```no_run
//! # async fn list_bugs() -> Result<(), raconteur::triage::TriageError> {
//! use raconteur::Progress;
//! use raconteur::triage::{RunOptions, TriageOptions, triage};
//!
//! let options = TriageOptions::new("bugs.db", ["crashes"], RunOptions::new(["./parser", "@@"]));
//! for bug in triage(options, Progress::default()).await?.bugs {
//!     println!("{} inputs: {}", bug.inputs.len(), bug.summary);
//! }
//! # Ok(()) }
//! ```

// `batch` and `fuzz` hand inputs to `pipeline`. It has `examine` run each through the `build`, and saves
// the resulting `diagnosis` in the `store`. `grouping` says which of those are one bug, `listing` ranks the
// bugs, and `render` prints them.

mod background;
mod batch;
mod bug;
mod build;
mod compile;
mod diagnosis;
mod error;
mod examine;
mod fuzz;
mod grouping;
mod inputs;
mod listing;
mod minimize;
mod native;
mod options;
mod pipeline;
mod process;
pub(crate) mod render;
mod sanitizers;
mod store;
mod summary;

pub use batch::triage;
pub use bug::{Basis, BugCause, InputOutcome, Presence, Status, TriagedBug};
pub use error::TriageError;
pub use fuzz::{FuzzPhase, FuzzRun, FuzzStatus, fuzz};
pub(crate) use listing::select;
pub use listing::{annotate, findings, merge, unjudged};
pub use minimize::{MinimizeOptions, Minimized, minimize};
pub use options::{FuzzOptions, Fuzzer, RunOptions, Shard, TriageOptions};
pub use summary::{InputCounts, NotableInput, TriageSummary};

/// The store that commands and tools use when none is named.
pub(crate) const DEFAULT_DB: &str = "findings.db";
