//! The names under which a finding lists its sites. [`BugClass::site_keys`](super::BugClass::site_keys)
//! says which class has which.

pub const ALLOCATED_AT: &str = "allocated_at";
pub const FREED_AT: &str = "freed_at";
pub const FIRST_FREE_AT: &str = "first_free_at";
pub const SECOND_FREE_AT: &str = "second_free_at";
/// Where the address of a local variable was taken.
pub const ESCAPED_AT: &str = "escaped_at";
pub const RETURNED_AT: &str = "returned_at";
/// Where a bad value was made.
pub const ORIGIN_AT: &str = "origin_at";
pub const USED_AT: &str = "used_at";
pub const OVERFLOW_AT: &str = "overflow_at";
/// Where the damage of an overflow was noticed.
pub const DETECTED_AT: &str = "detected_at";
pub const CALLED_AT: &str = "called_at";
pub const RECURSION_AT: &str = "recursion_at";
pub const RAISED_AT: &str = "raised_at";
pub const BLOCKED_AT: &str = "blocked_at";
pub const STOPPED_AT: &str = "stopped_at";
pub const EXITED_AT: &str = "exited_at";
pub const CRASHED_AT: &str = "crashed_at";
/// Where an uninitialised value came from.
pub const CREATED_AT: &str = "created_at";
/// The earlier access of a race.
pub const RACED_AT: &str = "raced_at";
/// Where a value was read that another thread then changed, and where it did.
pub const READ_AT: &str = "read_at";
pub const CHANGED_AT: &str = "changed_at";
/// Where the second of two locks was taken, in one order and in the other.
pub const FIRST_ORDER_AT: &str = "first_order_at";
pub const SECOND_ORDER_AT: &str = "second_order_at";

// Only logs show these.
pub const DEFINED_AT: &str = "defined_at";
pub const ALSO_DEFINED_AT: &str = "also_defined_at";
