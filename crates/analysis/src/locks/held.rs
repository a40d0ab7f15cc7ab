//! The locks that threads held at given moments, in words.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Site, Tick};
use schemars::JsonSchema;
use serde::Serialize;

use super::earlier::EarlierHolds;
use super::event::{LockEvent, LockMode};
use super::holdings::{Hold, Holdings};
use super::tracker::track_locks;
use crate::Run;
use crate::heap::HeapLog;
use crate::naming::{AddressName, name_of};

/// A lock that a thread holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeldLock {
    /// Its address.
    pub lock: GuestAddr,
    /// Such as `accounts[3].lock`.
    pub name: String,
    /// Whether it is held for reading.
    pub mode: LockMode,
    /// The user's line that took it.
    pub taken_at: Site,
    /// When.
    pub taken_tick: Tick,
    /// Its name as a sentence has it.
    #[serde(skip)]
    pub(crate) phrase: String,
}

/// What each moment's thread held then, oldest first. It replays the run once, up to the last of them.
pub fn held_at(run: &mut Run<'_>, heap: &HeapLog, moments: &[Moment]) -> Result<Vec<Vec<HeldLock>>> {
    let mut pending: Vec<_> = moments.iter().zip(0..).collect();
    pending.sort_by_key(|(moment, _)| std::cmp::Reverse(moment.tick));
    // A hold from before the trace shows only when it ends.
    let last = pending.first().map_or(Tick::ZERO, |(last, _)| last.tick);
    let (end, mut earlier) =
        (if run.history.starts_late { run.end() } else { last }, EarlierHolds::new(run)?);
    let (mut holdings, mut found) = (Holdings::default(), vec![Vec::new(); moments.len()]);
    let mut answer_until = |tick: Tick, holdings: &Holdings| {
        while let Some((moment, index)) = pending.pop_if(|(moment, _)| moment.tick <= tick) {
            found[index] = holdings.of(moment.thread).to_vec();
        }
    };
    track_locks(run, Tick::ZERO..end, &mut |event: &LockEvent| {
        answer_until(event.tick, &holdings);
        earlier.note(event, &holdings);
        holdings.apply(event, drop);
    })?;
    answer_until(end, &holdings);
    for (holds, moment) in found.iter_mut().zip(moments) {
        holds.splice(0..0, earlier.of(moment.thread, moment.tick));
    }
    found.iter().map(|holds| holds.iter().map(|hold| HeldLock::new(run, heap, hold)).collect()).collect()
}

impl HeldLock {
    pub(crate) fn new(run: &mut Run<'_>, heap: &HeapLog, hold: &Hold) -> Result<HeldLock> {
        let Hold { lock, mode, tick, .. } = *hold;
        let name = lock_name(run, heap, lock, tick)?;
        let taken_at = if hold.is_dated { run.site_frame(tick)?.1.site } else { Site::before_trace() };
        let phrase = match name {
            AddressName::InChunk { expression: None, .. } | AddressName::Unknown(_) => {
                format!("the lock at {name}")
            }
            _ => name.to_string(),
        };
        Ok(HeldLock { lock, name: name.plain(), mode, taken_at, taken_tick: tick, phrase })
    }
}

/// `tick` is best one at which it is taken.
pub fn lock_name(run: &mut Run<'_>, heap: &HeapLog, lock: GuestAddr, tick: Tick) -> Result<AddressName> {
    /// Every lock begins with a futex word.
    const LEAST_SIZE: u64 = 4;
    name_of(run, heap, AddrRange::new(lock, LEAST_SIZE), tick)
}

/// For a sentence that has several locks or other `kind`s of thing. Two threads may each call a chunk of
/// their own `from`, so one in a chunk has its address too.
pub fn lock_phrase(name: &AddressName, kind: &str, address: GuestAddr) -> String {
    match name {
        AddressName::Global(_) | AddressName::Local { .. } => name.to_string(),
        AddressName::InChunk { expression: Some(expression), allocated_at, .. } => {
            format!("`{expression}` ({address}, allocated at {allocated_at})")
        }
        AddressName::InChunk { allocated_at, .. } => {
            format!("the {kind} allocated at {allocated_at} ({address})")
        }
        AddressName::Unknown(_) => format!("the {kind} at {address}"),
    }
}
