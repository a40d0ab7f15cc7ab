//! Runs the memory check, and says how much of the run it saw.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use raconteur_core::model::{BugClass, Coverage, Tick};
use raconteur_core::symbols::runtime_names::LEAK_CHECK;
use raconteur_core::timeline::Frame;
use raconteur_core::trace::is_installed;
use raconteur_core::{Result, prose};

use super::checked_races::CheckedRaces;
use super::failure_slice::FailureSlice;
use super::format_calls::FormatCalls;
use super::smashed_slot::StackSmash;
use crate::heap::{Checking, MemoryAccess, MemoryCheck, Violation, ViolationKind};
use crate::investigate::case::{Analysis, Case, FaultKind, SanitizerReport};
use crate::investigate::coverage::{DEFINEDNESS, HEAP, POINTERS, STACK, unchecked_memory};
use crate::runtimes::has_sanitized_heap;
use crate::slice::ValueLocation;

/// Each costs a seek.
const MAX_STRINGS: usize = 256;

/// What the memory check saw, before any of it is confirmed. Its coverage is that of `heap`, `pointers`, `stack`
/// and `definedness`.
#[derive(Default)]
pub struct CheckedMemory {
    /// `None` if a sanitizer's report was read in its place.
    pub check: Option<MemoryCheck>,
    /// The access to a chunk that this report is about.
    pub reported: Option<Violation>,
    coverage: Vec<Coverage>,
}

impl Analysis for CheckedMemory {
    fn compute(case: &mut Case<'_>) -> Result<CheckedMemory> {
        let reported = reported_violation(case);
        if let Some(first) = case.sanitizer.reports.first()
            && (reported.is_some() || case.sanitizer.was_stopped_by_asan())
        {
            let why =
                format!("The report of {} was read in place of the memory check.", first.printed.reporter);
            return Ok(CheckedMemory { check: None, reported, coverage: unchecked_memory(&why).into() });
        }
        let (end, fault, strings) =
            (case.final_tick(), refused_access(case), case.limits.at_most(MAX_STRINGS));
        let until = fatal_leak_check(case).unwrap_or(end);
        let (heap, progress) = (case.heap.clone(), case.limits.progress.clone());
        let mut checking = Checking::begin(&mut case.run, &heap, (until, fault), &progress);
        if checking.has_scan() {
            thread::scope(|scope| {
                scope.spawn(|| checking.scan());
                work_ahead(case);
            });
        }
        let mut check = checking.finish(&mut case.run, strings)?;
        check.extend(until, end);
        // What it saw is worth looking into, even if it ran out of time.
        case.run.allow(case.limits.time);
        Ok(CheckedMemory { coverage: coverage_of(case, &check), check: Some(check), reported })
    }

    fn fallback() -> Option<CheckedMemory> {
        Some(CheckedMemory::default())
    }

    fn coverage(&self) -> &[Coverage] {
        &self.coverage
    }
}

/// Makes the analyses that the report will need and that do not need the check, while another core runs that.
/// One that fails is made again by whoever needs it, and is reported then.
fn work_ahead(case: &mut Case<'_>) {
    fn make<A: Analysis>(case: &mut Case<'_>) {
        let _ = catch_unwind(AssertUnwindSafe(|| case.analysis::<A>()));
    }
    let silent = case.run.progress.silent();
    let progress = std::mem::replace(&mut case.run.progress, silent);
    if case.final_state.is_crash() {
        make::<FailureSlice>(case);
    }
    make::<CheckedRaces>(case);
    make::<StackSmash>(case);
    make::<FormatCalls>(case);
    case.run.progress = progress;
    case.run.allow(case.limits.time);
}

/// When LeakSanitizer began the check that ended the run. None of the program's code runs after
/// that, and naming a leak's frames can take more ticks than the program did.
fn fatal_leak_check(case: &Case<'_>) -> Option<Tick> {
    let symbols = case.run.symbols;
    let name = |call: &Frame| symbols.symbol_at(call.target, call.tick).map(|symbol| symbol.name);
    let is_check = |call: &&Frame| name(call).is_some_and(|name| LEAK_CHECK.has(&name));
    let state = &case.final_state;
    state.calls.iter().find(is_check).map(|call| call.tick).filter(|_| state.fault.is_none())
}

