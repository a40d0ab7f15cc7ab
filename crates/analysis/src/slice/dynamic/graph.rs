//! What a slice starts from, and what it finds.

use std::ops::Index;

use raconteur_core::arch::RegisterSet;
use raconteur_core::model::{AddrRange, Tick};

use super::bystanders::Bystander;
use super::step::Step;
use crate::heap::ChunkId;

/// What a verdict keeps of its weight through a long relay.
const VERDICT: f32 = 0.9;

/// A step to be explained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seed {
    pub tick: Tick,
    pub criterion: Criterion,
    pub weight: f32,
}

/// What is to be explained about it. That it ran at all always is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Criterion {
    /// Only that.
    Reached,
    /// What these registers held.
    Registers(RegisterSet),
    /// Its target, or its divisor.
    FirstOperand,
    /// All that it read.
    Inputs,
}

/// How a later step depended on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dependence {
    /// It took over the value as it was.
    Copy,
    Operand,
    Address,
    Control,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// Its place among the slice's nodes.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The heaviest way from a step to a seed.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// From 0 to 1.
    pub weight: f32,
    /// The next step on it, and how that depended on this one. A seed has none.
    pub next: Option<(NodeId, Dependence)>,
    /// The seed's index.
    pub seed: u8,
    /// How many of its dependences are of each kind.
    pub operands: u8,
    pub addresses: u8,
    pub controls: u8,
    /// A vector instruction took in more bytes than mattered, as `strlen` does past the terminator.
    pub is_blurred: bool,
    /// It only relays a verdict, as an error code does: each branch on it went an unusual way and chose a
    /// constant or a call, and each value on it was merely copied and tested.
    pub is_relay: bool,
    /// Its value was stored outside a frame before anything computed with it.
    pub is_stored: bool,
}

/// A step of the slice.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub step: Step,
    pub kind: NodeKind,
    pub path: Path,
    /// What it read that mattered.
    pub load: Option<AddrRange>,
    /// The memory through which it mattered.
    pub store: Option<AddrRange>,
    /// What it depended on with less weight than this is not on the slice.
    pub(super) least_weight: f32,
    /// How many jumps lie between it and the failure.
    pub(super) jumps: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Seed,
    Copy,
    Computation,
    /// It takes its value from the code alone.
    Constant,
    Branch,
    /// A call in which a later step of the slice ran.
    Call,
    /// The call that returned this chunk.
    Allocation(ChunkId),
    /// The same, for bytes of the chunk that nothing had written when they were read.
    UnsetInChunk(ChunkId),
    /// The entry of a function, for bytes of its frame that nothing had written when they were read.
    UnsetInFrame,
    /// A syscall gave the value.
    Kernel,
}

#[derive(Default)]
pub struct DynamicSlice {
    pub seeds: Vec<Seed>,
    /// Newest first, and so each after the next on its path.
    pub nodes: Vec<Node>,
    pub bystanders: Vec<Bystander>,
    /// From here on every step was looked at. Before it, only the heaviest wants were followed.
    pub dense_from: Tick,
    /// The value that failed, or that failed its test, was not followed back to where it was made.
    pub is_cut_short: bool,
}

impl Index<NodeId> for DynamicSlice {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl DynamicSlice {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// The nodes after `id` on its path, each with how it depended on the one before.
    pub fn onward(&self, id: NodeId) -> impl Iterator<Item = (NodeId, Dependence)> {
        std::iter::successors(self[id].path.next, |&(next, _)| self[next].path.next)
    }
}

impl Path {
    pub fn of_seed(index: usize, weight: f32) -> Path {
        Path {
            weight,
            next: None,
            seed: index as u8,
            operands: 0,
            addresses: 0,
            controls: 0,
            is_blurred: false,
            is_relay: true,
            is_stored: false,
        }
    }

    /// The path of something that `node`, whose path this is, depended on.
    pub fn through(mut self, node: NodeId, dependence: Dependence, share: f32) -> Path {
        match dependence {
            Dependence::Copy => {}
            Dependence::Operand => self.operands = self.operands.saturating_add(1),
            Dependence::Address => self.addresses = self.addresses.saturating_add(1),
            Dependence::Control => self.controls = self.controls.saturating_add(1),
        }
        let is_blurred = self.is_blurred && matches!(dependence, Dependence::Copy | Dependence::Operand);
        let is_relay = self.is_relay && dependence != Dependence::Address;
        let is_stored = self.is_stored && dependence == Dependence::Copy;
        Path {
            weight: self.weight * share,
            next: Some((node, dependence)),
            is_blurred,
            is_stored,
            is_relay,
            ..self
        }
    }

    pub fn relaying_if(self, holds: bool) -> Path {
        Path { is_relay: self.is_relay && holds, ..self }
    }

    /// Whether this is the first seed's value itself, but for an offset or two.
    pub fn carries_failing_value(&self) -> bool {
        self.seed == 0 && self.is_data() && self.operands <= 2
    }

    /// Whether it is that value or the one that failed its test, merely copied and relayed since.
    pub fn is_verdict(&self) -> bool {
        self.seed == 0 && self.is_relay && self.weight >= VERDICT
    }

    /// Whether the seed's value was made from this one, with no address or branch between.
    pub fn is_data(&self) -> bool {
        self.addresses == 0 && self.controls == 0
    }
}
