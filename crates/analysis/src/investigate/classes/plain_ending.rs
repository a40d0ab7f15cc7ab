//! What can be said of any ending by itself: an abort, a hang, a stop, an exit, or a crash unexplained.

use raconteur_core::model::SeverityLevel::{self, Medium};
use raconteur_core::model::{BugClass, Gpr, Tick};
use raconteur_core::symbols::runtime_names::{ABORT, CANARY_FAILURE, EXIT, SEND_SIGNAL};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{CutReason, Ending};
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::{Case, FaultKind, decode_at};
use crate::printed::last_words;
use crate::slice::{SliceMode, Transfer, ValueLocation};

/// A call that has lasted less than this part of the run is not what keeps it from ending.
const BRIEF_CALLS_IN_A_RUN: u64 = 100;

pub const NO_BUG: &str = "and no bug was found in this run";

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let stops = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGKILL, libc::SIGQUIT];
    let is_stop = stops.into_iter().any(|signal| case.final_state.is_signal(signal));
    let is_sent = case.final_state.is_from_outside(case.run.history);
    Ok(vec![match &case.run.history.ending {
        Ending::Exited { status: 1.. } | Ending::Killed(_)
            if case.sanitizer.own_failure.is_some() && case.final_state.fault.is_none() && !is_stop =>
        {
            broken_sanitizer(case)?
        }
        _ if case.final_state.is_signal(libc::SIGABRT) && !is_sent => abort(case)?,
        _ if case.final_state.signal.is_some() && !is_stop => unknown(case)?,
        Ending::CutShort(CutReason::Timeout) => hang(case)?,
        Ending::CutShort(_) | Ending::Killed(_) => stopped(case)?,
        Ending::Exited { status: 0 } | Ending::Exec { .. } => none(case)?,
        Ending::Exited { status } => failed_exit(case, *status)?,
    }])
}

fn saying(words: Option<&String>) -> String {
    words.map(|words| format!(" Its last words on stderr were {}.", prose::quote(words))).unwrap_or_default()
}

/// A place in a library is where the run ended, and no cause.
fn at(finding: Finding, scene: &Scene, why: &str) -> Finding {
    if scene.frame().is_user { finding.blame(scene, why) } else { finding.shows_at(scene) }
}

fn abort(case: &mut Case<'_>) -> Result<Finding> {
    let scene = case.user_scene(case.final_tick())?;
    let (words, place) = (last_words(&mut case.run, Tick::ZERO)?, scene.with_caller());
    let story = match scene.callee.as_deref().filter(|callee| !ABORT.has(callee)) {
        None => format!("The program aborted itself {place}."),
        Some(callee) => format!("The program was aborted inside {callee}, which it called {place}."),
    };
    let summary = format!("{story}{}", saying(words.as_ref()));
    if let Some((bug, doubt)) = caught_from_before_start(case, words.as_deref()) {
        let finding = Finding::new(bug, Bearing::Symptom, summary).only_shows_at(&scene).likely(doubt);
        return Ok(finding
            .severity(Medium, "A check stopped the program, at damage that it had done earlier.")
            .evidence("message", words));
    }
    let finding = Finding::new(BugClass::ABORT, Bearing::Symptom, summary);
    let finding = at(finding, &scene, "The abort is raised from here.").evidence("message", words);
    let why = "The allocator gave up, which points to damage that the memory check could not see.";
    Ok(if case.final_state.is_in_allocator { finding.severity(Medium, why) } else { finding })
}

