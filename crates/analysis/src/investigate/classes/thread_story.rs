//! What the stories of races and of atomicity violations share.

use raconteur_core::Result;
use raconteur_core::model::site_key::ALLOCATED_AT;
use raconteur_core::model::{AddrRange, Basis, BugClass, Suspect, Tick};
use serde_json::{Map, Value, json};

use super::chunk_story::allocation_scene;
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::Case;
use crate::naming::name_of;
use crate::races::PlacedAccess;

/// What to call `range`, and a finding with no story yet that says what and where it is.
pub fn name_and_origin(
    case: &mut Case<'_>,
    bug: BugClass,
    range: AddrRange,
    tick: Tick,
) -> Result<(String, Finding)> {
    let name = name_of(&mut case.run, &case.heap, range, tick)?;
    let mut finding = Finding::new(bug, Bearing::Remark, "")
        .evidence("variable", name.plain())
        .evidence("address", range.start);
    if let Some(chunk) = case.heap.owner_of(range.start, tick).filter(|&chunk| {
        !case.heap.get(chunk).is_inherited() && finding.bug.site_keys().contains(&ALLOCATED_AT)
    }) {
        let allocated = case.heap.get(chunk).allocated;
        finding = finding.site(ALLOCATED_AT, &allocation_scene(case, &allocated)?);
    }
    Ok((name.to_string(), finding))
}

/// `Thread 2 wrote it in work at counter.c:4`.
pub fn by_thread(access: &PlacedAccess, what: &str) -> String {
    format!("Thread {} {} {what} {}", access.scene.thread, access.kind.past_tense(), access.scene.place())
}

/// Two accesses, each with why it is suspected. A function is named once.
pub fn suspect_both(accesses: [(&Scene, String); 2]) -> Vec<Suspect> {
    let mut suspects = Vec::from(
        accesses.map(|(scene, why)| Suspect::new(scene.frame(), scene.tick, Basis::Suspected, why)),
    );
    suspects.dedup_by(|next, kept| (&next.function, &next.path) == (&kept.function, &kept.path));
    suspects
}

/// For `evidence.accesses`: by the key of its site, what each did and the locks that it held.
pub fn accesses<const N: usize>(accesses: [(&str, &PlacedAccess); N]) -> Map<String, Value> {
    let entry =
        |(key, it): (&str, &PlacedAccess)| (key.to_owned(), json!({"access": it.kind, "locks": it.locks}));
    accesses.into_iter().map(entry).collect()
}
