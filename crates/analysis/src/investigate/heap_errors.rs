//! Turns the memory check's suspects into errors: each is confirmed by where its pointer came
//! from, and weighed against what the ending depended on.

use std::mem::take;
use std::rc::Rc;

use raconteur_core::model::{AddrRange, BugClass, Gpr, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::{Result, prose};
use rustc_hash::FxHashSet;

use super::Case;
use super::coverage::{HEAP, TO_CHECK_ALL, unchecked_memory};
use super::culprit::Culprit;
use super::finale::{FaultKind, decode_at};
use super::sanitized::Objection;
use crate::heap::{ChunkId, MemoryAccess, MemoryCheck, Violation, ViolationKind};
use crate::logs::Reporter;
use crate::slice::{ExecutedStep, Slice, SliceMode, StepKind, ValueLocation, ValueSource};

/// Each costs a backward slice.
const MAX_CONFIRMED: usize = 24;
/// An access further than this from its chunk is a wild pointer's, not an overflow.
const FARTHEST_OVERFLOW: u64 = 1 << 30;
/// The same for one that lands in another chunk, with no crash to show that it was a mistake.
const FARTHEST_HARMLESS_INDEX: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct HeapError {
    pub violation: Violation,
    pub explains_ending: bool,
    /// A sentence on what was inferred.
    pub doubt: Option<&'static str>,
}

impl Case<'_> {
    /// In time order.
    pub(super) fn heap_errors(&mut self) -> Result<Rc<[HeapError]>> {
        if let Some(known) = &self.heap_errors {
            return Ok(known.clone());
        }
        // If the check fails, only the first investigator to ask pays for it and reports it.
        self.heap_errors = Some(Rc::new([]));
        let reported = self.sanitizer_error();
        let mut errors = match self.objections.first().map(|objection| objection.report.reporter) {
            Some(reporter) if reported.is_some() || self.was_stopped_by_asan() => {
                let why = format!("The report of {reporter} was read in place of the memory check.");
                unchecked_memory(&why).into_iter().for_each(|entry| self.checks.note(entry));
                reported.into_iter().collect()
            }
            _ => self.checked_errors()?,
        };
        errors.sort_by_key(|error| error.violation.first.tick);
        Ok(self.heap_errors.insert(errors.into()).clone())
    }

    pub(super) fn was_stopped_by_asan(&self) -> bool {
        self.objections.iter().any(|objection| objection.report.reporter == Reporter::Address)
    }

    fn checked_errors(&mut self) -> Result<Vec<HeapError>> {
        let (heap, tick, fault) = (self.heap.clone(), self.finale.tick, self.refused_access());
        let (scope, until) = (self.scope(), self.fatal_leak_check().unwrap_or(tick));
        let mut check = MemoryCheck::run(&mut self.run, &heap, (until, fault), scope, &self.checks.progress)?;
        check.extend(until, tick);
        self.note_memory_check(&check);
        // What it saw is worth looking into, even if it ran out of time.
        self.run.allow(self.checks.time);
        (self.spans, self.after_return) = (take(&mut check.spans), take(&mut check.after_return));
        let culprit = if check.violations.is_empty() && !self.finale.is_crash() {
            Rc::default()
        } else {
            self.culprit()?
        };

        // A library that is handed bad memory may give up with no trace of why, as by an exception.
        let last_call = match self.finale.is_crash() && !check.violations.is_empty() {
            true => self.scene(tick)?.user_tick,
            false => tick,
        };
        let (history, thread) = (self.run.history, self.finale.thread);
        let explains = |violation: &Violation| {
            (last_call < violation.last.tick && history.thread_at(violation.last.tick) == thread)
                || fault.is_some_and(|fault| violation.last.tick == fault.tick)
                || taints(violation, &culprit)
        };
        let mut violations: Vec<_> =
            check.violations.iter().map(|violation| (*violation, explains(violation))).collect();
        violations.sort_by_key(|&(_, explains)| !explains);
        let mut seen = FxHashSet::default();
        violations.retain(|(violation, explains)| {
            let is_believable = violation.kind != ViolationKind::InOtherChunk
                || (*explains && self.is_near(violation))
                || (violation.first.tick <= check.followed_until && self.is_stray_index(violation));
            is_believable
                && seen.insert((
                    violation.kind,
                    heap.get(violation.chunk).allocated.stack,
                    violation.first.pc,
                ))
        });

        let (mut errors, mut slices, mut passed_over) = (Vec::new(), 0, check.passed_over);
        for (violation, explains_ending) in violations {
            slices += usize::from(!violation.is_tracked);
            if errors.len() == MAX_CONFIRMED
                || (!violation.is_tracked && slices > self.checks.at_most(MAX_CONFIRMED))
            {
                passed_over += 1;
                continue;
            }
            let doubt = (violation.kind == ViolationKind::InOtherChunk && !explains_ending).then_some(
                "It lies wholly in another chunk, so that it was not meant to is inferred from where its pointer came from.",
            );
            errors.extend(self.confirm(HeapError { violation, explains_ending, doubt })?);
        }
        if passed_over > 0 {
            let places = prose::count(passed_over as u64, "place");
            let next = if errors.is_empty() { TO_CHECK_ALL } else { "mend what was found, and record again" };
            self.note_shortfall(HEAP, format!("Doubtful accesses at {places} were not looked into; {next}."));
        }
        if !errors.iter().any(|error| error.explains_ending) {
            if check.followed_until < tick
                && !heap.records().is_empty()
                && self.fatal_allocator_call().is_none()
            {
                errors.extend(self.stale_access_in_slice(&culprit)?);
            }
            self.blame_damage_for_allocator(&mut errors);
        }
        if !heap.records().is_empty() && !heap.is_narrowed {
            self.narrate_check(&check, &errors);
        }
        Ok(errors)
    }

    /// When LeakSanitizer began the check that ended the run. None of the program's code runs after
    /// that, and naming a leak's frames can take more ticks than the program did.
    fn fatal_leak_check(&self) -> Option<Tick> {
        let symbols = self.run.symbols;
        let is_check = |call: &&Frame| {
            symbols
                .symbol_at(call.target, call.tick)
                .is_some_and(|symbol| symbol.name.starts_with("__lsan::DoLeakCheck"))
        };
        self.finale.calls.iter().find(is_check).map(|call| call.tick).filter(|_| self.finale.fault.is_none())
    }

    fn refused_access(&self) -> Option<MemoryAccess> {
        let fault = self.finale.fault.as_ref()?;
        let (range, writes) = match fault.kind {
            FaultKind::Access { range, writes, .. } => (range, writes),
            // A call through memory to an address that is not canonical is refused after its load.
            FaultKind::Jump { from: ValueLocation::Memory(range), .. } if fault.tick == self.finale.tick => {
                (range, false)
            }
            _ => return None,
        };
        Some(MemoryAccess { tick: fault.tick, pc: fault.pc(), range, writes, by_kernel: false })
    }

    fn is_near(&self, violation: &Violation) -> bool {
        let chunk = self.heap.get(violation.chunk).range();
        chunk.hull(violation.first.range).len() - chunk.len() < FARTHEST_OVERFLOW
    }

    /// The user's own code, with an index that jumps over the chunk's edge.
    fn is_stray_index(&self, violation: &Violation) -> bool {
        let (chunk, access) = (self.heap.get(violation.chunk).range(), violation.first);
        chunk.hull(access.range).len() - chunk.len() < FARTHEST_HARMLESS_INDEX
            && self.heap.owner_of(access.range.start, access.tick).is_some()
            && self.run.symbols.is_user(access.pc, access.tick)
    }

    /// The way by which the pointer that made `access` came.
    pub(super) fn pointer_slice(&mut self, access: &MemoryAccess) -> Result<Option<Slice>> {
        if access.by_kernel {
            let (registers, thread) =
                (self.run.registers(access.tick)?, self.run.history.thread_at(access.tick));
            let buffer =
                Gpr::SYSCALL_ARGUMENTS.into_iter().find(|&gpr| registers[gpr] == access.range.start.0);
            return buffer
                .map(|gpr| {
                    self.slicer(SliceMode::Object).follow(ValueLocation::gpr(thread, gpr), access.tick)
                })
                .transpose();
        }
        let decoded = decode_at(&mut self.run, access.pc, access.tick)?;
        let operand = if access.writes { decoded.store } else { decoded.load };
        operand
            .map(|operand| self.slicer(SliceMode::Object).follow_address(&operand, access.tick))
            .transpose()
    }

    /// An address alone cannot tell a stale pointer from one that ran over from next door.
    fn confirm(&mut self, mut error: HeapError) -> Result<Option<HeapError>> {
        let Violation { first, kind, is_tracked, chunk: guess, .. } = error.violation;
        if is_tracked {
            return Ok(Some(error));
        }
        let slice = self.pointer_slice(&first)?;
        let (source, was_rounded) =
            slice.map_or((ValueSource::Lost, false), |slice| (slice.source, slice.was_rounded));
        let ValueSource::Allocation(chunk) = source else {
            let touches_chunk = first.range.start <= self.heap.get(guess).range().end
                && first.range.end > self.heap.get(guess).address;
            let is_possible = !matches!(source, ValueSource::AddressOf(_) | ValueSource::SyscallResult(_));
            error.doubt = Some(
                "The pointer could not be followed back to its allocation, so the chunk is inferred from the address.",
            );
            return Ok((is_possible && touches_chunk && !was_rounded).then_some(error));
        };
        error.violation.chunk = self.heap.resized_by(chunk, first.tick);
        let (record, usable) =
            (self.heap.get(error.violation.chunk), self.heap.usable_range(error.violation.chunk));
        if record.is_freed_by(first.tick) {
            error.violation.kind = ViolationKind::UseAfterFree;
            return Ok((kind == ViolationKind::UseAfterFree || usable.overlaps(first.range)).then_some(error));
        }
        // String routines read ahead into their neighbours, and round their pointers down to do it.
        let reads_ahead = !first.writes
            && (was_rounded || (kind == ViolationKind::UseAfterFree && usable.overlaps(first.range)));
        error.violation.kind = ViolationKind::OutOfBounds;
        Ok((usable.hull(first.range) != usable && !reads_ahead && self.is_near(&error.violation))
            .then_some(error))
    }

    /// Before the stretch in which pointers are followed, the check cannot see a stale pointer to
    /// memory that was handed out again. If one fed the ending, a slice shows it.
    fn stale_access_in_slice(&mut self, culprit: &Culprit) -> Result<Option<HeapError>> {
        let transfers = culprit.slice.iter().flat_map(|slice| &slice.transfers);
        let accesses = transfers
            .flat_map(|transfer| [(transfer.step, transfer.from, false), (transfer.step, transfer.to, true)]);
        let mut accesses: Vec<(ExecutedStep, Option<AddrRange>, bool)> =
            accesses.filter(|(_, range, _)| range.is_some()).take(MAX_CONFIRMED).collect();
        let heap = self.heap.clone();
        // A slice may replay the whole run, and memory that was never freed needs none.
        let was_freed = |range: AddrRange, tick| {
            heap.owner_of(range.start, tick).is_some()
                && heap
                    .before(tick)
                    .any(|(_, chunk)| chunk.range().overlaps(range) && chunk.is_freed_by(tick))
        };
        let loads = culprit.loads.iter().filter_map(|step| Some((*step, step.load?)));
        for (step, load) in loads
            .take(MAX_CONFIRMED * 4)
            .filter(|(step, load)| was_freed(*load, step.tick))
            .take(MAX_CONFIRMED / 4)
        {
            let writer = self.walker.last_write(&mut self.run, load, step.tick)?;
            accesses.push((step, Some(load), false));
            accesses.extend(
                writer
                    .filter(|writer| writer.kind == StepKind::Instruction)
                    .map(|writer| (writer, writer.store, true)),
            );
        }
        accesses.sort_by_key(|(step, ..)| std::cmp::Reverse(step.tick));
        accesses.dedup_by_key(|(step, _, writes)| (step.tick, *writes));
        let mut oldest = None;
        for (ExecutedStep { tick, pc, .. }, range, writes) in accesses {
            let Some(range) = range.filter(|&range| was_freed(range, tick)) else {
                continue;
            };
            let access = MemoryAccess { tick, pc, range, writes, by_kernel: false };
            if let Some(ValueSource::Allocation(chunk)) =
                self.pointer_slice(&access)?.map(|slice| slice.source)
                && let Some(chunk) = self.stale_chunk(chunk, &access)
            {
                oldest = Some(Violation::new(ViolationKind::UseAfterFree, chunk, true, access, range));
            }
        }
        Ok(oldest.map(|violation| HeapError { violation, explains_ending: true, doubt: None }))
    }

    fn stale_chunk(&self, chunk: ChunkId, access: &MemoryAccess) -> Option<ChunkId> {
        let chunk = self.heap.resized_by(chunk, access.tick);
        let record = self.heap.get(chunk);
        // `realloc` reads the old chunk after the call that frees it has begun.
        let in_allocator = self
            .heap
            .next_after(access.tick)
            .is_some_and(|next| self.heap.get(next).allocated.tick < access.tick);
        (record.is_freed_by(access.tick) && record.range().overlaps(access.range) && !in_allocator)
            .then_some(chunk)
    }

    /// Damage can pass through several of an allocator's calls before one of them trips over it.
    fn blame_damage_for_allocator(&self, errors: &mut [HeapError]) {
        let Some(open) = self.fatal_allocator_call() else { return };
        if self.heap.bad_frees.iter().any(|bad| bad.call == open)
            || errors.iter().any(|error| error.explains_ending)
        {
            return;
        }
        if let Some(error) = errors.iter_mut().find(|error| error.violation.written.is_some()) {
            error.explains_ending = true;
            error.doubt = Some(
                "That the allocator failed because of this write is inferred: it is the first damage done to the heap.",
            );
        }
    }

    fn sanitizer_error(&self) -> Option<HeapError> {
        let &Objection { tick, ref report } = self.objections.first()?;
        let kind = match report.class() {
            class if class == BugClass::USE_AFTER_FREE => ViolationKind::UseAfterFree,
            class if class == BugClass::HEAP_BUFFER_OVERFLOW => ViolationKind::OutOfBounds,
            _ => return None,
        };
        let (range, chunk) = (report.access?, self.heap.owner_of(report.region?.start, tick)?);
        let (pc, writes) = (self.finale.registers.pc, report.writes?);
        let access = MemoryAccess { tick, pc, range, writes, by_kernel: false };
        Some(HeapError {
            violation: Violation::new(kind, chunk, true, access, range),
            explains_ending: true,
            doubt: None,
        })
    }

    fn narrate_check(&mut self, check: &MemoryCheck, errors: &[HeapError]) {
        let end = self.finale.tick;
        if check.judged != (Tick::ZERO..end) {
            return self.narrate(check.judged.end, self.why_partial(check));
        }
        let (following, all_clear) = match &check.tail {
            None => (", following each pointer from its allocation".to_owned(), "all were in order"),
            Some(tail) => (
                format!(", by address alone from tick {} to tick {}", check.followed_until, tail.start),
                "none touched freed or unowned memory, which leaves open a stale pointer into a reused chunk",
            ),
        };
        let accesses = errors.iter().filter(|error| error.violation.kind != ViolationKind::DoubleFree);
        let first = accesses.map(|error| error.violation.first.tick).min();
        let outcome =
            first.map_or(all_clear.to_owned(), |tick| format!("the first bad one is at tick {tick}"));
        let sentence = format!("Checked every access to the heap against its chunks{following}: {outcome}.");
        self.narrate(first.unwrap_or(end), sentence);
    }
}

fn taints(violation: &Violation, culprit: &Culprit) -> bool {
    culprit.loads.iter().any(|step| step.load.is_some_and(|load| violation.taints(load, step.tick)))
}
