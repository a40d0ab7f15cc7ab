//! Clues to a pointer that was kept for longer than its object lived.
//!
//! An object's life ends when its chunk is freed, but also when a pool, a cache or a runtime takes its memory back,
//! and no allocator sees that. The slice shows it as a read through a pointer that is older than what it read:
//!
//! ```text
//! order.rate = cache.get("CHF");     the keeper stores the pointer
//! cache.get("SEK");                  the slot is filled anew, by way of another copy of the pointer
//! order.rate->per_mille              the read that the failure depends on
//! ```
//!
//! Any shared object is changed in this way. So the keeper is blamed only if a life ended in between: a count of
//! references fell to 0, as `reference_counts` tells, or the memory was handed out and set up a second time.

use std::cmp::Reverse;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::Hit;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::reference_counts;
use super::signs::Sign;
use crate::slice::dynamic::{Lineage, Node, NodeId, NodeKind, Step};
use crate::{Run, writes_to};

/// A lighter read is not looked into, and from twice this weight on its clues have their full strength.
const LEAST_WEIGHT: f32 = 0.25;
/// The reads that are looked into, and those of them for which all the steps since the keeper are searched.
const MOST_READS: usize = 48;
const MOST_SEARCHES: usize = 8;
/// How many steps back a pointer is followed, and how many of them for the function that gave it out.
const LONGEST_LINEAGE: usize = 4096;
const NEAR_IN_LINEAGE: usize = 64;
/// The same for the caller that passed it as an argument.
const HANDING_OVER: usize = 8;
/// The fields of an object are set up within this many ticks of each other, and this many bytes of its start.
const SETTING_UP: u64 = 1000;
const OBJECT_SIZE: u64 = 512;
/// How far back an object's earlier set-up is looked for.
const EARLIER_LIFE: u64 = 1 << 26;
/// Elements of an array that is shifted move by no more than this.
const SHIFT: u64 = 64;

/// A read through a pointer that was kept while what it points at was overwritten.
#[derive(Clone, Copy)]
struct StaleRead {
    read: NodeId,
    writer: NodeId,
    keeper: NodeId,
}

pub fn gather(clues: &mut Clues<'_, '_>, run: &mut Run<'_>) -> Result<()> {
    let (slice, lineage) = (clues.slice, clues.lineage.clone());
    if let Some(freed) = clues.freed() {
        return by_free(clues, run, &lineage, freed);
    }
    if !run.costs().dense_scans {
        return Ok(());
    }
    for (index, stale) in stale_reads(clues, &lineage).into_iter().enumerate() {
        let (keeper, writer) = (&slice[stale.keeper].step, &slice[stale.writer].step);
        let (object, strength) =
            (GuestAddr(keeper.value), (slice[stale.read].path.weight / (2.0 * LEAST_WEIGHT)).min(1.0));
        let is_reused = is_set_up_again(clues, run, &lineage, stale, object)?;
        let header = reference_counts::header_of(object);
        let last = (index < MOST_SEARCHES)
            .then(|| reference_counts::last_release(clues.trail, header, keeper.tick..writer.tick + 1))
            .flatten();
        if let Some(release) = last
            && (is_reused || reference_counts::recycles(clues.trail, run, &release, object)?)
            && !is_counted(clues, run, keeper, release.address)?
        {
            blame(clues, Sign::KeptUncounted, strength, stale.keeper, stale.keeper);
        } else if is_reused {
            blame(clues, Sign::KeptAcrossReuse, strength, stale.keeper, stale.writer);
        }
    }
    Ok(())
}

/// Whether this is the copy of the stale pointer that lay in memory while its chunk was freed.
pub fn outlives_free(store: &Node, reader: &Node, freed: Tick) -> bool {
    store.path.seed == 0 && store.path.is_data() && (store.step.tick..reader.step.tick).contains(&freed)
}

