//! Where a want ends without an instruction that wrote it: at a syscall, an allocation, or the opening of a frame.
//!
//! Bytes that the process sent to itself, by a pipe, a socket or a file, are wanted again at the call that sent them.
//!
//! What an allocator does inside is left out. A chunk's address comes from the call, and so do the bytes that the
//! program had not written when it read them: their earlier contents were another object's.

use raconteur_core::arch::{RegisterSet, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, PAGE_SIZE, Tick};
use raconteur_core::trace::Backing;

use super::graph::{Dependence, NodeKind, Path};
use super::shares;
use super::step::Step;
use super::sweep::Sweep;
use super::wants::{ByteMask, MemoryWant, heavier};
use crate::heap::{ChunkId, ChunkRecord};

/// More than a main thread's stack grows to.
const LARGEST_STACK: u64 = 1 << 30;

impl Sweep<'_, '_> {
    /// A syscall, or another event that wrote `stores`.
    pub(super) fn pass_kernel(&mut self, step: &Step, is_instruction: bool, stores: &[AddrRange]) {
        let writes = if is_instruction { self.trail.outline(step).writes } else { RegisterSet::NONE };
        let results =
            writes.gprs().filter_map(|gpr| self.registers.take(Some(Word::Gpr(gpr)), ByteMask::MAX));
        let mut found: Vec<_> = results.map(|(_, path)| (path, None)).collect();
        for &store in stores {
            // Each stretch of wanted bytes is a node, so that it can be named in the input.
            let wants = self.take_wants(store);
            let stretches =
                wants.chunk_by(|a, b| b.range().start <= a.range().end && a.path.next == b.path.next);
            found.extend(stretches.filter_map(merge).map(|(path, range)| (path, Some(range))));
        }
        for (path, store) in found {
            if let Some(sender) = store.and_then(|bytes| self.history.own_sender(step.tick, bytes)) {
                let node = self.add_node(step, NodeKind::Copy, path);
                self.node_mut(node).store = store;
                let path = path.through(node, Dependence::Copy, shares::COPY);
                self.appoint(sender.tick, NodeKind::Copy, path, Some(sender.range));
                continue;
            }
            let node = self.add_node(step, NodeKind::Kernel, path);
            self.node_mut(node).store = store;
            if is_instruction && self.trail.decoded(step).is_syscall() {
                let arguments =
                    Gpr::SYSCALL_ARGUMENTS[..3].iter().fold(RegisterSet::NONE, |all, &it| all | it.into());
                self.want_registers(node, arguments, Dependence::Operand, shares::REQUEST);
            }
        }
    }

    /// Passes the returns of allocators from `tick` on.
    pub(super) fn pass_allocations(&mut self, tick: Tick) {
        while self.next_allocation().is_some_and(|returned| returned >= tick) {
            self.pass_allocation();
        }
    }

    pub(super) fn next_allocation(&self) -> Option<Tick> {
        self.trail.heap.records()[..self.allocations].last().map(|chunk| chunk.returned)
    }

    pub(super) fn pass_allocation(&mut self) {
        self.allocations -= 1;
        let id = ChunkId(self.allocations as u32);
        let chunk = *self.trail.heap.get(id);
        if chunk.is_inherited() {
            return;
        }
        let (thread, called) = (self.thread, chunk.allocated.tick);
        self.switch_to(chunk.allocated.thread);
        if let Some((_, path)) = self.registers.take(Some(Word::Gpr(Gpr::RETURN_VALUE)), ByteMask::MAX) {
            self.appoint(called, NodeKind::Allocation(id), path, None);
        }
        self.switch_to(thread);
        let mut wants = self.take_wants(chunk.range());
        if let Some(old) = (!wants.is_empty()).then(|| self.resized_from(&chunk)).flatten() {
            for want in wants.extract_if(.., |want| {
                want.range().start.offset_from(chunk.address) < old.size || !old.has_known_size()
            }) {
                let moved = want.word.0.wrapping_sub(chunk.address.0).wrapping_add(old.address.0);
                self.memory.add(GuestAddr(moved), want.mask, want.path);
            }
        }
        if let Some((path, range)) = heaviest(&wants) {
            self.appoint(called, NodeKind::UnsetInChunk(id), path, Some(range));
        }
    }

