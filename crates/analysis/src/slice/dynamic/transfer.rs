//! Carries wants back across one instruction: what it wrote is no longer wanted, and what it read now is.
//!
//! A copy is followed byte for byte, so that one field stays one field through a `memcpy` of its struct.

use raconteur_core::arch::{DataFlow, LANES, Operand, RegisterSet, Word};
use raconteur_core::model::{AddrRange, GuestAddr};

use super::graph::{Dependence, Node, NodeId, NodeKind, Path};
use super::shares;
use super::step::{Details, Step};
use super::sweep::Sweep;
use super::wants::{ByteMask, extent, heavier, low_bytes};

/// Of a longer read by an instruction that is no copy, only the first bytes are wanted.
const WIDEST_OPERAND: u64 = 256;

/// Wanted bytes of one word that an instruction wrote. `None` is the flags.
type Written = (Option<Word>, ByteMask, Path);

impl Sweep<'_, '_> {
    pub(super) fn pass_instruction(&mut self, step: &Step, details: Option<&Details>) {
        let outline = *self.trail.outline(step);
        let plain =
            |size: u16| (size > 0 && step.address.0 != 0).then(|| AddrRange::new(step.address, size.into()));
        let load = details.and_then(|details| details.load).or(plain(outline.load_size));
        let store = details.and_then(|details| details.stores.iter().copied().reduce(AddrRange::hull));
        let store = store.or(plain(outline.store_size));
        let mut written = self.take_registers(step);
        self.taken.clear();
        if let Some(store) = store {
            self.memory.take(store, &mut self.taken);
        }
        let paths = written.iter().map(|&(.., path)| path).chain(self.taken.iter().map(|want| want.path));
        let Some(path) = paths.reduce(heavier).filter(|path| path.weight >= self.least_weight) else {
            return;
        };
        let stored = self.taken.iter().map(|want| want.range()).reduce(AddrRange::hull);
        if stored.is_some() {
            self.bystanders.resolve(step, &outline);
        }
        let decoded = self.trail.decoded(step);
        let is_bookkeeping = decoded.saved_register().is_some() || decoded.restored_register().is_some();
        let node = match (decoded.data_flow.clone(), store) {
            (DataFlow::Copy { pairs, width }, _) => {
                written.extend(store.into_iter().flat_map(|store| self.taken_by_lane(store)));
                let source =
                    |word| pairs.iter().find(|(to, _)| Some(*to) == word).and_then(|&(_, from)| from);
                let is_constant = written.iter().all(|&(word, ..)| source(word).is_none());
                let kind = if is_constant { NodeKind::Constant } else { NodeKind::Copy };
                // A function that saves and restores a register does not handle the value in it.
                let node = (!is_bookkeeping).then(|| self.add_node(step, kind, path));
                let is_stored = stored.is_some() && self.trail.stores_outside_frame(step);
                let share = if self.reads_total { 1.0 } else { shares::COPY };
                for (word, mask, mut path) in written {
                    path.is_stored |= is_stored;
                    let path = node.map_or(path, |node| path.through(node, Dependence::Copy, share));
                    // The bytes that an extension adds come from the top one.
                    let mask = Some(mask & low_bytes(width.into())).filter(|&mask| mask != 0);
                    self.want_word(
                        step,
                        node,
                        source(word),
                        load,
                        mask.unwrap_or(1 << (width.clamp(1, 8) - 1)),
                        path,
                    );
                }
                let Some(node) = node else { return };
                node
            }
            (DataFlow::BlockCopy, Some(store)) if written.is_empty() => {
                let node = self.add_node(step, NodeKind::Copy, path);
                let shift = load.map_or(0, |load| load.start.0.wrapping_sub(store.start.0));
                for want in std::mem::take(&mut self.taken) {
                    let path = want.path.through(node, Dependence::Copy, shares::COPY);
                    self.want_bytes(
                        step,
                        Some(node),
                        GuestAddr(want.word.0.wrapping_add(shift)),
                        want.mask,
                        path,
                    );
                }
                node
            }
            _ => {
                let is_constant = load.is_none() && self.operands(step) == RegisterSet::NONE;
                let node = self.add_node(
                    step,
                    if is_constant { NodeKind::Constant } else { NodeKind::Computation },
                    path,
                );
                self.node_mut(node).store = stored;
                return self.want_inputs(node, load);
            }
        };
        self.node_mut(node).store = stored;
        self.want_addresses(node);
    }

