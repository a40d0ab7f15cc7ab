//! What a sanitizer in the recorded program reported, and when.
//!
//! Its reports are read from its own writes on the replay, so it does not matter where they went. A
//! sanitizer makes its system calls itself. What goes through libc is the program's, such as another
//! process's report that a test runner passes on.

use std::collections::BTreeMap;

use raconteur_core::Result;
use raconteur_core::model::{BugClass, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{LIBC, WRITE};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{Channel, Ending};

use crate::Run;
use crate::logs::{Report, ReportReader, Reporter, StackRole};
use crate::printed::{Printed, WriteCall, copy_written, write_calls};
use crate::runtimes::has_sanitizer;

/// Of a run that goes on after its reports, this many are looked into.
const MAX_REPORTS: usize = 16;
/// A report gives a caller as the last byte of its call instruction, which is at most this long.
const LONGEST_CALL: u64 = 8;
/// What a runtime says when it cannot start, or cannot do its check.
const OWN_FAILURES: [&str; 9] = [
    "has encountered a fatal error",
    "runtime does not come first",
    "incompatible ASan runtimes",
    "Shadow memory range interleaves",
    "ReserveShadowMemoryRange failed",
    "unexpected memory mapping",
    "can not mmap the shadow memory",
    "CHECK failed",
    "ERROR: Can't open file",
];

/// One report of a sanitizer's, placed in the run.
#[derive(Clone, Debug)]
pub struct SanitizerReport {
    /// A tick at which the report is being made, with the offending code still on the stack.
    pub tick: Tick,
    pub printed: Report,
}

impl SanitizerReport {
    pub fn is_leak(&self) -> bool {
        self.printed.class() == BugClass::MEMORY_LEAK
    }

    /// The addresses of its stack without the first, which is in the sanitizer's allocator.
    pub(crate) fn callers(&self) -> Vec<GuestAddr> {
        let frames = self.printed.stack(StackRole::Event).into_iter().flat_map(|stack| &stack.frames);
        let mut callers: Vec<_> = frames.map(|frame| frame.address).collect();
        callers.dedup();
        callers.into_iter().skip(1).collect()
    }

    /// Whether the call by which the user's code entered the runtime never returned.
    pub(crate) fn is_fatal(&self, run: &mut Run<'_>) -> Result<bool> {
        let stack = run.shadow_stack(self.tick)?;
        let entered = stack.user_row(run.symbols).map(|row| stack.calls.get(row.depth).map(Frame::id));
        // The check for leaks runs inside `exit`, which none of the user's code need have called.
        let Some(entered) = entered else { return Ok(run.history.ending != Ending::Exited { status: 0 }) };
        Ok(run.calls(run.end())?.iter().any(|call| Some(call.id()) == entered))
    }
}

/// All that the sanitizers of a process wrote.
#[derive(Default)]
pub struct SanitizerOutput {
    /// In time order, but for AddressSanitizer's, which come first since they usually end the run.
    pub reports: Vec<SanitizerReport>,
    /// The line in which a runtime says that it could not do its work.
    pub own_failure: Option<String>,
}

impl SanitizerOutput {
    pub(super) fn read(run: &mut Run<'_>) -> Result<SanitizerOutput> {
        let mut output = SanitizerOutput::default();
        if !has_sanitizer(run.symbols) {
            return Ok(output);
        }
        let mut reports = Vec::new();
        for printed in own_writes(run)? {
            let is_wanted = |report: &Report| report.reporter.is_sanitizer() && !report.is_partial;
            let found = ReportReader::new(&printed.bytes[..]).flatten().filter(is_wanted);
            reports.extend(found.filter_map(|report| Some((printed.tick_of_line(report.line)?, report))));
            let text = printed.text();
            let failure = text.lines().find(|line| OWN_FAILURES.iter().any(|words| line.contains(words)));
            let failure = failure
                .map(|line| line.trim_start_matches(|letter: char| letter == '=' || letter.is_ascii_digit()));
            output.own_failure = output.own_failure.or(failure.map(str::to_owned));
        }
        reports.sort_by_key(|(tick, report)| (report.reporter != Reporter::Address, *tick));
        // The last may be the one that ended the run.
        let last = reports.iter().map(|(tick, _)| *tick).max();
        for (index, (tick, report)) in reports.into_iter().enumerate() {
            if index < MAX_REPORTS || (Some(tick) == last && report.reporter != Reporter::Leak) {
                output.reports.push(place(run, tick, report)?);
            }
        }
        Ok(output)
    }

    pub fn was_stopped_by_asan(&self) -> bool {
        self.reports.iter().any(|report| report.printed.reporter == Reporter::Address)
    }
}

/// One text for each descriptor, since a runtime talks to its symbolizer in the middle of a report.
fn own_writes(run: &mut Run<'_>) -> Result<Vec<Printed>> {
    let (history, symbols) = (run.history, run.symbols);
    let on_stderr = || history.outputs.iter().filter(|output| output.channel == Channel::Stderr);
    if !run.costs().logs_every_write && on_stderr().any(|output| is_part_of_report(&output.bytes)) {
        return Ok(vec![Printed::of_outputs(on_stderr())]);
    }
    let is_all_recorded = run.costs().logs_every_write && history.outputs.len() == history.writes().len();
    if is_all_recorded && !history.outputs.iter().any(|output| is_part_of_report(&output.bytes)) {
        return Ok(Vec::new());
    }
    let mut is_libcs = BTreeMap::new();
    let mut by_descriptor: BTreeMap<i32, Vec<WriteCall>> = BTreeMap::new();
    for call in write_calls(run, Tick::ZERO)? {
        if !*is_libcs.entry(call.pc).or_insert_with(|| is_in_libc(symbols, call.pc, call.tick)) {
            by_descriptor.entry(call.fd).or_default().push(call);
        }
    }
    by_descriptor.values().map(|calls| copy_written(run, calls)).collect()
}

/// A runtime that complains begins its lines with the process's id, as `==12==`.
fn is_part_of_report(bytes: &[u8]) -> bool {
    let holds = |words: &str| memchr::memmem::find(bytes, words.as_bytes()).is_some();
    ["Sanitizer", "runtime error: ", "=="].into_iter().any(holds)
}

fn is_in_libc(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> bool {
    symbols.module_at(pc, tick).is_some_and(|module| LIBC.has_file(&module.original))
        || symbols.symbol_at(pc, tick).is_some_and(|symbol| WRITE.has(&symbol.name))
}

fn place(run: &mut Run<'_>, written: Tick, report: Report) -> Result<SanitizerReport> {
    let (stack, symbols) = (run.shadow_stack(written)?, run.symbols);
    // A runtime that is linked in and stripped looks like the user's code, but its report knows better.
    let is_unnamed = symbols.is_user(stack.pc, written) && symbols.symbol_at(stack.pc, written).is_none();
    let frames = report.stack(StackRole::Event).filter(|_| is_unnamed).map_or(&[][..], |stack| &stack.frames);
    let reported =
        stack.calls.iter().rfind(|call| frames.iter().any(|frame| is_call_at(call.site, frame.address)));
    Ok(SanitizerReport {
        tick: reported.filter(|call| call.is_dated).map_or(written, |call| call.tick),
        printed: report,
    })
}

/// Whether a frame that a report gives as `reported` is the call instruction at `site`.
pub fn is_call_at(site: GuestAddr, reported: GuestAddr) -> bool {
    site <= reported && reported.offset_from(site) <= LONGEST_CALL
}
