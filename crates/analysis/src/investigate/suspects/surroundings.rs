//! Clues from the call stacks of a finding, and from what the run did just before, on the slice or not.

use raconteur_core::model::Tick;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::places::FunctionId;
use super::signs::Sign;

/// How many callers count, and how many of the functions that last did something new.
const CALLERS: usize = 12;
const NEWEST_FUNCTIONS: usize = 24;

pub fn gather(clues: &mut Clues<'_, '_>) {
    for (seed, signs) in [(0, Sign::FAILING_STACK), (1, Sign::BACKGROUND_STACK)] {
        let Some(node) = clues.seed(seed) else { continue };
        for (depth, place) in clues.stack(&clues.slice[node].step, CALLERS).into_iter().enumerate() {
            clues.add(signs[depth.min(signs.len() - 1)], 1.0, place, Some(node));
        }
    }
    let end = clues.slice.seeds[0].tick;
    by_novelty(clues, end, [Sign::NewCode, Sign::NewCodeOnSlice]);
    if let Some(background) = clues.slice.seeds.get(1) {
        by_novelty(clues, background.tick, [Sign::NewCodeAtBackground; 2]);
    }
    by_function(clues, end);
}

/// Ranks functions by how lately before `end` one of their branches went a new way.
fn by_novelty(clues: &mut Clues<'_, '_>, end: Tick, [any, on_slice]: [Sign; 2]) {
    let mut seen = FxHashSet::default();
    let firsts = clues.trail.branches.firsts(end + 1).iter().rev();
    let places = firsts.filter_map(|&(tick, pc)| clues.places.at(pc, tick).next());
    let newest: Vec<_> = places.filter(|place| seen.insert(place.function)).take(NEWEST_FUNCTIONS).collect();
    for (rank, place) in newest.into_iter().enumerate() {
        let strength = 1.0 - (rank as f32).ln_1p() / (NEWEST_FUNCTIONS as f32).ln_1p();
        clues.add(any, strength, place, None);
        if any == Sign::NewCode {
            let weight = clues.candidates[&place.function].clue(Sign::OnSlice).map_or(0.0, |clue| clue.strength);
            clues.add(on_slice, strength * weight, place, None);
            let age = (end.since(place.tick) as f32).ln_1p() / (end.0 as f32).ln_1p();
            clues.add(Sign::Recent, 1.0 - age, place, None);
        }
    }
}

/// What sort of function each candidate is. More code holds more mistakes, and code that has run often holds fewer.
fn by_function(clues: &mut Clues<'_, '_>, end: Tick) {
    // For each function, the ways that its branches have gone, and how many of those are routine.
    let mut ways: FxHashMap<FunctionId, (f32, f32)> = FxHashMap::default();
    let extents = clues.candidates.values().flat_map(|candidate| &candidate.clues);
    let mut extents: Vec<_> = extents.filter_map(|it| clues.symbols.extent_at(it.place.pc, it.place.tick)).collect();
    extents.sort_by_key(|code| code.start);
    extents.dedup();
    for &(tick, pc) in clues.trail.branches.firsts(end + 1) {
        let code = extents[..extents.partition_point(|code| code.start <= pc)].last();
        if let Some(place) = code.filter(|code| code.contains(pc)).and_then(|_| clues.places.at(pc, tick).next()) {
            let entry = ways.entry(place.function).or_default();
            *entry = (entry.0 + 1.0, entry.1 + 1.0 - super::on_slice::rarity(clues.trail.branches.runs(pc, end)));
        }
    }
    let places: Vec<_> = clues.candidates.values().map(|candidate| candidate.clues[0].place).collect();
    for place in places {
        let (all, routine) = ways.get(&place.function).copied().unwrap_or_default();
        clues.add(Sign::Large, (all.ln_1p() / 5.0).min(1.0), place, None);
        clues.add(Sign::Routine, routine / all.max(1.0), place, None);
    }
    if let Some(failing) = clues.seed(0) {
        let stack = clues.stack(&clues.slice[failing].step, 64);
        for (place, sign) in stack.into_iter().rev().zip([Sign::Outermost, Sign::NextToOutermost]) {
            clues.add(sign, 1.0, place, None);
        }
    }
}
