//! The tree of the calls that a trail has met. An *activation* is one call, from its entry to its return.

use std::ops::Index;

use raconteur_core::model::{GuestAddr, ThreadId};
use raconteur_core::timeline::{CallId, Frame};
use rustc_hash::FxHashMap;

use crate::heap::Allocators;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ActivationId(u32);

#[derive(Clone, Copy, Debug)]
pub struct Activation {
    /// The call and its caller. A thread's outermost activation has neither.
    pub opened: Option<(Frame, ActivationId)>,
    pub thread: ThreadId,
    pub depth: u32,
    pub is_in_allocator: bool,
}

#[derive(Default)]
pub struct Activations {
    all: Vec<Activation>,
    by_call: FxHashMap<(CallId, ThreadId), ActivationId>,
    roots: FxHashMap<ThreadId, ActivationId>,
}

impl Index<ActivationId> for Activations {
    type Output = Activation;

    fn index(&self, id: ActivationId) -> &Activation {
        &self.all[id.0 as usize]
    }
}

impl Activations {
    /// Whether `id` is the innermost of `frames`. A call through the PLT changes its target on the way.
    pub fn is_innermost(&self, id: ActivationId, thread: ThreadId, frames: &[Frame]) -> bool {
        let call = |frame: &Frame| (frame.id(), frame.target);
        let activation = &self[id];
        activation.thread == thread
            && activation.opened.as_ref().map(|(frame, _)| call(frame)) == frames.last().map(call)
    }

    /// The innermost of a thread's open calls, which are given outermost first.
    pub fn intern(&mut self, thread: ThreadId, frames: &[Frame], allocators: &Allocators) -> ActivationId {
        let known =
            (0..frames.len()).rev().find_map(|at| Some((at, *self.by_call.get(&(frames[at].id(), thread))?)));
        let (new, mut id) = match known {
            Some((at, id)) => {
                let activation = &mut self.all[id.0 as usize];
                if let Some((frame, _)) =
                    activation.opened.as_mut().filter(|it| it.0.target != frames[at].target)
                {
                    frame.target = frames[at].target;
                    activation.is_in_allocator |= allocators.at(frame.target, frame.tick).is_some();
                }
                (&frames[at + 1..], id)
            }
            None => (frames, self.root(thread)),
        };
        for &frame in new {
            let caller = self[id];
            let is_in_allocator = caller.is_in_allocator || allocators.at(frame.target, frame.tick).is_some();
            id = self.add(Activation {
                opened: Some((frame, id)),
                thread,
                depth: caller.depth + 1,
                is_in_allocator,
            });
            self.by_call.insert((frame.id(), thread), id);
        }
        id
    }

    /// The calls that are open in `id`, innermost first, each with the activation that made it.
    pub fn outward(&self, id: ActivationId) -> impl Iterator<Item = (Frame, ActivationId)> {
        std::iter::successors(self[id].opened, |&(_, caller)| self[caller].opened)
    }

    /// Whether `id` is `outer`, or one of the calls under it.
    pub fn is_within(&self, id: ActivationId, outer: ActivationId) -> bool {
        let mut callers = self.outward(id).map(|(_, caller)| caller);
        id == outer || callers.find(|&caller| self[caller].depth <= self[outer].depth) == Some(outer)
    }

    /// The innermost activation that is open in both, with the instruction of it that leads to each.
    /// `None` stands for one that is that activation itself.
    pub fn common(&self, mut ends: [ActivationId; 2]) -> Option<(ActivationId, [Option<Frame>; 2])> {
        let mut calls = [None; 2];
        while ends[0] != ends[1] {
            let deeper = usize::from(self[ends[1]].depth > self[ends[0]].depth);
            let (call, caller) = self[ends[deeper]].opened?;
            (calls[deeper], ends[deeper]) = (Some(call), caller);
        }
        Some((ends[0], calls))
    }

    /// Where the function of `id` was entered.
    pub fn entry(&self, id: ActivationId) -> Option<GuestAddr> {
        self[id].opened.map(|(call, _)| call.target)
    }

    fn root(&mut self, thread: ThreadId) -> ActivationId {
        if let Some(&root) = self.roots.get(&thread) {
            return root;
        }
        let root = self.add(Activation { opened: None, thread, depth: 0, is_in_allocator: false });
        self.roots.insert(thread, root);
        root
    }

    fn add(&mut self, activation: Activation) -> ActivationId {
        self.all.push(activation);
        ActivationId(self.all.len() as u32 - 1)
    }
}
