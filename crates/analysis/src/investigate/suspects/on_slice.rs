//! Clues from the steps that the failure depended on.

use raconteur_core::arch::{DataFlow, Operand};
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::COUNTED_BRANCHES;
use rustc_hash::FxHashMap;

use super::clues::Clues;
use super::places::{FunctionId, Place};
use super::signs::Sign;
use crate::slice::dynamic::{
    ActivationId, Dependence, LEAST_WEIGHT, Node, NodeId, NodeKind, Trail, ValueClass, fits,
};

/// What a function keeps of its nearness for each other function between it and the failure.
const NEARNESS: f32 = 0.6;
/// A class of value that an instruction met once in this many runs is as odd as can be.
const RAREST: f32 = 256.0;
/// The callers are looked at for this many of the heaviest calls.
const MOST_ACTIVATIONS: usize = 256;
/// An oddity that is at least this strong may be the one that the others follow from.
const NOTABLE: f32 = 0.2;
/// An instruction loses bits by accident if it did so in one of this many runs, or only a few times.
const SELDOM: u32 = 32;
const FEW_LOSSES: usize = 8;

pub fn gather(clues: &mut Clues<'_, '_>) {
    let slice = clues.slice;
    let end = slice.seeds[0].tick;
    // For each node, its function and how often the function changes on its path.
    let mut hops: Vec<(Option<FunctionId>, i32)> = Vec::with_capacity(slice.nodes.len());
    let (mut first_odd, mut first_new) = (None, None);
    let mut activations = FxHashMap::default();
    for (id, node) in slice.iter() {
        let (next, before) = node.path.next.map_or((None, 0), |(next, _)| hops[next.index()]);
        let Some((place, _)) = clues.owner(&node.step).filter(|&(_, call)| !is_aftermath(clues, node, call))
        else {
            hops.push((next, before));
            continue;
        };
        let distance = before + i32::from(next.is_some_and(|next| next != place.function));
        hops.push((Some(place.function), distance));
        let weight = node.path.weight;
        if node.path.seed > 0 {
            clues.add(Sign::BehindBackground, weight, place, Some(id));
        } else {
            clues.add(Sign::OnSlice, weight, place, Some(id));
            clues.add(Sign::Near, weight * NEARNESS.powi(distance), place, Some(id));
        }
        clues.add(Sign::Depth, 1.0 - weight.ln() / LEAST_WEIGHT.ln(), place, Some(id));
        for caller in clues.places.at(place.pc, place.tick).skip(1).take(2) {
            clues.add(Sign::InlinedHere, weight, caller, Some(id));
        }
        if node.kind == NodeKind::Seed {
            continue;
        }
        by_role(clues, id, node, place);
        if weight >= NOTABLE
            && let Some((_, activation)) = clues.owner(&node.step)
        {
            let heaviest = activations.entry(activation).or_insert((weight, id));
            *heaviest = if weight > heaviest.0 { (weight, id) } else { *heaviest };
        }
        let runs = runs_of(clues, place.pc, end);
        let new = weight * rarity(runs);
        clues.add(Sign::RareLine, new, place, Some(id));
        clues.add(Sign::FirstRun, if runs <= 1 { weight } else { 0.0 }, place, Some(id));
        let odd = by_oddness(clues, id, node, place, end);
        first_odd = Some((odd, place, id)).filter(|_| odd >= NOTABLE).or(first_odd);
        first_new = Some((new, place, id)).filter(|_| new >= 0.6).or(first_new);
    }
    for (sign, first) in [(Sign::FirstOddity, first_odd), (Sign::FirstRareLine, first_new)] {
        first.into_iter().for_each(|(strength, place, id)| clues.add(sign, strength, place, Some(id)));
    }
    by_activation(clues, &activations, end);
}

/// Whether the step only handled a pointer that was stale already, in a call that had returned by the failure.
fn is_aftermath(clues: &Clues<'_, '_>, node: &Node, call: ActivationId) -> bool {
    let failing = clues.slice.nodes[0].step.activation;
    clues.freed().is_some_and(|freed| node.step.tick > freed)
        && !clues.trail.activations.is_within(failing, call)
}