    fn take_registers(&mut self, step: &Step) -> Vec<Written> {
        let decoded = self.trail.decoded(step);
        let (mut written, writes) = (Vec::new(), decoded.writes);
        if !self.registers.live.intersects(writes) {
            return written;
        }
        let lanes =
            writes.vectors().flat_map(|vector| (0..LANES).map(move |lane| Word::Vector(vector, lane)));
        let words = writes.gprs().map(Word::Gpr).chain(lanes).map(Some);
        for word in words.chain(writes.intersects(RegisterSet::FLAGS).then_some(None)) {
            // A write of a register's low byte or two leaves the rest as it was.
            let bytes = match decoded.operand(0) {
                Some(Operand::Register { word: own, size: size @ ..4, is_high_byte })
                    if Some(own) == word =>
                {
                    low_bytes(size.into()) << u8::from(is_high_byte)
                }
                _ => ByteMask::MAX,
            };
            written.extend(self.registers.take(word, bytes).map(|(mask, path)| (word, mask, path)));
        }
        written
    }

    /// The wants that a store took, as lanes of that store.
    fn taken_by_lane(&self, store: AddrRange) -> impl Iterator<Item = Written> {
        self.taken.iter().flat_map(move |want| {
            // Counted from the lane before the store's first, since the word may begin before the store.
            let offset = (want.word + 8).offset_from(store.start);
            let masks = (u16::from(want.mask) << (offset % 8)).to_le_bytes();
            let lanes = (offset / 8..).zip(masks).filter(|&(lane, mask)| mask != 0 && lane > 0);
            lanes.map(move |(lane, mask)| (Some(Word::Memory(lane as u8 - 1)), mask, want.path))
        })
    }

    fn want_word(
        &mut self,
        step: &Step,
        node: Option<NodeId>,
        word: Option<Word>,
        load: Option<AddrRange>,
        mask: ByteMask,
        path: Path,
    ) {
        match (word, load) {
            (Some(Word::Memory(lane)), Some(load)) => {
                self.want_bytes(step, node, load.start + u64::from(lane) * 8, mask, path)
            }
            (Some(Word::Memory(_)) | None, _) => {}
            (Some(word), _) if self.frame_registers(step).has(word) => {}
            (Some(word), _) => {
                let is_high = matches!(
                    self.trail.decoded(step).operand(1),
                    Some(Operand::Register { is_high_byte: true, .. })
                );
                self.registers.add(Some(word), mask << u8::from(is_high), path)
            }
        }
    }

    fn want_bytes(
        &mut self,
        step: &Step,
        node: Option<NodeId>,
        start: GuestAddr,
        mask: ByteMask,
        path: Path,
    ) {
        self.memory.add(start, mask, path);
        if let Some(node) = node {
            let (load, range) = (&mut self.node_mut(node).load, extent(start, mask));
            *load = Some(load.map_or(range, |load| load.hull(range)));
            self.bystanders.watch(step, self.trail.outline(step), node, path.weight);
        }
    }

    /// The registers, and the flags, whose values the instruction computes with.
    fn operands(&self, step: &Step) -> RegisterSet {
        self.trail.decoded(step).value_inputs().without(self.frame_registers(step))
    }

    /// Wants all that a node's instruction read, each with the share of an operand.
    pub(super) fn want_inputs(&mut self, node: NodeId, load: Option<AddrRange>) {
        let Node { step, path, .. } = self.slice[node];
        let (count, is_user) = (self.input_count(&step, load), self.trail.is_user(&step));
        let decoded = self.trail.decoded(&step);
        let is_sum = matches!(decoded.data_flow, DataFlow::Sum { .. }) && is_user;
        let share = match decoded.compares_vectors() && !path.is_blurred {
            true => shares::BLURRED,
            false => shares::operand(count, is_user),
        };
        let of_total = is_sum.then(|| self.totals.share(&step, path, count)).flatten();
        self.want_inputs_with(node, load, of_total.map_or(share, |total| total.max(share)));
    }

    /// The same for a test, which passes on all of its weight.
    pub(super) fn want_tested(&mut self, node: NodeId) {
        self.want_inputs_with(node, None, 1.0);
    }