pub(super) fn refused_access(case: &Case<'_>) -> Option<MemoryAccess> {
    let fault = case.final_state.fault.as_ref()?;
    let (range, writes) = match fault.kind {
        FaultKind::Access { range, writes, .. } => (range, writes),
        // A call through memory to an address that is not canonical is refused after its load.
        FaultKind::Jump { from: ValueLocation::Memory(range), .. } if fault.tick == case.final_tick() => {
            (range, false)
        }
        _ => return None,
    };
    Some(MemoryAccess { tick: fault.tick, pc: fault.decoded.pc(), range, writes, by_kernel: false })
}

/// The access that a sanitizer's first report is about, if it was to a known chunk.
fn reported_violation(case: &Case<'_>) -> Option<Violation> {
    let &SanitizerReport { tick, printed: ref report } = case.sanitizer.reports.first()?;
    let kind = match report.class() {
        class if class == BugClass::USE_AFTER_FREE => ViolationKind::UseAfterFree,
        class if class == BugClass::HEAP_BUFFER_OVERFLOW => ViolationKind::OutOfBounds,
        _ => return None,
    };
    let (range, chunk) = (report.access?, case.heap.owner_of(report.region?.start, tick)?);
    let (pc, writes) = (case.final_state.registers.pc, report.writes?);
    let access = MemoryAccess { tick, pc, range, writes, by_kernel: false };
    Some(Violation::new(kind, chunk, true, access, range))
}

fn coverage_of(case: &Case<'_>, check: &MemoryCheck) -> Vec<Coverage> {
    if case.heap.is_narrowed {
        let why = match case.run.progress.is_wrapping_up() {
            true => "The report was stopped early, before memory was checked.",
            false => {
                "Memory was not checked, since rr cannot follow so many allocations; the built-in recorder can."
            }
        };
        return unchecked_memory(why).into();
    }
    let (end, symbols) = (case.final_tick(), case.run.symbols);
    let head = Tick::ZERO..check.followed_until;
    let length = |ticks: &Range<Tick>| ticks.end.since(ticks.start);
    let followed = check.tail.clone().filter(|tail| length(tail) >= length(&head)).unwrap_or(head);
    let why = why_partial(case, check);
    let entry = |name, seen: Range<Tick>| match seen == (Tick::ZERO..end) && check.failure.is_none() {
        true => Coverage::whole(name, end),
        false => Coverage::partial(name, seen, &why),
    };
    let mut coverage = vec![entry(HEAP, Tick::ZERO..check.followed_until), entry(POINTERS, followed.clone())];
    let mut definedness = match check.sees_unset {
        true => Some(entry(DEFINEDNESS, Tick::ZERO..check.followed_until)),
        // Its sanitizer takes the room for our shadow, and was chosen to look for other things.
        false if has_sanitized_heap(symbols) => None,
        false => Some(Coverage::skipped(DEFINEDNESS, why_no_shadow(case))),
    };
    if case.heap.allocators.iter().next().is_none() && symbols.user_functions().is_empty() {
        let why =
            "The heap was not checked, since the program has no symbols by which to find its allocator.";
        for entry in coverage.iter_mut().chain(&mut definedness).filter(|entry| entry.complete) {
            *entry = Coverage::skipped(&entry.check, why);
        }
    }
    // Nobody expects the variables of a shell or of the system's Python to be known.
    let unknown = symbols.unknown_variables().into_iter().find(|unknown| !is_installed(&unknown.module));
    coverage.push(match unknown {
        _ if !case.run.costs().dense_scans => Coverage::skipped(
            STACK,
            format!(
                "On {} the stack and the globals are not checked; the built-in recorder checks them.",
                case.run.backend()
            ),
        ),
        Some(unknown) => Coverage::partial(STACK, followed, unknown.to_string()),
        None => entry(STACK, followed),
    });
    coverage.extend(definedness);
    coverage
}

fn why_no_shadow(case: &Case<'_>) -> String {
    match case.run.costs().dense_scans {
        true => "Uses of unset bytes were not looked for, since the address space has no room to keep track of them; lift any `ulimit -v`.".into(),
        false => format!("On {} uses of unset bytes are not looked for; the built-in recorder looks for them.", case.run.backend()),
    }
}

pub(super) fn why_partial(case: &Case<'_>, check: &MemoryCheck) -> String {
    let resumed = check.tail.as_ref().map_or(case.final_tick(), |tail| tail.start);
    match &check.failure {
        Some(failure) => format!(
            "The memory check ended at tick {}, since {failure}.",
            prose::number(check.followed_until.0)
        ),
        None => format!(
            "On {} the heap is checked only near the end, here from tick {}, and not in long loops; the built-in recorder checks all of it.",
            case.run.backend(),
            prose::number(resumed.0),
        ),
    }
}
