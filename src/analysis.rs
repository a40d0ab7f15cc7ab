//! What the built-in investigators know of a run, for investigators of your own.
//!
//! An [`Analysis`] is worked out once for a run, and [`Case::analysis`](crate::Case::analysis) gives its
//! result to all who ask. Implement the trait to share a result among your own investigators, or to tell the
//! report how much of the run you saw.
//!
//! ```
//! use raconteur::analysis::HeapErrors;
//! use raconteur::{Case, SessionError};
//!
//! /// The sizes of the chunks that were misused on the way to the crash.
//! fn misused_sizes(case: &mut Case<'_>) -> Result<Vec<u64>, SessionError> {
//!     let found = case.analysis::<HeapErrors>()?;
//!     let fatal = found.errors.iter().filter(|error| error.explains_ending);
//!     Ok(fatal.map(|error| case.heap().get(error.violation.chunk).size).collect())
//! }
//! ```

pub use raconteur_analysis::failed_tests::FailedTest;
pub use raconteur_analysis::heap::{
    AccessAfterReturn, AccessSpan, AllocatorCall, BadFree, ChunkId, ChunkRecord, FirstUse, HeapLog,
    MemoryAccess, MemoryCheck, UnsetUse, Violation, ViolationKind,
};
pub use raconteur_analysis::investigate::analyses::*;
pub use raconteur_analysis::investigate::{
    Analysis, Fault, FaultKind, FinalState, SanitizerOutput, SanitizerReport, Variable,
};
pub use raconteur_analysis::slice::{ExecutedStep, Slice, Transfer, ValueLocation, ValueSource};
