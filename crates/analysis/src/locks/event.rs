//! What a thread does to a lock.

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::Context;
use schemars::JsonSchema;
use serde::Serialize;
use smallvec::SmallVec;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LockMode {
    /// By one thread: a mutex, or a read-write lock for writing.
    Exclusive,
    /// For reading.
    Shared,
}

impl LockMode {
    pub(super) fn new(is_shared: bool) -> LockMode {
        if is_shared { LockMode::Shared } else { LockMode::Exclusive }
    }

    /// Whether a thread that holds a lock so keeps out one that wants it in the `other` mode.
    pub fn excludes(self, other: LockMode) -> bool {
        self == LockMode::Exclusive || other == LockMode::Exclusive
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockEvent {
    /// For [`LockAction::Sleeps`], [`LockAction::Woken`] and [`LockAction::Signals`], a condition variable.
    pub lock: GuestAddr,
    pub thread: ThreadId,
    pub tick: Tick,
    pub action: LockAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockAction {
    /// It asks for the lock, and may have to wait.
    Wants {
        mode: LockMode,
    },
    /// `blocks` if it would have waited for ever, unlike a try or a call with a time limit.
    Acquired {
        mode: LockMode,
        blocks: bool,
    },
    /// It wanted the lock, and goes on without it.
    GaveUp,
    Released,
    /// What lies at this address from now on is another lock.
    Renewed,
    Sleeps,
    /// Its sleep is over, perhaps with no signal.
    Woken,
    Signals,
}

/// Those of one hit.
pub type LockEvents = SmallVec<[LockEvent; 2]>;

pub(super) fn events(context: &Context<'_>, actions: &[(GuestAddr, LockAction)]) -> LockEvents {
    let event = |&(lock, action)| LockEvent { lock, thread: context.thread, tick: context.tick, action };
    actions.iter().map(event).collect()
}
