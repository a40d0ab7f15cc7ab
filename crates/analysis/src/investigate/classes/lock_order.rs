//! Locks that threads took in opposite orders, and got away with it.

use raconteur_core::Result;
use raconteur_core::model::site_key::{FIRST_ORDER_AT, SECOND_ORDER_AT};
use raconteur_core::model::{BugClass, SeverityLevel};
use serde_json::{Map, Value, json};

use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::case::Case;
use crate::locks::{
    HeldLock, Hold, Inversion, LockMode, Nesting, can_track_locks, inversions, lock_name, lock_phrase,
};

/// Each costs some seeks.
const MAX_TOLD: usize = 8;

pub fn applies(case: &Case<'_>) -> bool {
    can_track_locks(&case.run) && !case.heap.is_narrowed
}

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (mut findings, mut told) = (Vec::new(), Vec::new());
    for Inversion { nestings, .. } in inversions(&mut case.run, &case.heap)?.into_iter().take(MAX_TOLD) {
        let stories = nestings.iter().take(MAX_TOLD).map(|nesting| tell(case, nesting));
        let (scenes, mut sentences): (Vec<Scene>, Vec<String>) = stories.collect::<Result<_>>()?;
        let [first, .., last] = &scenes[..] else { continue };
        // The same lines make one finding, whichever of them ran first.
        let mut sites: Vec<_> = scenes.iter().map(|scene| scene.site().clone()).collect();
        sites.sort();
        sites.dedup();
        if told.contains(&sites) {
            continue;
        }
        told.push(sites);
        if nestings.len() > MAX_TOLD {
            sentences.push(format!("The circle closes after {} threads in all.", nestings.len()));
        }
        let ends = [(FIRST_ORDER_AT, &nestings[0]), (SECOND_ORDER_AT, &nestings[scenes.len() - 1])];
        let accesses = ends.into_iter().map(|(key, nesting)| Ok((key.to_owned(), evidence(case, nesting)?)));
        let accesses: Map<String, Value> = accesses.collect::<Result<_>>()?;
        let finding = Finding::new(BugClass::LOCK_ORDER_INVERSION, Bearing::Remark, sentences.join(" "))
            .root_cause(FIRST_ORDER_AT, first, "Another thread takes these locks in the opposite order.")
            .site(SECOND_ORDER_AT, last)
            .evidence("accesses", accesses)
            .severity(SeverityLevel::Low, "The threads can deadlock on another schedule.")
            .likely("Nothing was seen to keep them apart, so each can come to hold its first lock and wait for its second.");
        findings.push(finding);
    }
    Ok(findings)
}

fn tell(case: &mut Case<'_>, nesting: &Nesting) -> Result<(Scene, String)> {
    let (scene, outer) = (case.user_scene(nesting.second.tick)?, case.scene(nesting.first.tick)?);
    let (second, first) = (taken(case, &nesting.second)?, taken(case, &nesting.first)?);
    let (thread, function, site) = (nesting.thread(), scene.function(), scene.site());
    let sentence = format!(
        "At {} thread {thread} took {first}, and then in {function} at {site} it took {second}.",
        outer.site()
    );
    Ok((scene, sentence))
}

/// The lock that it takes, and those that it holds.
fn evidence(case: &mut Case<'_>, nesting: &Nesting) -> Result<Value> {
    let mut describe = |hold| HeldLock::new(&mut case.run, &case.heap, hold);
    let held: Vec<_> = nesting.held.iter().map(&mut describe).collect::<Result<_>>()?;
    Ok(json!({"lock": describe(&nesting.second)?.name, "locks": held}))
}

fn taken(case: &mut Case<'_>, hold: &Hold) -> Result<String> {
    let name = lock_name(&mut case.run, &case.heap, hold.lock, hold.tick)?;
    let how = if hold.mode == LockMode::Shared { " for reading" } else { "" };
    Ok(lock_phrase(&name, "lock", hold.lock) + how)
}
