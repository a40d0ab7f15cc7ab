//! One sentence for a suspect.

use raconteur_core::model::{Basis, Suspect};

use super::chain;
use super::clues::{Candidate, Clues};
use super::signs::Failure;

pub fn suspect(clues: &mut Clues<'_, '_>, candidate: &Candidate, failure: Failure) -> Suspect {
    let worth = |clue: &&super::clues::Clue| (clue.strength * clue.sign.weight(failure) * 1000.0) as i64;
    let clue = candidate.clues.iter().max_by_key(worth).unwrap_or(&candidate.clues[0]);
    let why = format!("{} {:?}", clues.places.name(clue.place), clue.sign);
    let mut suspect = Suspect::new(&clues.places.frame(clue.place), clue.place.tick, Basis::Suspected, why);
    suspect.chain = chain::onward(clues, clue.place, clue.node);
    suspect
}
