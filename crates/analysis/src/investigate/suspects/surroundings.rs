//! Clues from the call stacks of a finding, and from what the run did just before, on the slice or not.

use raconteur_core::model::{Basis, Tick};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::on_slice::runs_of;
use super::places::{FunctionId, Place};
use super::signs::Sign;
use crate::slice::dynamic::{Node, NodeKind};

/// How many callers count, and how many of the functions that last did something new.
const CALLERS: usize = 12;
const NEWEST_LINES: usize = 400;
/// A program in which fewer functions have clues is small.
const FEW_FUNCTIONS: f32 = 24.0;
/// A step of this weight is a function's own part in the failure.
const OWN: f32 = 0.6;
/// A lighter test is no part of the error's way.
const LEAST_DECISION: f32 = 0.5;

pub fn gather(clues: &mut Clues<'_, '_>) {
    for (seed, signs) in [(0, Sign::FAILING_STACK), (1, Sign::BACKGROUND_STACK)] {
        let Some(node) = clues.seed(seed) else { continue };
        for (depth, place) in clues.stack(&clues.slice[node].step, CALLERS).into_iter().enumerate() {
            clues.add(signs[depth.min(signs.len() - 1)], 1.0, place, Some(node));
        }
    }
    let end = clues.slice.seeds[0].tick;
    let onset = by_decisions(clues).unwrap_or(end);
    by_novelty(clues, end, Sign::NewCodeAtEnd);
    by_novelty(clues, onset, Sign::NewCode);
    if let Some(background) = clues.slice.seeds.get(1) {
        by_novelty(clues, background.tick, Sign::NewCodeAtBackground);
    }
    by_line(clues, end);
    by_blame(clues);
}

/// An error is raised at one test, and then relayed by many. Gives the tick of that first one.
fn by_decisions(clues: &mut Clues<'_, '_>) -> Option<Tick> {
    let slice = clues.slice;
    let is_decision =
        |node: &Node| node.kind == NodeKind::Branch && node.path.is_relay && node.path.seed == 0;
    let (root, _) =
        slice.iter().rfind(|(_, node)| is_decision(node) && node.path.weight >= LEAST_DECISION)?;
    let stack = clues.stack(&slice[root].step, CALLERS);
    for (depth, &place) in stack.iter().enumerate() {
        clues.add(Sign::DECIDING_STACK[depth.min(Sign::DECIDING_STACK.len() - 1)], 1.0, place, Some(root));
    }
    let mut seen = Vec::from_iter(stack.first().map(|place| place.function));
    for (id, _) in slice.onward(root).filter(|&(id, _)| is_decision(&slice[id])) {
        if let Some((place, _)) =
            clues.owner(&slice[id].step).filter(|(place, _)| !seen.contains(&place.function))
        {
            clues.add(if seen.len() == 1 { Sign::NextDecision } else { Sign::Relayed }, 1.0, place, Some(id));
            seen.push(place.function);
        }
    }
    Some(slice[root].step.tick)
}

/// Ranks lines by how lately before `end` one of their branches went a new way.
fn by_novelty(clues: &mut Clues<'_, '_>, end: Tick, sign: Sign) {
    let mut seen = FxHashSet::default();
    // Early in a trace that starts late, routine code runs for the first time too.
    let settled = clues.trail.heap.late_start.map_or(Tick::ZERO, |start| start + end.since(start) / 2);
    let firsts =
        clues.trail.branches.novelties(end + 1).iter().rev().take_while(|&&(tick, _)| tick >= settled);
    let places = firsts.flat_map(|&(tick, pc)| clues.places.at(pc, tick).take(2));
    let newest: Vec<_> =
        places.filter(|place| seen.insert((place.function, place.line))).take(NEWEST_LINES).collect();
    let length = end.since(clues.trail.heap.late_start.unwrap_or_default()).max(1);
    for (rank, place) in newest.into_iter().enumerate() {
        clues.add(sign, 1.0 - (rank as f32).ln_1p() / (NEWEST_LINES as f32).ln_1p(), place, None);
        if sign == Sign::NewCode {
            let age = (end.since(place.tick) as f32).ln_1p() / (length as f32).ln_1p();
            clues.add(Sign::Recent, 1.0 - age, place, None);
        }
    }
}