/// What a check of the runtime's caught, in a trace that starts late and shows no mistake behind it.
fn caught_from_before_start(case: &Case<'_>, words: Option<&str>) -> Option<(BugClass, &'static str)> {
    let state = &case.final_state;
    case.heap.late_start?;
    if state.call_to(CANARY_FAILURE).is_some() {
        let doubt = "The trace has no write that spoiled the canary, so the cause lies before the trace.";
        Some((BugClass::STACK_BUFFER_OVERFLOW, doubt))
    } else if state.is_in_allocator && words.is_some_and(|words| words.contains("double free detected")) {
        Some((BugClass::DOUBLE_FREE, "The trace has no first free, so the cause lies before the trace."))
    } else {
        let doubt = "No damage to the heap was seen, so the cause may lie before the trace, or with a chunk from before it.";
        state.is_in_allocator.then_some((BugClass::ABORT, doubt))
    }
}

fn unknown(case: &mut Case<'_>) -> Result<Finding> {
    let (state, scene) = (case.final_state.clone(), case.scene(case.final_tick())?);
    let decoded = decode_at(&mut case.run, state.registers.pc, state.tick)?;
    let detail = match state.fault.as_ref().map(|fault| &fault.kind) {
        Some(FaultKind::Division { .. }) => return overflowing_division(case, &scene),
        _ if state.is_from_outside(case.run.history) => " Another process sent that signal.",
        Some(FaultKind::Access { range, .. })
            if state.is_signal(libc::SIGBUS) && case.run.mapping(range.start, state.tick)?.is_some() =>
        {
            " The address is mapped, which happens when a mapped file is shorter than its mapping."
        }
        _ if state.is_signal(libc::SIGILL) && decoded.is_trap() => {
            " The instruction is a trap, which compilers put where the program must never get."
        }
        _ if state.is_signal(libc::SIGPIPE) && state.call_to(SEND_SIGNAL).is_none() => {
            " It wrote to a pipe or socket that nobody was reading."
        }
        _ => "",
    };
    let summary =
        format!("The program {}.{detail} No investigator found a mistake behind it.", case.ending());
    Ok(Finding::new(BugClass::UNKNOWN, Bearing::Symptom, summary)
        .shows_at(&scene)
        .severity(Medium, "The cause is not known, so damage to memory cannot be ruled out.")
        .evidence("instruction", (state.is_crash() && decoded.is_known()).then(|| decoded.to_string())))
}

fn overflowing_division(case: &mut Case<'_>, scene: &Scene) -> Result<Finding> {
    let summary = format!(
        "The program {}. The divisor is not zero: the quotient does not fit, as that of the lowest integer and -1 does not.",
        case.ending()
    );
    Ok(Finding::new(BugClass::UNDEFINED_BEHAVIOR, Bearing::Symptom, summary)
        .blame(scene, "This division overflows."))
}

fn hang(case: &mut Case<'_>) -> Result<Finding> {
    let state = case.final_state.clone();
    let is_syscall = decode_at(&mut case.run, state.registers.pc, state.tick)?.is_syscall();
    let syscall = syscalls::Sysno::new(state.registers.syscall_number() as usize);
    let syscall = syscall.filter(|_| is_syscall).map(|known| known.name());
    // A loop that calls helpers may be stopped in any of them, so the calls that have only just begun are passed over.
    let length = state.tick.since(case.run.history.start);
    let is_brief =
        |call: &&Frame| call.is_dated && state.tick.since(call.tick) < length / BRIEF_CALLS_IN_A_RUN;
    // On rr even `main` may seem brief, since a loop may take no ticks.
    let brief_call = (state.calls.iter().find(is_brief).map(|call| call.tick))
        .filter(|&tick| syscall.is_none() && state.calls.first().is_some_and(|first| first.tick < tick));
    let scene = case.scene(brief_call.unwrap_or(state.tick))?;
    let doing = match syscall {
        Some(name) => format!("waiting in the {name} system call {}{}", scene.with_caller(), scene.inside()),
        None => {
            let call = state.calls.iter().rfind(|call| call.tick < scene.user_tick);
            let running = match call.filter(|call| call.is_dated) {
                None if case.run.history.starts_late => "since before the trace starts".into(),
                call => prose::count(state.tick.since(call.map_or(Tick::ZERO, |call| call.tick)), "tick"),
            };
            format!("still running {}, in a call that had lasted {running}", scene.with_caller())
        }
    };
    let summary = format!("When the time limit ran out, the program was {doing}.");
    Ok(Finding::new(BugClass::HANG, Bearing::Symptom, summary)
        .blame(&scene, "This is where the program was when its time ran out.")
        .evidence("syscall", syscall))
}

