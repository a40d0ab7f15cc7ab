//! The clues that have been gathered, by line.

use std::collections::BTreeMap;
use std::rc::Rc;

use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::places::{FunctionId, Place, Places};
use super::signs::Sign;
use crate::finding::Finding;
use crate::slice::dynamic::{ActivationId, DynamicSlice, Lineage, NodeId, Step, Trail};

/// One sign, seen at one place.
#[derive(Clone, Copy, Debug)]
pub struct Clue {
    pub sign: Sign,
    /// From 0 to 1.
    pub strength: f32,
    pub place: Place,
    /// The step of the slice that it is about.
    pub node: Option<NodeId>,
}

pub struct Clues<'c, 'a> {
    pub slice: &'c DynamicSlice,
    pub lineage: Rc<Lineage>,
    pub trail: &'c mut Trail<'a>,
    pub symbols: &'a Symbols,
    pub finding: &'c Finding,
    pub places: Places<'a>,
    /// By a function's entry, its stores to fields, each with the field's offset.
    pub field_stores: FxHashMap<GuestAddr, Vec<(GuestAddr, i32)>>,
    /// How often each instruction that was asked about had run by the failure.
    pub runs: FxHashMap<GuestAddr, usize>,
    /// For each line, its strongest clue of each sign.
    pub lines: BTreeMap<(FunctionId, u32), Vec<Clue>>,
}

impl<'c, 'a> Clues<'c, 'a> {
    pub fn new(
        slice: &'c DynamicSlice,
        trail: &'c mut Trail<'a>,
        symbols: &'a Symbols,
        finding: &'c Finding,
    ) -> Self {
        Clues {
            slice,
            lineage: Rc::new(Lineage::new(slice, trail)),
            trail,
            symbols,
            finding,
            places: Places::new(symbols),
            field_stores: FxHashMap::default(),
            runs: FxHashMap::default(),
            lines: BTreeMap::new(),
        }
    }

    /// Of two that are as strong, the first stands.
    pub fn add(&mut self, sign: Sign, strength: f32, place: Place, node: Option<NodeId>) {
        if strength <= 0.0 {
            return;
        }
        let (clues, clue) = (
            self.lines.entry((place.function, place.line)).or_default(),
            Clue { sign, strength, place, node },
        );
        match clues.iter_mut().find(|known| known.sign == sign) {
            Some(known) if known.strength < strength => *known = clue,
            Some(_) => {}
            None => clues.push(clue),
        }
    }

    /// The user's line that `step` ran for, and that line's activation.
    pub fn owner(&mut self, step: &Step) -> Option<(Place, ActivationId)> {
        self.places.owner(
            (self.trail.decoded(step).pc(), step.tick),
            step.activation,
            &self.trail.activations,
        )
    }

    pub fn stack(&mut self, step: &Step, count: usize) -> Vec<Place> {
        let at = (self.trail.decoded(step).pc(), step.tick);
        self.places.stack(at, step.activation, &self.trail.activations, count)
    }

    /// The innermost function of the user's that was running at both steps, at its line for each.
    pub fn common(&mut self, steps: [&Step; 2]) -> Option<[Place; 2]> {
        let activations = &self.trail.activations;
        let (common, calls) = activations.common(steps.map(|step| step.activation))?;
        let [first, second] = [0, 1].map(|end| {
            let own = (self.trail.decoded(steps[end]).pc(), steps[end].tick);
            calls[end].map_or(own, |call| (call.site, call.tick))
        });
        let others: Vec<_> = self.places.at(second.0, second.1).collect();
        let pair =
            |place: Place| Some([place, *others.iter().find(|other| other.function == place.function)?]);
        let inlined = self.places.at(first.0, first.1).find_map(pair);
        inlined.or_else(|| self.places.owner(first, common, activations).map(|(place, _)| [place; 2]))
    }

    /// When the chunk was freed, if the failure is the use of a stale one.
    pub fn freed(&self) -> Option<Tick> {
        self.slice.seeds.get(1).map(|seed| seed.tick).filter(|_| !self.finding.bug.is_overflow())
    }

    /// The node of the seed with this index.
    pub fn seed(&self, index: u8) -> Option<NodeId> {
        self.slice
            .iter()
            .find(|(_, node)| node.path.next.is_none() && node.path.seed == index)
            .map(|(id, _)| id)
    }
}
