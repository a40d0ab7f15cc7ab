//! Threads that wait for each other.
//!
//! A thread that waits for a lock or a join points to the threads that keep it waiting. It is a deadlock if that
//! leads in a circle, as when thread 2 waits for a lock of thread 3's and 3 for one of 2's, or to a holder that has
//! ended. Any thread may signal a condition variable, so a wait on one is hopeless only if every thread waits.

use raconteur_core::model::{Basis, BugClass, ThreadId};
use raconteur_core::trace::Ending;
use raconteur_core::{Result, prose};
use serde_json::{Value, json};

use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::Case;
use crate::locks::{Awaited, Hold, LockMode, Wait, lock_name, lock_phrase, waits_at};

const MAX_THREADS: usize = 256;
/// Of the waits, and of one lock's readers.
const MAX_TOLD: usize = 8;

pub fn applies(case: &Case<'_>) -> bool {
    !case.final_state.is_crash() && matches!(case.run.history.ending, Ending::CutShort(_) | Ending::Killed(_))
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let alive: Vec<_> =
        case.run.history.threads.iter().filter(|life| life.ended.is_none()).map(|life| life.id).collect();
    let end = case.final_tick();
    let waits = waits_at(&mut case.run, &alive[..alive.len().min(MAX_THREADS)], end)?;
    let is_abandoned = |wait: &&Wait| is_lock(wait) && wait.blockers().iter().any(|it| !alive.contains(it));
    let mut stuck: Vec<&Wait> =
        waits.iter().filter(|wait| is_in_cycle(wait, &waits) || is_abandoned(wait)).collect();
    let mut doubt = None;
    if stuck.is_empty() && waits.len() == alive.len() && !may_go_on(case, &waits, &alive)? {
        (stuck, doubt) = standstill(&waits);
    }
    // Not in order of time, so that one deadlock has one site however the threads were scheduled.
    stuck.sort_by_key(|wait| (!is_lock(wait), matches!(wait.awaited, Awaited::Exit(_)), wait.at.thread));
    let Some(first) = stuck.first() else { return Ok(vec![]) };

    let told = stuck.iter().take(MAX_TOLD).map(|wait| tell(case, wait, &alive));
    let (sentences, threads): (Vec<_>, Vec<_>) = told.collect::<Result<_>>()?;
    let verdict = if stuck.len() == 1 { "It cannot go on" } else { "None of them can go on" };
    let summary = format!("{} {verdict}, and the program {}.", sentences.join(" "), case.ending());
    let why = match first.awaited {
        Awaited::Lock { .. } => "This wait is for a lock whose holder can never release it.",
        Awaited::Signal { .. } => "This wait is for a signal that no thread is left to give.",
        Awaited::Exit(_) | Awaited::Other => "This wait is for a thread that can never end.",
    };
    let count = prose::count(alive.len() as u64, "thread");
    let finding = Finding::new(BugClass::DEADLOCK, Bearing::Symptom, summary)
        .blame(&case.scene_of_thread(first.at)?, why)
        .basis(Basis::Suspected)
        .evidence("threads", threads)
        .tell(end, format!("Looked at what each of {count} was waiting for."))
        .tell_all(stuck.iter().map(|wait| wait.at.tick).zip(sentences))
        .likely_if(doubt);
    Ok(vec![finding])
}

fn is_lock(wait: &Wait) -> bool {
    matches!(wait.awaited, Awaited::Lock { .. })
}

fn is_in_cycle(wait: &Wait, waits: &[Wait]) -> bool {
    let (mut reached, mut next) = (Vec::new(), wait.blockers());
    while let Some(thread) = next.pop() {
        if !reached.contains(&thread) {
            reached.push(thread);
            next.extend(waits.iter().filter(|it| it.at.thread == thread).flat_map(Wait::blockers));
        }
    }
    reached.contains(&wait.at.thread)
}

