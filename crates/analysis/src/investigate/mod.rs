//! Finds the root cause of a recorded run. Each part uses only those above it:
//!
//! | part | is |
//! |---|---|
//! | `case` | the run, how it ended, and the cache of its analyses |
//! | `analyses` | facts that are worked out once: the failure's slice, the errors on the heap, ... |
//! | `classes` | the investigators, which tell those facts as [`Finding`](crate::finding::Finding)s |
//! | `suspects` | what ranks the functions that may need the fix, for a finding |
//! | `pending_write`, `race_cause` | what lets a race lead, if the failure depends on it |
//! | `report` | what orders the findings, and writes the narration, the key and the claims |
//! | `dispatcher` | what asks each investigator in turn, within its time |

pub mod analyses;
mod case;
mod classes;
pub mod compare;
pub mod coverage;
mod declined;
mod dispatcher;
mod investigator;
mod pending_write;
mod race_cause;
mod report;
mod suspects;

pub use case::{
    Analysis, Case, Fault, FaultKind, FinalState, FunctionCall, SanitizerOutput, SanitizerReport, Variable,
};
pub use classes::built_in;
pub use dispatcher::{HEAP_READ, investigate};
pub use investigator::Investigator;
pub use report::{ProcessIdentity, key_of_lines, report_without_past};
