//! A race whose second access never came, because the first made the program fail.
//!
//! ```text
//! thread 2                      thread 3
//! atomic_store(&ready, 1);
//!                               if (atomic_load(&ready)) config->port    a null pointer
//! config = load();              (never ran)
//! ```
//!
//! The recording has one access to `config`, so no check of it can see a race. An experiment can: it holds thread 3
//! back just before its read, and lets the others run. If one of them then writes there, nothing ordered the two. If
//! the run does not fail either, that race is the cause.

use raconteur_core::Result;
use raconteur_core::model::site_key::{RACED_AT, USED_AT};
use raconteur_core::model::{AddrRange, BugClass, Moment, SeverityLevel, Tick};
use raconteur_core::timeline::{Experiment, ExperimentEnding, PendingWrite};

use super::case::Case;
use super::classes::{name_and_origin, suspect_both};
use super::suspects::Failure;
use crate::finding::{Finding, Scene};
use crate::races::{Access, AccessKind, would_race};

/// What one experiment may cost, in ticks: about a tenth of a second.
const BUDGET: u64 = 400 << 20;
/// The held thread gets at least so many ticks once it is let go: half of a turn.
const SOON: u64 = 1 << 20;

/// The race, if there is one, between the load of `range` at `tick` and a write that was still to come. With it
/// comes any doubt.
pub fn find(
    case: &mut Case<'_>,
    failed: &Finding,
    range: AddrRange,
    tick: Tick,
) -> Result<Option<(Finding, Option<&'static str>)>> {
    let Some(failure) = Failure::of(case, failed) else { return Ok(None) };
    let Some(horizon) = failure.tick else { return Ok(None) };
    let Some((mut experiments, progress)) = case.run.experimenting()? else { return Ok(None) };
    let changes = failure.traps.clone();
    let experiment = Experiment { from: tick, changes, held_until: Some(range), horizon, budget: BUDGET };
    if tick < experiments.earliest() {
        return Ok(None);
    }
    let outcome = experiments.run(&experiment, &progress)?;
    drop(experiments);
    let doubt = match outcome.ending {
        ExperimentEnding::Exited(0) => None,
        ExperimentEnding::Exited(_) | ExperimentEnding::Killed(_) => return Ok(None),
        // It was cut short, so it tells only if the failure would have come by then.
        _ if horizon.since(tick) > SOON => return Ok(None),
        _ => Some("The experiment could not be run to its end."),
    };
    let Some(PendingWrite { thread, pc }) = outcome.write else { return Ok(None) };

    let (read, symbols, history) = (case.scene(tick)?, case.run.symbols, case.run.history);
    let accesses = [(read.stack[0].address, AccessKind::Read), (pc, AccessKind::Write)];
    if !symbols.is_user(pc, tick)
        || !would_race(symbols, history, range, accesses.map(|(pc, kind)| Access { tick, pc, kind }))
    {
        return Ok(None);
    }
    let stopped =
        history.turn_at_or_before(Moment { tick, thread }).map(|last| case.scene(last)).transpose()?;
    let write =
        Scene::of_frames(symbols.frames(pc, tick), stopped.as_ref().map_or(tick, Scene::tick), thread);
    let (name, finding) = name_and_origin(case, BugClass::DATA_RACE, range, tick)?;

    let reader = read.thread;
    let whereabouts =
        stopped.as_ref().map_or("had not begun to run".to_owned(), |it| format!("was still {}", it.place()));
    let first =
        format!("Thread {reader} read {name} {} before thread {thread} had written it.", read.place());
    let proof = format!(
        "In an experiment that held thread {reader} back, thread {thread} went on to write it {}, and the failure did not come.",
        write.place()
    );
    let why = format!(
        "This write of {name} comes too late: thread {reader} may already have read it, at {}.",
        read.site()
    );
    let other = format!("This read of {name} does not wait for thread {thread}'s write at {}.", write.site());
    let suspects = suspect_both([(&write, why.clone()), (&read, other)]);
    let summary =
        format!("{first} That thread {whereabouts}, and nothing made the read wait for it. {proof}");
    let race = Finding { summary, suspects, ..finding }
        .with_sites_first([(USED_AT, &read), (RACED_AT, &write)], why)
        .severity(
            SeverityLevel::Medium,
            "What the program computes depends on the order in which its threads happen to run.",
        )
        .evidence("write_never_ran", true)
        .tell(tick, first)
        .tell(write.tick, proof);
    Ok(Some((race, doubt)))
}
