//! Clues to a store, a call or a test that should have run and did not.
//!
//! Such a mistake is on no slice. But the stale or unset value that it left is, and the mistake lies between that
//! value's making and its use: in a function that handled the same object, or in the call that spans the two.

use std::collections::BTreeMap;

use raconteur_core::arch::{DataFlow, Decoded};
use raconteur_core::model::{GuestAddr, Tick};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::lifetimes::outlives_free;
use super::on_slice::{rarity, runs_of};
use super::places::{FunctionId, Place};
use super::reference_counts::increment;
use super::signs::Sign;
use crate::slice::dynamic::{ActivationId, Bystander, Contact, Node, NodeId, NodeKind};

/// Lighter steps are too many to look around.
const LEAST_WEIGHT: f32 = 0.2;
/// How many calls up the two halves of a pair are looked for.
const PAIRED_WITHIN: usize = 3;

pub fn gather(clues: &mut Clues<'_, '_>) {
    let slice = clues.slice;
    let freed = clues.freed();
    // For each read, the heaviest step that wrote what it read.
    let mut writers: FxHashMap<NodeId, &Node> = FxHashMap::default();
    for (id, node) in
        slice.iter().filter(|(_, node)| node.store.is_some() && node.path.weight >= LEAST_WEIGHT)
    {
        let Some((reader, _)) = node.path.next else { continue };
        writers.entry(reader).or_insert(node);
        let is_element = clues.trail.outline(&slice[reader].step).field.is_none_or(|offset| offset == 0)
            && matches!(node.kind, NodeKind::UnsetInChunk(chunk) if node.store.is_some_and(|it| it.start != clues.trail.heap.get(chunk).address));
        if is_unset(node) {
            for (depth, place) in clues.stack(&slice[reader].step, 2).into_iter().enumerate() {
                let sign = if is_element { Sign::ReadUnsetElement } else { Sign::ReadUnsetField };
                clues.add(sign, node.path.weight / (1.0 + depth as f32), place, Some(reader));
            }
        }
        if is_unset(node) && !is_element {
            for (place, sign) in
                clues.stack(&node.step, 2).into_iter().zip([Sign::LeftUnset, Sign::CallsUnsetting])
            {
                clues.add(sign, node.path.weight, place, Some(id));
            }
        }
        if (is_unset(node) || clues.trail.stores_outside_frame(&node.step))
            && let Some([_, place]) = clues.common([&node.step, &slice[reader].step])
        {
            let sign = if is_unset(node) { Sign::SpansUnset } else { Sign::SpansStore };
            clues.add(sign, node.path.weight, place, Some(id));
        }
    }
    if let Some((used, free)) = clues.seed(0).zip(clues.seed(1))
        && let Some([_, place]) = clues.common([&slice[free].step, &slice[used].step])
    {
        clues.add(Sign::SpansBackground, 1.0, place, Some(free));
        if freed.is_some_and(|freed| holds(clues, place, free, freed)) {
            clues.add(Sign::HeldAcrossFree, 1.0, place, Some(free));
        }
    }
    by_bystanders(clues, &writers, freed);
    by_balance(clues);
}

/// Whether the stale pointer was in the hands of the function at `place` while a call of its freed the chunk.
fn holds(clues: &mut Clues<'_, '_>, place: Place, free: NodeId, freed: Tick) -> bool {
    let slice = clues.slice;
    let mut carriers = slice.nodes.iter().filter(|node| node.path.seed == 0 && node.path.is_data());
    let Some(last) = carriers.find(|node| node.step.tick < freed) else { return false };
    let mut is_in =
        |node: &Node| clues.owner(&node.step).is_some_and(|(own, _)| own.function == place.function);
    let is_called = !is_in(&slice[free]) || place.tick < freed;
    is_called && is_in(last) && !clues.trail.stores_outside_frame(&last.step)
}

pub fn is_unset(node: &Node) -> bool {
    matches!(node.kind, NodeKind::UnsetInChunk(_) | NodeKind::UnsetInFrame) && !node.path.is_blurred
}

