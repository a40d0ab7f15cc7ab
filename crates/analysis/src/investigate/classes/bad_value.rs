//! A null pointer, a wild pointer or a zero divisor, followed back to where it was made.

use raconteur_core::arch::Word;
use raconteur_core::model::SeverityLevel::{self, Critical, High, Low, Medium};
use raconteur_core::model::{Basis, BugClass, PAGE_SIZE};
use raconteur_core::trace::Mapping;
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::FailureSlice;
use crate::investigate::case::{Case, Fault, FaultKind};
use crate::slice::{Slice, ValueLocation, ValueSource};

/// Linux maps nothing below this, by default (vm.mmap_min_addr).
const LOWEST_MAPPING: u64 = 1 << 16;
/// The `si_code` of a fault at an address that is not mapped.
const SEGV_MAPERR: i32 = 1;
const MAX_NARRATED_STEPS: usize = 8;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (state, failure) = (case.final_state.clone(), case.analysis::<FailureSlice>()?);
    let (Some(fault), Some(slice)) = (&state.fault, &failure.slice) else { return Ok(vec![]) };
    let Some(bad_use) = judge(case, fault, slice)? else { return Ok(vec![]) };
    Ok(vec![describe(case, fault, slice, bad_use)?])
}

struct BadUse {
    bug: BugClass,
    /// `A null pointer`, and `read through`.
    words: (String, String),
    severity: (SeverityLevel, &'static str),
}

fn judge(case: &mut Case<'_>, fault: &Fault, slice: &Slice) -> Result<Option<BadUse>> {
    let (address, verb) = match fault.kind {
        FaultKind::Division { divisor: 0, .. } => {
            let severity = (Low, "The program stops, and its memory is intact.");
            let words = ("A zero".into(), "used as a divisor".into());
            return Ok(Some(BadUse { bug: BugClass::DIVIDE_BY_ZERO, words, severity }));
        }
        FaultKind::Division { .. } => return Ok(None),
        FaultKind::Jump { target, .. } => (target, "called"),
        FaultKind::Access { range, writes, .. } => {
            (range.start, if writes { "written through" } else { "read through" })
        }
    };
    // An access that straddles two pages may be refused for the second.
    let refused = case.final_state.fault_address().unwrap_or(address);
    let (mapping, code) =
        (case.run.mapping(refused, fault.tick)?, case.final_state.signal.map(|info| info.code));
    // A file that is shorter than its mapping faults under a perfectly good pointer.
    if case.final_state.is_signal(libc::SIGBUS) && mapping.is_some() {
        return Ok(None);
    }
    let is_null = match made_value(case, fault, slice)? {
        Some(value) => value == 0 && !slice.follows_index && mapping.is_none(),
        None => address.0 < PAGE_SIZE,
    };
    if is_null {
        let offset = if address.0 == 0 { String::new() } else { format!(", at offset {},", address.0) };
        let severity = match address.0 < LOWEST_MAPPING {
            true => (Low, "Nothing can be mapped so near to address 0, so the program only stops."),
            false => (Medium, "The offset from null is large enough to reach mapped memory."),
        };
        let words = ("A null pointer".into(), format!("{verb}{offset}"));
        return Ok(Some(BadUse { bug: BugClass::NULL_DEREFERENCE, words, severity }));
    }
    let place = match (mapping, &fault.kind) {
        (None, _) => "where nothing is mapped",
        (Some(_), FaultKind::Jump { .. }) => "which is not code",
        (Some(mapping), _) if !mapping.protection.readable() => match is_below_a_stack(case, mapping, fault)?
        {
            true => "in the guard page below a thread's stack",
            false => "which is mapped with no access",
        },
        (Some(mapping), FaultKind::Access { writes: true, .. }) if !mapping.protection.writable() => {
            "which is read-only"
        }
        // `MADV_GUARD_INSTALL` makes pages fault as if unmapped, and leaves their mapping as it is (madvise(2)).
        _ if code == Some(SEGV_MAPERR) => "in a guard page",
        (_, FaultKind::Access { range, .. })
            if code == Some(libc::SI_KERNEL) && !range.start.0.is_multiple_of(range.len().max(1)) =>
        {
            "which is not aligned as the instruction needs"
        }
        _ => "where the access was refused",
    };
    let severity = match verb {
        "called" => (Critical, "The program jumps to an address that it never meant to."),
        "written through" if mapping.is_none() => {
            (High, "With another value, the write would land in live memory.")
        }
        _ => (Medium, "With another value, the access would succeed on memory that was not meant."),
    };
    let words = match slice.follows_index {
        true => (
            "A bad index".to_owned(),
            format!("added to a good pointer to give {address}, {place}, and that was {verb}"),
        ),
        false => (format!("A pointer to {}, {place},", prose::word(address.0)), verb.to_owned()),
    };
    Ok(Some(BadUse { bug: BugClass::WILD_POINTER, words, severity }))
}

/// Whether the stack of the faulting thread begins where `guard` ends.
fn is_below_a_stack(case: &mut Case<'_>, guard: Mapping, fault: &Fault) -> Result<bool> {
    let above = case.run.mapping(guard.range.end, fault.tick)?;
    Ok(above.is_some_and(|above| above.range.contains(case.final_state.registers.sp())))
}

/// The value before anything was added to it.
fn made_value(case: &mut Case<'_>, fault: &Fault, slice: &Slice) -> Result<Option<u64>> {
    let (place, tick) = match (slice.before_arithmetic, &fault.kind) {
        (Some(earliest), _) => earliest,
        (None, FaultKind::Jump { target, .. }) => return Ok(Some(target.0)),
        (None, _) => return Ok(None),
    };
    Ok(match place {
        ValueLocation::Register { thread, word: Word::Gpr(gpr), .. } => {
            Some(case.run.registers_of(thread, tick)?[gpr])
        }
        ValueLocation::Register { .. } => None,
        ValueLocation::Memory(range) => case.run.number(range, tick)?,
    })
}

fn describe(case: &mut Case<'_>, fault: &Fault, slice: &Slice, bad_use: BadUse) -> Result<Finding> {
    let heap = case.heap.clone();
    let steps = slice.tell(&mut case.run, &heap, fault.tick)?;
    let used = case.scene(fault.tick)?;
    let (origin, making) = match steps.last() {
        Some(step) => (case.scene(step.tick)?, step.what.clone()),
        None => (used.clone(), "made".into()),
    };
    let making = match (&origin.callee, slice.source) {
        (Some(callee), ValueSource::Constant | ValueSource::Computed | ValueSource::SyscallResult(_))
            if origin.user_tick != origin.tick =>
        {
            format!("produced by {callee}")
        }
        _ => making,
    };
    let mut between: Vec<String> = steps.iter().rev().map(|step| step.site.to_string()).collect();
    between.retain(|site| site != origin.site().as_str() && site != used.site().as_str());
    between.dedup();
    let way = match between.len() {
        0 => String::new(),
        1..=4 => format!(" It was passed along through {}.", prose::list(&between)),
        many => format!(" It was passed along through {many} other lines."),
    };
    let BadUse { bug, words: (subject, use_of_it), severity } = bad_use;
    let signal = case.fatal_signal().map(|signal| signal.to_string()).unwrap_or_default();

    let predates_trace = slice.source.is_before_start();
    let summary = match predates_trace {
        true => format!(
            "{subject} was {use_of_it} {used:#}, which crashed the program with {signal}. Nothing in the trace made that value: {origin} it was {making}.{way} Either the mistake lies before the trace, or the code lacks a test for that value."
        ),
        false => format!(
            "{subject} came into being {origin}, where it was {making}.{way} It was then {use_of_it} {used:#}, which crashed the program with {signal}."
        ),
    };
    let narrated =
        steps.iter().enumerate().filter(|(index, _)| *index < MAX_NARRATED_STEPS || index + 1 == steps.len());
    let told = narrated.map(|(index, step)| {
        let opening = if index == 0 { "Followed the value backward: at" } else { "Before that, at" };
        (step.tick, format!("{opening} {} it was {}.", step.site, step.what))
    });
    let doubt = match slice.source {
        ValueSource::Lost => {
            Some("The value could not be followed further back, so it may have been made earlier.")
        }
        _ if case.final_state.is_inferred => Some(
            "A handler caught the signal and jumped out; that it ended the run is inferred from the failure just after.",
        ),
        _ => None,
    };
    let access = match fault.kind {
        FaultKind::Access { range, writes, .. } => Some((if writes { "write" } else { "read" }, range.len())),
        _ => None,
    };
    let address =
        case.final_state.fault_address().filter(|_| !matches!(fault.kind, FaultKind::Division { .. }));
    let finding = Finding::new(bug, Bearing::Symptom, summary);
    let finding = match predates_trace {
        true => finding.only_shows_at(&used),
        false => finding
            .blame(
                &origin,
                format!("The value that crashes the program at {} is {making} here.", used.site()),
            )
            // Where a null or a zero is made is often right, and the mistake is that nothing tests for it.
            .basis(if steps.is_empty() { Basis::Symptom } else { Basis::Suspected })
            .shows_at(&used),
    };
    Ok(finding
        .severity(severity.0, severity.1)
        .evidence("address", address)
        .evidence("access", access.map(|(kind, _)| kind))
        .evidence("access_size", access.map(|(_, size)| size))
        .evidence("used_in", &used.callee)
        .evidence("input", slice.input(&case.run))
        .evidence("origin", &steps)
        .tell_all(told)
        .likely_if(doubt))
}
