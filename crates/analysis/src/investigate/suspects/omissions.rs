//! Clues to a store, a call or a test that should have run and did not.
//!
//! Such a mistake is on no slice. But the stale or unset value that it left is, and the mistake lies between that
//! value's making and its use: in a function that handled the same object, or in the call that spans the two.

use raconteur_core::arch::Decoded;
use raconteur_core::model::{GuestAddr, Tick};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::on_slice::{rarity, runs_of};
use super::places::{FunctionId, Place};
use super::signs::Sign;
use crate::slice::dynamic::{Bystander, Contact, Node, NodeId, NodeKind};

/// Lighter steps are too many to look around.
const LEAST_WEIGHT: f32 = 0.2;

pub fn gather(clues: &mut Clues<'_, '_>) {
    let slice = clues.slice;
    let freed = slice.seeds.get(1).map(|seed| seed.tick).filter(|_| !clues.finding.bug.is_overflow());
    // For each read, the heaviest step that wrote what it read.
    let mut writers: FxHashMap<NodeId, &Node> = FxHashMap::default();
    for (id, node) in slice.iter().filter(|(_, node)| node.store.is_some() && node.path.weight >= LEAST_WEIGHT) {
        let Some((reader, _)) = node.path.next else { continue };
        writers.entry(reader).or_insert(node);
        if is_unset(node) {
            for (place, sign) in clues.stack(&node.step, 3).into_iter().zip(Sign::UNSET) {
                clues.add(sign, node.path.weight, place, Some(id));
            }
        }
        if is_unset(node) || clues.trail.stores_outside_frame(&node.step) {
            if let Some([_, place]) = clues.common([&node.step, &slice[reader].step]) {
                let sign = if is_unset(node) { Sign::SpansUnset } else { Sign::SpansStore };
                clues.add(sign, node.path.weight, place, Some(id));
            }
        }
        if freed.is_some_and(|freed| outlives_free(node, &slice[reader], freed))
            && let Some((place, _)) = clues.owner(&node.step)
        {
            clues.add(Sign::KeptPointer, node.path.weight, place, Some(id));
        }
    }
    if let Some((used, free)) = clues.seed(0).zip(clues.seed(1))
        && let Some([_, place]) = clues.common([&slice[free].step, &slice[used].step])
    {
        clues.add(Sign::SpansBackground, 1.0, place, Some(free));
    }
    by_bystanders(clues, &writers, freed);
}

pub fn is_unset(node: &Node) -> bool {
    matches!(node.kind, NodeKind::UnsetInChunk(_) | NodeKind::UnsetInFrame) && !node.path.is_blurred
}

/// Whether this is the copy of the stale pointer that lay in memory while its chunk was freed.
fn outlives_free(store: &Node, reader: &Node, freed: Tick) -> bool {
    store.path.seed == 0 && store.path.is_data() && (store.step.tick..reader.step.tick).contains(&freed)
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
    let mut stores = FxHashMap::default();
    let mut latest = FxHashSet::default();
    for (bystander, place) in placed {
        let (reader, id) = (&slice[bystander.reader], Some(bystander.reader));
        let crowd = crowds[&(reader.step.instruction, bystander.contact)].len() as f32;
        let strength = reader.path.weight / crowd.sqrt();
        let writer = writers.get(&bystander.reader);
        let was_never_set = writer.is_some_and(|writer| is_unset(writer));
        let sign = match bystander.contact {
            Contact::WroteNeighbour if was_never_set => Sign::SetOtherFields,
            Contact::WroteNeighbour => Sign::ChangedOtherFields,
            Contact::ReadField => Sign::ReadStaleField,
            Contact::Held => Sign::HeldObject,
        };
        clues.add(sign, strength, place, id);
        let runs = runs_of(clues, place.pc, end);
        let sign = if bystander.contact == Contact::WroteNeighbour { Sign::RarelyChanged } else { Sign::RarelyHandled };
        clues.add(sign, reader.path.weight * rarity(runs), place, id);
        if bystander.contact == Contact::WroteNeighbour && latest.insert(reader.step.instruction) {
            clues.add(Sign::LastChanged, reader.path.weight, place, id);
        }
        let is_stale_pointer = freed.zip(writer).is_some_and(|(freed, writer)| outlives_free(writer, reader, freed));
        if is_stale_pointer && bystander.contact == Contact::ReadField && freed > Some(bystander.step.tick) {
            let is_freeing = clues.seed(1).is_some_and(|free| {
                clues.stack(&slice[free].step, 4).iter().any(|own| own.function == place.function)
            });
            clues.add(Sign::LeftDangling, if is_freeing { reader.path.weight } else { 0.0 }, place, id);
        }
        let field = clues.trail.outline(&reader.step).field.zip(reader.load.map(|load| load.len()));
        let own = stores.entry(place.pc).or_insert_with(|| stores_of(clues, place));
        if field.is_some_and(|(offset, _)| own.contains(&offset)) {
            let sign = if was_never_set { Sign::SkippedSetting } else { Sign::SkippedStore };
            clues.add(sign, strength, place, id);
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
