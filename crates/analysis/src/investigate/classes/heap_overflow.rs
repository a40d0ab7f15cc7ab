//! An access outside the chunk that its pointer came from.

use raconteur_core::model::{BugClass, SeverityLevel};
use raconteur_core::{Result, prose};

use crate::heap::{ChunkRecord, ViolationKind};
use crate::investigate::heap_errors::HeapError;
use crate::investigate::heap_story::{noun, participle};
use crate::investigate::{Bearing, Case, Finding, Investigator};

pub struct HeapOverflow;

impl Investigator for HeapOverflow {
    fn name(&self) -> &str {
        "heap-buffer-overflow"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.heap.records().is_empty()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let errors = case.heap_errors()?;
        let outside = errors.iter().filter(|error| {
            matches!(error.violation.kind, ViolationKind::OutOfBounds | ViolationKind::InOtherChunk)
        });
        outside.map(|error| describe(case, error)).collect()
    }
}

fn describe(case: &mut Case<'_>, error: &HeapError) -> Result<Finding> {
    let (violation, access) = (&error.violation, &error.violation.first);
    let (birth, scene) = (case.birth(violation.chunk)?, case.access_scene(access)?);
    let bounds = birth.record.range();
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
    let neighbour = case
        .heap
        .before(violation.last.tick)
        .map(|(_, other)| other)
        .find(is_neighbour)
        .map(|other| case.heap.describe(other));
    let into =
        neighbour.as_ref().map(|chunk| format!(", into the chunk allocated at {}", chunk.allocated_at));
    let summary = format!(
        "{}. It was {} out of bounds {scene}{}, at offset {offset}, and up to {} {side}{}. {}",
        birth.told(),
        participle(access),
        scene.inside(),
        prose::size(distance),
        into.unwrap_or_default(),
        case.aftermath(
            if violation.last.tick == case.finale.tick { violation.last.tick } else { access.tick },
            error.explains_ending
        )?,
    );
    let why = format!(
        "This {} goes outside the {} allocated at {}.",
        noun(access),
        prose::size(bounds.len()),
        birth.scene.site()
    );
    let (level, reason) = match (violation.written.is_some(), neighbour.is_some()) {
        (true, true) => (SeverityLevel::Critical, "The write reaches another live object."),
        (true, false) => (
            SeverityLevel::High,
            "The write lands beside the chunk, where the allocator keeps its bookkeeping.",
        ),
        (false, _) => (SeverityLevel::Medium, "The read can disclose whatever lies beside the chunk."),
    };
    let told = format!(
        "The first access outside it is a {} at offset {offset}, {scene}{}.",
        noun(access),
        scene.inside()
    );
    let finding = Finding::new(
        BugClass::HEAP_BUFFER_OVERFLOW,
        Bearing::of_mistake(access.tick, error.explains_ending),
        summary,
    );
    Ok(birth
        .attach(finding.root_cause("overflow_at", &scene, why))
        .severity(level, reason)
        .evidence("access", noun(access))
        .evidence("access_size", access.range.len())
        .evidence("offset", offset)
        .evidence("bytes_out_of_bounds", distance)
        .evidence("unsafe_call", &scene.callee)
        .evidence("reaches_chunk", neighbour)
        .evidence("allocator_message", case.allocator_message())
        .tell(scene.tick, told)
        .likely_if(error.doubt))
}
