//! What a use after free between threads lacked: something to make the free wait for the use.

use raconteur_core::Result;
use raconteur_core::model::site_key::{FREED_AT, USED_AT};
use raconteur_core::model::{Basis, Suspect, Tick};

use super::thread_story::{accesses, place};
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
    let release = release.filter(|release| release.frame().is_user);
    let (owner, lack) = (free.thread, format!("Nothing makes the free wait for thread {user}'s use"));
    let (order, first) = match &release {
        Some(release) => (
            format!(
                "{lack}: thread {owner} had waited only for what thread {user} did {}, before the use.",
                place(release)
            ),
            (
                used,
                format!(
                    "It uses the chunk after {}, from where on thread {owner} may free it.",
                    release.site()
                ),
            ),
        ),
        None => (
            format!("{lack}: thread {owner} had not waited for that thread at all."),
            (&free, format!("It frees the chunk while thread {user} may still use it, at {}.", used.site())),
        ),
    };
    let second = match release {
        Some(_) => (&free, format!("It frees the chunk without waiting for the use at {}.", used.site())),
        None => {
            (used, format!("It uses a chunk that thread {owner} may free at any time, at {}.", free.site()))
        }
    };
    let suspect =
        |(scene, why): (&Scene, String)| Suspect::new(scene.frame(), scene.tick, Basis::Suspected, why);
    let mut suspects = Vec::from([first, second].map(suspect));
    suspects.dedup_by(|next, kept| (&next.function, &next.path) == (&kept.function, &kept.path));
    let sides = vec![(conflict.earlier, free.clone()), (conflict.later, used.clone())];
    let sides = with_locks(&mut case.run, &case.heap, sides)?;
    Ok(Finding { summary: format!("{} {order}", finding.summary), suspects, ..finding }
        .evidence("released_at", release.as_ref().map(Scene::site))
        .evidence("is_race", true)
        .evidence("accesses", accesses([(FREED_AT, &sides[0]), (USED_AT, &sides[1])]))
        .tell(used.tick, order))
}
