//! The report for a core file or a live process, which has one moment to go by.

use raconteur_analysis::finding::{Bearing, Finding, Scene};
use raconteur_analysis::investigate::report_without_past;
use raconteur_core::Result;
use raconteur_core::arch::{PC_NAME, is_user_space};
use raconteur_core::model::SeverityLevel::Medium;
use raconteur_core::model::site_key::{RAISED_AT, RECURSION_AT};
use raconteur_core::model::{AnalysisReport, BugClass, Crash, Harm, PAGE_SIZE, Tick};
use raconteur_core::symbols::runtime_names::{ABORT_CAUSE, AbortCause};

use crate::session::{AddressKind, Answer, CrashContext, Session};

/// A function can reach this far below the stack pointer before it moves it.
const STACK_REACH: u64 = 64 << 10;
const BASIS: &str = "This is inferred from the final state alone, and an earlier mistake may lie behind it: \
    record the program to find the cause.";

/// A class, and what the state shows.
type Verdict = (BugClass, &'static str);

pub async fn report(session: &mut Session) -> Result<AnalysisReport> {
    let context = session.crash_context().await?;
    let (bug, shown) = judge(session, &context).await?;
    let stack: Vec<_> = context.stack.frames.iter().map(|row| row.frame.clone()).collect();
    let (tick, thread) = (Tick::ZERO, context.stack.thread);
    let scene = Scene::of_frames(stack.clone(), tick, thread);
    let event = context.signal.as_ref().map_or("was stopped".to_owned(), |signal| format!("got {signal}"));
    let mut finding =
        Finding::new(bug.clone(), Bearing::Symptom, format!("The process {event} {scene}: {shown}."))
            .likely(BASIS);
    finding = match bug.failure_key() {
        RAISED_AT | RECURSION_AT => finding.blame(&scene, format!("This is where {shown}.")),
        _ => finding.shows_at(&scene),
    };
    if matches!(bug.harm(), Harm::StrayAccess | Harm::Undefined) {
        finding = finding.severity(Medium, "Memory may be damaged, and one moment cannot show how far.");
    }
    let pid = session.position().pid;
    let opening =
        [format!("Looked at the final state of process {pid}, which has no recording."), context.sentence()];
    let crash = context.signal.map(|signal| Crash { signal, address: context.address, tick, thread, stack });
    let core = session.core_path.clone().unwrap_or_default();
    Ok(report_without_past((&core, pid), finding, crash, &opening, session.symbols()))
}

async fn judge(session: &mut Session, context: &CrashContext) -> Result<Verdict> {
    let unknown = (BugClass::UNKNOWN, "nothing in its state says why");
    Ok(match (context.signal.as_deref(), context.address) {
        (None | Some("SIGTERM" | "SIGINT" | "SIGQUIT"), _) => (BugClass::STOPPED, "it had not crashed"),
        (Some("SIGABRT"), _) => judge_abort(context),
        (Some("SIGFPE"), Some(_)) => (BugClass::DIVIDE_BY_ZERO, "a division failed, as one by zero does"),
        // The kernel gives 0 for an address that is not canonical, too.
        (Some("SIGSEGV"), Some(address)) if address.0 == 0 && has_wild_operand(context) => unknown,
        (Some("SIGSEGV"), Some(address)) if address.0 < PAGE_SIZE => {
            (BugClass::NULL_DEREFERENCE, "it went through a null pointer")
        }
        (Some("SIGSEGV"), Some(address)) => {
            let class = session.classify_address(address).await?;
            let is_accessible = class.mapping.is_some_and(|mapping| mapping.permissions != "---");
            let is_at_stack_end =
                address.0.abs_diff(context.stack_bytes.address.0) < STACK_REACH && !is_accessible;
            match class.kind {
                _ if is_at_stack_end && context.stack.more => {
                    (BugClass::STACK_EXHAUSTION, "its stack ran out")
                }
                AddressKind::Unmapped if !is_at_stack_end => {
                    (BugClass::WILD_POINTER, "it went through a pointer to where nothing is mapped")
                }
                _ => unknown,
            }
        }
        _ => unknown,
    })
}

fn judge_abort(context: &CrashContext) -> Verdict {
    let frames = context.stack.frames.iter().map(|row| &row.frame);
    let library: Vec<_> =
        frames.take_while(|frame| !frame.is_user).filter_map(|frame| frame.function.as_deref()).collect();
    let known = ABORT_CAUSE.rows().find(|(_, names)| library.iter().any(|function| names.has(function)));
    match known.map(|(cause, _)| cause) {
        Some(AbortCause::Canary) => {
            (BugClass::STACK_BUFFER_OVERFLOW, "its stack canary had been overwritten")
        }
        Some(AbortCause::Assertion) => (BugClass::ASSERTION_FAILURE, "an assertion failed"),
        Some(AbortCause::Exception) => (BugClass::UNCAUGHT_EXCEPTION, "nothing caught an exception"),
        Some(AbortCause::Panic) => (BugClass::RUST_PANIC, "it panicked"),
        Some(AbortCause::LibcCheck) => {
            (BugClass::UNKNOWN, "the C library found its heap damaged, or was handed a bad pointer or size")
        }
        None => (BugClass::ABORT, "it called abort"),
    }
}

/// Whether the faulting instruction may have used an address outside user space.
fn has_wild_operand(context: &CrashContext) -> bool {
    let pc = context.registers.get(PC_NAME).copied();
    let Some(faulting) = context.disassembly.iter().find(|instruction| Some(instruction.address) == pc)
    else {
        return false;
    };
    let is_used = |name: &str| faulting.text.contains(name);
    faulting.text.starts_with("ret")
        || context.registers.iter().any(|(name, value)| is_used(name) && !is_user_space(*value))
}
