//! Threads that wait for each other's locks.

use raconteur_core::model::{AddrRange, Basis, BugClass, Gpr, GuestAddr, ThreadId};
use raconteur_core::trace::Ending;
use raconteur_core::{Result, prose};
use serde_json::json;

use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::{Case, Variable, decode_at};
use crate::investigate::investigator::Investigator;

/// Where glibc's `pthread_mutex_t` keeps the kernel's id of its owner.
const OWNER_OFFSET: u64 = 8;
const MAX_THREADS: usize = 256;

pub struct Deadlock;

/// A thread that rests in `futex` with no time limit.
struct Wait {
    scene: Scene,
    lock: GuestAddr,
    is_lock: bool,
    holder: Option<ThreadId>,
}

impl Investigator for Deadlock {
    fn name(&self) -> &str {
        "deadlock"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.final_state.is_crash()
            && matches!(case.run.history.ending, Ending::CutShort(_) | Ending::Killed(_))
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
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
        let mut stuck: Vec<&Wait> =
            waits.iter().filter(|wait| in_cycle(wait) || is_abandoned(wait)).collect();
        let is_proven = !stuck.is_empty();
        if !is_proven && waits.len() == alive.len() {
            stuck = waits.iter().filter(|wait| wait.is_lock).collect();
        }
        // Not in order of time, so that one deadlock has one site however the threads were scheduled.
        stuck.sort_by_key(|wait| (!wait.is_lock, wait.scene.thread));
        let Some(first) = stuck.first() else { return Ok(vec![]) };

        let (mut sentences, mut threads) = (Vec::new(), Vec::new());
        for wait in stuck.iter().take(8) {
            let name = Variable::at(&mut case.run, wait.lock, wait.scene.tick)?
                .filter(|variable| variable.range.start == wait.lock);
            let name = name.map_or_else(
                || format!("the lock at {}", wait.lock),
                |variable| format!("`{}`", variable.name),
            );
            let owner_set = case.run.last_write(
                AddrRange::new(wait.lock + OWNER_OFFSET, 4),
                case.heap.loaded..case.final_tick(),
            )?;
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
            sentences.push((
                wait.scene.tick,
                format!("Thread {thread} waits in {function} at {site} for {name}{held}."),
            ));
            threads.push(json!({
                "thread": thread, "blocked_at": site, "tick": wait.scene.tick,
                "lock": wait.lock, "held_by": wait.holder,
                "taken_at": taken.as_ref().map(Scene::site), "taken_tick": taken.as_ref().map(Scene::tick),
            }));
        }
        let story: Vec<&str> = sentences.iter().map(|(_, sentence)| sentence.as_str()).collect();
        let summary =
            format!("{} None of them can go on, and the program {}.", story.join(" "), case.ending());
        let doubt = "Who holds the lock is not recorded in it, so this rests on every thread being blocked with no time limit.";
        Ok(vec![
            Finding::new(BugClass::DEADLOCK, Bearing::Symptom, summary)
                .blame(&first.scene, "This wait is for a lock whose holder can never release it.")
                .basis(Basis::Suspected)
                .evidence("threads", threads)
                .tell(
                    case.final_tick(),
                    format!(
                        "Looked at what each of {} was waiting for.",
                        prose::count(alive.len() as u64, "thread")
                    ),
                )
                .tell_all(sentences)
                .likely_if((!is_proven).then_some(doubt)),
        ])
    }
}

fn wait_of(case: &mut Case<'_>, thread: ThreadId) -> Result<Option<Wait>> {
    let end = case.final_tick();
    let Some(turn_end) = case.run.end_of_turn(thread, end + 1) else { return Ok(None) };
    let registers = case.run.registers_of(thread, end)?;
    let is_syscall =
        decode_at(&mut case.run, registers.pc, end)?.instruction.mnemonic() == iced_x86::Mnemonic::Syscall;
    let waits = matches!(
        registers[Gpr::Rsi] as i32 & 0x7f,
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI
    );
    if !(is_syscall && registers[Gpr::Rax] == libc::SYS_futex as u64 && waits && registers[Gpr::R10] == 0) {
        return Ok(None);
    }
    let (tick, lock) = (turn_end.back(1), GuestAddr(registers[Gpr::Rdi]));
    let calls = case.run.calls(tick)?;
    let called =
        calls.iter().rev().take(8).filter_map(|call| case.run.symbols.symbol_at(call.target, call.tick));
    let called: Vec<String> = called.map(|symbol| symbol.name).collect();
    let is_in = |part: &str| called.iter().any(|name| name.contains(part));
    let is_mutex = is_in("pthread_mutex_lock") || is_in("mtx_lock");
    let owner = if is_mutex { case.run.number(AddrRange::new(lock + OWNER_OFFSET, 4), end)? } else { None };
    // `pthread_join` waits for the word that holds the other thread's id to change.
    let awaited = owner.or(is_in("pthread_join").then_some(registers[Gpr::Rdx] & 0xffff_ffff));
    let holder =
        case.run.history.threads.iter().rfind(|life| Some(life.tid.0 as u64) == awaited).map(|life| life.id);
    let is_lock = is_mutex
        || is_in("rwlock")
        || is_in("lock_contended")
        || is_in("write_contended")
        || is_in("read_contended");
    Ok(Some(Wait { scene: case.scene(tick)?, lock, is_lock, holder }))
}