/// Clues from the calls in which steps of the slice ran, each with the heaviest of those.
fn by_activation(clues: &mut Clues<'_, '_>, activations: &FxHashMap<ActivationId, (f32, NodeId)>, end: Tick) {
    for turn in clues.trail.rare_turns.clone().iter().filter(|turn| turn.tick < end) {
        if let Some(&(weight, node)) = activations.get(&turn.activation)
            && let Some(place) = clues.places.at(clues.trail.decoded(turn).pc(), turn.tick).next()
        {
            clues.add(Sign::TurnBeside, weight, place, Some(node));
        }
    }
    // Where a helper ran as it always does, what is new is the nearest caller that has seldom called it.
    let mut heaviest: Vec<_> = activations.values().copied().collect();
    heaviest.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.index().cmp(&b.1.index())));
    for (weight, node) in heaviest.into_iter().take(MOST_ACTIVATIONS) {
        let stack = clues.stack(&clues.slice[node].step, 5);
        let rarities: Vec<f32> = stack.iter().map(|place| rarity(runs_of(clues, place.pc, end))).collect();
        let mut inner = rarities.first().copied().unwrap_or(1.0);
        for (&place, &own) in stack.iter().zip(&rarities).skip(1) {
            clues.add(Sign::RareCaller, weight * (own - inner), place, Some(node));
            inner = inner.max(own);
        }
    }
}

fn by_role(clues: &mut Clues<'_, '_>, id: NodeId, node: &Node, place: Place) {
    let (path, is_own) = (node.path, place.tick == node.step.tick);
    let mut add = |sign, holds: bool| clues.add(sign, if holds { path.weight } else { 0.0 }, place, Some(id));
    let is_value = path.seed == 0 && path.is_data();
    add(Sign::Decided, node.kind == NodeKind::Branch && is_own);
    add(Sign::Called, node.kind == NodeKind::Call);
    add(Sign::Computed, node.kind == NodeKind::Computation && is_own && node.step.value != 0);
    add(Sign::ChoseConstant, node.kind == NodeKind::Constant && is_own);
    add(Sign::CarriedValue, is_value);
    add(Sign::ByLibrary, !is_own);
    add(Sign::OnRelay, path.is_relay);
    add(Sign::ChoseAddress, path.addresses > 0 && path.controls == 0);
    add(Sign::MadeValue, is_value && path.operands == 0 && node.kind != NodeKind::Copy);
    let is_loaded = node.load.is_some() && clues.trail.outline(&node.step).uses_pointer;
    clues.add(Sign::Loaded, if is_loaded { path.weight } else { 0.0 }, place, Some(id));
    let is_sum = is_own && matches!(clues.trail.decoded(&node.step).data_flow, DataFlow::Sum { .. });
    clues.add(Sign::Summed, if is_sum { path.weight } else { 0.0 }, place, Some(id));
    let late = 1.0 - (clues.slice.seeds[0].tick.since(node.step.tick) as f32).ln_1p() / 18.0;
    clues.add(Sign::Late, late, place, Some(id));
    let is_stored = node.store.is_some() && clues.trail.stores_outside_frame(&node.step);
    clues.add(Sign::Stored, if is_stored { path.weight } else { 0.0 }, place, Some(id));
}

/// Gives the strength of the oddest thing about the node.
fn by_oddness(clues: &mut Clues<'_, '_>, id: NodeId, node: &Node, place: Place, end: Tick) -> f32 {
    let (step, weight, mut oddest) = (&node.step, node.path.weight, 0.0f32);
    let outline = *clues.trail.outline(step);
    if place.tick != step.tick {
        return 0.0;
    }
    if node.kind == NodeKind::Branch && outline.is_conditional && !clues.trail.branches.is_empty() {
        let [this_way, other_way] = clues.trail.ways(step, end);
        let turn = weight * rarity(this_way) * (1.0 - rarity(other_way + 1));
        clues.add(Sign::NewTurn, turn, place, Some(id));
        clues.add(Sign::RareWay, weight * rarity(this_way), place, Some(id));
        clues.add(
            Sign::OnlyWay,
            if other_way == 0 { weight * rarity(this_way) } else { 0.0 },
            place,
            Some(id),
        );
        let is_at_limit = step.were_equal() && clues.trail.decoded(step).branches_on_order();
        clues.add(Sign::AtLimit, if is_at_limit { weight } else { 0.0 }, place, Some(id));
        oddest = turn;
    }
    if let Some(size) = outline.input_size.filter(|_| node.kind != NodeKind::Call) {
        let counts = &clues.trail.usage[step.instruction as usize].classes;
        let share = counts.of(ValueClass::of(step.value, size)).max(1) as f32 / counts.total().max(1) as f32;
        let odd = weight * (share.ln() / RAREST.recip().ln()).min(1.0);
        clues.add(Sign::OddValue, odd, place, Some(id));
        oddest = oddest.max(odd);
    }
    let Some((user, how)) = node.path.next else { return oddest };
    let taker = &clues.slice[user];
    if how == Dependence::Copy && cut_value(clues.trail, node, taker).is_some() {
        if let Some((place, _)) = clues.owner(&taker.step).filter(|(place, _)| place.tick == taker.step.tick)
        {
            clues.add(Sign::Narrowed, taker.path.weight * by_accident(clues, id, taker), place, Some(id));
        }
    } else if goes_below_zero(clues.trail, node, taker) {
        clues.add(Sign::WentBelowZero, weight, place, Some(id));
    }
    oddest
}