fn by_free(clues: &mut Clues<'_, '_>, run: &mut Run<'_>, lineage: &Lineage, freed: Tick) -> Result<()> {
    let slice = clues.slice;
    let mut copies: Vec<_> = slice
        .iter()
        .filter(|(_, node)| node.store.is_some() && node.path.weight >= LEAST_WEIGHT)
        .filter(|(_, node)| {
            node.path.next.is_some_and(|(reader, _)| outlives_free(node, &slice[reader], freed))
        })
        .collect();
    copies.sort_by_key(|(_, node)| Reverse(node.path.weight.to_bits()));
    let chunk =
        clues.trail.heap.before(freed).rfind(|(_, it)| it.freed.is_some_and(|free| free.tick == freed));
    let chunk = chunk.map(|(_, chunk)| chunk.range()).filter(|_| run.costs().dense_scans);
    let release = chunk.and_then(|chunk| reference_counts::release_behind_free(clues.trail, chunk, freed));
    for (index, (copy, node)) in copies.into_iter().enumerate() {
        let keeper = keeper_of(clues, lineage, copy);
        blame(clues, Sign::KeptPointer, node.path.weight, keeper, keeper);
        if let Some(release) = release.filter(|_| index == 0 && clues.trail.stores_outside_frame(&node.step))
            && !is_counted(clues, run, &slice[keeper].step, release.address)?
        {
            blame(clues, Sign::KeptUncounted, node.path.weight, keeper, keeper);
        }
    }
    Ok(())
}

/// `about` is the step that the keeper's clue tells of.
fn blame(clues: &mut Clues<'_, '_>, sign: Sign, strength: f32, keeper: NodeId, about: NodeId) {
    let (slice, lineage) = (clues.slice, clues.lineage.clone());
    let stack = clues.stack(&slice[keeper].step, 2);
    stack.first().into_iter().for_each(|&place| clues.add(sign, strength, place, Some(about)));
    let Some(&caller) = stack.get(1) else { return };
    let is_callers =
        |id: NodeId| clues.owner(&slice[id].step).is_some_and(|(it, _)| it.function == caller.function);
    // It may have been passed by reference.
    let load = lineage.of_value(keeper).take(2).find(|&id| slice[id].load.is_some());
    let reference = load.into_iter().flat_map(|load| lineage.of_pointer(load).take(HANDING_OVER));
    if lineage.of_value(keeper).take(HANDING_OVER).chain(reference).any(is_callers) {
        clues.add(Sign::CallsKeeping, strength, caller, Some(keeper));
    }
}

/// The heaviest, and of those by the same three instructions only one.
fn stale_reads(clues: &mut Clues<'_, '_>, lineage: &Lineage) -> Vec<StaleRead> {
    let (slice, mut found) = (clues.slice, FxHashMap::default());
    let tick = |id: NodeId| slice[id].step.tick;
    for (read, node) in slice.iter().filter(|(_, node)| node.path.weight >= LEAST_WEIGHT) {
        let is_written = |&writer: &NodeId| {
            clues.trail.stores_outside_frame(&slice[writer].step) && is_instruction(&slice[writer])
        };
        let Some(writer) = lineage.writer(read).filter(is_written) else { continue };
        if lineage.is_update(slice, writer) {
            continue;
        }
        let Some(copy) = lineage.of_pointer(read).take(LONGEST_LINEAGE).find(|&id| tick(id) < tick(writer))
        else {
            continue;
        };
        let is_writers = |own: NodeId| {
            let mut pointer =
                lineage.of_pointer(writer).take(LONGEST_LINEAGE).take_while(|&id| tick(id) >= tick(own));
            pointer.any(|id| {
                id == own || slice[id].load.zip(slice[own].store).is_some_and(|(a, b)| a.overlaps(b))
            })
        };
        if is_writers(copy) {
            continue;
        }
        let keeper = keeper_of(clues, lineage, copy);
        let is_pointer = node
            .step
            .address
            .0
            .checked_sub(slice[keeper].step.value)
            .is_some_and(|offset| offset < OBJECT_SIZE);
        if is_pointer && !is_writers(keeper) && clues.owner(&slice[keeper].step).is_some() {
            let stale = StaleRead { read, writer, keeper };
            let known =
                found.entry([read, writer, keeper].map(|id| slice[id].step.instruction)).or_insert(stale);
            *known = if node.path.weight > slice[known.read].path.weight { stale } else { *known };
        }
    }
    let mut found: Vec<_> = found.into_values().collect();
    found.sort_by_key(|stale| (Reverse(slice[stale.read].path.weight.to_bits()), stale.read.index()));
    found.truncate(MOST_READS);
    found
}

