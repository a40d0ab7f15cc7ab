//! Threads that wait for each other's locks.
//!
//! A blocked thread rests in `futex`, whose first argument is the lock, and glibc's mutex records its holder.
//! So each waiting thread points to another. It is a deadlock if that leads in a circle, as when thread 2
//! waits for a lock of thread 3's and 3 for one of 2's, or to a thread that has ended.

use raconteur_core::model::{AddrRange, Basis, BugClass, GuestAddr, ThreadId};
use raconteur_core::symbols::runtime_names::{LOCK_WAIT, MUTEX_LOCK, Names, THREAD_JOIN};
use raconteur_core::trace::Ending;
use raconteur_core::{Result, prose};
use serde_json::json;

use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::{Case, decode_at};

const MAX_THREADS: usize = 256;

/// A thread that rests in `futex` with no time limit.
struct Wait {
    scene: Scene,
    lock: GuestAddr,
    is_lock: bool,
    holder: Option<ThreadId>,
}

pub fn applies(case: &Case<'_>) -> bool {
    !case.final_state.is_crash() && matches!(case.run.history.ending, Ending::CutShort(_) | Ending::Killed(_))
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let alive: Vec<_> =
        case.run.history.threads.iter().filter(|life| life.ended.is_none()).map(|life| life.id).collect();
    let waits = alive.iter().take(MAX_THREADS).map(|&thread| wait_of(case, thread));
    let waits: Vec<Wait> = waits.filter_map(Result::transpose).collect::<Result<_>>()?;
    let wait_by = |thread: ThreadId| waits.iter().find(|wait| wait.scene.thread == thread);
    let in_cycle = |wait: &&Wait| {
        let holders = std::iter::successors(wait.holder, |&holder| wait_by(holder)?.holder);
        holders.take(waits.len()).any(|holder| holder == wait.scene.thread)
    };
    let is_abandoned = |wait: &&Wait| wait.holder.is_some_and(|holder| !alive.contains(&holder));
    let mut stuck: Vec<&Wait> = waits.iter().filter(|wait| in_cycle(wait) || is_abandoned(wait)).collect();
    let is_proven = !stuck.is_empty();
    if !is_proven && waits.len() == alive.len() {
        stuck = waits.iter().filter(|wait| wait.is_lock).collect();
    }
    // Not in order of time, so that one deadlock has one site however the threads were scheduled.
    stuck.sort_by_key(|wait| (!wait.is_lock, wait.scene.thread));
    let Some(first) = stuck.first() else { return Ok(vec![]) };

    let (mut sentences, mut threads) = (Vec::new(), Vec::new());
    for wait in stuck.iter().take(8) {
        let variable = case.variable_at(wait.lock, wait.scene.tick)?.filter(|it| it.range.start == wait.lock);
        let name = variable.map_or(format!("the lock at {}", wait.lock), |it| format!("`{}`", it.name));
        let owner_set = case.run.last_write(owner_of(wait.lock), case.heap.loaded..case.final_tick())?;
        let taken = wait.holder.and(owner_set).map(|tick| case.user_scene(tick)).transpose()?;
        let held = match (wait.holder, &taken) {
            (Some(holder), Some(taken)) if holder == wait.scene.thread => {
                format!(", which it took itself at {}", taken.site())
            }
            (Some(holder), Some(taken)) if !alive.contains(&holder) => {
                format!(", which thread {holder} took at {} and still held when it ended", taken.site())
            }
            (Some(holder), Some(taken)) => format!(", which thread {holder} took at {}", taken.site()),
            _ => String::new(),
        };
        let (thread, function, site) = (wait.scene.thread, wait.scene.function(), wait.scene.site());
        let sentence = format!("Thread {thread} waits in {function} at {site} for {name}{held}.");
        sentences.push((wait.scene.tick, sentence));
        threads.push(json!({
            "thread": thread, "blocked_at": site, "tick": wait.scene.tick,
            "lock": wait.lock, "held_by": wait.holder,
            "taken_at": taken.as_ref().map(Scene::site), "taken_tick": taken.as_ref().map(Scene::tick),
        }));
    }
    let story: Vec<&str> = sentences.iter().map(|(_, sentence)| sentence.as_str()).collect();
    let summary = format!("{} None of them can go on, and the program {}.", story.join(" "), case.ending());
    let doubt = "Who holds the lock is not recorded in it, so this rests on every thread being blocked with no time limit.";
    let count = prose::count(alive.len() as u64, "thread");
    let finding = Finding::new(BugClass::DEADLOCK, Bearing::Symptom, summary)
        .blame(&first.scene, "This wait is for a lock whose holder can never release it.")
        .basis(Basis::Suspected)
        .evidence("threads", threads)
        .tell(case.final_tick(), format!("Looked at what each of {count} was waiting for."))
        .tell_all(sentences)
        .likely_if((!is_proven).then_some(doubt));
    Ok(vec![finding])
}

fn wait_of(case: &mut Case<'_>, thread: ThreadId) -> Result<Option<Wait>> {
    let end = case.final_tick();
    let Some(turn_end) = case.run.end_of_turn(thread, end + 1) else { return Ok(None) };
    let registers = case.run.registers_of(thread, end)?;
    let is_futex = decode_at(&mut case.run, registers.pc, end)?.is_syscall()
        && registers.syscall_number() == libc::SYS_futex as u64;
    let [word, operation, expected, timeout] = [0, 1, 2, 3].map(|n| registers.syscall_argument(n));
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI];
    if !(is_futex && waits.contains(&(operation as i32 & 0x7f)) && timeout == 0) {
        return Ok(None);
    }
    let (tick, lock) = (turn_end.back(1), GuestAddr(word));
    let calls = case.run.calls(tick)?;
    let called =
        calls.iter().rev().take(8).filter_map(|call| case.run.symbols.symbol_at(call.target, call.tick));
    let called: Vec<String> = called.map(|symbol| symbol.name).collect();
    let is_in = |names: Names| called.iter().any(|name| names.has(name));
    let is_mutex = is_in(MUTEX_LOCK);
    let owner = if is_mutex { case.run.number(owner_of(lock), end)? } else { None };
    // `pthread_join` waits for the word that holds the other thread's id to change.
    let awaited = owner.or(is_in(THREAD_JOIN).then_some(expected & 0xffff_ffff));
    let holder =
        case.run.history.threads.iter().rfind(|life| Some(life.tid.0 as u64) == awaited).map(|life| life.id);
    let is_lock = is_mutex || is_in(LOCK_WAIT);
    Ok(Some(Wait { scene: case.scene(tick)?, lock, is_lock, holder }))
}

/// Where glibc's `pthread_mutex_t` keeps the kernel's id of its owner.
fn owner_of(mutex: GuestAddr) -> AddrRange {
    AddrRange::new(mutex + 8, 4)
}
