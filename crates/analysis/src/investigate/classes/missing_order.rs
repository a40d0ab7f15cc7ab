//! What a use after free between threads lacked: something to make the free wait for the use.

use raconteur_core::model::Tick;
use raconteur_core::model::site_key::{FREED_AT, USED_AT};
use raconteur_core::{Result, prose};

use super::thread_story::{accesses, suspect_both};
use crate::finding::{Finding, Scene};
use crate::investigate::analyses::CheckedRaces;
use crate::investigate::case::Case;
use crate::races::{AccessKind, Conflict, with_locks};

/// Adds the order that was missing, if the free at `freed` and the use raced. If the free happens before the use in
/// every order, the mistake is the usual one: a pointer was kept.
pub fn add_to(finding: Finding, case: &mut Case<'_>, freed: Tick, used: &Scene) -> Result<Finding> {
    let (history, races) = (case.run.history, case.analysis::<CheckedRaces>()?);
    let is_it = |it: &&Conflict| {
        (it.earlier.tick, it.earlier.kind) == (freed, AccessKind::Free)
            && history.thread_at(it.later.tick) == used.thread
    };
    let Some(conflict) = races.check.races.iter().flat_map(|instances| instances.iter()).find(is_it) else {
        return Ok(finding);
    };
    let (free, seen, user) = (case.scene(freed)?, conflict.seen_by_earlier, used.thread);
    let release =
        (seen != Tick::ZERO && history.thread_at(seen) == user).then(|| case.scene(seen)).transpose()?;
    let (owner, used_at, freed_at) = (free.thread, used.site(), free.site());
    let released_at = release.as_ref().filter(|release| release.frame().is_user).map(Scene::site);
    let (wait, suspects) = match &release {
        Some(release) => {
            let (place, step) = match released_at {
                Some(site) => (release.place(), site.to_string()),
                None => (
                    format!("up to tick {} in a library", prose::number(seen.0)),
                    "a library's step".to_owned(),
                ),
            };
            let suspects = [
                (used, format!("It uses the chunk after {step}, from where on thread {owner} may free it.")),
                (&free, format!("It frees the chunk without waiting for the use at {used_at}.")),
            ];
            (format!("had waited only for what thread {user} did {place}, before the use"), suspects)
        }
        None => {
            let suspects = [
                (&free, format!("It frees the chunk while thread {user} may still use it, at {used_at}.")),
                (used, format!("It uses a chunk that thread {owner} may free at any time, at {freed_at}.")),
            ];
            ("had not waited for that thread at all".to_owned(), suspects)
        }
    };
    let order = format!("Nothing makes the free wait for thread {user}'s use: thread {owner} {wait}.");
    let suspects = suspect_both(suspects);
    let sides = vec![(conflict.earlier, free.clone()), (conflict.later, used.clone())];
    let sides = with_locks(&mut case.run, &case.heap, sides)?;
    Ok(Finding { summary: format!("{} {order}", finding.summary), suspects, ..finding }
        .evidence("released_at", released_at)
        .evidence("is_race", true)
        .evidence("accesses", accesses([(FREED_AT, &sides[0]), (USED_AT, &sides[1])]))
        .tell(used.tick, order))
}
