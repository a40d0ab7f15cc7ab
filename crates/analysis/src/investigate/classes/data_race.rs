//! Two threads' accesses to the same memory, with nothing to order them.

use raconteur_core::model::site_key::{RACED_AT, USED_AT};
use raconteur_core::model::{BugClass, SeverityLevel, Tick};
use raconteur_core::{Result, prose};

use super::thread_story::{accesses, by_thread, name_and_origin, suspect_both};
use crate::finding::{Bearing, Finding, Scene};
use crate::investigate::analyses::CheckedRaces;
use crate::investigate::case::Case;
use crate::races::{AccessKind, Conflict, PlacedAccess, PlacedRace, by_lines, holding, sides};

/// The `races` operation lists the rest.
const MOST_TOLD: usize = 8;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let checked = case.analysis::<CheckedRaces>()?;
    let (mut races, _) = by_lines(&mut case.run, &checked.check.races)?;
    races.truncate(MOST_TOLD);
    let sides = sides(&mut case.run, &case.heap, &races)?;
    races.iter().zip(sides).map(|(race, sides)| describe(case, race, sides)).collect()
}

/// As a remark. Whoever knows that the failure depends on it lets it lead.
pub fn describe(
    case: &mut Case<'_>,
    race: &PlacedRace,
    [earlier, later]: [PlacedAccess; 2],
) -> Result<Finding> {
    let Conflict { range, .. } = race.conflict;
    let (name, finding) = name_and_origin(case, BugClass::DATA_RACE, range, earlier.scene.tick)?;
    let gap = prose::count(later.scene.tick.since(earlier.scene.tick), "tick");
    let object = |access: &PlacedAccess, what: &str| match access.kind {
        AccessKind::Free if what == "it" => "its chunk".to_owned(),
        AccessKind::Free => format!("the chunk that holds {what}"),
        _ => what.to_owned(),
    };
    let first = format!("{}, {}.", by_thread(&earlier, &object(&earlier, &name)), holding(&earlier.locks));
    let second = format!("{}, {}.", by_thread(&later, &object(&later, "it")), holding(&later.locks));
    let too_early = release_before(case, &race.conflict)?;
    let order = match &too_early {
        Some(release) => format!(
            "Thread {} had waited only for what thread {} did at {}, before its {}.",
            later.scene.thread,
            earlier.scene.thread,
            release.site(),
            earlier.kind.noun(),
        ),
        None => "Nothing makes either wait for the other.".to_owned(),
    };

    // The access that came after its thread had given the go-ahead is at fault, or else the one that is less guarded.
    let guard = |access: &PlacedAccess| (!access.locks.is_empty(), access.kind == AccessKind::Read);
    let mut ranked = [(&later, &earlier), (&earlier, &later)];
    if too_early.is_some() || guard(&earlier) < guard(&later) {
        ranked.reverse();
    }
    let why = |(own, other): (&PlacedAccess, &PlacedAccess)| {
        let (what, name, whose) = (own.kind.noun(), object(own, &name), other.scene.thread);
        let against = format!("thread {whose}'s {} at {}", other.kind.noun(), other.scene.site());
        match too_early.as_ref().filter(|_| own.scene.tick == earlier.scene.tick) {
            Some(release) => format!(
                "This {what} of {name} comes after {}, which is all that {against} waits for.",
                release.site()
            ),
            None => format!("This {what} of {name}, {}, races with {against}.", holding(&own.locks)),
        }
    };
    let suspects = suspect_both(ranked.map(|it| (&it.0.scene, why(it))));

    let (level, reason) = match [earlier.kind, later.kind].contains(&AccessKind::Free) {
        true => (SeverityLevel::High, "In another order of the threads, freed memory is used."),
        false => (
            SeverityLevel::Medium,
            "What the program computes depends on the order in which its threads happen to run.",
        ),
    };
    let summary = format!("{first} {second} {order}");
    Ok(Finding { summary, suspects, bearing: Bearing::Remark, ..finding }
        .with_sites_first([(USED_AT, &later.scene), (RACED_AT, &earlier.scene)], why(ranked[0]))
        .severity(level, reason)
        .evidence("count", race.count)
        .evidence("accesses", accesses([(RACED_AT, &earlier), (USED_AT, &later)]))
        .evidence("released_at", too_early.as_ref().map(Scene::site))
        .tell(earlier.scene.tick, first)
        .tell(later.scene.tick, format!("{second} That was {gap} later, and nothing orders the two.")))
}

/// The step with which the earlier access's thread let the other go on, if that was shortly before the access:
/// in a call that is still open, or in one that the same function made.
fn release_before(case: &mut Case<'_>, conflict: &Conflict) -> Result<Option<Scene>> {
    let (history, seen) = (case.run.history, conflict.seen_by_later);
    if seen == Tick::ZERO || history.thread_at(seen) != history.thread_at(conflict.earlier.tick) {
        return Ok(None);
    }
    let (release, access) = (case.scene(seen)?, case.scene(conflict.earlier.tick)?);
    let is_near = release.frame().is_user
        && access.stack.iter().any(|it| it.is_user && it.function == release.frame().function);
    // Reading a racing write orders two threads too, but nobody meant it to.
    let races = case.analysis::<CheckedRaces>()?;
    let is_racing = races.check.races.iter().any(|race| race.first.earlier.pc == release.stack[0].address);
    Ok(Some(release).filter(|release| is_near && !is_racing && release.site() != access.site()))
}
