//! From a pile of inputs, logs and traces to a short, ranked list of causes.
//!
//! [`triage`] and [`fuzz`] write to a store, which is one SQLite file, and [`findings`] reads it.
//!
//! ```no_run
//! # async fn sort() -> Result<(), raconteur::triage::TriageError> {
//! use raconteur::Progress;
//! use raconteur::triage::{RunOptions, TriageOptions, triage};
//!
//! let options = TriageOptions::new("bugs.db", ["crashes"], RunOptions::new(["./parser", "@@"]));
//! for bug in triage(options, Progress::default()).await?.bugs {
//!     println!("{} inputs: {}", bug.inputs.len(), bug.summary);
//! }
//! # Ok(()) }
//! ```

mod account;
mod background;
mod bug;
mod compile;
mod error;
mod examine;
mod fingerprint;
mod fuzz;
mod harness;
mod inputs;
mod listing;
mod minimize;
mod native;
mod options;
mod pile;
mod process;
pub(crate) mod render;
mod sanitizers;
mod sorter;
mod store;
mod summary;

pub use bug::{Basis, BugCause, Presence, Status, TriagedBug};
pub use error::TriageError;
pub use fuzz::{FuzzOptions, FuzzPhase, FuzzRun, FuzzStatus, Fuzzer, fuzz};
pub(crate) use listing::select;
pub use listing::{annotate, findings, merge, unjudged};
pub use minimize::{MinimizeOptions, Minimized, minimize};
pub use options::{RunOptions, Shard, TriageOptions};
pub use pile::triage;
pub use summary::{InputCounts, InputOutcome, NotableInput, TriageSummary};

/// The store that commands and tools use when none is named.
pub(crate) const DEFAULT_DB: &str = "findings.db";
