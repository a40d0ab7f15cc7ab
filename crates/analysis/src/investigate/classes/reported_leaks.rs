//! The leaks that LeakSanitizer reported, each taken back to its allocation.

use raconteur_core::model::{BugClass, GuestAddr, SeverityLevel, Tick};
use raconteur_core::{Result, prose};

use crate::finding::{Bearing, Finding};
use crate::heap::ChunkRecord;
use crate::investigate::analyses::ReportedLeaks;
use crate::investigate::case::{Case, SanitizerReport, is_call_at};
use crate::investigate::investigator::Investigator;

pub struct LeakSanitizer;

impl Investigator for LeakSanitizer {
    fn name(&self) -> &str {
        "leak-sanitizer"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        case.sanitizer.reports.iter().any(SanitizerReport::is_leak)
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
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
}

fn describe(
    case: &mut Case<'_>,
    leak: &SanitizerReport,
    chunk: Option<ChunkRecord>,
    bearing: Bearing,
) -> Result<Finding> {
    let report = &leak.printed;
    let (allocated, doubt) = match chunk {
        Some(chunk) => (Some(chunk.allocated.tick), None),
        None => last_call(case, &leak.callers(), leak.tick)?,
    };
    let scene = allocated.map(|tick| case.scene(tick)).transpose()?;
    let place =
        scene.as_ref().map(|scene| format!(", allocated {}", scene.with_caller())).unwrap_or_default();
    let (complaint, ending) = (report.complaint(), case.ending());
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
        Some(scene) => finding.blame(&scene, "What is allocated here is never freed.").tell(
            scene.tick,
            format!("Found the allocation that has the stack which LeakSanitizer printed: {scene}."),
        ),
        None => finding,
    })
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