    /// The chunk whose contents `realloc` moved to this one.
    fn resized_from(&self, chunk: &ChunkRecord) -> Option<ChunkRecord> {
        let heap = &self.trail.heap;
        let earlier =
            heap.allocator(&chunk.allocated).role.resizes().then(|| &heap.records()[..self.allocations])?;
        earlier.iter().rfind(|old| old.freed == Some(chunk.allocated)).copied()
    }

    /// The call at `step` was wanted, as `kind` says.
    pub(super) fn pass_call(&mut self, step: &Step, kind: NodeKind, path: Path, store: Option<AddrRange>) {
        let node = self.add_node(step, kind, path);
        // A call copies if it sends bytes that the process reads again.
        if let (NodeKind::Copy, Some(sent)) = (kind, store) {
            self.node_mut(node).load = Some(sent);
            return self.memory.add_range(sent, path.through(node, Dependence::Copy, shares::COPY));
        }
        self.node_mut(node).store = store;
        if let NodeKind::Allocation(chunk) = kind {
            let heap = &self.trail.heap;
            let size = heap.allocator(&heap.get(chunk).allocated).role.size_registers();
            self.want_registers(node, size, Dependence::Operand, shares::REQUEST);
        }
        let decoded = self.trail.decoded(step);
        // Which function a pointer led to is a decision. A call through the GOT makes none.
        if kind == NodeKind::Call && decoded.is_indirect_branch() && decoded.pc_relative_address().is_none() {
            self.want_inputs(node, None);
        }
    }

    /// At the first step of a call, whatever is still wanted below its return address was never written by it.
    pub(super) fn pass_frame(&mut self, step: &Step) {
        let Some((call, _)) = self.trail.activations[step.activation].opened else { return };
        if let Some((path, range)) = heaviest(&self.take_below(call.return_slot, call.tick)) {
            let node = self.add_node(step, NodeKind::UnsetInFrame, path);
            self.node_mut(node).store = Some(range);
        }
    }

    pub(super) fn take_below(&mut self, slot: GuestAddr, tick: Tick) -> Vec<MemoryWant> {
        if !self.stack.contains(slot) {
            let mappings = self.history.mappings.iter().rev();
            let mapping =
                mappings.filter(|(mapped, _)| *mapped <= tick).find(|(_, it)| it.range.contains(slot));
            self.stack = match mapping.map(|(_, mapping)| (mapping.backing, mapping.range)) {
                Some((Backing::Anonymous, range)) if self.trail.heap.owner_of(slot, tick).is_none() => range,
                Some((Backing::Stack, AddrRange { end, .. })) => {
                    let below = self.history.mappings.iter().filter(|(_, it)| it.backing != Backing::Stack);
                    let ends = below.map(|(_, it)| it.range.end).filter(|&it| it <= slot);
                    AddrRange {
                        start: ends.fold(GuestAddr(end.0.saturating_sub(LARGEST_STACK)), Ord::max),
                        end,
                    }
                }
                // A coroutine's stack lies among other data, and only its nearest page is surely its own.
                _ => AddrRange::new(slot.page_floor(), PAGE_SIZE),
            };
        }
        self.take_wants(AddrRange { start: self.stack.start, end: slot })
    }

    fn take_wants(&mut self, range: AddrRange) -> Vec<MemoryWant> {
        let mut wants = Vec::new();
        self.memory.take(range, &mut wants);
        wants
    }
}

fn merge(wants: &[MemoryWant]) -> Option<(Path, AddrRange)> {
    wants.iter().map(|want| (want.path, want.range())).reduce(|a, b| (heavier(a.0, b.0), a.1.hull(b.1)))
}

/// One that is sure to have mattered comes before any that is not.
fn heaviest(wants: &[MemoryWant]) -> Option<(Path, AddrRange)> {
    let rank = |want: &&MemoryWant| (!want.path.is_blurred, want.path.weight.to_bits());
    wants.iter().max_by_key(rank).map(|want| (want.path, want.range()))
}
