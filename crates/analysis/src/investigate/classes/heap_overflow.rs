//! An access outside the chunk that its pointer came from.

use raconteur_core::model::BugClass;
use raconteur_core::model::SeverityLevel::{Critical, High, Medium};
use raconteur_core::{Result, prose};

use super::chunk_story::{Allocation, access_scene, allocator_message};
use super::wording::{aftermath, clause, noun, participle};
use crate::finding::Finding;
use crate::heap::{ChunkRecord, ViolationKind};
use crate::investigate::analyses::{HeapError, HeapErrors};
use crate::investigate::case::Case;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let found = case.analysis::<HeapErrors>()?;
    let outside = found.errors.iter().filter(|error| {
        matches!(error.violation.kind, ViolationKind::OutOfBounds | ViolationKind::InOtherChunk)
    });
    outside.map(|error| describe(case, error)).collect()
}

fn describe(case: &mut Case<'_>, error: &HeapError) -> Result<Finding> {
    let (violation, access) = (&error.violation, &error.violation.first);
    let (allocation, scene) = (Allocation::of(case, violation.chunk)?, access_scene(case, access)?);
    let bounds = allocation.record.range();
    let wrong = if access.writes { violation.written } else { violation.read }.unwrap_or(access.range);
    let (side, distance, first_wrong) = match access.range.start < bounds.start {
        true => ("before its start", bounds.start.offset_from(wrong.start), access.range.start),
        false => ("past its end", wrong.end.offset_from(bounds.end), wrong.start.max(bounds.end)),
    };
    let offset = first_wrong.0.wrapping_sub(bounds.start.0) as i64;
    let is_neighbour = |other: &&ChunkRecord| {
        other.address != bounds.start
            && other.range().overlaps(wrong)
            && !other.is_freed_by(violation.last.tick)
    };
    let neighbour = case.heap.before(violation.last.tick).map(|(_, other)| other).find(is_neighbour);
    let neighbour = neighbour.map(|other| case.heap.describe(other));
    let into = clause(", into the chunk allocated at ", neighbour.as_ref().map(|chunk| &chunk.allocated_at));
    let tick = if violation.last.tick == case.final_tick() { violation.last.tick } else { access.tick };
    let summary = format!(
        "{}. It was {} out of bounds {scene:#}, at offset {offset}, and up to {} {side}{into}. {}",
        allocation.told(),
        participle(access),
        prose::size(distance),
        aftermath(case, tick, error.explains_ending),
    );
    let (size, site) = (prose::size(bounds.len()), allocation.site());
    let why = format!("This {} goes outside the {size} allocated at {site}.", noun(access));
    let (level, reason) = match (violation.written.is_some(), neighbour.is_some()) {
        (true, true) => (Critical, "The write reaches another live object."),
        (true, false) => {
            (High, "The write lands beside the chunk, where the allocator keeps its bookkeeping.")
        }
        (false, _) => (Medium, "The read can disclose whatever lies beside the chunk."),
    };
    let told = format!("The first access outside it is a {} at offset {offset}, {scene:#}.", noun(access));
    let finding =
        Finding::mistake(BugClass::HEAP_BUFFER_OVERFLOW, access.tick, error.explains_ending, summary);
    Ok(allocation
        .attach(finding.blame(&scene, why))
        .severity(level, reason)
        .access(access.writes, access.range.len())
        .evidence("offset", offset)
        .evidence("bytes_out_of_bounds", distance)
        .evidence("unsafe_call", &scene.callee)
        .evidence("reaches_chunk", neighbour)
        .evidence("allocator_message", allocator_message(case))
        .tell(scene.tick, told)
        .likely_if(error.doubt))
}
