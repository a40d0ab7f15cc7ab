//! Tells which of the memory check's violations are errors, and which of those explain the ending.
//!
//! Where the check lost a pointer it knows only the address. An access to a freed chunk may then be
//! a use after free, or an overflow of the chunk before it. So the pointer of each such violation is
//! sliced back to the allocation that it came from, and the access is judged against that chunk.
//!
//! An error explains the ending if the failure's slice has a load that was one of its accesses, or that
//! read what it wrote. So an overflow into a chunk's header explains a later abort in `free`, which loads
//! that header, and an overflow that nothing reads does not.

use std::rc::Rc;

use raconteur_core::model::{Coverage, Gpr, Tick};
use raconteur_core::{Result, prose};
use rustc_hash::FxHashSet;

use super::checked_memory::{CheckedMemory, refused_access, why_partial};
use super::dangling::{self, StaleAccess, stale_access_in_slice, was_dangling_at_start};
use super::failure_slice::FailureSlice;
use crate::heap::{MemoryAccess, MemoryCheck, Violation, ViolationKind};
use crate::investigate::case::{Analysis, Case, decode_at};
use crate::investigate::coverage::{HEAP, TO_CHECK_ALL};
use crate::slice::{Slice, SliceMode, ValueSource};

/// Each costs a backward slice.
const MAX_CONFIRMED: usize = 24;
/// An access further than this from its chunk is a wild pointer's, not an overflow.
const FARTHEST_OVERFLOW: u64 = 1 << 30;
/// The same for one that lands in another chunk, with no crash to show that it was a mistake.
const FARTHEST_HARMLESS_INDEX: u64 = 1 << 16;

/// A use after free, a second free or an overflow of a chunk.
#[derive(Clone, Copy, Debug)]
pub struct HeapError {
    pub violation: Violation,
    pub explains_ending: bool,
    /// A sentence on what was inferred.
    pub doubt: Option<&'static str>,
}

/// The mistakes that the run made with the heap.
#[derive(Default)]
pub struct HeapErrors {
    /// In time order.
    pub errors: Vec<HeapError>,
    /// An access that fed the failure, through a pointer whose chunk was freed before the trace starts.
    pub dangling_at_start: Option<MemoryAccess>,
    coverage: Option<Coverage>,
    narration: Option<(Tick, String)>,
}

impl Analysis for HeapErrors {
    fn compute(case: &mut Case<'_>) -> Result<HeapErrors> {
        let memory = case.analysis::<CheckedMemory>()?;
        let mut found =
            memory.check.as_ref().map_or(Ok(HeapErrors::default()), |check| judge(case, check))?;
        let reported = |violation| HeapError { violation, explains_ending: true, doubt: None };
        found.errors.extend(memory.reported.map(reported));
        found.errors.sort_by_key(|error| error.violation.first.tick);
        Ok(found)
    }

    fn fallback() -> Option<HeapErrors> {
        Some(HeapErrors::default())
    }

    fn coverage(&self) -> &[Coverage] {
        self.coverage.as_slice()
    }

    fn narration(&self) -> &[(Tick, String)] {
        self.narration.as_slice()
    }
}

