//! Favours the functions in which the failing run parted from a passing one, on its way to the failure.
//!
//! The signs' weights are fitted to single runs, so this is no sign. It takes the mistake to be as likely among
//! those functions as among all. Two runs that part everywhere thus change little.

use rustc_hash::FxHashMap;

use super::candidates::Candidate;
use super::clues::Clues;
use super::places::{FunctionId, Place};
use crate::slice::dynamic::NodeKind;

/// For each function, a branch on the slice that the passing run reached and never took the same way.
pub struct Partings(FxHashMap<FunctionId, Place>);

impl Partings {
    pub fn find(clues: &mut Clues<'_, '_>) -> Partings {
        let (slice, mut found) = (clues.slice, FxHashMap::default());
        // Every failure parts at its own test.
        let failing =
            clues.seed(0).and_then(|seed| clues.owner(&slice[seed].step)).map(|(place, _)| place.function);
        for (_, node) in slice.iter().filter(|(_, node)| node.kind == NodeKind::Branch) {
            if clues.trail.parts_from_passing_run(&node.step)
                && let Some((place, _)) = clues.owner(&node.step)
                && place.tick == node.step.tick
                && Some(place.function) != failing
            {
                found.entry(place.function).or_insert(place);
            }
        }
        Partings(found)
    }

    /// Raises their scores, and puts `ranked` in order again.
    pub fn favour(&self, ranked: &mut [Candidate]) {
        let gain = (ranked.len() as f32 / self.0.len().max(1) as f32).ln_1p();
        for candidate in ranked.iter_mut().filter(|candidate| self.line_in(candidate).is_some()) {
            candidate.score += gain;
        }
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    }

    pub fn line_in(&self, candidate: &Candidate) -> Option<u32> {
        self.0.get(&candidate.lines[0][0].place.function).map(|place| place.line)
    }
}
