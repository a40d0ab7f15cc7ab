//! Turns a function's most telling clue into a suspect: a line, a moment and one sentence.
//!
//! A clue that names a wrong deed is told before one that only says how near or how new the code is. Where
//! there is no such deed, and the finding's investigator blamed this very function, its words stand.

use raconteur_core::model::{Basis, Harm, Suspect};

use super::candidates::Candidate;
use super::chain;
use super::clues::{Clue, Clues};
use super::seeds::failing_site;
use super::sentences::{sentence, symptom};
use super::signs::Sign::{self, *};

/// The signs that name a deed, the most telling first, and the strength from which each is told.
const DEEDS: &[(Sign, f32)] = &[
    (KeptUncounted, 0.5),
    (KeptAcrossReuse, 0.5),
    (Narrowed, 0.3),
    (HeldAcrossFree, 1.0),
    (LeftDangling, 0.5),
    (Unbalanced, 0.5),
    (SkippedSetting, 0.4),
    (SetOtherFields, 0.5),
    (SetBeside, 0.5),
    (SetNearest, 0.7),
    (LeftUnset, 0.5),
    (WentBelowZero, 0.45),
];
/// The other signs that have a sentence, likewise. Those that say least come last, at any strength.
const CIRCUMSTANCES: &[(Sign, f32)] = &[
    (FirstDecision, 1.0),
    (KeptPointer, 0.8),
    (CallsKeeping, 0.8),
    (NewTurn, 0.5),
    (CallsHelperOfFew, 0.0),
    (AtBackground, 1.0),
    (CallsBackground, 1.0),
    (Stored, 0.7),
    (AtLimit, 0.5),
    (MadeValue, 0.7),
    (RarelyChanged, 0.5),
    (Computed, 0.7),
    (Decided, 0.6),
    (Fails, 1.0),
    (CallsFailing, 1.0),
    (CallsUnsetting, 0.5),
    (Stored, 0.3),
    (RareCaller, 0.4),
    (Decided, 0.3),
    (Computed, 0.3),
    (CallsDeciding, 1.0),
    (ChangedOtherFields, 0.3),
    (Loaded, 0.3),
    (Called, 0.3),
    (OnSlice, 0.0),
    (BehindBackground, 0.0),
    (ChangedOtherFields, 0.0),
    (ChangedBeside, 0.0),
    (ReadStaleField, 0.0),
    (HeldObject, 0.0),
    (InlinedHere, 0.0),
    (NewCode, 0.0),
    (NewCodeAtEnd, 0.0),
];

fn strong<'c>(candidate: &'c Candidate, &(sign, least): &(Sign, f32)) -> Option<&'c Clue> {
    candidate.clue(sign).filter(|clue| clue.strength >= least)
}

/// The most telling clue that names a wrong deed of the function's.
pub fn deed_of(candidate: &Candidate) -> Option<&Clue> {
    // One that only wrote nearby may never have had the object.
    let had_object =
        [HeldObject, SetOtherFields, ReadStaleField].into_iter().any(|sign| candidate.clue(sign).is_some());
    DEEDS
        .iter()
        .filter_map(|row| strong(candidate, row))
        .find(|clue| clue.sign != SkippedSetting || had_object)
}

/// Whether it did something to a value or a pointer that is seldom meant.
pub fn has_telling_deed(candidate: &Candidate) -> bool {
    let is_telling =
        |sign| ![SkippedSetting, SetOtherFields, SetBeside, SetNearest, LeftUnset].contains(&sign);
    DEEDS.iter().any(|row| is_telling(row.0) && strong(candidate, row).is_some())
}

pub fn suspect(clues: &mut Clues<'_, '_>, candidate: &Candidate) -> Suspect {
    let deed = deed_of(candidate);
    let failing_line = candidate.clue(Fails).map(|clue| clue.place.line);
    // A stray access is decided by no one test, as an error or a null is.
    let is_decided = clues.finding.bug.harm() == Harm::Stop;
    let mut circumstances = CIRCUMSTANCES
        .iter()
        .filter(|(sign, _)| is_decided || *sign != FirstDecision)
        .filter_map(|row| strong(candidate, row));
    let circumstance = circumstances.find(|clue| clue.sign == Fails || Some(clue.place.line) != failing_line);
    let mut clue = *deed.or(circumstance).unwrap_or(&candidate.lines[0][0]);
    if deed.is_none()
        && let Some(blamed) = blamed(clues, clue)
    {
        return blamed;
    }
    // What a function left out is best seen at the branch by which it did.
    let turn = match clue.sign {
        Unbalanced => candidate.clue(TurnBeside),
        SkippedSetting => candidate.clue(NewCodeAtEnd).and(candidate.clue(OneWay)),
        _ => None,
    };
    clue.place = turn.map_or(clue.place, |turn| turn.place);
    let frame = clues.places.frame(clue.place);
    let is_failing_line = failing_site(clues.finding).is_some_and(|(_, scene)| *scene.site() == frame.site);
    let (basis, why) = match is_failing_line && deed.is_none() {
        true => (Basis::Symptom, symptom(clues, clue.place)),
        false => (Basis::Suspected, sentence(clues, clue)),
    };
    let mut suspect = Suspect::new(&frame, clue.place.tick, basis, why);
    suspect.chain = chain::onward(clues, clue.place, clue.node);
    suspect
}

/// The investigator's own suspect, if it is in this function and is more than the symptom or than `clue`.
fn blamed(clues: &mut Clues<'_, '_>, clue: Clue) -> Option<Suspect> {
    let (mut blamed, (_, scene)) = (clues.finding.blamed()?, clues.finding.sites.first()?);
    let mut place = clues.places.at(scene.frame().address, scene.user_tick).next()?;
    let is_better = blamed.basis != Basis::Symptom || place.line == clue.place.line;
    if place.function != clue.place.function || !is_better {
        return None;
    }
    let nodes =
        clues.slice.iter().filter(|(_, node)| (scene.user_tick..=scene.tick).contains(&node.step.tick));
    let node = nodes.max_by(|a, b| a.1.path.weight.total_cmp(&b.1.path.weight)).map(|(id, _)| id);
    place.tick = scene.tick;
    blamed.chain = chain::onward(clues, place, node);
    Some(blamed)
}
