//! Chunks that nothing points to any more when the program exits.

use std::collections::BTreeMap;

use raconteur_core::model::{BugClass, SeverityLevel, Site};
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding};
use crate::heap::ChunkRecord;
use crate::investigate::analyses::LostChunks;
use crate::investigate::case::{Case, has_sanitized_heap};
use crate::investigate::investigator::Investigator;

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
        let (heap, lost) = (case.heap.clone(), case.analysis::<LostChunks>()?);
        let mut by_site: BTreeMap<Site, (&ChunkRecord, u64, u64)> = BTreeMap::new();
        for record in &lost.chunks {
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
                .blame(&scene, "What is allocated here is never freed.")
                .severity(SeverityLevel::Low, "Memory is wasted, and none is damaged."))
        };
        leaks.into_iter().take(MAX_SITES).map(describe).collect()
    }
}
