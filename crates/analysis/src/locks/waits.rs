//! What each thread of a stopped run waits for, and who keeps it waiting.
//!
//! A blocked thread rests in `futex`, and its stack says on what kind of thing. No lock but glibc's mutex records
//! its holder, so a replay follows them all from the start. Where that is too slow, as on rr, or the lock was taken
//! before the trace starts, only those mutexes have a holder.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Moment, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{
    CONDITION_WAIT, LOCK_WAIT, MUTEX_LOCK, Names, RustLock, SCOPED_JOIN, SPIN_LOCK, THREAD_JOIN,
};
use raconteur_core::timeline::{Hit, Probes};
use rustc_hash::FxHashMap;

use super::event::{LockAction, LockEvent, LockMode};
use super::holdings::{Hold, Holdings};
use super::rust::rust_lock_of;
use super::tracker::{can_track_locks, track_locks};
use crate::Run;

/// How many of a thread's innermost calls say what it waits in.
const CALLS_TO_FUTEX: usize = 8;

/// A thread that waits with no time limit.
pub struct Wait {
    /// The last tick at which it ran, or the first of the trace if it never did.
    pub at: Moment,
    /// The lock, the condition variable, or else the futex word.
    pub address: GuestAddr,
    pub awaited: Awaited,
    futex: Option<FutexWait>,
    /// It is in a function of glibc's mutex.
    is_on_mutex: bool,
}

pub enum Awaited {
    /// With no `holders` to keep it out, a reader still waits behind `writers` that wait too.
    Lock {
        mode: LockMode,
        holders: Vec<Hold>,
        writers: Vec<ThreadId>,
    },
    /// `None` is all the threads of a Rust scope.
    Exit(Option<ThreadId>),
    Signal {
        last: Option<Moment>,
    },
    /// Such as a semaphore, a barrier or a channel.
    Other,
}

#[derive(Clone, Copy)]
struct FutexWait {
    word: GuestAddr,
    expected: u32,
    /// No other process can wake it.
    is_private: bool,
}

impl Wait {
    /// The threads that must go on before this one can.
    pub fn blockers(&self) -> Vec<ThreadId> {
        match &self.awaited {
            Awaited::Lock { holders, writers, .. } => {
                holders.iter().map(|it| it.thread).chain(writers.clone()).collect()
            }
            Awaited::Exit(thread) => Vec::from_iter(*thread),
            Awaited::Signal { .. } | Awaited::Other => Vec::new(),
        }
    }

    /// A thread that has been woken rests in `futex` until its next turn, like one that sleeps. If its word has
    /// changed, it is asleep only if the last wake-up there went to another thread.
    pub fn may_be_woken(&self, run: &mut Run<'_>, end: Tick) -> Result<bool> {
        let Some(FutexWait { word, expected, .. }) = self.futex else { return Ok(false) };
        if !can_track_locks(run) || run.number(AddrRange::new(word, 4), end)? == Some(expected.into()) {
            return Ok(false);
        }
        let mut is_taken_up = false;
        run.each(self.at.tick..end, &Probes { syscalls: true, ..Probes::default() }, |hit, _| {
            if let Hit::Executed { registers } = hit
                && (registers.syscall_number(), registers.syscall_argument(0))
                    == (libc::SYS_futex as u64, word.0)
            {
                is_taken_up = is_wait(registers.syscall_argument(1));
            }
        })?;
        Ok(!is_taken_up)
    }
}

/// The waits of `threads` at `end`.
pub fn waits_at(run: &mut Run<'_>, threads: &[ThreadId], end: Tick) -> Result<Vec<Wait>> {
    let waits = threads.iter().map(|&thread| wait_of(run, thread, end));
    let mut waits: Vec<Wait> = waits.filter_map(Result::transpose).collect::<Result<_>>()?;
    let has_lock = |wait: &Wait| matches!(wait.awaited, Awaited::Lock { .. } | Awaited::Signal { .. });
    if can_track_locks(run) && waits.iter().any(has_lock) {
        let mut state = FinalLocks::default();
        track_locks(run, Tick::ZERO..end, &mut |event: &LockEvent| state.follow(event))?;
        waits.iter_mut().for_each(|wait| state.complete(wait));
        queue_readers(&mut waits);
    }
    let has_missed_holds = !can_track_locks(run) || run.history.starts_late;
    for wait in waits.iter_mut().filter(|wait| has_missed_holds && wait.is_on_mutex) {
        if let Awaited::Lock { holders, .. } = &mut wait.awaited
            && holders.is_empty()
        {
            holders.extend(recorded_owner(run, wait.address, end)?);
        }
    }
    Ok(waits)
}

fn is_wait(operation: u64) -> bool {
    [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI].contains(&(operation as i32 & 0x7f))
}

