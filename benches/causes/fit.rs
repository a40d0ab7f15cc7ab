//! Fits the weights of the ranking's signs to the cases, and to the small programs of the tests.
//!
//! A line's score is the sum of its signs' first weights. A function's is the logarithm of the sum of its lines'
//! exponentials, plus the second weight of each sign at its strongest. The weights maximise the likelihood of the
//! mistaken function under a softmax of the scores, less a penalty on their squares.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;
use color_eyre::eyre::OptionExt;
use serde::Deserialize;

use super::case::{Case, load};
use super::process::{output, run};
use super::source::{Function, functions, mask, pattern};
use super::tools::PATIENCE;

const WEIGHTS: &str = "crates/analysis/src/investigate/suspects/weights.txt";
/// The penalties on the weights of lines and of functions.
const PENALTIES: [f32; 2] = [0.3, 1.0];
/// Signs of mistakes that people make and the rules seldom plant. The penalty draws their functions' weights toward
/// these, and not toward 0.
const PRIORS: [(&str, f32); 12] = [
    ("KeptUncounted", 5.0),
    ("KeptAcrossReuse", 5.0),
    ("KeptPointer", 3.0),
    ("HeldAcrossFree", 3.0),
    ("CallsKeeping", 2.5),
    ("LeftDangling", 2.5),
    ("Unbalanced", 2.5),
    ("SkippedSetting", 4.0),
    ("Narrowed", 4.5),
    ("WentBelowZero", 2.5),
    ("BlamedOfFew", 2.5),
    ("CallsHelperOfFew", 2.5),
];
/// It is added to each likelihood, so that a hopeless case does not bend the weights.
const HOPE: f32 = 0.02;
/// The small programs have the mistakes that people make and no rule plants, and they are few.
const SMALL_PROGRAM: f32 = 3.0;
const ROUNDS: i32 = 300;
const RATE: f32 = 0.05;

/// What raconteur writes to the file that `RACONTEUR_SIGNS` names.
#[derive(Deserialize)]
struct Signs {
    names: Vec<String>,
    functions: Vec<Vec<Line>>,
}

#[derive(Deserialize)]
struct Line {
    path: Option<PathBuf>,
    line: usize,
    /// Each sign's index and strength.
    signs: Vec<(usize, f32)>,
}

pub struct Example {
    signs: Signs,
    is_mistaken: Vec<bool>,
    importance: f32,
}

impl Example {
    pub fn of_case(raconteur: &Path, case: &Case) -> Result<Option<Example>> {
        Example::of(raconteur, &case.folder, "trace", (&case.path, &case.function), 1.0)
    }

    /// The signs are kept in `folder` until raconteur is built again.
    fn of(
        raconteur: &Path,
        folder: &Path,
        target: &str,
        (path, function): (&Path, &Function),
        importance: f32,
    ) -> Result<Option<Example>> {
        let (file, written) =
            (folder.join("signs.json"), |file: &Path| file.metadata().ok()?.modified().ok());
        if written(&file) < written(raconteur) {
            std::fs::write(&file, "")?;
            let mut report = Command::new(raconteur);
            report.env("RACONTEUR_SIGNS", &file).env("RACONTEUR_TRACES", folder.join("traces"));
            report.env("ASAN_OPTIONS", "symbolize=0");
            run(report.arg("report").arg(folder.join(target)), PATIENCE)?;
        }
        let Some(signs) = load::<Signs>(&file) else { return Ok(None) };
        let is_in = |line: &Line| line.path.as_deref() == Some(path) && function.holds(line.line);
        let is_mistaken = signs.functions.iter().map(|lines| lines.iter().any(is_in)).collect();
        Ok(Some(Example { signs, is_mistaken, importance }))
    }

    /// Adds the gradient of its log-likelihood.
    fn pull(&self, weights: &[[f32; 2]], gradient: &mut [[f32; 2]]) {
        let score_of =
            |line: &Line| line.signs.iter().map(|&(sign, it)| it * weights[sign][0]).sum::<f32>().exp();
        let scored = self.signs.functions.iter().map(|lines| {
            let mut strongest = vec![0.0f32; weights.len()];
            lines
                .iter()
                .flat_map(|line| &line.signs)
                .for_each(|&(sign, it)| strongest[sign] = strongest[sign].max(it));
            let own: f32 = strongest.iter().zip(weights).map(|(strength, weight)| strength * weight[1]).sum();
            let odds: Vec<f32> = lines.iter().map(|line| score_of(line) * own.exp()).collect();
            (odds.iter().sum::<f32>(), odds, strongest)
        });
        let scored: Vec<_> = scored.collect();
        let all: f32 = scored.iter().map(|function| function.0).sum();
        let right: f32 = scored.iter().zip(&self.is_mistaken).filter(|it| *it.1).map(|it| it.0.0).sum();
        let step = self.importance / (right / all + HOPE);
        for ((lines, (sum, odds, strongest)), &is_mistaken) in
            self.signs.functions.iter().zip(&scored).zip(&self.is_mistaken)
        {
            let pull = step * (f32::from(is_mistaken) - right / all) / all;
            gradient
                .iter_mut()
                .zip(strongest)
                .for_each(|(slope, strength)| slope[1] += pull * sum * strength);
            for (line, odds) in lines.iter().zip(odds) {
                line.signs.iter().for_each(|&(sign, strength)| gradient[sign][0] += pull * odds * strength);
            }
        }
    }
}

