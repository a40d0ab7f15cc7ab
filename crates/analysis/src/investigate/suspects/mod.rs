//! Names the functions in which the fix most likely lies.
//!
//! The line that frees, stores a null or asserts is nearly always right, and shared by many callers. The mistake
//! is somewhere in the failure's [dynamic slice](crate::slice::dynamic), or beside it, and shows by being odd:
//! it ran for the first time, cut a value short, or left a field as it was while it changed the others.
//!
//! So `seeds` says what to slice from, and four parts gather *clues*, each a *sign* seen at a place with some
//! strength: `on_slice` from the steps that the failure depended on, `omissions` for what should have run and did
//! not, `lifetimes` for pointers that were kept too long, and `surroundings` from the stacks and from the rest of
//! the run. `signs` has the table, and `candidates` scores each function by it. Then `experiments` tries small
//! `repairs` to the likeliest lines, and `cures` favours those with which the run no longer fails. `wording` picks a
//! function's most telling clue, `sentences` tells it, and `chain` tells the way from there to the failure.

mod candidates;
mod chain;
mod clues;
mod cures;
mod experiments;
mod failure;
mod input_bytes;
mod lifetimes;
mod omissions;
mod on_slice;
mod partings;
mod places;
mod reference_counts;
mod repairs;
mod seeds;
mod sentences;
mod signs;
mod surroundings;
mod wording;

use raconteur_core::Result;
use raconteur_core::model::{Basis, BugClass, Harm, Suspect};

use super::case::Case;
use super::declined;
use crate::finding::Finding;
use crate::slice::dynamic::Seed;
use candidates::Candidate;
use clues::Clues;
use cures::Cures;
pub use failure::Failure;
use partings::Partings;
use signs::Sign;

const MOST_SUSPECTS: usize = 5;
/// One whose odds against the first are lower than this is not worth a look.
const LEAST_ODDS: f32 = 0.005;
/// The weight on the slice with which a function goes before a mere symptom.
const LEAST_TO_LEAD: f32 = 0.5;

/// What to slice from, if `finding` is of a kind that a slice can explain.
pub fn seeds_of(case: &mut Case<'_>, finding: &Finding) -> Result<Vec<Seed>> {
    if is_sliced(&finding.bug) && !finding.predates_trace { seeds::of(case, finding) } else { Ok(Vec::new()) }
}