fn stopped(case: &mut Case<'_>) -> Result<Finding> {
    let scene = case.scene(case.final_tick())?;
    let place = if case.final_state.signal.is_some() { String::new() } else { format!(" {scene}") };
    let summary = format!("The program {}{place}. Nothing wrong was found up to there.", case.ending());
    let finding = Finding::new(BugClass::STOPPED, Bearing::LastResort, summary).shows_at(&scene);
    Ok(finding.severity(SeverityLevel::None, "The program was stopped before it could end."))
}

/// The run failed all the same, and the program may have damaged the runtime, so it is no pass.
fn broken_sanitizer(case: &mut Case<'_>) -> Result<Finding> {
    let scene = case.scene(case.final_tick())?;
    let words = case.sanitizer.own_failure.as_deref().unwrap_or_default();
    let (ending, said) = (case.ending(), prose::quote(words));
    let summary =
        format!("The program {ending} because its sanitizer could not do its work, and said {said}.");
    let bug = if case.exit_status().is_some() { BugClass::FAILED_EXIT } else { BugClass::ABORT };
    Ok(Finding::new(bug, Bearing::LastResort, summary)
        .shows_at(&scene)
        .evidence("message", words)
        .evidence("status", case.exit_status()))
}

fn none(case: &mut Case<'_>) -> Result<Finding> {
    let summary = format!("The program {}, {NO_BUG}.", case.ending());
    Ok(Finding::new(BugClass::NONE, Bearing::LastResort, summary)
        .severity(SeverityLevel::None, "Nothing went wrong."))
}

fn failed_exit(case: &mut Case<'_>, status: i32) -> Result<Finding> {
    let (scene, words) = (exit_scene(case)?, last_words(&mut case.run, Tick::ZERO)?);
    let inside =
        if scene.callee.as_deref().is_some_and(|callee| EXIT.has(callee)) { "" } else { &scene.inside() };
    let place =
        if scene.frame().is_user { format!(" {}{inside}", scene.with_caller()) } else { String::new() };
    let summary = format!(
        "The program exited with status {status}{place}. No investigator found a mistake behind that.{}",
        saying(words.as_ref())
    );
    let finding = Finding::new(BugClass::FAILED_EXIT, Bearing::LastResort, summary);
    Ok(at(finding, &scene, &format!("The status {status} comes from here."))
        .evidence("status", status)
        .evidence("message", words))
}

/// The call to `exit`, or else the `return` of `main` that gave the status.
fn exit_scene(case: &mut Case<'_>) -> Result<Scene> {
    let (state, symbols) = (case.final_state.clone(), case.run.symbols);
    let scene = case.user_scene(state.tick)?;
    if scene.frame().is_user {
        return Ok(scene);
    }
    let status = ValueLocation::gpr(state.thread, Gpr::SYSCALL_ARGUMENTS[0]);
    let mut in_user_code = case.slicer(SliceMode::Value).follow(status, state.tick)?.transfers;
    in_user_code.retain(|transfer| symbols.is_user(transfer.step.pc, transfer.step.tick));
    // Unoptimised code gathers every `return` in one slot, and loads it at the closing brace.
    let is_gathered = |load: Transfer, store: Transfer| {
        let is_near = load.step.tick.since(store.step.tick) < 8;
        load.from.is_some() && store.to.is_some() && store.from.is_none() && is_near
    };
    let returned = match in_user_code[..] {
        [load, store, ..] if is_gathered(load, store) => Some(store),
        _ => in_user_code.first().copied(),
    };
    returned.map_or(Ok(scene), |transfer| case.scene(transfer.step.tick))
}
