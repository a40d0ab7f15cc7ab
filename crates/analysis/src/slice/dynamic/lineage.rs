//! Follows one value back through a slice.
//!
//! A slice keeps only the heaviest way onward from each step, so a store that many loads read is tied to one of
//! them. But whatever made an input of a heavy step is on the slice too. So one pass from its oldest step, which
//! notes the last node to write each register and byte, finds the makers of each.

use std::cmp::Reverse;

use raconteur_core::arch::{DataFlow, RegisterSet, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use rustc_hash::FxHashMap;

use super::activations::ActivationId;
use super::graph::{DynamicSlice, Node, NodeId, NodeKind};
use super::outline::is_frame_register;
use super::shares;
use super::trail::Trail;

/// Stores are filed under pieces of memory of this size.
const GRANULE: u64 = 4;
/// How many steps lie between the load and the store of `x += y`, at most.
const UPDATE: usize = 8;

#[derive(Clone, Copy, Default)]
struct Makers {
    /// Of its value. For a sum such as `base + index`, first that of the operand which was stored last.
    sources: [Option<NodeId>; 2],
    /// The same for the address that it accessed.
    pointer: Option<NodeId>,
    /// Of what it loaded.
    writer: Option<NodeId>,
    /// When its value was last stored outside a frame.
    stored: Option<Tick>,
}

pub struct Lineage(Vec<Makers>);

/// A register that calls preserve is each activation's own, since saving and restoring it make no nodes.
type Register = (ThreadId, Option<ActivationId>, u8);

#[derive(Clone, Copy)]
struct Granule {
    writer: NodeId,
    /// The same, but for copies of whole structs, each of whose fields has a lineage of its own.
    source: NodeId,
}

struct Pass<'p, 'a> {
    slice: &'p DynamicSlice,
    trail: &'p Trail<'a>,
    all: Vec<Makers>,
    registers: FxHashMap<Register, NodeId>,
    memory: FxHashMap<u64, Granule>,
    /// For each wide load, the source of each granule.
    wide_loads: FxHashMap<NodeId, Vec<Option<NodeId>>>,
}

impl Pass<'_, '_> {
    fn makers_of(&self, node: &Node, set: RegisterSet) -> impl Iterator<Item = NodeId> {
        let keeps_frame_pointer = self.trail.outline(&node.step).keeps_frame_pointer;
        let is_frame =
            move |word| matches!(word, Word::Gpr(gpr) if is_frame_register(gpr, keeps_frame_pointer));
        let own = words(set).filter(move |&word| !is_frame(word));
        let makers =
            own.filter_map(move |word| self.registers.get(&register(self.trail, node, word)).copied());
        makers.filter(move |&maker| is_followed(node, &self.slice[maker], shares::operand(2, true)))
    }

    fn granule(&self, reader: &Node, address: GuestAddr) -> Option<Granule> {
        let granule = *self.memory.get(&(address.0 / GRANULE))?;
        let writer = &self.slice[granule.writer];
        (writer.store?.contains(address) && is_followed(reader, writer, shares::operand(2, true)))
            .then_some(granule)
    }

    fn read(&self, id: NodeId, node: &Node) -> Makers {
        let decoded = self.trail.decoded(&node.step);
        let addressing = decoded.load.or(decoded.store).map_or(RegisterSet::NONE, |it| it.registers());
        let moved = self.all[id.index()].writer.map(|writer| Granule { writer, source: writer });
        let loaded = moved.or_else(|| self.granule(node, node.load?.start));
        let stored = |maker: &NodeId| self.all[maker.index()].stored;
        let mut sources: Vec<_> = loaded.map(|granule| granule.source).into_iter().collect();
        match (node.kind, &decoded.data_flow) {
            (NodeKind::Copy, DataFlow::Copy { pairs, .. }) if node.load.is_none() => sources.extend(
                pairs.iter().find_map(|&(_, from)| self.makers_of(node, RegisterSet::of(from?)).next()),
            ),
            (NodeKind::Computation, _) => {
                sources.extend(self.makers_of(node, decoded.reads.without(addressing)))
            }
            _ => {}
        }
        sources.sort_by_key(|maker| Reverse(stored(maker)));
        let is_stored = node.store.is_some() && self.trail.stores_outside_frame(&node.step);
        Makers {
            sources: [0, 1].map(|index| sources.get(index).copied()),
            pointer: self
                .makers_of(node, addressing)
                .max_by_key(stored)
                .filter(|&maker| is_followed(node, &self.slice[maker], shares::address(true))),
            writer: loaded.map(|granule| granule.writer),
            stored: if is_stored { Some(node.step.tick) } else { sources.first().and_then(stored) },
        }
    }

    fn write(&mut self, id: NodeId, node: &Node) {
        let (decoded, outline) = (self.trail.decoded(&node.step), self.trail.outline(&node.step));
        let written = match node.kind {
            NodeKind::Copy | NodeKind::Computation | NodeKind::Constant | NodeKind::Kernel => decoded.writes,
            NodeKind::Allocation(_) => Gpr::RETURN_VALUE.into(),
            _ => RegisterSet::NONE,
        };
        self.registers.extend(words(written).map(|word| (register(self.trail, node, word), id)));
        if node.kind == NodeKind::Copy && node.load.is_some() && outline.load_size > 8 {
            let pieces = AddrRange::new(node.step.address, outline.load_size.into()).pieces(GRANULE);
            let sources = pieces.map(|piece| Some(self.granule(node, piece.start)?.source)).collect();
            self.wide_loads.insert(id, sources);
        }
        let Some(store) = node.store else { return };
        let wide = self.all[id.index()].sources[0].and_then(|load| self.wide_loads.get(&load));
        for granule in store.start.0 / GRANULE..store.end.0.div_ceil(GRANULE) {
            let index = granule.wrapping_sub(node.step.address.0 / GRANULE) as usize;
            let source = wide.and_then(|sources| *sources.get(index)?).unwrap_or(id);
            self.memory.insert(granule, Granule { writer: id, source });
        }
        // A jump led here from their reader, or `realloc` moved these bytes before they were read.
        if let Some((reader, _)) = node.path.next
            && self.slice[reader]
                .load
                .is_some_and(|load| !load.overlaps(store) || self.slice[reader].jumps != node.jumps)
        {
            self.all[reader.index()].writer = Some(id);
        }
    }
}

impl Lineage {
    pub fn new(slice: &DynamicSlice, trail: &Trail<'_>) -> Lineage {
        let (registers, memory, wide_loads) = Default::default();
        let all = vec![Makers::default(); slice.nodes.len()];
        let mut pass = Pass { slice, trail, all, registers, memory, wide_loads };
        for (id, node) in slice.iter().rev() {
            pass.all[id.index()] = pass.read(id, node);
            pass.write(id, node);
        }
        Lineage(pass.all)
    }

    /// Whether the store `id` only changed what was there, as `x += y` does.
    pub fn is_update(&self, slice: &DynamicSlice, id: NodeId) -> bool {
        let (Some(store), mut nodes) = (slice[id].store, vec![id]) else { return false };
        (0..UPDATE).any(|_| {
            let reads_it =
                nodes.iter().any(|&node| slice[node].load.is_some_and(|load| load.overlaps(store)));
            nodes = nodes.iter().flat_map(|node| self.0[node.index()].sources).flatten().collect();
            reads_it
        })
    }

    /// The node that stored what `id` loaded.
    pub fn writer(&self, id: NodeId) -> Option<NodeId> {
        self.0[id.index()].writer
    }

    /// `id` and the nodes that its value came through, newest first.
    pub fn of_value(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.back_from(Some(id))
    }

    /// The nodes that the address which `id` accessed came through, newest first.
    pub fn of_pointer(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.back_from(self.0[id.index()].pointer)
    }

    fn back_from(&self, first: Option<NodeId>) -> impl Iterator<Item = NodeId> {
        std::iter::successors(first, |id| self.0[id.index()].sources[0])
    }
}

/// Whether the sweep still wanted an input of `taker` when it came to `maker`. If not, that made another value.
fn is_followed(taker: &Node, maker: &Node, share: f32) -> bool {
    taker.jumps == maker.jumps && taker.path.weight * share >= maker.least_weight
}

/// A vector register is taken whole.
fn words(set: RegisterSet) -> impl Iterator<Item = Word> {
    set.gprs().map(Word::Gpr).chain(set.vectors().map(|vector| Word::Vector(vector, 0)))
}

fn register(trail: &Trail<'_>, node: &Node, word: Word) -> Register {
    let activation = node.step.activation;
    let number = match word {
        Word::Gpr(gpr) => gpr as u8,
        Word::Vector(number, _) | Word::Memory(number) => Gpr::ALL.len() as u8 + number,
    };
    (trail.activations[activation].thread, (!RegisterSet::SCRATCH.has(word)).then_some(activation), number)
}
