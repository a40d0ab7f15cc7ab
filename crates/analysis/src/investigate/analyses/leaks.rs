//! Finds the chunks that nothing points to any more.
//!
//! It marks as a conservative garbage collector does. The *roots* are the writable memory outside the heap.
//! Any word in a root, or in a marked chunk, that looks like a pointer into a chunk marks that chunk.
//! What is left unmarked is lost.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, BugClass, Coverage, GuestAddr, Tick};
use raconteur_core::trace::Backing;

use crate::heap::ChunkRecord;
use crate::investigate::case::{Analysis, Case, SanitizerReport, is_call_at};
use crate::investigate::coverage::TO_CHECK_ALL;

/// With more memory than this to search, leaks are not looked for.
const MAX_SEARCHED_BYTES: u64 = 1 << 29;
const BLOCK: u64 = 1 << 20;
/// A sanitizer keeps no more frames than this of an allocation's stack.
const DEEPEST_STACK: usize = 256;

/// The chunks that were neither freed nor pointed to when the run ended.
pub struct LostChunks {
    /// By address.
    pub chunks: Vec<ChunkRecord>,
    coverage: Option<Coverage>,
}

impl Analysis for LostChunks {
    fn compute(case: &mut Case<'_>) -> Result<LostChunks> {
        let (heap, mut coverage) = (case.heap.clone(), None);
        let mut live: Vec<_> =
            heap.records().iter().filter(|record| record.freed.is_none() && !record.is_inherited()).collect();
        live.sort_by_key(|record| record.address);
        let roots =
            if heap.late_start.is_some() { roots_with_unknown_chunks(case) } else { roots(case, &live) };
        let lost = unreachable(case, &live, roots, case.final_tick(), &mut coverage)?;
        Ok(LostChunks { chunks: lost.into_iter().copied().collect(), coverage })
    }

    fn coverage(&self) -> &[Coverage] {
        self.coverage.as_slice()
    }
}

/// The leaks that LeakSanitizer reported. It prints only the stack of each allocation, and the heap's log
/// has every chunk that came from that stack.
pub struct ReportedLeaks {
    /// Each report, and a chunk that it is about.
    pub leaks: Vec<(SanitizerReport, Option<ChunkRecord>)>,
    coverage: Option<Coverage>,
}

impl Analysis for ReportedLeaks {
    fn compute(case: &mut Case<'_>) -> Result<ReportedLeaks> {
        let (mut leaks, mut coverage) = (Vec::new(), None);
        for leak in case.sanitizer.clone().reports.iter().filter(|report| report.is_leak()) {
            leaks.push((leak.clone(), leaked_chunk(case, &leak.callers(), leak.tick, &mut coverage)?));
        }
        Ok(ReportedLeaks { leaks, coverage })
    }

    fn coverage(&self) -> &[Coverage] {
        self.coverage.as_slice()
    }
}

/// The first of the chunks that were live at `tick` whose stack is most like `callers`, and that is lost.
fn leaked_chunk(
    case: &mut Case<'_>,
    callers: &[GuestAddr],
    tick: Tick,
    coverage: &mut Option<Coverage>,
) -> Result<Option<ChunkRecord>> {
    let heap = case.heap.clone();
    let mut live: Vec<_> =
        heap.before(tick).map(|(_, record)| record).filter(|record| !record.is_freed_by(tick)).collect();
    live.sort_by_key(|record| record.address);
    // With no frame pointers, the sanitizer's stack is right only at its top.
    let likeness = |record: &ChunkRecord| {
        let sites: Vec<_> = heap.callers(&record.allocated).take(DEEPEST_STACK).collect();
        callers.iter().take_while(|&&caller| sites.iter().any(|&site| is_call_at(site, caller))).count()
    };
    let best = live.iter().map(|record| likeness(record)).max().unwrap_or(0);
    let mut alike: Vec<_> =
        live.iter().filter(|record| best > 0 && likeness(record) == best).copied().collect();
    alike.sort_by_key(|record| record.allocated.tick);
    if alike.len() < 2 {
        return Ok(alike.first().map(|&&record| record));
    }
    let symbols = case.run.symbols;
    let is_global = |range: &AddrRange| {
        let module = symbols.module_at(range.start, tick);
        module.is_some_and(|module| symbols.user_modules().any(|users| users == module))
    };
    let writable = case.run.history.final_mappings.iter().filter(|mapping| mapping.protection.writable());
    let roots = writable.map(|mapping| mapping.range).filter(is_global).collect();
    let lost = unreachable(case, &live, roots, tick, coverage)?;
    let is_lost =
        |record: &&&ChunkRecord| lost.binary_search_by_key(&record.address, |lost| lost.address).is_ok();
    Ok(alike.iter().find(is_lost).or(alike.first()).map(|&&record| record))
}

