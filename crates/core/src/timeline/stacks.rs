//! Call stacks, interned so that millions of events can each name one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::model::{GuestAddr, Tick};
use crate::trace::OpenCall;

/// Names a call stack in a [`StackTable`]. Equal stacks have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(u32);

impl StackId {
    pub const EMPTY: StackId = StackId(0);
}

/// One open call of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The instruction in the caller: the call, the jump, or the one that a signal interrupted.
    pub site: GuestAddr,
    /// Where it went.
    pub target: GuestAddr,
    /// Where the return address lies: the stack pointer on entry.
    pub return_slot: GuestAddr,
    /// The tick of the instruction at `site`, if it is dated.
    pub tick: Tick,
    /// Otherwise the call was open already at a snapshot, and `tick` is only one at which it is open.
    pub is_dated: bool,
    /// Made by a jump from one function to another, so it returns together with the frame before.
    /// An outermost frame of this kind is the start of a fiber.
    pub tail_jump: bool,
    interned: Option<StackId>,
}

/// Tells one call from all others. Those that were open at a snapshot share a tick, so they go by their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallId {
    Made(Tick),
    Open(GuestAddr, GuestAddr),
}

impl Frame {
    pub fn call(site: GuestAddr, target: GuestAddr, return_slot: GuestAddr, tick: Tick) -> Frame {
        Frame { site, target, return_slot, tick, is_dated: true, tail_jump: false, interned: None }
    }

    pub fn jump(site: GuestAddr, target: GuestAddr, return_slot: GuestAddr, tick: Tick) -> Frame {
        Frame { tail_jump: true, ..Frame::call(site, target, return_slot, tick) }
    }

    /// A call that was open at the snapshot at `tick`.
    pub fn undated(OpenCall { site, target, return_slot, tail_jump }: OpenCall, tick: Tick) -> Frame {
        Frame { is_dated: false, tail_jump, ..Frame::call(site, target, return_slot, tick) }
    }

    pub fn id(&self) -> CallId {
        match self.is_dated {
            true => CallId::Made(self.tick),
            false => CallId::Open(self.return_slot, self.site),
        }
    }

    pub fn without_date(&self) -> OpenCall {
        let Frame { site, target, return_slot, tail_jump, .. } = *self;
        OpenCall { site, target, return_slot, tail_jump }
    }

    /// To be called when a frame outside this one is removed, since its stack is then another.
    pub fn forget_stack(&mut self) {
        self.interned = None;
    }
}

/// Every stack seen in one replay, as a tree. Clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct StackTable(Arc<Mutex<Tree>>);

#[derive(Debug, Default)]
struct Tree {
    /// The stack with id `n` is at index `n - 1`.
    nodes: Vec<(StackId, GuestAddr)>,
    ids: FxHashMap<(StackId, GuestAddr), StackId>,
}

impl StackTable {
    /// A stack and each of its callers' stacks, innermost first, with the address of the call
    /// instruction (not the return address) at the top of each.
    pub fn outward(&self, stack: StackId) -> impl Iterator<Item = (StackId, GuestAddr)> {
        let node = |id: StackId| Some((id, *self.lock().nodes.get((id.0 as usize).checked_sub(1)?)?));
        std::iter::successors(node(stack), move |&(_, (parent, _))| node(parent))
            .map(|(id, (_, site))| (id, site))
    }

    /// Frames remember their id, so only those opened since the last question cost a look-up.
    pub(super) fn intern(&self, frames: &mut [Frame]) -> StackId {
        let known = frames.iter().rposition(|frame| frame.interned.is_some());
        let mut stack = known.and_then(|index| frames[index].interned).unwrap_or(StackId::EMPTY);
        let mut tree = self.lock();
        for frame in &mut frames[known.map_or(0, |index| index + 1)..] {
            stack = tree.child(stack, frame.site);
            frame.interned = Some(stack);
        }
        stack
    }

    fn lock(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tree {
    fn child(&mut self, parent: StackId, site: GuestAddr) -> StackId {
        *self.ids.entry((parent, site)).or_insert_with(|| {
            self.nodes.push((parent, site));
            StackId(self.nodes.len() as u32)
        })
    }
}
