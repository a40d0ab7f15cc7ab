//! Which thread holds which lock, as events come.

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::event::{LockAction, LockEvent, LockMode};

/// A thread's hold on a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub lock: GuestAddr,
    pub thread: ThreadId,
    pub mode: LockMode,
    /// When it began.
    pub tick: Tick,
    /// Otherwise the trace does not show it begin, and `tick` is only the first at which it is known.
    pub is_dated: bool,
    /// How often the thread has taken the lock again, as it may a recursive mutex.
    retaken: u32,
}

impl Hold {
    pub(super) fn new(lock: GuestAddr, thread: ThreadId, mode: LockMode, tick: Tick) -> Hold {
        Hold { lock, thread, mode, tick, is_dated: true, retaken: 0 }
    }

    pub(super) fn earlier(lock: GuestAddr, thread: ThreadId, tick: Tick) -> Hold {
        Hold { is_dated: false, ..Hold::new(lock, thread, LockMode::Exclusive, tick) }
    }
}

/// A thread that has ended keeps what it held.
#[derive(Clone, Default)]
pub struct Holdings {
    by_thread: FxHashMap<ThreadId, Vec<Hold>>,
    holders: FxHashMap<GuestAddr, SmallVec<[ThreadId; 2]>>,
}

impl Holdings {
    /// Oldest first.
    pub fn of(&self, thread: ThreadId) -> &[Hold] {
        self.by_thread.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn on(&self, lock: GuestAddr) -> impl Iterator<Item = &Hold> {
        self.holders.get(&lock).into_iter().flatten().filter_map(move |&thread| self.hold(thread, lock))
    }

    pub fn hold(&self, thread: ThreadId, lock: GuestAddr) -> Option<&Hold> {
        self.of(thread).iter().rfind(|hold| hold.lock == lock)
    }

    /// `ended` is shown each hold that the event ends.
    pub fn apply(&mut self, event: &LockEvent, ended: impl FnMut(Hold)) {
        let LockEvent { lock, thread, tick, action } = *event;
        let own =
            self.by_thread.get_mut(&thread).and_then(|holds| holds.iter_mut().rfind(|it| it.lock == lock));
        match (action, own) {
            (LockAction::Acquired { .. }, Some(own)) => own.retaken += 1,
            (LockAction::Acquired { mode, .. }, None) => {
                // Whoever seemed to keep it out has died, as the owner of a robust mutex may.
                self.end(lock, |hold| hold.mode.excludes(mode), ended);
                self.by_thread.entry(thread).or_default().push(Hold::new(lock, thread, mode, tick));
                self.holders.entry(lock).or_default().push(thread);
            }
            (LockAction::Released, Some(own)) if own.retaken > 0 => own.retaken -= 1,
            (LockAction::Released, Some(_)) => self.end(lock, |hold| hold.thread == thread, ended),
            // One thread may release what another took. Of several readers, that is taken to be the first.
            (LockAction::Released, None) => {
                let first = self.on(lock).next().map(|hold| hold.thread);
                self.end(lock, |hold| Some(hold.thread) == first, ended);
            }
            (LockAction::Renewed, _) => self.end(lock, |_| true, ended),
            _ => {}
        }
    }

    fn end(&mut self, lock: GuestAddr, is_over: impl Fn(&Hold) -> bool, mut ended: impl FnMut(Hold)) {
        let Some(holders) = self.holders.get_mut(&lock) else { return };
        holders.retain(|thread| {
            let holds = self.by_thread.entry(*thread).or_default();
            let over = holds.iter().rposition(|hold| hold.lock == lock).filter(|&at| is_over(&holds[at]));
            over.map(|at| ended(holds.remove(at))).is_none()
        });
        if holders.is_empty() {
            self.holders.remove(&lock);
        }
    }
}