/// Every writable mapping that is not the heap's.
fn roots(case: &Case<'_>, live: &[&ChunkRecord]) -> Vec<AddrRange> {
    let sp = case.final_state.registers.sp();
    let mut pending: Vec<AddrRange> = Vec::new();
    for mapping in case.run.history.final_mappings.iter().filter(|mapping| mapping.protection.writable()) {
        let first = live.get(live.partition_point(|record| record.address < mapping.range.start));
        let first = first.filter(|record| mapping.range.contains(record.address));
        pending.push(match (mapping.backing, first) {
            (Backing::Stack, _) if mapping.range.contains(sp) => AddrRange { start: sp, ..mapping.range },
            (Backing::Heap | Backing::Anonymous, Some(_)) | (Backing::Heap, None) if !is_static(case) => {
                continue;
            }
            (_, Some(first)) => AddrRange { end: first.address, ..mapping.range },
            _ => mapping.range,
        });
    }
    pending
}

/// A chunk from before the trace may hold the only pointer to another, so all memory but the known chunks is a root.
fn roots_with_unknown_chunks(case: &Case<'_>) -> Vec<AddrRange> {
    let known = case.heap.records().iter().filter(|record| !record.is_inherited() || record.freed.is_some());
    let mut known = Vec::from_iter(known.map(ChunkRecord::range));
    known.sort_unstable_by_key(|range| range.start);
    let (mut known, mut roots, sp) =
        (known.into_iter().peekable(), Vec::new(), case.final_state.registers.sp());
    for mapping in case.run.history.final_mappings.iter().filter(|mapping| mapping.protection.writable()) {
        let AddrRange { mut start, end } = mapping.range;
        if mapping.backing == Backing::Stack && mapping.range.contains(sp) {
            start = sp;
        }
        while let Some(chunk) = known.next_if(|chunk| chunk.start < end) {
            roots.extend((start < chunk.start).then_some(AddrRange { start, end: chunk.start }));
            start = start.max(GuestAddr(chunk.end.0.next_multiple_of(8)));
        }
        roots.extend((start < end).then_some(AddrRange { start, end }));
    }
    roots
}

/// Marks `live`, which is sorted by address, from the roots in `pending`. Any word that points into a chunk keeps it.
fn unreachable<'r>(
    case: &mut Case<'_>,
    live: &[&'r ChunkRecord],
    mut pending: Vec<AddrRange>,
    tick: Tick,
    coverage: &mut Option<Coverage>,
) -> Result<Vec<&'r ChunkRecord>> {
    let searched: u64 =
        pending.iter().map(|range| range.len()).chain(live.iter().map(|record| record.size)).sum();
    if live.is_empty() {
        return Ok(Vec::new());
    }
    if searched > MAX_SEARCHED_BYTES && !case.limits.is_whole_run {
        let why = format!("Leaks were not looked for in so much memory; {TO_CHECK_ALL}.");
        *coverage = Some(Coverage::skipped(BugClass::MEMORY_LEAK.as_str(), why));
        return Ok(Vec::new());
    }
    let mut is_reached = vec![false; live.len()];
    let heap = live[0].range().hull(live[live.len() - 1].range());
    while let Some(range) = pending.pop() {
        let block = AddrRange::new(range.start, range.len().min(BLOCK));
        pending.extend((block != range).then_some(AddrRange { start: block.end, ..range }));
        for word in case.run.bytes(block, tick)?.as_chunks::<8>().0 {
            let address = GuestAddr(u64::from_le_bytes(*word));
            if heap.start <= address && address <= heap.end {
                let index = live.partition_point(|record| record.address <= address) - 1;
                if live[index].holds(address) && !std::mem::replace(&mut is_reached[index], true) {
                    pending.push(live[index].range());
                }
            }
        }
    }
    Ok(live.iter().zip(is_reached).filter(|(_, is_reached)| !is_reached).map(|(record, _)| *record).collect())
}

/// A static program keeps its thread-local storage at the start of the break.
fn is_static(case: &Case<'_>) -> bool {
    case.run.symbols.modules().all(|module| module.is_executable)
}
