//! The leaks that LeakSanitizer reported, each taken back to its allocation.
//!
//! Its report gives only the stack of the allocation. The heap's log has every chunk that came from that
//! stack, and when.

use raconteur_core::model::{AddrRange, BugClass, GuestAddr, SeverityLevel, Tick};
use raconteur_core::{Result, prose};

use super::leaks::unreachable;
use crate::heap::ChunkRecord;
use crate::investigate::sanitized::{Objection, is_call_at};
use crate::investigate::{Bearing, Case, Finding, Investigator};
use crate::logs::Role;

/// A sanitizer keeps no more frames than this of an allocation's stack.
const DEEPEST_STACK: usize = 256;

pub struct ReportedLeaks;

impl Investigator for ReportedLeaks {
    fn name(&self) -> &str {
        "leak-sanitizer"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        case.objections.iter().any(is_leak)
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let leaks: Vec<_> = case.objections.iter().filter(|objection| is_leak(objection)).cloned().collect();
        let mut findings = Vec::new();
        // It lists the direct leaks first, from the largest.
        for leak in &leaks {
            let bearing = match (findings.is_empty(), leak.is_fatal(&mut case.run)?) {
                (true, true) => Bearing::Symptom,
                (true, false) => Bearing::Aside(leak.tick),
                (false, _) => Bearing::Remark,
            };
            findings.push(describe(case, leak, bearing)?);
        }
        Ok(findings)
    }
}

fn is_leak(objection: &Objection) -> bool {
    objection.report.class() == BugClass::MEMORY_LEAK
}

fn describe(
    case: &mut Case<'_>,
    Objection { tick, report }: &Objection,
    bearing: Bearing,
) -> Result<Finding> {
    // The first frame is the allocator.
    let frames = report.stack(Role::Event).into_iter().flat_map(|stack| &stack.frames);
    let mut callers: Vec<_> = frames.map(|frame| frame.address).collect();
    callers.dedup();
    let callers = callers.get(1..).unwrap_or_default();
    let chunk = leaked_chunk(case, callers, *tick)?;
    let (allocated, doubt) = match chunk {
        Some(chunk) => (Some(chunk.allocated.tick), None),
        None => last_call(case, callers, *tick)?,
    };
    let scene = allocated.map(|tick| case.scene(tick)).transpose()?;
    let place =
        scene.as_ref().map(|scene| format!(", allocated {}", scene.with_caller())).unwrap_or_default();
    let (complaint, ending) = (report.complaint(), case.ending()?);
    let summary =
        format!("LeakSanitizer reported {}{place}. The program then {ending}.", prose::quote(complaint));
    let finding = Finding::new(BugClass::MEMORY_LEAK, bearing, summary)
        .severity(SeverityLevel::Low, "Memory is wasted, and none is damaged.")
        .evidence("sanitizer", report.reporter.to_string())
        .evidence("message", complaint)
        .evidence("chunk_address", chunk.map(|chunk| chunk.address))
        .evidence("chunk_size", chunk.map(|chunk| chunk.size))
        .likely_if(doubt);
    Ok(match scene {
        Some(scene) => {
            finding.root_cause("allocated_at", &scene, "What is allocated here is never freed.").tell(
                scene.tick,
                format!("Found the allocation that has the stack which LeakSanitizer printed: {scene}."),
            )
        }
        None => finding,
    })
}

/// The first of the chunks that were live at `tick` whose stack is most like `callers`, and that is lost.
fn leaked_chunk(case: &mut Case<'_>, callers: &[GuestAddr], tick: Tick) -> Result<Option<ChunkRecord>> {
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
    let lost = unreachable(case, &live, roots, tick)?;
    let is_lost =
        |record: &&&ChunkRecord| lost.binary_search_by_key(&record.address, |lost| lost.address).is_ok();
    Ok(alike.iter().find(is_lost).or(alike.first()).map(|&&record| record))
}

/// The sanitizer's own `strdup` and the like call no allocator that the heap's log knows, so the call
/// is found by the address that it returns to.
fn last_call(
    case: &mut Case<'_>,
    callers: &[GuestAddr],
    before: Tick,
) -> Result<(Option<Tick>, Option<&'static str>)> {
    let Some(&caller) = callers.first() else { return Ok((None, None)) };
    let returns = case.run.entries(&[caller + 1], Tick::ZERO..before)?;
    let Some(last) = returns.last() else { return Ok((None, None)) };
    let calls = case.run.calls(last.tick.back(1))?;
    let doubt = "That line ran more than once, and its last run is taken for one that leaked.";
    Ok((
        calls.iter().rfind(|call| is_call_at(call.site, caller)).map(|call| call.tick),
        (returns.len() > 1).then_some(doubt),
    ))
}
