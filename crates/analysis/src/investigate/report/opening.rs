//! What a report says before any investigator has looked.

use std::path::PathBuf;

use raconteur_core::model::{Coverage, Pid, Tick};
use raconteur_core::trace::{CutReason, Ending, SignalInfo, StreamId, Trace};
use raconteur_core::{Result, prose};

use super::notes::Notes;
use crate::investigate::case::Case;
use crate::investigate::coverage::RUN;
use crate::late_start::coverage_gap;

/// Which process of which trace.
pub struct ProcessIdentity {
    pub(super) trace: PathBuf,
    pub(super) pid: Pid,
    program: String,
    /// A sentence on another process of the trace that crashed.
    other_crash: Option<String>,
}

impl ProcessIdentity {
    pub fn of(trace: &Trace, stream: StreamId) -> Result<ProcessIdentity> {
        let header = &trace.stream(stream)?.header;
        let executable = trace.file(header.executable)?;
        let program = executable.original.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let other_crash = trace.other_crash(stream).and_then(|other| {
            let Ending::Killed(SignalInfo { signal, .. }) = other.ending else { return None };
            let pid = other.header.pid;
            Some(format!(
                "Another process of this run, {pid}, was killed by {signal}; --pid {pid} investigates it."
            ))
        });
        Ok(ProcessIdentity { trace: trace.path().to_owned(), pid: header.pid, program, other_crash })
    }

    pub(crate) fn introduce(&self, case: &Case<'_>, notes: &mut Notes) {
        let (end, heap) = (case.final_tick(), &case.heap);
        notes.late_start = heap.late_start;
        let mut say = |sentence: &str| notes.narrate(end, sentence);
        let length = prose::count(end.since(case.run.history.start), "tick");
        let late = heap.late_start.map(|start| {
            format!(", which starts in the middle of its run, at tick {}", prose::number(start.0))
        });
        say(&format!(
            "Opened the recording of {}{}: after {length} it {}.",
            self.program,
            late.unwrap_or_default(),
            case.ending()
        ));
        self.other_crash.iter().for_each(|sentence| say(sentence));
        if case.final_state.was_handled {
            say(
                "A handler caught that signal, but the run failed right after, so the signal is what needs explaining.",
            );
        }
        let frees =
            heap.records().iter().filter(|record| record.freed.is_some()).count() + heap.bad_frees.len();
        let allocations = heap.records().iter().filter(|record| !record.is_inherited()).count();
        let (allocations, frees) =
            (prose::count(allocations as u64, "allocation"), prose::count(frees as u64, "free"));
        match heap.allocators.iter().next() {
            Some(_) if heap.is_narrowed && case.run.progress.is_wrapping_up() => {
                say("Was stopped before the heap's history had been read.")
            }
            Some(_) if heap.is_narrowed => say(&format!(
                "It has too many allocations for {} to follow, so only those at an address that the failure names were: {allocations} and {frees}.",
                case.run.backend()
            )),
            Some(_) => say(&format!("Replayed it while watching its allocators: {allocations} and {frees}.")),
            None => {
                say("Found no allocator by name, so the heap could not be checked; --allocator names one.")
            }
        }
        if let Some(passing) = &case.trail.passing {
            say(&format!(
                "Read the branches of {}, a run that passed. How often a line ran counts both runs.",
                passing.name
            ));
        }
        notes.coverage.extend(recording_gap(case));
    }
}

/// Whether the recording lacks some of what the program did, or would have done.
fn recording_gap(case: &Case<'_>) -> Option<Coverage> {
    let end = match &case.run.history.ending {
        Ending::CutShort(CutReason::SizeLimit | CutReason::Unsupported(_) | CutReason::RecorderLost) => {
            Some("The recording ends before the program would have.")
        }
        Ending::Killed(info) if info.signal.0 == libc::SIGKILL => Some(
            "The program was killed before it was done, as the kernel kills one that takes too much memory.",
        ),
        _ => None,
    };
    let gaps =
        Vec::from_iter(case.heap.late_start.map(coverage_gap).into_iter().chain(end.map(str::to_owned)));
    (!gaps.is_empty()).then(|| Coverage::partial(RUN, Tick::ZERO..case.final_tick(), gaps.join(" ")))
}
