//! Lets a race lead the report, if the failure depends on it.
//!
//! A program may have harmless races and fail for another reason, so the failure's dynamic slice must show the link.
//! The first of these that holds is taken:
//!
//! | the failing value | the finding |
//! |---|---|
//! | was loaded from memory on which an update was lost | `data-race` if those accesses race, or else `atomicity-violation` |
//! | was loaded, or let through, by a read that races | `data-race` |
//! | was loaded after a check of the same memory, which another thread changed in between | `atomicity-violation` |
//! | was loaded before a write that another thread was [still to make](super::pending_write) | `data-race` |
//!
//! A read that is part of `x = x + 1` does not count for the second row: whole updates give one sum in any order.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, BugClass, Gpr, Tick};
use raconteur_core::symbols::runtime_names::{AWAITS_THREAD, EXIT};
use raconteur_core::timeline::{Hit, Probes};
use raconteur_core::trace::ThreadLife;

use super::analyses::{CheckedRaces, LostUpdates};
use super::case::Case;
use super::classes::{describe_atomicity, describe_race};
use super::{pending_write, suspects};
use crate::finding::{Bearing, Finding, Scene};
use crate::races::{Access, AccessKind, Conflict, Overwrite, PlacedRace, is_update, sides, threaded_ticks};
use crate::slice::dynamic::{Criterion, Dependence, DynamicSlice, Node, NodeId, NodeKind, Seed};

/// Each costs a search for a write, or a walk of the slice.
const MOST_CHECKS: usize = 8;
/// So many of the heaviest loads are looked at for a write that was still to come, and the first few tried.
const MOST_LOADS: usize = 16;
const MOST_EXPERIMENTS: usize = 3;
const NEAR_STACK: u64 = 1 << 16;
const INFERRED: &str = "That the other order would not have failed is inferred.";

/// A load on the slice.
#[derive(Clone, Copy)]
struct Load {
    id: NodeId,
    tick: Tick,
    range: AddrRange,
    /// How many branches lie between it and the failing value. For a failed check, that is the value checked.
    branches: u8,
}

pub fn lead_with_race(case: &mut Case<'_>, findings: &mut Vec<Finding>) -> Result<()> {
    if threaded_ticks(&case.run).is_none() || !case.run.costs().dense_scans {
        return Ok(());
    }
    let Some(failure) = findings.iter_mut().min_by_key(|finding| finding.bearing) else { return Ok(()) };
    let seeds = seeds_of(case, failure)?;
    if seeds.is_empty() {
        return Ok(());
    }
    let slice = case.dynamic_slice(&seeds)?;
    let loads = loads_of(&slice, failure);
    let mut found = lost_update(case, &slice, &loads)?;
    if found.is_none() {
        found = racing_read(case, &loads, failure)?;
    }
    if found.is_none() {
        found = outdated_check(case, &slice, &loads)?;
    }
    if found.is_none() {
        found = read_too_early(case, &loads, failure)?;
    }
    let Some((mut race, doubt)) = found else { return Ok(()) };

    race.summary = format!("{} The failure follows from that. {}", race.summary, failure.summary);
    race.steps.append(&mut failure.steps);
    race.evidence.insert("failure".into(), failure.bug.as_str().into());
    if failure.severity.level > race.severity.level {
        race.severity = failure.severity.clone();
    }
    race.bearing = Bearing::Cause(Tick::ZERO);
    // A mistake with memory is worth a finding of its own.
    if let Bearing::Cause(tick) = failure.bearing {
        failure.bearing = Bearing::Aside(tick);
    }
    let is_same = |other: &Finding| {
        other.bearing == Bearing::Remark && other.evidence.get("address") == race.evidence.get("address")
    };
    findings.retain(|other| !race.repeats(other) && !is_same(other));
    findings.insert(0, race.likely_if(doubt));
    Ok(())
}

fn seeds_of(case: &mut Case<'_>, failure: &Finding) -> Result<Vec<Seed>> {
    let exit = case.final_state.call_to(EXIT).filter(|_| failure.bug == BugClass::FAILED_EXIT);
    let status = Criterion::Registers(Gpr::CALL_ARGUMENTS[0].into());
    match (exit, failure.bearing) {
        (Some(call), _) => Ok(vec![Seed { tick: call.tick, criterion: status, weight: 1.0 }]),
        (None, Bearing::Cause(_) | Bearing::Symptom) => suspects::seeds_of(case, failure),
        _ => Ok(Vec::new()),
    }
}

