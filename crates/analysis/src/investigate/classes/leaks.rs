//! Chunks that nothing points to any more when the program exits.

use std::collections::BTreeMap;

use raconteur_core::model::{AddrRange, BugClass, Coverage, GuestAddr, SeverityLevel, Site, Tick};
use raconteur_core::trace::Backing;
use raconteur_core::{Result, prose};

use crate::heap::ChunkRecord;
use crate::investigate::coverage::TO_CHECK_ALL;
use crate::investigate::sanitized::has_sanitized_heap;
use crate::investigate::{Bearing, Case, Finding, Investigator};

/// With more memory than this to search, leaks are not looked for.
const MAX_SEARCHED_BYTES: u64 = 1 << 29;
const BLOCK: u64 = 1 << 20;
const MAX_SITES: usize = 8;

pub struct Leaks;

impl Investigator for Leaks {
    fn name(&self) -> &str {
        "memory-leak"
    }

    /// A program that fails is not expected to tidy up, and one with no source cannot be mended here.
    fn matches(&self, case: &Case<'_>) -> bool {
        let symbols = case.run.symbols;
        case.exit_status() == Some(0)
            && !case.heap.is_narrowed
            && !symbols.user_source_files().is_empty()
            && !has_sanitized_heap(symbols)
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let heap = case.heap.clone();
        let mut live: Vec<&ChunkRecord> =
            heap.records().iter().filter(|record| record.freed.is_none()).collect();
        live.sort_by_key(|record| record.address);
        let mut by_site: BTreeMap<Site, (&ChunkRecord, u64, u64)> = BTreeMap::new();
        let roots = roots(case, &live);
        for record in unreachable(case, &live, roots, case.finale.tick)? {
            let is_users = heap.user_caller(&record.allocated).is_some();
            // The loader keeps a thread's storage by a pointer that lies in the thread's cached stack.
            let by_loader = heap.callers(&record.allocated).take(3).any(|pc| {
                let module = case.run.symbols.module_at(pc, record.allocated.tick);
                module.is_some_and(|module| module.original.to_string_lossy().contains("/ld-"))
            });
            if is_users && !by_loader && !heap.allocator(&record.allocated).is_custom {
                let (_, chunks, bytes) =
                    by_site.entry(heap.site(&record.allocated)).or_insert((record, 0, 0));
                (*chunks, *bytes) = (*chunks + 1, *bytes + record.size);
            }
        }
        let mut leaks: Vec<_> = by_site.into_values().collect();
        leaks.sort_by_key(|&(_, _, bytes)| std::cmp::Reverse(bytes));
        let describe = |(record, chunks, bytes): (&ChunkRecord, u64, u64)| {
            let scene = case.scene(record.allocated.tick)?;
            let (chunks, bytes) = (prose::count(chunks, "chunk"), prose::size(bytes));
            let summary = format!(
                "The program lost {bytes} in {chunks} allocated {scene}: when it exited, nothing pointed to them any more."
            );
            Ok(Finding::new(BugClass::MEMORY_LEAK, Bearing::Remark, summary)
                .root_cause("allocated_at", &scene, "What is allocated here is never freed.")
                .severity(SeverityLevel::Low, "Memory is wasted, and none is damaged."))
        };
        leaks.into_iter().take(MAX_SITES).map(describe).collect()
    }
}

/// Every writable mapping that is not the heap's.
fn roots(case: &Case<'_>, live: &[&ChunkRecord]) -> Vec<AddrRange> {
    let sp = case.finale.registers.sp();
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

/// Marks `live`, which is sorted by address, from the roots in `pending`. Any word that points into a chunk keeps it.
pub(super) fn unreachable<'r>(
    case: &mut Case<'_>,
    live: &[&'r ChunkRecord],
    mut pending: Vec<AddrRange>,
    tick: Tick,
) -> Result<Vec<&'r ChunkRecord>> {
    let searched: u64 =
        pending.iter().map(|range| range.len()).chain(live.iter().map(|record| record.size)).sum();
    if live.is_empty() {
        return Ok(Vec::new());
    }
    if searched > MAX_SEARCHED_BYTES && !case.checks.is_whole_run {
        let why = format!("Leaks were not looked for in so much memory; {TO_CHECK_ALL}.");
        case.checks.note(Coverage::skipped(Leaks.name(), why));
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
                let points_in = address == live[index].address || live[index].range().contains(address);
                if points_in && !std::mem::replace(&mut is_reached[index], true) {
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