/// Fills in the suspects of `finding`, if it is of a kind that a slice can explain. It `leads` the report, or is
/// a later failed test.
pub fn rank(case: &mut Case<'_>, finding: &mut Finding, leads: bool) -> Result<()> {
    // An exit status has no suspects, but it may follow from a declined call.
    let may_be_declined = finding.bug == BugClass::FAILED_EXIT && !case.run.history.declined.is_empty();
    let seeds = if may_be_declined { seeds::of(case, finding)? } else { seeds_of(case, finding)? };
    if seeds.is_empty() {
        return Ok(());
    }
    let slice = case.dynamic_slice(&seeds)?;
    if declined::explains(case, finding, &slice)? || !is_sliced(&finding.bug) {
        return Ok(());
    }
    let inputs = input_bytes::of(&slice, case.run.history);
    if !inputs.is_empty() {
        finding.evidence.insert("input_bytes".into(), serde_json::json!(inputs));
    }
    // An experiment can only tell whether the run as a whole fails.
    let failure = Failure::of(case, finding).filter(|_| leads);
    let mut clues = Clues::new(&slice, &mut case.trail, case.run.symbols, finding);
    on_slice::gather(&mut clues);
    omissions::gather(&mut clues);
    lifetimes::gather(&mut clues, &mut case.run)?;
    surroundings::gather(&mut clues);
    let (partings, mut ranked) = (Partings::find(&mut clues), candidates::rank(&mut clues));
    partings.favour(&mut ranked);
    let shown = finding.blamed().filter(|blamed| blamed.basis == Basis::Shown);
    let cures = match failure.filter(|_| shown.is_none()) {
        Some(failure) => {
            Cures::weigh(experiments::try_repairs(&mut case.run, &mut clues, &ranked, failure)?, &ranked)
        }
        None => Cures::default(),
    };
    cures.favour(&mut ranked);

    // Those that the investigator ranked itself, as it does for a race, stay in front.
    let mut suspects = Vec::from_iter(finding.suspects.iter().cloned().chain(shown));
    let mut found = Vec::new();
    let least = ranked.first().map_or(0.0, |best| best.score + LEAST_ODDS.ln());
    for candidate in ranked.iter().take(MOST_SUSPECTS).filter(|candidate| candidate.score >= least) {
        let cured = cures.suspect(&mut clues, candidate);
        let mut suspect = cured.unwrap_or_else(|| wording::suspect(&mut clues, candidate));
        if let Some(line) = partings.line_in(candidate) {
            let why = suspect.why.trim_end_matches('.');
            suspect.why = format!("{why}; the passing run went the other way at line {line}.");
        }
        found.push(suspect);
    }
    let is_cured = ranked.first().is_some_and(|first| cures.is_telling(first));
    if let Some(leader) = overruling(&ranked[..found.len()], &found, finding).filter(|_| !is_cured) {
        found[..=leader].rotate_right(1);
    }
    // No allocator saw such an object go, so the investigator took what its next owner left there for the cause.
    let deed = ranked.first().and_then(wording::deed_of).map(|deed| deed.sign);
    let is_reused = matches!(deed, Some(Sign::KeptUncounted | Sign::KeptAcrossReuse))
        && [BugClass::NULL_DEREFERENCE, BugClass::WILD_POINTER].contains(&finding.bug);
    // If there is room, the investigator's own is listed too.
    for suspect in found.into_iter().chain(finding.blamed().filter(|_| !is_reused)) {
        let name = |it: &Suspect| places::function_name(it.function.as_deref());
        if suspects.iter().all(|known| (name(known), &known.path) != (name(&suspect), &suspect.path)) {
            suspects.push(suspect);
        }
    }
    suspects.truncate(MOST_SUSPECTS);
    let evidence = cures.evidence(&clues);
    finding.evidence.extend(evidence.map(|it| ("experiments".into(), it)));
    finding.suspects = suspects;
    if is_reused {
        finding.summary += " A pointer on the way there had been kept after its object was given up, so that value may only be what the object's memory held later.";
    }
    Ok(())
}

/// The index of a suspect that goes first although another scored higher.
fn overruling(ranked: &[Candidate], suspects: &[Suspect], finding: &Finding) -> Option<usize> {
    let [first, second, ..] = ranked else { return None };
    // The owner of unset memory yields to a function that it gave the memory to, and whose store did not run.
    let did = |candidate, sign| wording::deed_of(candidate).is_some_and(|deed| deed.sign == sign);
    if did(first, Sign::LeftUnset)
        && let Some(setter) = ranked.iter().position(|candidate| did(candidate, Sign::SkippedSetting))
    {
        return Some(setter);
    }
    let is_outermost = first.clue(Sign::Outermost).is_some();
    if finding.basis == Basis::Symptom {
        // That a check failed is where the work starts. So it yields to whatever gave it its value.
        let only_checks =
            first.clue(Sign::Fails).is_some() && (suspects[0].basis == Basis::Symptom || is_outermost);
        return second
            .clue(Sign::OnSlice)
            .filter(|clue| only_checks && clue.strength >= LEAST_TO_LEAD)
            .map(|_| 1);
    }
    // In a small program, every line of `main` is new and leads to the failure. That alone says nothing.
    let only_drives = is_outermost && wording::deed_of(first).is_none();
    ranked.iter().position(|candidate| only_drives && candidate.clue(Sign::BlamedOfFew).is_some())
}

/// For the other classes, such as a deadlock or a leak, the investigator knows best.
fn is_sliced(bug: &BugClass) -> bool {
    use BugClass as B;
    let bad_values = [B::NULL_DEREFERENCE, B::DIVIDE_BY_ZERO, B::UNINITIALIZED_READ];
    let endless = [B::HANG, B::STACK_EXHAUSTION];
    let is_of_memory =
        matches!(bug.harm(), Harm::StrayAccess | Harm::StaleOwner) && *bug != B::USE_AFTER_RETURN;
    is_of_memory || bad_values.contains(bug) || endless.contains(bug) || failure::RAISED.contains(bug)
}
