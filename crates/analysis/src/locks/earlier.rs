//! The locks that were taken before the trace starts, or by a call that was open then.
//!
//! Such a hold shows only as it ends: a thread releases a lock that nobody was seen to take. One that never ends is
//! not known here.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Moment, ThreadId, Tick};
use raconteur_core::trace::History;
use rustc_hash::FxHashSet;

use super::event::{LockAction, LockEvent};
use super::holdings::{Hold, Holdings};
use super::pthread::LockCalls;
use crate::Run;

pub struct EarlierHolds<'a> {
    history: &'a History,
    /// They may have been waiting for the lock at the start, as on a condition variable.
    in_lock_calls: Vec<ThreadId>,
    taken: FxHashSet<GuestAddr>,
    /// Each with the tick of its release.
    holds: Vec<(Hold, Tick)>,
}

impl<'a> EarlierHolds<'a> {
    pub fn new(run: &mut Run<'a>) -> Result<EarlierHolds<'a>> {
        let (history, in_lock_calls) = (run.history, threads_in_lock_calls(run)?);
        Ok(EarlierHolds { history, in_lock_calls, taken: FxHashSet::default(), holds: Vec::new() })
    }

    /// `holdings` are those before `event`. It says whether the event ends such a hold.
    pub fn note(
        &mut self,
        &LockEvent { lock, thread, tick, action }: &LockEvent,
        holdings: &Holdings,
    ) -> bool {
        let history = self.history;
        if history.starts_late && matches!(action, LockAction::Acquired { .. }) {
            self.taken.insert(lock);
        }
        let is_earlier = history.starts_late
            && action == LockAction::Released
            && holdings.on(lock).next().is_none()
            && history.predates(thread)
            && self.holds.iter().all(|(known, _)| (known.lock, known.thread) != (lock, thread));
        if is_earlier {
            let turn = history.schedule[history.schedule.partition_point(|&(from, _)| from <= tick) - 1].0;
            let was_waiting = self.in_lock_calls.contains(&thread) || self.taken.contains(&lock);
            self.holds
                .push((Hold::earlier(lock, thread, if was_waiting { turn } else { history.start }), tick));
        }
        is_earlier
    }

    pub fn all(&self) -> &[(Hold, Tick)] {
        &self.holds
    }

    pub fn of(&self, thread: ThreadId, tick: Tick) -> impl Iterator<Item = Hold> {
        let is_open =
            move |(hold, end): &&(Hold, Tick)| hold.thread == thread && (hold.tick..*end).contains(&tick);
        self.holds.iter().filter(is_open).map(|&(hold, _)| hold)
    }
}

/// The threads that are inside a function of a lock when the trace starts. One that waits on a futex counts too, since
/// a stack that was unwound may have lost that call to a tail jump.
pub fn threads_in_lock_calls(run: &mut Run<'_>) -> Result<Vec<ThreadId>> {
    let (history, mut found) = (run.history, Vec::new());
    let Some(tick) = history.late_start() else { return Ok(found) };
    let functions = LockCalls::new(run.symbols).probes();
    for life in history.threads.iter().filter(|life| life.started == tick && life.ended != Some(tick)) {
        let registers = run.registers_of(life.id, tick)?;
        let code = run.bytes(AddrRange::new(registers.pc, LONGEST_INSTRUCTION as u64), tick)?;
        let is_on_futex = Decoded::new(&code, registers.pc).is_syscall()
            && registers.syscall_number() == libc::SYS_futex as u64;
        let calls = run.followed_stack_of(Moment { tick, thread: life.id })?.calls;
        let is_in_call =
            calls.iter().any(|call| functions.iter().any(|function| function.entry == call.target));
        found.extend((is_on_futex || is_in_call).then_some(life.id));
    }
    Ok(found)
}
