//! The locks that were taken before the trace starts, or by a call that was open then.
//!
//! Such a hold shows only as it ends: a thread releases a lock that nobody was seen to take. One that never ends is
//! not known here.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::SELF_CONTAINED_LIBRARY;
use raconteur_core::trace::History;
use rustc_hash::FxHashSet;

use super::event::{LockAction, LockEvent};
use super::holdings::{Hold, Holdings};
use crate::Run;

pub struct EarlierHolds<'a> {
    history: &'a History,
    /// They may have been waiting for the lock at the start, as on a condition variable.
    in_runtime: Vec<ThreadId>,
    taken: FxHashSet<GuestAddr>,
    /// Each with the tick of its release.
    holds: Vec<(Hold, Tick)>,
}

impl<'a> EarlierHolds<'a> {
    pub fn new(run: &mut Run<'a>) -> Result<EarlierHolds<'a>> {
        let (history, in_runtime) = (run.history, threads_in_runtime(run)?);
        Ok(EarlierHolds { history, in_runtime, taken: FxHashSet::default(), holds: Vec::new() })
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
            let was_waiting = self.in_runtime.contains(&thread) || self.taken.contains(&lock);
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

/// The threads that may be inside a function of a lock when the trace starts. It goes by where each is, since a stack
/// that was unwound need not name what it called.
pub fn threads_in_runtime(run: &mut Run<'_>) -> Result<Vec<ThreadId>> {
    let (history, symbols, mut found) = (run.history, run.symbols, Vec::new());
    let Some(start) = history.late_start() else { return Ok(found) };
    for life in history.threads.iter().filter(|life| life.started == start && life.ended != Some(start)) {
        let registers = run.registers_of(life.id, start)?;
        let (pc, number) = (registers.pc, registers.syscall_number() as libc::c_long);
        let is_runtimes = symbols.module_at(pc, start).is_some_and(|module| {
            SELF_CONTAINED_LIBRARY.has_file(&module.original)
                || (module.is_executable && !symbols.is_user(pc, start))
        });
        let code = run.bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), start)?;
        let waits_otherwise = Decoded::new(&code, pc).is_syscall()
            && ![libc::SYS_futex, libc::SYS_restart_syscall].contains(&number);
        found.extend((is_runtimes && !waits_otherwise).then_some(life.id));
    }
    Ok(found)
}