/// How each line of the candidates' functions has run.
fn by_line(clues: &mut Clues<'_, '_>, end: Tick) {
    let functions: FxHashSet<FunctionId> = clues.lines.keys().map(|&(function, _)| function).collect();
    let places: Vec<_> = clues.lines.values().map(|line| line[0].place).collect();
    let mut extents: Vec<_> =
        places.iter().filter_map(|it| clues.symbols.extent_at(it.pc, it.tick)).collect();
    extents.sort_by_key(|code| code.start);
    extents.dedup();
    let mut callers: FxHashMap<FunctionId, (Place, FxHashSet<(FunctionId, u32)>)> = FxHashMap::default();
    let mut lines = places;
    for (tick, pc) in clues.trail.branches.firsts(end + 1).to_vec() {
        if !extents[..extents.partition_point(|code| code.start <= pc)]
            .last()
            .is_some_and(|code| code.contains(pc))
        {
            continue;
        }
        let decoded = clues.trail.code.at(pc, tick);
        let (target, is_test) =
            (Some(decoded.target()).filter(|_| decoded.is_call()), decoded.is_conditional_branch());
        let own: Vec<_> = clues.places.at(pc, tick).collect();
        let called = target.and_then(|target| clues.places.at(target, tick).last());
        for (callee, caller) in called.iter().chain(&own).zip(own.iter().skip(usize::from(called.is_none())))
        {
            callers
                .entry(callee.function)
                .or_insert((*callee, FxHashSet::default()))
                .1
                .insert((caller.function, caller.line));
        }
        for (level, &place) in own.iter().enumerate().filter(|(_, place)| functions.contains(&place.function))
        {
            clues.add(if is_test && level == 0 { Sign::Tests } else { Sign::Runs }, 1.0, place, None);
            let is_one_way =
                [false, true].iter().any(|&way| clues.trail.branches.times(pc, way, end + 1) == 0);
            clues.add(Sign::OneWay, f32::from(u8::from(is_test && level == 0 && is_one_way)), place, None);
            lines.push(place);
        }
    }
    for place in lines {
        let (runs, usage) = (runs_of(clues, place.pc, end), clues.trail.usage_at(place.pc));
        clues.add(Sign::Often, ((runs.max(usage.runs as usize) as f32).ln() / 12.0).min(1.0), place, None);
        if usage.runs > 0 {
            clues.add(Sign::RanLately, 1.0 - (end.since(usage.last) as f32).ln_1p() / 18.0, place, None);
        }
        let sites = callers.get(&place.function).map_or(1, |(_, sites)| sites.len());
        clues.add(Sign::Shared, ((sites as f32).ln() / 3.5).min(1.0), place, None);
    }
    if let Some(failing) = clues.seed(0) {
        let stack = clues.stack(&clues.slice[failing].step, 64);
        for (place, sign) in stack.into_iter().rev().zip([Sign::Outermost, Sign::NextToOutermost]) {
            clues.add(sign, 1.0, place, None);
        }
    }
}

/// In a small program, the site that the investigator blamed is the likeliest, unless it is in a mere helper.
fn by_blame(clues: &mut Clues<'_, '_>) {
    let functions: FxHashSet<FunctionId> = clues.lines.keys().map(|&(function, _)| function).collect();
    let strength = 1.0 - functions.len() as f32 / FEW_FUNCTIONS;
    for (sign, of_few) in [(Sign::Outermost, Sign::OutermostOfFew), (Sign::Fails, Sign::FailsOfFew)] {
        let clue = clues.lines.values().flatten().find(|clue| clue.sign == sign).copied();
        clue.into_iter().for_each(|clue| clues.add(of_few, strength, clue.place, None));
    }
    let blamed =
        clues.finding.sites.first().filter(|_| clues.finding.basis != Basis::Symptom && strength > 0.0);
    let Some((_, scene)) = blamed else { return };
    let Some(place) = clues.places.at(scene.frame().address, scene.user_tick).next() else { return };
    let slice = clues.slice;
    let node = slice.iter().find(|(_, node)| (scene.user_tick..=scene.inner_tick).contains(&node.step.tick));
    let stack = node
        .filter(|(_, node)| node.kind == NodeKind::Seed)
        .map(|(_, node)| clues.stack(&node.step, CALLERS));
    match stack.unwrap_or_default().into_iter().find(|caller| !only_passes_on(clues, caller.function)) {
        Some(caller) if caller.function != place.function => {
            clues.add(Sign::BlamedHelperOfFew, strength, place, None);
            clues.add(Sign::CallsHelperOfFew, strength, caller, node.map(|(id, _)| id));
        }
        _ => clues.add(Sign::BlamedOfFew, strength, place, None),
    }
}

/// Whether all that the function gave to the slice came from its caller: it read no global and nothing through
/// a pointer, stored nothing, and chose no value.
fn only_passes_on(clues: &mut Clues<'_, '_>, function: FunctionId) -> bool {
    for node in clues.slice.nodes.iter().filter(|node| node.kind == NodeKind::Copy && node.path.weight >= OWN)
    {
        let decoded = clues.trail.decoded(&node.step);
        let (pc, reads_global) =
            (decoded.pc(), node.load.is_some() && decoded.pc_relative_address().is_some());
        if reads_global
            && clues.places.at(pc, node.step.tick).next().is_some_and(|it| it.function == function)
        {
            return false;
        }
    }
    let own = [Sign::Loaded, Sign::Stored, Sign::MadeValue, Sign::ChoseConstant, Sign::Outermost];
    let mut all = clues.lines.range((function, 0)..=(function, u32::MAX)).flat_map(|(_, line)| line);
    !all.any(|clue| {
        let is_own_step = clue.node.is_none_or(|node| clues.slice[node].step.tick == clue.place.tick);
        own.contains(&clue.sign) && clue.strength >= OWN && is_own_step
    })
}
