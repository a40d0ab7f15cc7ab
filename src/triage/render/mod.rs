//! A list of bugs as plain text, as Markdown and as SARIF.

mod markdown;
mod text;

use raconteur_core::render::sarif;
use serde_json::{Value, json};

use super::bug::{Presence, Status, TriagedBug};
pub use markdown::markdown;
pub use text::{HEADINGS, changes, details, facts, row};

/// One result for each bug that is neither gone nor ignored. Code scanning closes those that it no
/// longer sees, and takes no notice of `suppressions`.
pub fn sarif(bugs: &[TriagedBug]) -> Value {
    let open = bugs.iter().filter(|bug| bug.presence != Presence::Gone && bug.status != Status::Ignored);
    sarif::log(&open.map(alert).collect::<Vec<_>>())
}

fn alert(bug: &TriagedBug) -> sarif::Alert<'_> {
    let all = json!(bug);
    let fields = ["rank", "basis", "confidence", "presence", "status", "note", "stack_hashes", "example"];
    let properties = Value::from_iter(fields.map(|field| (field, all[field].clone())));
    sarif::Alert {
        bug: &bug.bug,
        summary: &bug.summary,
        severity: bug.severity.level,
        locations: &bug.locations,
        ticks: &bug.ticks,
        suspects: &bug.suspects,
        dedup_key: Some(&bug.dedup_key),
        subject: &bug.example,
        extra: json!({ "occurrenceCount": bug.inputs.len().max(1), "properties": properties }),
    }
}
