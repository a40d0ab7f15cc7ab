//! The built-in analyses. Each is a type that implements [`Analysis`](super::Analysis), and says what
//! happened without putting it into a finding.

mod bad_frees;
mod checked_memory;
mod checked_races;
mod dangling;
mod failed_tests;
mod failure_slice;
mod format_calls;
mod heap_errors;
mod leaks;
mod lost_updates;
mod smashed_slot;
mod unended_strings;
mod unset_origin;
mod unset_reads;
mod variable_errors;

pub(super) use bad_frees::stale_free_of;
pub use bad_frees::{BadFrees, SecondFree, WrongFree};
pub use checked_memory::CheckedMemory;
pub use checked_races::CheckedRaces;
pub use failed_tests::FailedTests;
pub use failure_slice::FailureSlice;
pub(super) use format_calls::{FormatCall, FormatCalls};
pub(super) use heap_errors::pointer_slice;
pub use heap_errors::{HeapError, HeapErrors};
pub use leaks::{LostChunks, ReportedLeaks};
pub(super) use lost_updates::LostUpdates;
pub use smashed_slot::{SlotKind, SmashedSlot, StackSmash};
pub use unset_origin::{Creator, UnsetOrigin};
pub use unset_reads::{UnsetRead, UnsetReads};
pub(super) use variable_errors::fed_ending;
pub use variable_errors::{OutOfBounds, VariableErrors};
