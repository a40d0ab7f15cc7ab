//! Who holds each lock, and who waits for it.
//!
//! `pthread` and `rust` turn a scan's hits into *lock events*, such as "thread 2 acquired the lock at this address".
//! `tracker` is the scan that has both, and `holdings` keeps what each thread holds as the events come.

mod event;
mod held;
mod holdings;
mod pthread;
mod rust;
mod tracker;

pub use event::{LockAction, LockEvent, LockEvents, LockMode};
pub use held::{HeldLock, held_at, lock_name};
pub use holdings::{Hold, Holdings};
pub use pthread::LockCalls;
pub use tracker::{LockObserver, can_track_locks, track_locks};