    fn input_load(&self, step: &Step, load: Option<AddrRange>) -> Option<AddrRange> {
        let own = self.trail.decoded(step).load.filter(|_| step.address.0 != 0);
        let load = load.or(own.map(|load| AddrRange::new(step.address, load.size)));
        load.map(|load| AddrRange::new(load.start, load.len().min(WIDEST_OPERAND)))
    }

    fn input_count(&self, step: &Step, load: Option<AddrRange>) -> usize {
        let operands = self.operands(step);
        operands.gprs().count()
            + operands.vectors().count()
            + usize::from(self.input_load(step, load).is_some())
    }

    fn want_inputs_with(&mut self, node: NodeId, load: Option<AddrRange>, share: f32) {
        let Node { step, path, .. } = self.slice[node];
        let (operands, count, load) =
            (self.operands(&step), self.input_count(&step, load), self.input_load(&step, load));
        let decoded = self.trail.decoded(&step);
        let is_blurred = decoded.compares_vectors();
        let only_tests = match decoded.data_flow {
            DataFlow::Select { .. } => true,
            DataFlow::Sum { .. } | DataFlow::Scale { .. } => false,
            _ => count <= 1 || decoded.writes == RegisterSet::FLAGS,
        };
        self.node_mut(node).path.is_blurred |= is_blurred;
        self.node_mut(node).path.is_relay &= only_tests;
        self.want_registers(node, operands, Dependence::Operand, share);
        if let Some(load) = load.filter(|_| path.weight * share >= self.least_weight) {
            let path = self.slice[node].path.through(node, Dependence::Operand, share);
            self.memory.add_range(load, path);
            self.node_mut(node).load = Some(load);
            self.bystanders.watch(&step, self.trail.outline(&step), node, path.weight);
        }
        self.want_addresses(node);
    }

    pub(super) fn want_first_operand(&mut self, node: NodeId) {
        let (step, path) =
            (self.slice[node].step, self.slice[node].path.through(node, Dependence::Copy, 1.0));
        let decoded = self.trail.decoded(&step);
        let load = decoded.load.map(|load| AddrRange::new(step.address, load.size));
        let mask = low_bytes(self.trail.outline(&step).input_size.unwrap_or(8).into());
        self.want_word(&step, Some(node), decoded.first_operand(), load, mask, path);
        self.want_addresses(node);
    }

    fn want_addresses(&mut self, node: NodeId) {
        let Node { step, path, .. } = self.slice[node];
        if self.reads_total && path.is_stored {
            return;
        }
        let mut registers = self.trail.decoded(&step).address_registers();
        // How much a repeated instruction covers decides what it touches, as an address does.
        if self.trail.decoded(&step).repeats() {
            registers |= self.trail.decoded(&step).reads.without(RegisterSet::FLAGS);
        }
        let share = shares::address(self.trail.is_user(&step));
        self.want_registers(node, registers, Dependence::Address, share);
    }

    pub(super) fn want_registers(
        &mut self,
        node: NodeId,
        registers: RegisterSet,
        how: Dependence,
        share: f32,
    ) {
        let (step, path) = (self.slice[node].step, self.slice[node].path.through(node, how, share));
        if path.weight < self.least_weight {
            return;
        }
        let (registers, decoded) =
            (registers.without(self.frame_registers(&step)), self.trail.decoded(&step));
        let named = |wanted: Word| {
            decoded.operands().filter(|_| how == Dependence::Operand).find_map(|operand| match operand {
                Operand::Register { word, size, is_high_byte } if word == wanted => {
                    Some((size, is_high_byte))
                }
                _ => None,
            })
        };
        for word in registers.gprs().map(Word::Gpr) {
            let mask = named(word)
                .map_or(ByteMask::MAX, |(size, is_high)| low_bytes(size.into()) << u8::from(is_high));
            self.registers.add(Some(word), mask, path);
        }
        for vector in registers.vectors() {
            let size = named(Word::Vector(vector, 0)).map_or(16, |(size, _)| size);
            let lanes = if decoded.is_scalar_float() { 1 } else { (size / 8).min(LANES) };
            (0..lanes)
                .for_each(|lane| self.registers.add(Some(Word::Vector(vector, lane)), ByteMask::MAX, path));
        }
        if registers.intersects(RegisterSet::FLAGS) {
            self.registers.add(None, 1, path);
        }
    }
}