/// The heaviest first.
fn loads_of(slice: &DynamicSlice, failure: &Finding) -> Vec<Load> {
    let is_decided = slice.seeds[0].criterion == Criterion::Reached || failure.bug == BugClass::FAILED_EXIT;
    let decision = slice.nodes.iter().find(|node| is_decided && node.kind == NodeKind::Branch);
    // A test framework relays the verdict of its comparison through further branches.
    let relays = slice
        .nodes
        .iter()
        .filter(|node| is_decided && node.kind == NodeKind::Branch && node.path.is_verdict());
    let decided_by = relays.chain(decision).map(|node| node.path.controls).max().unwrap_or(0);
    let load = |(id, node): (NodeId, &Node)| {
        Some(Load {
            id,
            tick: node.step.tick,
            range: node.load?,
            branches: node.path.controls.saturating_sub(decided_by),
        })
    };
    let mut loads = Vec::from_iter(slice.iter().filter_map(load));
    loads.sort_by(|a, b| slice[b.id].path.weight.total_cmp(&slice[a.id].path.weight));
    loads
}

type Found = Option<(Finding, Option<&'static str>)>;

fn lost_update(case: &mut Case<'_>, slice: &DynamicSlice, loads: &[Load]) -> Result<Found> {
    let (lost, races) = (case.analysis::<LostUpdates>()?, case.analysis::<CheckedRaces>()?);
    let all = Vec::from_iter(lost.0.iter().flat_map(|(all, count)| all.iter().map(move |it| (*it, *count))));
    let direct = || loads.iter().filter(|load| load.branches == 0);
    // The slice follows a long row of updates only some way back. Its oldest store must be one too, or else the
    // memory was set afresh since.
    let is_carried = |it: &Overwrite, load: &Load| {
        let is_between = |node: &&Node| {
            node.store.is_some_and(|store| store.overlaps(it.range))
                && (it.write.tick..load.tick).contains(&node.step.tick)
        };
        slice.nodes.iter().rfind(is_between).is_some_and(|oldest| {
            let (pc, before) = (case.trail.decoded(&oldest.step).pc(), it.write.tick..=oldest.step.tick);
            all.iter().any(|(other, _)| [other.write.pc, other.changed.pc].contains(&pc))
                || direct().any(|input| input.range.overlaps(it.range) && before.contains(&input.tick))
        })
    };
    let feeds = |load: &Load| {
        let same = || all.iter().filter(|(it, _)| it.range.overlaps(load.range));
        let latest = same().filter(|(it, _)| it.write.tick < load.tick).max_by_key(|(it, _)| it.write.tick);
        same().find(|(it, _)| it.read.tick == load.tick).or(latest.filter(|(it, _)| is_carried(it, load)))
    };
    let on_lost = direct().filter(|load| all.iter().any(|(it, _)| it.range.overlaps(load.range)));
    let Some(&(lost, count)) = on_lost.take(MOST_CHECKS).find_map(feeds) else { return Ok(None) };
    if !races.check.is_race(&lost) {
        return Ok(Some((describe_atomicity(case, &lost)?, None)));
    }
    let Overwrite { read, changed: earlier, write: later, range, .. } = lost;
    let conflict = Conflict::of([earlier, later], range);
    let (mut race, read) = (race_finding(case, conflict, count)?, case.scene(read.tick)?);
    let (thread, other) = (read.thread, case.run.history.thread_at(earlier.tick));
    let story = format!(
        "Thread {thread} had read it before that, {}, so its write undid thread {other}'s.",
        read.place()
    );
    race.summary = format!("{} {story}", race.summary);
    Ok(Some((race.evidence("read_tick", read.tick).tell(read.tick, story), None)))
}

fn racing_read(case: &mut Case<'_>, loads: &[Load], failure: &Finding) -> Result<Found> {
    let (races, symbols) = (case.analysis::<CheckedRaces>()?, case.run.symbols);
    let is_load = |access: Access, load: &Load| {
        access.tick == load.tick
            && access.kind == AccessKind::Read
            && !is_update(symbols, access.pc, access.tick)
    };
    // A flag that was read before it was set changed nothing, unless the loop never looked again.
    let is_felt = |it: &Conflict, load: &Load| {
        (is_load(it.later, load) && load.branches <= 1)
            || (is_load(it.earlier, load) && (load.branches == 0 || failure.bug == BugClass::HANG))
    };
    // A use after a free is its own class, and tells the missing order itself.
    let all = races.check.races.iter().filter(|it| it.first.earlier.kind != AccessKind::Free);
    let all = Vec::from_iter(all.flat_map(|instances| instances.iter().map(|it| (*it, instances.count))));
    let found = loads.iter().find_map(|load| all.iter().find(|(conflict, _)| is_felt(conflict, load)));
    found.map(|&(conflict, count)| Ok((race_finding(case, conflict, count)?, Some(INFERRED)))).transpose()
}

fn read_too_early(case: &mut Case<'_>, loads: &[Load], failure: &Finding) -> Result<Found> {
    let history = case.run.history;
    let has_company = |load: &&Load| {
        let is_other = |life: &ThreadLife| {
            life.id != history.thread_at(load.tick) && history.life_of(life.id).contains(&load.tick)
        };
        history.threads.iter().rev().any(is_other)
    };
    // A thread's own frames are loaded most, and written by nobody else.
    let mut tried = 0;
    for load in loads.iter().filter(|load| load.branches == 0).take(MOST_LOADS).filter(has_company) {
        let is_own = case.run.registers(load.tick)?.sp().0.abs_diff(load.range.start.0) < NEAR_STACK;
        if is_own {
            continue;
        }
        let found = pending_write::find(case, failure, load.range, load.tick)?;
        tried += 1;
        if found.is_some() || tried == MOST_EXPERIMENTS {
            return Ok(found);
        }
    }
    Ok(None)
}

fn race_finding(case: &mut Case<'_>, conflict: Conflict, count: u64) -> Result<Finding> {
    let scenes = [case.scene(conflict.earlier.tick)?, case.scene(conflict.later.tick)?];
    let race = PlacedRace { conflict, count, scenes };
    let sides = sides(&mut case.run, &case.heap, std::slice::from_ref(&race))?.swap_remove(0);
    describe_race(case, &race, sides)
}

fn outdated_check(case: &mut Case<'_>, slice: &DynamicSlice, loads: &[Load]) -> Result<Found> {
    let history = case.run.history;
    let pairs = loads.iter().filter(|used| used.branches == 0).filter_map(|used| {
        let thread = history.thread_at(used.tick);
        let is_before = |it: &&Load| {
            it.range.overlaps(used.range) && it.tick < used.tick && history.thread_at(it.tick) == thread
        };
        let check = loads.iter().filter(is_before).max_by_key(|it| it.tick)?;
        let turn = |tick| history.schedule.partition_point(|&(from, _)| from <= tick);
        (check.branches > 0 && turn(check.tick) != turn(used.tick)).then_some((check, used))
    });
    for (check, used) in pairs.take(MOST_CHECKS) {
        let Some(changed) = case.run.last_write(used.range, check.tick..used.tick)? else { continue };
        let guards = |(id, how): (NodeId, _)| how == Dependence::Control && slice[id].step.tick > changed;
        let ticks = [check.tick, changed, used.tick];
        if history.thread_at(changed) == history.thread_at(used.tick) || !slice.onward(check.id).any(guards) {
            continue;
        }
        // A loop that waits for the change, or tries again after it, is meant to see it.
        let [first, middle, last] = [case.scene(ticks[0])?, case.scene(ticks[1])?, case.scene(ticks[2])?];
        let is_loop = first.stack.iter().map(|it| &it.site).eq(last.stack.iter().map(|it| &it.site));
        let is_retry = case.trail.decoded(&slice[used.id].step).compares_and_exchanges();
        if is_loop || is_retry || ![&first, &middle, &last].iter().all(|scene| scene.frame().is_user) {
            continue;
        }
        if slice.seeds[0].criterion == Criterion::Reached && has_awaited(case, check.tick, used.tick)? {
            continue;
        }
        let access = |scene: &Scene, kind| Access { tick: scene.tick, pc: scene.stack[0].address, kind };
        let steps = Overwrite {
            read: access(&first, AccessKind::Read),
            changed: access(&middle, AccessKind::Write),
            write: access(&last, AccessKind::Read),
            range: used.range,
            is_sure: false,
        };
        return Ok(Some((describe_atomicity(case, &steps)?, Some(INFERRED))));
    }
    Ok(None)
}

/// Whether the thread that runs at both ticks waited for another in between, as for the result of a job.
fn has_awaited(case: &mut Case<'_>, from: Tick, to: Tick) -> Result<bool> {
    let entries = AWAITS_THREAD.iter().flat_map(|name| case.run.symbols.lookup_linkage_name(name));
    let probes = Probes { executed: entries.map(|symbol| symbol.range.start).collect(), ..Probes::default() };
    let thread = case.run.history.thread_at(from);
    let waited = case
        .run
        .latest(from..to, &probes, |hit, at| matches!(hit, Hit::Executed { .. }) && at.thread == thread)?;
    Ok(waited.is_some())
}