fn judge(case: &mut Case<'_>, check: &MemoryCheck) -> Result<HeapErrors> {
    let (heap, tick, fault) = (case.heap.clone(), case.final_tick(), refused_access(case));
    let is_quiet = check.violations.is_empty() && !case.final_state.is_crash();
    let failure = if is_quiet { Rc::default() } else { case.analysis::<FailureSlice>()? };

    // A library that is handed bad memory may give up with no trace of why, as by an exception.
    let last_call = match case.final_state.is_crash() && !check.violations.is_empty() {
        true => case.scene(tick)?.user_tick,
        false => tick,
    };
    let (history, thread) = (case.run.history, case.final_state.thread);
    let explains = |violation: &Violation| {
        (last_call < violation.last.tick && history.thread_at(violation.last.tick) == thread)
            || fault.is_some_and(|fault| violation.last.tick == fault.tick)
            || failure.depended_on().any(|(load, tick)| violation.taints(load, tick))
    };
    let mut violations: Vec<_> =
        check.violations.iter().map(|violation| (*violation, explains(violation))).collect();
    violations.sort_by_key(|&(_, explains)| !explains);
    let mut seen = FxHashSet::default();
    violations.retain(|(violation, explains)| {
        let is_believable = violation.kind != ViolationKind::InOtherChunk
            || (*explains && is_near(case, violation))
            || (violation.first.tick <= check.followed_until && is_stray_index(case, violation));
        let stack = heap.get(violation.chunk).allocated.stack;
        is_believable && seen.insert((violation.kind, stack, violation.first.pc))
    });

    let (mut errors, mut slices, mut passed_over) = (Vec::new(), 0, check.passed_over);
    for (violation, explains_ending) in violations {
        slices += usize::from(!violation.is_tracked);
        let is_too_costly = !violation.is_tracked && slices > case.limits.at_most(MAX_CONFIRMED);
        if errors.len() == MAX_CONFIRMED || is_too_costly {
            passed_over += 1;
            continue;
        }
        let doubt = (violation.kind == ViolationKind::InOtherChunk && !explains_ending).then_some(
            "It lies wholly in another chunk, so that it was not meant to is inferred from where its pointer came from.",
        );
        errors.extend(confirm(case, HeapError { violation, explains_ending, doubt })?);
    }
    let coverage = (passed_over > 0).then(|| {
        let places = prose::count(passed_over as u64, "place");
        let next = if errors.is_empty() { TO_CHECK_ALL } else { "mend what was found, and record again" };
        let why = format!("Doubtful accesses at {places} were not looked into; {next}.");
        Coverage::partial(HEAP, Tick::ZERO..tick, why)
    });
    let mut dangling_at_start = None;
    if !errors.iter().any(|error| error.explains_ending) {
        let is_late = heap.late_start.is_some();
        let has_unfollowed = (check.followed_until < tick || is_late) && !heap.records().is_empty();
        if has_unfollowed && (is_late || case.final_state.allocator_call.is_none()) {
            let mut stale = stale_access_in_slice(case, &failure)?;
            if let Some(fault) = fault.filter(|_| is_late && stale.is_none()) {
                stale = dangling::examine(case, fault)?;
            }
            match stale {
                Some(StaleAccess::Known(violation)) => {
                    errors.push(HeapError { violation, explains_ending: true, doubt: None })
                }
                Some(StaleAccess::DanglingAtStart(access)) => dangling_at_start = Some(access),
                None => {}
            }
        }
        blame_damage_for_allocator(case, &mut errors);
    }
    let narration = (!heap.records().is_empty() && !heap.is_narrowed && dangling_at_start.is_none())
        .then(|| narrate(case, check, &errors));
    Ok(HeapErrors { errors, dangling_at_start, coverage, narration })
}

fn is_near(case: &Case<'_>, violation: &Violation) -> bool {
    let chunk = case.heap.get(violation.chunk).range();
    chunk.hull(violation.first.range).len() - chunk.len() < FARTHEST_OVERFLOW
}

/// The user's own code, with an index that jumps over the chunk's edge.
fn is_stray_index(case: &Case<'_>, violation: &Violation) -> bool {
    let (chunk, access) = (case.heap.get(violation.chunk).range(), violation.first);
    chunk.hull(access.range).len() - chunk.len() < FARTHEST_HARMLESS_INDEX
        && case.heap.owner_of(access.range.start, access.tick).is_some()
        && case.run.symbols.is_user(access.pc, access.tick)
}

/// The way by which the pointer that made `access` came.
pub fn pointer_slice(case: &mut Case<'_>, access: &MemoryAccess) -> Result<Option<Slice>> {
    if access.by_kernel {
        let (registers, thread) = (case.run.registers(access.tick)?, case.run.history.thread_at(access.tick));
        let buffer = Gpr::SYSCALL_ARGUMENTS.into_iter().find(|&gpr| registers[gpr] == access.range.start.0);
        return buffer.map(|gpr| case.slice_pointer(thread, gpr, access.tick)).transpose();
    }
    let decoded = decode_at(&mut case.run, access.pc, access.tick)?;
    let operand = if access.writes { decoded.store } else { decoded.load };
    operand.map(|operand| case.slicer(SliceMode::Object).follow_address(&operand, access.tick)).transpose()
}

