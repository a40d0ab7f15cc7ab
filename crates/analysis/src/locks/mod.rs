//! Who holds each lock, and who waits for it.
//!
//! `pthread` and `rust` turn a scan's hits into *lock events*, such as "thread 2 acquired the lock at this address".
//! `tracker` is the scan that has both, and `holdings` keeps what each thread holds as the events come. On those rest:
//!
//! | module | answers |
//! |---|---|
//! | `earlier` | what was held since before the trace starts |
//! | `held` | what a thread held at a moment, by name |
//! | `log` | when each lock was held and waited for |
//! | `waits` | what the threads of a stopped run wait for |
//! | `order` | which locks were taken in opposite orders, with the help of `lives`, `influence` and `guard` |

mod deciding_reads;
mod earlier;
mod event;
mod guard;
mod held;
mod holdings;
mod influence;
mod lives;
mod log;
mod nesting;
mod order;
mod pthread;
mod rust;
mod tracker;
mod waits;

pub(crate) use earlier::threads_in_lock_calls;
pub use event::{LockAction, LockEvent, LockEvents, LockMode};
pub use held::{HeldLock, held_at, lock_name, lock_phrase};
pub use holdings::{Hold, Holdings};
pub use log::{LockLog, LockState, SpanRecord};
pub use nesting::{Inversion, Nesting};
pub use order::inversions;
pub use pthread::LockCalls;
pub use tracker::{LockObserver, can_track_locks, track_locks};
pub use waits::{Awaited, Wait, waits_at};
