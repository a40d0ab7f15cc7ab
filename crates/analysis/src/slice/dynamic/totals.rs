//! Running totals, such as `held += amount`.
//!
//! A sum passes on nine tenths of its weight, so a slice would forget all but a total's last few terms. But the
//! wrong term may be any of them. So an instruction that adds to a heavy value again and again loses next to nothing.

use raconteur_core::model::Tick;
use rustc_hash::FxHashMap;

use super::graph::Path;
use super::step::Step;

/// A lighter sum is a sum like any other.
const LEAST_WEIGHT: f32 = 0.5;
/// What each further addition passes on.
const SHARE: f32 = 0.997;
/// A total of this weight is the very number that failed its test. It gets no lighter, however many terms it has.
const FAILING_WEIGHT: f32 = 0.75;
/// What it may have lost to the copies between two additions.
const SLACK: f32 = 0.95;
/// Fewer terms than this, jumps can reach.
const MANY_TERMS: u32 = 8;

#[derive(Default)]
pub struct Totals {
    /// For each instruction, how many additions it has made.
    sums: FxHashMap<u32, u32>,
    /// The earliest term so far of a failing total that has many.
    pub earliest_term: Option<Tick>,
}

impl Totals {
    /// The share that this sum of `operands` variables passes on, if it adds to a total.
    pub fn share(&mut self, step: &Step, path: Path, operands: usize) -> Option<f32> {
        if path.addresses > 0 || path.controls > 2 || path.weight < LEAST_WEIGHT {
            return None;
        }
        let terms = self.sums.entry(step.instruction).or_default();
        *terms += 1;
        // The steps of a counter are all alike.
        let is_failing = operands > 1 && path.controls > 0 && path.weight >= SLACK * FAILING_WEIGHT;
        if is_failing && *terms >= MANY_TERMS {
            self.earliest_term = Some(step.tick);
            return Some(SHARE.max(FAILING_WEIGHT / path.weight));
        }
        (*terms > 1).then_some(SHARE)
    }
}