/// Whether it only wiped the field along with others, as `memset` does. `copies` are the steps that stored what
/// was loaded from elsewhere.
fn is_cleared(clues: &Clues<'_, '_>, writer: &Node, copies: &FxHashSet<Tick>) -> bool {
    let decoded = clues.trail.decoded(&writer.step);
    let is_wide = decoded.store.is_some_and(|store| store.size > 8) && writer.load.is_none();
    matches!(decoded.data_flow, DataFlow::BlockFill(_))
        || (is_wide
            && !copies.contains(&writer.step.tick)
            && !clues.symbols.is_user(decoded.pc(), writer.step.tick))
}

fn by_bystanders(clues: &mut Clues<'_, '_>, writers: &FxHashMap<NodeId, &Node>, freed: Option<Tick>) {
    let (slice, end) = (clues.slice, clues.slice.seeds[0].tick);
    let mut placed: Vec<(&Bystander, Place)> = Vec::new();
    let mut crowds: FxHashMap<(u32, Contact), FxHashSet<FunctionId>> = FxHashMap::default();
    for bystander in &slice.bystanders {
        let reader = &slice[bystander.reader].step;
        let Some((place, activation)) = clues.owner(&bystander.step) else { continue };
        // The call that reads the field is on the slice already.
        if clues.owner(reader).is_none_or(|(own, its)| (own.function, its) != (place.function, activation)) {
            crowds.entry((reader.instruction, bystander.contact)).or_default().insert(place.function);
            placed.push((bystander, place));
        }
    }
    let loaded = slice.nodes.iter().filter(|node| node.load.is_some());
    let copies = loaded.filter_map(|node| Some(slice[node.path.next?.0].step.tick)).collect();
    let mut stores = FxHashMap::default();
    let (mut latest, mut setters) = (FxHashSet::default(), Vec::new());
    let mut nearest = BTreeMap::new();
    for (bystander, place) in placed {
        let (reader, id) = (&slice[bystander.reader], Some(bystander.reader));
        let crowd = crowds[&(reader.step.instruction, bystander.contact)].len() as f32;
        let strength = reader.path.weight / crowd.sqrt();
        let writer = writers.get(&bystander.reader);
        let was_never_set =
            writer.is_some_and(|writer| is_unset(writer) || is_cleared(clues, writer, &copies));
        let sign = match bystander.contact {
            Contact::WroteNeighbour if was_never_set => Sign::SetOtherFields,
            Contact::WroteNeighbour => Sign::ChangedOtherFields,
            Contact::WroteBeside if was_never_set => Sign::SetBeside,
            Contact::WroteBeside => Sign::ChangedBeside,
            Contact::ReadField => Sign::ReadStaleField,
            Contact::Held => Sign::HeldObject,
        };
        clues.add(sign, strength, place, id);
        let runs = runs_of(clues, place.pc, end);
        if bystander.contact.writes() && was_never_set {
            // A struct's fields are mostly set in their order, so the missing store belongs beside its neighbour's.
            let own = (
                (bystander.step.address.0.abs_diff(reader.step.address.0), bystander.step.tick),
                place,
                bystander.reader,
            );
            let known = nearest.entry(reader.step.instruction).or_insert(own);
            *known = if own.0 < known.0 { own } else { *known };
        }
        let sign = if bystander.contact.writes() { Sign::RarelyChanged } else { Sign::RarelyHandled };
        clues.add(sign, reader.path.weight * rarity(runs), place, id);
        if bystander.contact == Contact::WroteNeighbour && latest.insert(reader.step.instruction) {
            clues.add(Sign::LastChanged, reader.path.weight, place, id);
        }
        let is_stale_pointer =
            freed.zip(writer).is_some_and(|(freed, writer)| outlives_free(writer, reader, freed));
        if is_stale_pointer && bystander.contact == Contact::ReadField && freed > Some(bystander.step.tick) {
            let is_freeing = clues.seed(1).is_some_and(|free| {
                clues.stack(&slice[free].step, 4).iter().any(|own| own.function == place.function)
            });
            clues.add(Sign::LeftDangling, if is_freeing { reader.path.weight } else { 0.0 }, place, id);
        }
        let field = clues.trail.outline(&reader.step).field.zip(reader.load.map(|load| load.len()));
        let own = stores.entry(place.pc).or_insert_with(|| stores_of(clues, place));
        if field.is_some_and(|(offset, _)| own.contains(&offset)) {
            match was_never_set {
                true if bystander.contact != Contact::WroteBeside => setters.push((reader, place, id)),
                true => clues.add(Sign::SkippedSetting, strength, place, id),
                false => clues.add(Sign::SkippedStore, strength, place, id),
            }
        }
    }
    for (_, place, reader) in nearest.into_values() {
        clues.add(Sign::SetNearest, slice[reader].path.weight, place, Some(reader));
    }
    // Only those that could have set the field share the blame for it.
    for &(reader, place, id) in &setters {
        let same = setters.iter().filter(|(other, ..)| other.step.instruction == reader.step.instruction);
        let crowd = same.map(|(_, place, _)| place.function).collect::<FxHashSet<_>>().len() as f32;
        clues.add(Sign::SkippedSetting, reader.path.weight / crowd.sqrt(), place, id);
    }
}