/// Whether the run was stopped just as one of the waits ended.
fn may_go_on(case: &mut Case<'_>, waits: &[Wait], alive: &[ThreadId]) -> Result<bool> {
    let end = case.final_tick();
    for wait in waits.iter().filter(|wait| !wait.blockers().iter().any(|thread| alive.contains(thread))) {
        if wait.may_be_woken(&mut case.run, end)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Every thread waits. It gives the waits to tell, and what is not certain.
fn standstill(waits: &[Wait]) -> (Vec<&Wait>, Option<&'static str>) {
    let is_other = |wait: &Wait| matches!(wait.awaited, Awaited::Other);
    let holds_up =
        |holder: &Wait| waits.iter().any(|it| is_lock(it) && it.blockers().contains(&holder.at.thread));
    let stuck = if waits.iter().any(is_lock) {
        waits.iter().filter(|wait| is_lock(wait) || holds_up(wait)).collect()
    } else if waits.iter().any(is_other) {
        // A server that is idle looks so, until a signal's handler posts its semaphore.
        Vec::new()
    } else {
        waits.iter().filter(|wait| matches!(wait.awaited, Awaited::Signal { .. })).collect()
    };
    let doubt = if waits.iter().any(|wait| is_lock(wait) && wait.blockers().is_empty()) {
        Some(
            "Who holds the lock is not known, so this rests on every thread being blocked with no time limit.",
        )
    } else {
        waits
            .iter()
            .any(is_other)
            .then_some("A signal's handler or another process might yet have woken a thread.")
    };
    (stuck, doubt)
}

/// A sentence, and the same for `evidence`.
fn tell(case: &mut Case<'_>, wait: &Wait, alive: &[ThreadId]) -> Result<(String, Value)> {
    let (scene, thread) = (case.scene_of_thread(wait.at)?, wait.at.thread);
    let name = lock_name(&mut case.run, &case.heap, wait.address, wait.at.tick)?;
    let mut facts = json!({
        "thread": thread, "blocked_at": scene.site(), "tick": scene.tick, "lock": wait.address,
        "name": null, "held_by": wait.blockers().first(), "taken_at": null, "taken_tick": null,
    });
    let (kind, awaited) = match &wait.awaited {
        Awaited::Lock { mode, holders, writers } => {
            let taken = holders
                .iter()
                .take(MAX_TOLD)
                .map(|hold| Ok((hold, hold.is_dated.then(|| case.user_scene(hold.tick)).transpose()?)));
            let taken: Vec<(&Hold, Option<Scene>)> = taken.collect::<Result<_>>()?;
            let holder = |(hold, scene): &(&Hold, Option<Scene>)| {
                let (site, tick) = scene.as_ref().map(|scene| (scene.site(), scene.tick)).unzip();
                json!({"thread": hold.thread, "mode": hold.mode, "taken_at": site, "taken_tick": tick})
            };
            (facts["name"], facts["holders"]) = (name.plain().into(), taken.iter().map(holder).collect());
            facts["held_by"] = json!(holders.first().map(|hold| hold.thread));
            if let Some((_, Some(scene))) = taken.first() {
                (facts["taken_at"], facts["taken_tick"]) = (json!(scene.site()), json!(scene.tick));
            }
            let takers: Vec<_> =
                taken.iter().map(|(hold, scene)| taker(hold, scene.as_ref(), thread, alive)).collect();
            let rest = match writers.first() {
                Some(writer) => format!(", behind thread {writer}, which waits to write"),
                None if takers.is_empty() => String::new(),
                None => format!(", which {}", prose::list(&takers)),
            };
            let verb = if *mode == LockMode::Shared { "to read" } else { "for" };
            ("lock", format!("{verb} {}{rest}", lock_phrase(&name, "lock", wait.address)))
        }
        Awaited::Signal { last } => {
            facts["name"] = name.plain().into();
            let signalled = match last {
                None if case.run.history.starts_late => {
                    "which no thread has signalled since the trace starts".to_owned()
                }
                None => "which no thread has ever signalled".to_owned(),
                Some(last) => {
                    let site = case.scene(last.tick)?.site().clone();
                    facts["signalled_by"] = json!(last.thread);
                    (facts["signalled_at"], facts["signalled_tick"]) = (json!(site), json!(last.tick));
                    let when = if last.tick < scene.tick {
                        "before this wait began"
                    } else {
                        "waking another thread"
                    };
                    format!("which thread {} last signalled at {site}, {when}", last.thread)
                }
            };
            ("signal", format!("on {}, {signalled}", lock_phrase(&name, "condition variable", wait.address)))
        }
        Awaited::Exit(Some(other)) => ("exit", format!("for thread {other} to end")),
        Awaited::Exit(None) => ("exit", "for the threads of its scope to end".to_owned()),
        Awaited::Other => ("other", format!("inside {}", scene.callee.as_deref().unwrap_or("futex"))),
    };
    facts["waits_for"] = kind.into();
    Ok((format!("Thread {thread} waits in {} at {} {awaited}.", scene.function(), scene.site()), facts))
}

/// What follows "which": `thread 3 took at bank.c:20`.
fn taker(hold: &Hold, taken: Option<&Scene>, waiter: ThreadId, alive: &[ThreadId]) -> String {
    let (holder, place) =
        (hold.thread, taken.map_or("before the trace starts".into(), |it| format!("at {}", it.site())));
    let how = if hold.mode == LockMode::Shared { " for reading" } else { "" };
    match holder {
        _ if holder == waiter => format!("it took itself{how} {place}"),
        _ if alive.contains(&holder) => format!("thread {holder} took{how} {place}"),
        _ => format!("thread {holder} took{how} {place} and still held when it ended"),
    }
}
