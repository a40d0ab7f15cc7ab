//! Keeps a report from blaming the program for a syscall that the recorder made fail, such as `io_uring_setup`.

use raconteur_core::model::{Basis, BugClass, Confidence, Suspect};
use raconteur_core::{Result, prose};

use super::case::Case;
use crate::finding::Finding;
use crate::slice::dynamic::{DynamicSlice, NodeKind};

/// An error code that is tested and passed up through several calls keeps more weight than this.
const LEAST_WEIGHT: f32 = 0.25;
const EVIDENCE: &str = "declined_call";

/// If the failure follows from such a call, says so. It is then the only suspect, which the result tells, unless
/// the program also misused its memory on the way.
pub fn explains(case: &mut Case<'_>, finding: &mut Finding, slice: &DynamicSlice) -> Result<bool> {
    let declined = &case.run.history.declined;
    let results =
        slice.nodes.iter().filter(|node| node.kind == NodeKind::Kernel && node.path.weight >= LEAST_WEIGHT);
    let mut places =
        results.filter_map(|node| declined.binary_search_by_key(&node.step.tick, |&(tick, _)| tick).ok());
    let Some((tick, call)) = places.next().map(|place| declined[place].clone()) else { return Ok(false) };
    finding.summary = format!(
        "The recorder made {call} fail, and this follows from that, so a plain run may not show it. {}",
        finding.summary
    );
    finding.confidence = Confidence::Likely;
    finding.evidence.insert(EVIDENCE.into(), call.as_str().into());
    if finding.heap_context.is_some() || finding.basis == Basis::Shown {
        return Ok(false);
    }
    let (scene, why) = (case.scene(tick)?, format!("The recorder made {call} fail here."));
    finding.suspects = vec![Suspect::new(scene.frame(), scene.tick, Basis::Symptom, why)];
    Ok(true)
}

/// A sentence for a failure that has no known cause, and came after such calls.
pub fn doubt_about(case: &Case<'_>, finding: &Finding) -> Option<String> {
    let is_unexplained = finding.basis == Basis::Symptom
        && finding.bug != BugClass::NONE
        && !finding.evidence.contains_key(EVIDENCE);
    let mut calls: Vec<String> = case.run.history.declined.iter().map(|(_, call)| call.clone()).collect();
    calls.sort();
    calls.dedup();
    (is_unexplained && !calls.is_empty())
        .then(|| format!("The recorder had made {} fail, so a plain run may differ.", prose::list(&calls)))
}