/// An address alone cannot tell a stale pointer from one that overflowed a neighbouring chunk.
fn confirm(case: &mut Case<'_>, mut error: HeapError) -> Result<Option<HeapError>> {
    let Violation { first, kind, is_tracked, chunk: guess, .. } = error.violation;
    if is_tracked {
        return Ok(Some(error));
    }
    let slice = pointer_slice(case, &first)?;
    let (source, was_rounded) =
        slice.map_or((ValueSource::Lost, false), |slice| (slice.source, slice.was_rounded));
    let Some(chunk) = source.chunk(&case.heap) else {
        let guess = case.heap.get(guess).range();
        // A pointer from before the start has a chunk of its own, which is not known.
        let is_in_freed = kind == ViolationKind::UseAfterFree && guess.overlaps(first.range);
        if (source.is_before_start() && !is_in_freed) || was_dangling_at_start(case, source, first.tick) {
            return Ok(None);
        }
        let touches_chunk = first.range.start <= guess.end && first.range.end > guess.start;
        let is_possible = !matches!(source, ValueSource::AddressOf(_) | ValueSource::SyscallResult(_));
        error.doubt = Some(
            "The pointer could not be followed back to its allocation, so the chunk is inferred from the address.",
        );
        return Ok((is_possible && touches_chunk && !was_rounded).then_some(error));
    };
    error.violation.chunk = case.heap.resized_by(chunk, first.tick);
    let (record, usable) =
        (case.heap.get(error.violation.chunk), case.heap.usable_range(error.violation.chunk));
    if record.is_freed_by(first.tick) {
        error.violation.kind = ViolationKind::UseAfterFree;
        let is_in_reach = match record.is_inherited() {
            true => record.possible_range().overlaps(first.range),
            false => kind == ViolationKind::UseAfterFree || usable.overlaps(first.range),
        };
        return Ok(is_in_reach.then_some(error));
    }
    if record.is_inherited() {
        return Ok(None);
    }
    // String routines read ahead into their neighbours, and round their pointers down to do it.
    let reads_ahead = !first.writes
        && (was_rounded || (kind == ViolationKind::UseAfterFree && usable.overlaps(first.range)));
    error.violation.kind = ViolationKind::OutOfBounds;
    Ok((usable.hull(first.range) != usable && !reads_ahead && is_near(case, &error.violation))
        .then_some(error))
}

/// Damage can pass through several of an allocator's calls before one of them trips over it.
fn blame_damage_for_allocator(case: &Case<'_>, errors: &mut [HeapError]) {
    let Some(open) = case.final_state.allocator_call else { return };
    let is_bad_free = case.heap.bad_frees.iter().any(|bad| bad.call == open);
    if is_bad_free || errors.iter().any(|error| error.explains_ending) {
        return;
    }
    if let Some(error) = errors.iter_mut().find(|error| error.violation.written.is_some()) {
        error.explains_ending = true;
        error.doubt = Some(
            "That the allocator failed because of this write is inferred: it is the first damage done to the heap.",
        );
    }
}

fn narrate(case: &Case<'_>, check: &MemoryCheck, errors: &[HeapError]) -> (Tick, String) {
    let end = case.final_tick();
    if check.followed_until != end {
        return (check.followed_until, why_partial(case, check));
    }
    let accesses = errors.iter().filter(|error| error.violation.kind != ViolationKind::DoubleFree);
    let first = accesses.map(|error| error.violation.first.tick).min();
    let outcome =
        first.map_or("all were in order".to_owned(), |tick| format!("the first bad one is at tick {tick}"));
    let scope = match case.heap.late_start {
        Some(_) => "the chunks that were allocated or freed in the trace",
        None => "the heap against its chunks, following each pointer from its allocation",
    };
    let sentence = format!("Checked every access to {scope}: {outcome}.");
    (first.unwrap_or(end), sentence)
}
