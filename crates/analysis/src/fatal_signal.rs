//! The fault behind a run that a signal handler or a runtime ended in another way.

use raconteur_core::Result;
use raconteur_core::timeline::{Frame, Hit, Probes};
use raconteur_core::trace::{Cause, Ending, HandledSignal, History, SignalInfo};

use crate::{Run, go};

/// A handler that jumped out of a fault is taken to be a crash handler if the run failed this soon after.
const HANDLER_REACH: u64 = 200_000;

/// A positive code says that the kernel raised it (sigaction(2)).
pub fn is_fault(info: &SignalInfo) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP].contains(&info.signal.0)
        && info.code > 0
}

/// The faults and aborts that entered a handler, from the last.
pub fn handled_crashes(history: &History) -> impl Iterator<Item = &HandledSignal> {
    let is_crash = |info: &SignalInfo| is_fault(info) || info.signal.0 == libc::SIGABRT;
    history.signals.iter().rev().filter(move |signal| is_crash(&signal.info))
}

/// The caught fault or abort that the run ended with, and whether that is certain. It is if the
/// program never left the handler, whatever status it gave from there.
pub fn fatal_handled_signal(run: &mut Run<'_>) -> Result<Option<(HandledSignal, bool)>> {
    let history = run.history;
    let has_ended = matches!(history.ending, Ending::Exited { .. } | Ending::Killed(_));
    let Some(&last) = handled_crashes(history).next().filter(|_| has_ended) else { return Ok(None) };
    if go::has_died(run) {
        let Some(fault) = history.signals.iter().rfind(|signal| is_fault(&signal.info)) else {
            return Ok(None);
        };
        return Ok(go::died_of(run, fault)?.then_some((*fault, true)));
    }
    let recent = || handled_crashes(history).take(8);
    let calls = run.near(recent().last().unwrap_or(&last).tick, |run| run.calls(history.end))?;
    let was_delivered = |call: &Frame| recent().find(|signal| call.is_dated && signal.tick == call.tick);
    if let Some(&open) = calls.iter().find_map(was_delivered) {
        return Ok(Some((open, true)));
    }
    if history.end >= run.reach_on(last.tick, HANDLER_REACH) {
        return Ok(None);
    }
    Ok(match history.ending {
        // The handler raised the signal again, to be delivered as it returned.
        Ending::Killed(info) if info.signal == last.info.signal && !is_fault(&info) => Some((last, true)),
        Ending::Exited { status } if status != 0 && !returned_from(run, &last)? => Some((last, false)),
        _ => None,
    })
}

fn returned_from(run: &mut Run<'_>, signal: &HandledSignal) -> Result<bool> {
    let is_return = |cause: &Cause| matches!(*cause, Cause::Syscall { number, .. } if i64::from(number) == libc::SYS_rt_sigreturn);
    let returned = run.latest(signal.tick..run.end(), &Probes::default(), |hit, context| {
        context.thread == signal.thread && matches!(hit, Hit::Event(event) if is_return(&event.cause))
    })?;
    Ok(returned.is_some())
}
