//! Finds the branch that let a step run.
//!
//! A branch is wanted by the later steps of its own call that it had a say in. If there is no such branch, they
//! want the call itself.

use std::rc::Rc;

use raconteur_core::model::GuestAddr;
use raconteur_core::timeline::Frame;

use super::activations::ActivationId;
use super::graph::{NodeKind, Path};
use super::shares;
use super::step::Step;
use super::sweep::Sweep;
use super::wants::heavier;
use crate::slice::PostDominators;

/// A function that cannot return and has run for longer than this is a main loop.
const LONGEST_GIVING_UP: u64 = 20_000;
/// Of the steps of one call that wait for their branch, only this many are kept.
const MOST_WAITING: usize = 32;

/// The steps of one activation that want the branch which let them run.
pub struct Waiting {
    structure: Option<Rc<PostDominators>>,
    steps: Vec<(GuestAddr, Path)>,
}

impl Sweep<'_, '_> {
    pub(super) fn want_branch(&mut self, step: &Step, path: Path) {
        if path.weight < self.least_weight || self.reads_total {
            return;
        }
        let pc = self.trail.decoded(step).pc();
        let waiting = self.waiting.entry(step.activation).or_insert_with(|| {
            let entry = self.trail.activations.entry(step.activation);
            Waiting {
                structure: entry.and_then(|entry| self.trail.structure(entry, step.tick)),
                steps: Vec::new(),
            }
        });
        // With no branch between them, two steps wait for the same one.
        match (waiting.steps.len() >= MOST_WAITING, waiting.steps.last_mut()) {
            (is_full, Some((later, known)))
                if is_full || waiting.structure.as_ref().is_none_or(|it| it.are_in_one_block(*later, pc)) =>
            {
                *known = heavier(*known, path)
            }
            _ => waiting.steps.push((pc, path)),
        }
    }

    pub(super) fn pass_branch(&mut self, step: &Step) {
        let pc = self.trail.decoded(step).pc();
        let Some(Waiting { structure, steps }) = self.waiting.get_mut(&step.activation) else { return };
        // A routine that gives up does so whichever way its branches go. The decision was to call it.
        let is_brief = |(call, _): (Frame, _)| {
            call.is_dated
                && step.tick.since(call.tick) < LONGEST_GIVING_UP
                && self.trail.symbols.is_user(call.site, call.tick)
        };
        if structure.as_ref().is_some_and(|it| !it.can_return)
            && self.trail.activations[step.activation].opened.is_some_and(is_brief)
        {
            return;
        }
        let had_a_say =
            |&mut (later, _): &mut _| !structure.as_ref().is_some_and(|it| it.is_inevitable(later, pc));
        let Some(mut path) = steps.extract_if(.., had_a_say).map(|(_, path)| path).reduce(heavier) else {
            return;
        };
        let [this_way, other_way] = self.trail.ways(step, self.slice.seeds[0].tick);
        // What a seed had to get past is the failure's own condition, however often it has held before.
        let is_seeds = path.is_relay && path.operands == 0 && path.weight >= 0.99;
        let is_relay = path.is_relay
            && (is_seeds || !self.trail.is_user(step) || shares::is_unusual(this_way, other_way));
        if !is_relay && self.trail.outline(step).is_conditional {
            path.weight *= shares::branch(this_way, other_way);
        }
        path.is_relay = is_relay;
        let node = self.add_node(step, NodeKind::Branch, path);
        self.want_tested(node);
    }

    /// If `step` went back to the caller `later` by `longjmp` or an exception, that is why the caller went on there.
    pub(super) fn pass_unwinding(&mut self, step: &Step, later: ActivationId) {
        let activations = &self.trail.activations;
        let (inner, outer) = (activations[step.activation], activations[later]);
        if inner.thread == outer.thread && inner.depth > outer.depth + 1 {
            let waiting = self.waiting.get(&later).into_iter().flat_map(|waiting| &waiting.steps);
            let path = waiting.map(|&(_, path)| path).reduce(heavier);
            // The unwinder's own branches decide nothing, so the way goes on from the call that began it.
            let calls: Vec<_> =
                activations.outward(step.activation).map(|(call, _)| call).take(MOST_WAITING).collect();
            let thrown = calls.into_iter().find(|call| self.trail.symbols.is_user(call.site, call.tick));
            if let Some((path, call)) = path.zip(thrown.filter(|call| call.is_dated)) {
                self.appoint(call.tick, NodeKind::Call, path, None);
            }
        }
    }

    /// The first step of a call has been passed.
    pub(super) fn pass_entry(&mut self, step: &Step) {
        self.pass_frame(step);
        let waiting = self.waiting.remove(&step.activation).into_iter().flat_map(|waiting| waiting.steps);
        if let Some(path) = waiting.map(|(_, path)| path).reduce(heavier) {
            self.appoint(step.tick.back(1), NodeKind::Call, path, None);
        }
    }
}