/// The value that `maker` made and the bytes that `taker` kept of it, if those do not hold it.
pub fn cut_value(trail: &Trail<'_>, maker: &Node, taker: &Node) -> Option<(u64, u8)> {
    let (made, taken) = (trail.decoded(&maker.step), trail.decoded(&taker.step));
    let DataFlow::Copy { width: narrow @ ..8, .. } = taken.data_flow else { return None };
    let (value, wide) = match (made.operand(0)?, taken.main_input()?) {
        (Operand::Register { size, .. }, Operand::Register { .. }) => (taker.step.value, size),
        (Operand::Memory, Operand::Memory) if maker.step.address == taker.step.address => {
            made.main_input().filter(|_| matches!(made.data_flow, DataFlow::Copy { .. }))?;
            (maker.step.value, made.store?.size as u8)
        }
        _ => return None,
    };
    (narrow < wide && wide <= 8 && !fits(value, wide, narrow))
        .then(|| (value << (64 - 8 * wide) >> (64 - 8 * wide), narrow))
}

/// 1 if the instruction that cut the value seldom loses bits, falling to 0 if it does so all the time. Such a one
/// takes a word apart on purpose, as a decoder or a hash does, and so does one that follows a shift or a mask.
fn by_accident(clues: &Clues<'_, '_>, id: NodeId, taker: &Node) -> f32 {
    let (slice, trail, maker) = (clues.slice, &*clues.trail, &clues.slice[id]);
    // A field that was stored by itself, and then copied along with its neighbour, is only taken out again.
    let width = |node: &Node| match trail.decoded(&node.step).data_flow {
        DataFlow::Copy { width, .. } => Some(width),
        _ => None,
    };
    let mut copies = clues.lineage.of_value(id).map(|it| &slice[it]).take_while(|node| width(node).is_some());
    if copies.any(|node| node.store.is_some() && width(node) <= width(taker)) {
        return 0.0;
    }
    let decoded = trail.decoded(&maker.step);
    if decoded.data_flow == DataFlow::Compute && matches!(decoded.operand(1), Some(Operand::Constant(_))) {
        return 0.0;
    }
    let [made, taken] = [maker, taker].map(|node| trail.usage[node.step.instruction as usize]);
    let losses = match trail.outline(&maker.step).input_size.filter(|_| taker.load.is_some()) {
        // What is left in memory is not seen, so the stores of such values stand for the losses.
        Some(size) => made.classes.of(ValueClass::of(maker.step.value, size)).min(taken.runs),
        None => taken.losses,
    };
    let is_seldom = losses < taken.runs / SELDOM;
    if is_seldom { 1.0 } else { rarity(losses as usize / FEW_LOSSES) }
}

/// Whether `maker` took something from a number and left it negative.
fn goes_below_zero(trail: &Trail<'_>, maker: &Node, taker: &Node) -> bool {
    let is_negative = |node: &Node| {
        let class = ValueClass::of(node.step.value, trail.outline(&node.step).input_size?);
        Some(matches!(class, ValueClass::MinusOne | ValueClass::Negative))
    };
    matches!(trail.decoded(&maker.step).data_flow, DataFlow::Sum { .. })
        && taker.kind == NodeKind::Copy
        && is_negative(maker) == Some(false)
        && is_negative(taker) == Some(true)
}

/// 1 for what happened once, falling to 0 for what is routine.
pub fn rarity(times: usize) -> f32 {
    (1.0 - (times.max(1) as f32).ln() / f32::from(COUNTED_BRANCHES).ln()).max(0.0)
}

/// How often the instruction at `pc` had run by `end`: as often as the branch that follows it.
pub fn runs_of(clues: &mut Clues<'_, '_>, pc: GuestAddr, end: Tick) -> usize {
    *clues.runs.entry(pc).or_insert_with(|| match clues.trail.branches.is_empty() {
        true => COUNTED_BRANCHES.into(),
        false => {
            clues.trail.next_branch(pc, end).map_or(0, |branch| clues.trail.branches.runs(branch, end + 1))
        }
    })
}