fn is_instruction(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Copy | NodeKind::Computation | NodeKind::Constant)
}

/// The last step of the user's that handled the pointer for its own sake, before it came to lie at `copy`.
/// Code that only moves it along with its record, as a sort or a growing array does, chose to keep nothing.
fn keeper_of(clues: &mut Clues<'_, '_>, lineage: &Lineage, copy: NodeId) -> NodeId {
    let slice = clues.slice;
    let mut nodes = lineage.of_value(copy).take(LONGEST_LINEAGE);
    while let Some(id) = nodes.next() {
        let step = &slice[id].step;
        let load =
            lineage.of_value(id).nth(1).filter(|&it| slice[it].load.is_some() && slice[id].store.is_some());
        if load.is_some_and(|load| is_move(clues, &slice[load].step, step)) {
            nodes.next();
        } else if clues.owner(step).is_some_and(|(place, _)| place.tick == step.tick) {
            return id;
        }
    }
    copy
}

fn is_move(clues: &Clues<'_, '_>, load: &Step, store: &Step) -> bool {
    let (from, to) = (clues.trail.outline(load), clues.trail.outline(store));
    let is_same_field = from.field == to.field && from.field.is_some_and(|offset| offset != 0);
    let is_shift = from.uses_pointer && to.uses_pointer && load.address.0.abs_diff(store.address.0) <= SHIFT;
    from.load_size > 8 || is_same_field || is_shift
}

/// Whether the keeper's call raised the count at `count`, or its caller did so just before.
fn is_counted(clues: &mut Clues<'_, '_>, run: &mut Run<'_>, keeper: &Step, count: GuestAddr) -> Result<bool> {
    let activation = clues.owner(keeper).map_or(keeper.activation, |(_, activation)| activation);
    reference_counts::is_raised_by(clues.trail, run, count, (activation, keeper.tick))
}

/// Whether the function that gave the keeper its pointer gave the same memory out again, and the code that had set
/// it up for the keeper then did so anew.
fn is_set_up_again(
    clues: &mut Clues<'_, '_>,
    run: &mut Run<'_>,
    lineage: &Lineage,
    stale: StaleRead,
    object: GuestAddr,
) -> Result<bool> {
    let slice = clues.slice;
    let (keeper, writer) = (&slice[stale.keeper].step, &slice[stale.writer].step);
    let Some(((_, activation), field)) = clues.owner(writer).zip(slice[stale.writer].store) else {
        return Ok(false);
    };
    let open = clues.stack(keeper, NEAR_IN_LINEAGE);
    let mut function_of = |id: NodeId| Some(clues.owner(&slice[id].step)?.0.function);
    let givers: FxHashSet<_> =
        lineage.of_value(stale.keeper).take(NEAR_IN_LINEAGE).filter_map(&mut function_of).collect();
    let again = lineage
        .of_pointer(stale.writer)
        .take(NEAR_IN_LINEAGE)
        .take_while(|&id| slice[id].step.tick > keeper.tick);
    if !again
        .filter_map(function_of)
        .any(|it| givers.contains(&it) && open.iter().all(|open| open.function != it))
    {
        return Ok(false);
    }
    let (trail, extent) = (&mut *clues.trail, AddrRange::new(object, OBJECT_SIZE));
    let steps = trail.steps(run, writer.tick.back(SETTING_UP).max(keeper.tick)..writer.tick + SETTING_UP)?;
    let sets_more = |step: &Step| {
        let stored = AddrRange::new(step.address, trail.outline(step).store_size.into());
        stored.overlaps(extent)
            && !stored.is_empty()
            && stored.hull(field) != field
            && trail.activations.is_within(step.activation, activation)
    };
    if !steps.iter().any(sets_more) {
        return Ok(false);
    }
    let (own, before) = (trail.decoded(writer).pc(), writer.tick.min(keeper.tick + SETTING_UP));
    let is_same = |hit: Hit<'_>| matches!(hit, Hit::Access { pc, .. } if pc == own);
    Ok(run.latest(before.back(EARLIER_LIFE)..before, &writes_to(field), |hit, _| is_same(hit))?.is_some())
}
