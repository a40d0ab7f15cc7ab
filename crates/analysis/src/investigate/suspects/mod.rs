//! Names the functions in which the fix most likely lies.
//!
//! The line that frees, stores a null or asserts is nearly always right, and shared by many callers. The mistake
//! is somewhere in the failure's [dynamic slice](crate::slice::dynamic), or beside it, and shows by being odd:
//! it ran for the first time, cut a value short, or left a field as it was while it changed the others.
//!
//! So `seeds` says what to slice from, and three parts gather *clues*, each a *sign* seen at a place with some
//! strength: `on_slice` from the steps that the failure depended on, `omissions` for what should have run and did
//! not, and `surroundings` from the stacks and from the rest of the run. A function's score is the weighted sum of
//! its strongest clue of each sign. `signs` has the table, `wording` turns a function's most telling clue into a
//! sentence, and `chain` tells the way from there to the failure.

mod chain;
mod clues;
mod input_bytes;
mod omissions;
mod on_slice;
mod places;
mod seeds;
mod signs;
mod surroundings;
mod wording;

use std::io::Write;

use raconteur_core::Result;
use raconteur_core::model::{Basis, Suspect};

use super::case::Case;
use crate::finding::Finding;
use clues::{Candidate, Clues};
use signs::{Failure, Sign};

const MOST_SUSPECTS: usize = 5;
/// One whose odds against the first are lower than this is not worth a look.
const LEAST_ODDS: f32 = 0.02;
/// Names a file to which every candidate's signs are appended, for fitting their weights.
const SIGNS_FILE: &str = "RACONTEUR_SIGNS";

/// Fills in the suspects of `finding`, if it is of a kind that a slice can explain.
pub fn rank(case: &mut Case<'_>, finding: &mut Finding) -> Result<()> {
    let Some(failure) = Failure::of(&finding.bug) else { return Ok(()) };
    let seeds = seeds::of(case, finding)?;
    if seeds.is_empty() {
        return Ok(());
    }
    let slice = case.dynamic_slice(&seeds)?;
    let inputs = input_bytes::of(&slice, case.run.history);
    if !inputs.is_empty() {
        finding.evidence.insert("input_bytes".into(), serde_json::json!(inputs));
    }
    let mut clues = Clues::new(&slice, &mut case.trail, case.run.symbols, finding);
    on_slice::gather(&mut clues);
    omissions::gather(&mut clues);
    surroundings::gather(&mut clues);
    let mut ranked: Vec<(f32, Candidate)> =
        clues.take_candidates().into_iter().map(|candidate| (candidate.score(failure), candidate)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    write_signs(&clues, failure, &ranked);

    let shown = finding.blamed().filter(|blamed| blamed.basis == Basis::Shown);
    let mut suspects: Vec<Suspect> = shown.into_iter().collect();
    let least = ranked.first().map_or(0.0, |(best, _)| best + LEAST_ODDS.ln());
    for (_, candidate) in ranked.iter().take(MOST_SUSPECTS).filter(|(score, _)| *score >= least) {
        let suspect = wording::suspect(&mut clues, candidate, failure);
        if suspects.iter().all(|known| (&known.function, &known.path) != (&suspect.function, &suspect.path)) {
            suspects.push(suspect);
        }
    }
    suspects.truncate(MOST_SUSPECTS);
    finding.suspects = suspects;
    Ok(())
}

fn write_signs(clues: &Clues<'_, '_>, failure: Failure, ranked: &[(f32, Candidate)]) {
    let Some(path) = std::env::var_os(SIGNS_FILE) else { return };
    let describe = |(_, candidate): &(f32, Candidate)| {
        let frame = clues.places.frame(candidate.clues[0].place);
        let signs: serde_json::Map<_, _> =
            candidate.clues.iter().map(|clue| (clue.sign.name().to_owned(), clue.strength.into())).collect();
        serde_json::json!({"function": frame.function, "path": frame.path, "line": frame.line, "signs": signs})
    };
    let candidates: Vec<_> = ranked.iter().map(describe).collect();
    let names: Vec<_> = Sign::ALL.iter().map(|sign| sign.name()).collect();
    let line = serde_json::json!({"failure": failure as u8, "signs": names, "candidates": candidates});
    // It is a developer's aid, and no reason to lose a report.
    let _ = std::fs::File::options().create(true).append(true).open(path).and_then(|mut it| writeln!(it, "{line}"));
}