/// Those of `tests/causes` have the word MISTAKE on the line that needs the fix. For one of `acceptance`, it is
/// the first site of its golden report, unless that is where the failure showed.
pub fn small_programs(raconteur: &Path, cache: &Path) -> Result<Vec<Example>> {
    let (root, mut examples) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    let cause = pattern(r"\A.*\n  (?:freed|first_free|origin|overflow)_at: [^:]+:(\d+)");
    for entry in
        std::fs::read_dir(root.join("tests/causes"))?.chain(std::fs::read_dir(root.join("acceptance"))?)
    {
        let source = entry?.path();
        let compiler: &[&str] = match source.extension().and_then(|it| it.to_str()) {
            Some("c") => &["gcc", "-w", "-pthread"],
            Some("cpp") => &["g++"],
            Some("rs") => &["rustc", "--edition=2021"],
            _ => continue,
        };
        let (name, text) =
            (Path::new(source.file_name().unwrap_or_default()), std::fs::read_to_string(&source)?);
        let golden = std::fs::read_to_string(root.join("acceptance/golden").join(name.with_extension("txt")));
        let (line, importance) = match (text.lines().position(|line| line.contains("MISTAKE")), golden) {
            (Some(index), _) => (Some(index + 1), SMALL_PROGRAM),
            _ if pattern(r"(?m)^// \w+: ").is_match(&text) => continue,
            (None, golden) => (cause.captures(&golden?).and_then(|found| found[1].parse().ok()), 1.0),
        };
        let mut all = functions(&source, &mask(&text))?.into_iter();
        let Some(function) = line.and_then(|line| all.find(|function| function.holds(line))) else {
            continue;
        };
        let is_also_sanitized = importance > 1.0 && compiler[0] == "gcc";
        for (build, flag) in [("plain", "-O0"), ("asan", "-fsanitize=address")]
            .into_iter()
            .take(1 + usize::from(is_also_sanitized))
        {
            let folder = cache.join("small").join(build).join(name);
            std::fs::create_dir_all(&folder)?;
            let mut compile = Command::new(compiler[0]);
            compile.args(&compiler[1..]).args((compiler[0] != "rustc").then_some(flag));
            output(compile.arg("-g").arg(&source).arg("-o").arg(folder.join("program")))?;
            let importance = if build == "plain" { importance } else { 1.0 };
            examples.extend(Example::of(raconteur, &folder, "program", (&source, &function), importance)?);
        }
    }
    Ok(examples)
}

/// Climbs by Adam's method (Kingma and Ba, 2014), and rewrites the ranking's table.
pub fn write_weights(examples: &[Example]) -> Result<()> {
    let names = &examples.last().ok_or_eyre("no report gave any signs")?.signs.names;
    let [mut weights, mut means, mut squares] = [(); 3].map(|()| vec![[0.0f32; 2]; names.len()]);
    for round in 1..=ROUNDS {
        let mut gradient = vec![[0.0; 2]; names.len()];
        examples.iter().for_each(|example| example.pull(&weights, &mut gradient));
        for (sign, kind) in (0..names.len()).flat_map(|sign| [(sign, 0), (sign, 1)]) {
            let prior = PRIORS.iter().find(|it| kind == 1 && it.0 == names[sign]).map_or(0.0, |it| it.1);
            let slope = gradient[sign][kind] - 2.0 * PENALTIES[kind] * (weights[sign][kind] - prior);
            let (mean, square) = (&mut means[sign][kind], &mut squares[sign][kind]);
            (*mean, *square) = (0.9 * *mean + 0.1 * slope, 0.99 * *square + 0.01 * slope * slope);
            let spread = (*square / (1.0 - 0.99f32.powi(round))).sqrt();
            weights[sign][kind] += RATE * *mean / (1.0 - 0.9f32.powi(round)) / (spread + 1e-6);
        }
    }
    let rows: BTreeMap<_, _> = names.iter().zip(weights).collect();
    let rows = rows.iter().map(|(name, [line, function])| format!("{name:24} {line:5.2} {function:5.2}\n"));
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(WEIGHTS), rows.collect::<String>())?;
    println!("Fitted {WEIGHTS} to {} cases. Build again to use them.", examples.len());
    Ok(())
}
