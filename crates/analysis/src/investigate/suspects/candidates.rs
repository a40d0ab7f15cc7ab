//! Scores the functions that have clues.
//!
//! Any line of a function may be the mistake, so the odds of its lines add up: a long function with many lines on
//! the slice comes before an accessor with one.

use std::io::Write;

use super::clues::{Clue, Clues};
use super::places::Places;
use super::signs::{NAMES, Sign};

/// Names a file to which the signs of each ranking are appended, for fitting their weights.
const SIGNS_FILE: &str = "RACONTEUR_SIGNS";

/// A function that has clues.
pub struct Candidate {
    /// The clues of each of its lines, the likeliest line first. None is empty.
    pub lines: Vec<Vec<Clue>>,
    /// The logarithm of its odds.
    pub score: f32,
    /// The part of that which is no one line's.
    own: f32,
}

impl Candidate {
    fn new(mut lines: Vec<Vec<Clue>>) -> Candidate {
        lines.sort_by(|a, b| line_score(b).total_cmp(&line_score(a)));
        let mut strongest = [0.0f32; NAMES.len()];
        let mut own = 0.0;
        for clue in lines.iter().flatten() {
            let known = &mut strongest[clue.sign as usize];
            own += (clue.strength - *known).max(0.0) * clue.sign.function_weight();
            *known = known.max(clue.strength);
        }
        Candidate {
            score: lines.iter().map(|line| line_score(line).exp()).sum::<f32>().ln() + own,
            own,
            lines,
        }
    }

    /// The logarithm of the odds of one of its lines.
    pub fn score_of(&self, line: &[Clue]) -> f32 {
        self.own + line_score(line)
    }

    /// Its strongest clue of that sign, on the likeliest line that has one as strong.
    pub fn clue(&self, sign: Sign) -> Option<&Clue> {
        let clues = self.lines.iter().flatten().filter(|clue| clue.sign == sign);
        clues.reduce(|best, clue| if clue.strength > best.strength { clue } else { best })
    }
}

fn line_score(line: &[Clue]) -> f32 {
    line.iter().map(|clue| clue.strength * clue.sign.line_weight()).sum()
}

/// Takes the clues, and gives their functions, best first.
pub fn rank(clues: &mut Clues<'_, '_>) -> Vec<Candidate> {
    let lines: Vec<_> = std::mem::take(&mut clues.lines).into_values().collect();
    let functions = lines.chunk_by(|a, b| a[0].place.function == b[0].place.function);
    let mut ranked: Vec<_> = functions.map(|lines| Candidate::new(lines.to_vec())).collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    if let Some(path) = std::env::var_os(SIGNS_FILE) {
        let file = std::fs::File::options().create(true).append(true).open(path);
        // It is a developer's aid, and no reason to lose a report.
        let _ = file.and_then(|mut file| file.write_all(signs_of(&ranked, &clues.places).as_bytes()));
    }
    ranked
}

fn signs_of(ranked: &[Candidate], places: &Places<'_>) -> String {
    let line = |clues: &Vec<Clue>| {
        let signs: Vec<_> = clues.iter().map(|clue| (clue.sign as usize, clue.strength)).collect();
        let (frame, line) = (places.frame(clues[0].place), clues[0].place.line);
        serde_json::json!({"function": frame.function, "path": frame.path, "line": line, "signs": signs})
    };
    let functions: Vec<Vec<_>> =
        ranked.iter().map(|candidate| candidate.lines.iter().map(line).collect()).collect();
    format!("{}\n", serde_json::json!({"names": NAMES, "functions": functions}))
}
