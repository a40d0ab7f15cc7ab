//! Chunks that were lost: those that nothing points to at the exit, and those that LeakSanitizer reported.

use std::collections::BTreeMap;

use raconteur_core::model::SeverityLevel::Low;
use raconteur_core::model::{BugClass, GuestAddr, Site, Tick};
use raconteur_core::symbols::runtime_names::LOADER;
use raconteur_core::{Result, prose};

use super::chunk_story::allocation_scene;
use super::wording::clause;
use crate::executions::entries;
use crate::finding::{Bearing, Finding, Scene};
use crate::heap::ChunkRecord;
use crate::investigate::analyses::{LostChunks, ReportedLeaks};
use crate::investigate::case::{Case, SanitizerReport, is_call_at};
use crate::runtimes::has_sanitized_heap;

const MAX_SITES: usize = 8;
const WHY: &str = "What is allocated here is never freed.";
const HARM: &str = "Memory is wasted, and none is damaged.";

/// A program that fails is not expected to tidy up, and one with no source cannot be mended here.
pub fn applies(case: &Case<'_>) -> bool {
    let symbols = case.run.symbols;
    case.exit_status() == Some(0)
        && !case.heap.is_narrowed
        && !symbols.user_source_files().is_empty()
        && !has_sanitized_heap(symbols)
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (heap, lost) = (case.heap.clone(), case.analysis::<LostChunks>()?);
    let mut by_site: BTreeMap<Site, (&ChunkRecord, u64, u64)> = BTreeMap::new();
    for record in &lost.chunks {
        let is_users = heap.user_caller(&record.allocated).is_some();
        // The loader keeps a thread's storage by a pointer that lies in the thread's cached stack.
        let by_loader = heap.callers(&record.allocated).take(3).any(|pc| {
            let module = case.run.symbols.module_at(pc, record.allocated.tick);
            module.is_some_and(|module| LOADER.has_file(&module.original))
        });
        if is_users && !by_loader && !heap.allocator(&record.allocated).is_custom {
            let (_, chunks, bytes) = by_site.entry(heap.site(&record.allocated)).or_insert((record, 0, 0));
            (*chunks, *bytes) = (*chunks + 1, *bytes + record.size);
        }
    }
    let mut leaks: Vec<_> = by_site.into_values().collect();
    leaks.sort_by_key(|&(_, _, bytes)| std::cmp::Reverse(bytes));
    let describe = |(record, chunks, bytes): (&ChunkRecord, u64, u64)| {
        let scene = allocation_scene(case, &record.allocated)?;
        let (chunks, bytes) = (prose::count(chunks, "chunk"), prose::size(bytes));
        let summary = format!(
            "The program lost {bytes} in {chunks} allocated {scene}: when it exited, nothing pointed to them any more."
        );
        let finding = Finding::new(BugClass::MEMORY_LEAK, Bearing::Remark, summary);
        Ok(finding.blame(&scene, WHY).severity(Low, HARM))
    };
    leaks.into_iter().take(MAX_SITES).map(describe).collect()
}

/// The leaks that LeakSanitizer reported, each taken back to its allocation.
pub fn reported(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    // It lists the direct leaks first, from the largest.
    for (leak, chunk) in &case.analysis::<ReportedLeaks>()?.leaks {
        let bearing = match (findings.is_empty(), leak.is_fatal(&mut case.run)?) {
            (true, true) => Bearing::Symptom,
            (true, false) => Bearing::Aside(leak.tick),
            (false, _) => Bearing::Remark,
        };
        findings.push(describe(case, leak, *chunk, bearing)?);
    }
    Ok(findings)
}

fn describe(
    case: &mut Case<'_>,
    leak: &SanitizerReport,
    chunk: Option<ChunkRecord>,
    bearing: Bearing,
) -> Result<Finding> {
    let report = &leak.printed;
    let (scene, doubt) = match chunk {
        Some(chunk) => (Some(allocation_scene(case, &chunk.allocated)?), None),
        None => {
            let (allocated, doubt) = last_call(case, &leak.callers(), leak.tick)?;
            (allocated.map(|tick| case.scene(tick)).transpose()?, doubt)
        }
    };
    let place = clause(", allocated ", scene.as_ref().map(Scene::with_caller));
    let (complaint, ending) = (report.complaint(), case.ending());
    let summary =
        format!("LeakSanitizer reported {}{place}. The program then {ending}.", prose::quote(complaint));
    let finding = Finding::new(BugClass::MEMORY_LEAK, bearing, summary)
        .severity(Low, HARM)
        .evidence("sanitizer", report.reporter.to_string())
        .evidence("message", complaint)
        .evidence("chunk_address", chunk.map(|chunk| chunk.address))
        .evidence("chunk_size", chunk.map(|chunk| chunk.size))
        .likely_if(doubt);
    let Some(scene) = scene else { return Ok(finding) };
    let told = format!("Found the allocation that has the stack which LeakSanitizer printed: {scene}.");
    Ok(finding.blame(&scene, WHY).tell(scene.tick, told))
}

/// The sanitizer's own `strdup` and the like call no allocator that the heap's log knows, so the call
/// is found by the address that it returns to.
fn last_call(
    case: &mut Case<'_>,
    callers: &[GuestAddr],
    before: Tick,
) -> Result<(Option<Tick>, Option<&'static str>)> {
    let Some(&caller) = callers.first() else { return Ok((None, None)) };
    let returns = entries(&mut case.run, &[caller + 1], Tick::ZERO..before)?;
    let Some(last) = returns.last() else { return Ok((None, None)) };
    let calls = case.run.calls(last.tick.back(1))?;
    let doubt = "That line ran more than once, and its last run is taken for one that leaked.";
    let call = calls.iter().rfind(|call| call.is_dated && is_call_at(call.site, caller));
    Ok((call.map(|call| call.tick), (returns.len() > 1).then_some(doubt)))
}