/// A count that goes up and down, such as that of open jobs, mostly leaves a call of some function as it came.
/// The few calls of that function that leave it changed have skipped a half of the pair.
fn by_balance(clues: &mut Clues<'_, '_>) {
    let slice = clues.slice;
    let mut stores: BTreeMap<GuestAddr, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in
        slice.iter().rev().filter(|(_, node)| node.store.is_some() && node.path.weight >= LEAST_WEIGHT)
    {
        if clues.trail.stores_outside_frame(&node.step) {
            stores.entry(node.step.address).or_default().push(id);
        }
    }
    for updates in stores.values().filter(|updates| updates.len() >= 4) {
        // For each call, the sum of the changes under it, whether they went both ways, and its first.
        let mut calls: FxHashMap<ActivationId, (i32, bool, NodeId, Place)> = FxHashMap::default();
        let mut count = 0i32;
        for &id in updates {
            let before = std::mem::replace(&mut count, slice[id].step.value as i32);
            // A move shows the count after it, and a sum in place the count before.
            let change =
                increment(clues.trail.decoded(&slice[id].step)).inspect(|by| count = count.wrapping_add(*by));
            let change = change.unwrap_or(count.wrapping_sub(before));
            if change.unsigned_abs() != 1 {
                continue;
            }
            let outward = clues.trail.activations.outward(slice[id].step.activation).take(PAIRED_WITHIN);
            for (call, caller) in outward.collect::<Vec<_>>() {
                let Some(place) = clues.places.at(call.site, call.tick).last() else { continue };
                let entry = calls.entry(caller).or_insert((0, false, id, place));
                (entry.0, entry.1) = (entry.0 + change, entry.1 || entry.0 * change < 0);
            }
        }
        let open: Vec<_> = clues.seed(0).into_iter().map(|seed| slice[seed].step.activation).collect();
        let open =
            open.iter().flat_map(|&id| clues.trail.activations.outward(id).map(|(_, it)| it).chain([id]));
        open.for_each(|id| _ = calls.remove(&id));
        let mut balanced: FxHashMap<FunctionId, (usize, usize)> = FxHashMap::default();
        for &(sum, is_paired, _, place) in calls.values() {
            let (even, uneven) = balanced.entry(place.function).or_default();
            (*even, *uneven) = (*even + usize::from(sum == 0 && is_paired), *uneven + usize::from(sum != 0));
        }
        for &(_, _, id, place) in calls.values().filter(|(sum, ..)| *sum != 0) {
            let (even, uneven) = balanced[&place.function];
            let strength = slice[id].path.weight * if even >= uneven { 1.0 } else { 0.0 };
            clues.add(Sign::Unbalanced, strength, place, Some(id));
        }
    }
}

/// The offsets of the fields that the function at `place` has stores to.
fn stores_of(clues: &mut Clues<'_, '_>, place: Place) -> Vec<i32> {
    let Some(code) = clues.symbols.extent_at(place.pc, place.tick) else { return Vec::new() };
    let stores = clues.field_stores.entry(code.start).or_insert_with(|| {
        let all = Decoded::all(clues.symbols.file_bytes(code, place.tick).unwrap_or_default(), code.start);
        let field = |decoded: Decoded| {
            let store = decoded.store.filter(|it| it.base.is_some() && it.index.is_none())?;
            decoded.assigns_outside_frame().then(|| (decoded.pc(), store.displacement as i32))
        };
        all.filter_map(field).collect::<Vec<(GuestAddr, i32)>>()
    });
    let is_own = |&&(pc, _): &&(GuestAddr, i32)| {
        clues.places.at(pc, place.tick).next().is_some_and(|own| own.function == place.function)
    };
    stores.iter().filter(is_own).map(|&(_, offset)| offset).collect()
}