/// As far as the thread's registers and stack tell.
fn wait_of(run: &mut Run<'_>, thread: ThreadId, end: Tick) -> Result<Option<Wait>> {
    let last_ran = run.history.turn_at_or_before(Moment { tick: end, thread });
    let Some(tick) = last_ran.or(run.history.predates(thread).then_some(run.history.start)) else {
        return Ok(None);
    };
    let (at, registers) = (Moment { tick, thread }, run.registers_of(thread, end)?);
    let [word, operation, expected, timeout] = [0, 1, 2, 3].map(|n| registers.syscall_argument(n));
    let code = run.bytes(AddrRange::new(registers.pc, LONGEST_INSTRUCTION as u64), end)?;
    let is_futex = Decoded::new(&code, registers.pc).is_syscall()
        && registers.syscall_number() == libc::SYS_futex as u64;
    let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    let futex = (is_futex && is_wait(operation) && timeout == 0).then_some(FutexWait {
        word: GuestAddr(word),
        expected: expected as u32,
        is_private,
    });
    let symbols = run.symbols;
    if futex.is_none() && !symbols.symbol_at(registers.pc, end).is_some_and(|it| SPIN_LOCK.has(&it.name)) {
        return Ok(None);
    }
    let stack = if last_ran.is_some() { run.shadow_stack(tick)? } else { run.followed_stack_of(at)? };
    let library: Vec<_> =
        stack.rows(symbols).map(|row| row.frame).take_while(|frame| !frame.is_user).collect();
    let called =
        stack.calls.iter().rev().take(CALLS_TO_FUTEX).filter_map(|it| symbols.symbol_at(it.target, it.tick));
    let called: Vec<String> = called.map(|symbol| symbol.name).collect();
    let is_in = |names: Names| called.iter().any(|name| names.has(name));
    let address = GuestAddr(word);
    let awaited = if is_in(MUTEX_LOCK) || is_in(LOCK_WAIT) || futex.is_none() {
        Awaited::Lock { mode: LockMode::Exclusive, holders: Vec::new(), writers: Vec::new() }
    } else if is_in(THREAD_JOIN) {
        // It waits for the word that holds the other thread's id to change.
        thread_with_id(run, expected & 0xffff_ffff)
            .map_or(Awaited::Other, |thread| Awaited::Exit(Some(thread)))
    } else if !can_track_locks(run) {
        Awaited::Other
    } else if is_in(CONDITION_WAIT) || library.iter().any(|it| rust_lock_of(it) == Some(RustLock::Condvar)) {
        Awaited::Signal { last: None }
    } else if library.last().and_then(|frame| frame.function.as_deref()).is_some_and(|it| SCOPED_JOIN.has(it))
    {
        Awaited::Exit(None)
    } else {
        Awaited::Other
    };
    Ok(Some(Wait { at, address, awaited, futex, is_on_mutex: is_in(MUTEX_LOCK) }))
}

fn thread_with_id(run: &Run<'_>, id: u64) -> Option<ThreadId> {
    run.history.threads.iter().rfind(|life| life.tid.0 as u64 == id).map(|life| life.id)
}

/// glibc's `pthread_mutex_t` keeps the kernel's id of its owner at offset 8.
fn recorded_owner(run: &mut Run<'_>, mutex: GuestAddr, end: Tick) -> Result<Option<Hold>> {
    let field = AddrRange::new(mutex + 8, 4);
    let Some(owner) = run.number(field, end)?.and_then(|id| thread_with_id(run, id)) else { return Ok(None) };
    let taken = run.last_write(field, run.history.start..end)?;
    let earlier = run.history.late_start().map(|start| Hold::earlier(mutex, owner, start));
    Ok(taken.map(|tick| Hold::new(mutex, owner, LockMode::Exclusive, tick)).or(earlier))
}

/// What a replay up to the end has seen.
#[derive(Default)]
struct FinalLocks {
    holdings: Holdings,
    /// Each thread's last event, which is what it waits in.
    last_events: FxHashMap<ThreadId, LockEvent>,
    last_released: FxHashMap<ThreadId, GuestAddr>,
    last_signals: FxHashMap<GuestAddr, Moment>,
}

impl FinalLocks {
    fn follow(&mut self, event: &LockEvent) {
        let LockEvent { lock, thread, tick, action } = *event;
        self.holdings.apply(event, drop);
        self.last_events.insert(thread, *event);
        match action {
            LockAction::Released => _ = self.last_released.insert(thread, lock),
            LockAction::Signals => _ = self.last_signals.insert(lock, Moment { tick, thread }),
            _ => {}
        }
    }

    fn complete(&self, wait: &mut Wait) {
        let last = self.last_events.get(&wait.at.thread).map(|event| (event.action, event.lock));
        let lock = |lock, mode: LockMode| {
            let holders = self.holdings.on(lock).filter(|hold| hold.mode.excludes(mode)).copied().collect();
            (lock, Awaited::Lock { mode, holders, writers: Vec::new() })
        };
        let signal =
            |condition| (condition, Awaited::Signal { last: self.last_signals.get(&condition).copied() });
        (wait.address, wait.awaited) = match (last, &wait.awaited) {
            (Some((LockAction::Wants { mode }, wanted)), _) => lock(wanted, mode),
            // It has been woken, and takes its mutex back.
            (Some((LockAction::Sleeps, _)), _)
                if self.last_released.get(&wait.at.thread) == Some(&wait.address) =>
            {
                lock(wait.address, LockMode::Exclusive)
            }
            (_, Awaited::Signal { .. }) if wait.futex.is_some_and(|it| !it.is_private) => {
                (wait.address, Awaited::Other)
            }
            (Some((LockAction::Sleeps, condition)), _) => signal(condition),
            (_, Awaited::Signal { .. }) => signal(wait.address),
            _ => return,
        };
    }
}

/// A lock that prefers writers, as Rust's does, lets in no reader while one waits.
fn queue_readers(waits: &mut [Wait]) {
    let is_writer = |wait: &&Wait| matches!(wait.awaited, Awaited::Lock { mode: LockMode::Exclusive, .. });
    let waiting: Vec<_> = waits.iter().filter(is_writer).map(|wait| (wait.address, wait.at.thread)).collect();
    for Wait { address, awaited, .. } in waits {
        if let Awaited::Lock { mode: LockMode::Shared, holders, writers } = awaited
            && holders.is_empty()
        {
            writers.extend(waiting.iter().filter(|(lock, _)| lock == address).map(|&(_, thread)| thread));
        }
    }
}
