//! Scores the tools' answers, and prints the tables.

use std::collections::BTreeMap;
use std::path::Path;

use color_eyre::Result;
use serde::Serialize;

use super::Options;
use super::case::{Case, record};
use super::process::Time;
use super::tools::{self, Answer, PATIENCE};

/// A line of the results file.
#[derive(Serialize)]
pub struct Scored {
    #[serde(flatten)]
    pub case: Case,
    pub tools: BTreeMap<&'static str, Score>,
    /// Measured only beside Valgrind.
    pub recording: Option<Time>,
}

#[derive(Serialize)]
pub struct Score {
    /// Where the mistaken function comes in the answer, from 1.
    pub rank: Option<usize>,
    #[serde(flatten)]
    pub answer: Answer,
}

pub fn score(case: Case, options: &Options, cache: &Path) -> Result<Scored> {
    let (mut answers, mut recording) = (Vec::new(), None);
    if !options.no_reports {
        answers.push(("raconteur", tools::raconteur(&options.raconteur, &case)?));
    }
    if !options.raconteur_only {
        if options.time_again {
            std::fs::remove_file(case.folder.join("valgrind.json")).ok();
        }
        answers.extend([("gdb", tools::gdb(&case, cache)?), ("Valgrind", tools::valgrind(&case, cache)?)]);
    }
    if !options.no_reports && !options.raconteur_only {
        let scratch = tempfile::tempdir()?;
        recording =
            Some(record(&options.raconteur, &case.command, &scratch.path().join("trace"), PATIENCE)?.time);
    }
    let scores = answers.into_iter().map(|(tool, answer)| {
        let rank = answer.places.iter().position(|place| place.is_right(&case)).map(|index| index + 1);
        (tool, Score { rank, answer })
    });
    Ok(Scored { tools: scores.collect(), case, recording })
}

impl Scored {
    pub fn is_among(&self, first: usize, tool: &str) -> bool {
        self.tools.get(tool).and_then(|score| score.rank).is_some_and(|rank| rank <= first)
    }
}

pub fn print(results: &[Scored]) {
    let tools = ["raconteur", "gdb", "Valgrind"].into_iter();
    let tools: Vec<_> = tools.filter(|tool| results.iter().any(|it| it.tools.contains_key(tool))).collect();
    if tools.is_empty() {
        return;
    }
    let all: Vec<_> = results.iter().collect();
    println!("| tool | first | among the first three | no answer |\n|---|---|---|---|");
    for tool in &tools {
        let silent = all.iter().filter(|it| it.tools[tool].answer.places.is_empty()).count();
        let [first, three] = [1, 3].map(|first| share(hits(&all, first, tool), all.len()));
        println!("| {tool} | {first} | {three} | {silent} |");
    }
    print_by("level", results, &tools, |case| format!("-{:?}", case.level));
    print_by("language", results, &tools, |case| name(&case.language));
    print_by("code base", results, &tools, |case| case.codebase.clone());
    print_by("rule", results, &tools, |case| name(&case.mistake.rule));
    print_by("failure", results, &tools, |case| {
        format!("{}{}", case.crash.failure, if case.crash.raised_by_driver { " in the driver" } else { "" })
    });
    if tools.contains(&"raconteur") {
        print_bases(results);
    }
    print_times(results);
}

fn print_by(heading: &str, results: &[Scored], tools: &[&str], key: impl Fn(&Case) -> String) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        groups.entry(key(&result.case)).or_default().push(result);
    }
    let columns: String = tools.iter().map(|tool| format!(" {tool}: first / three |")).collect();
    println!("\n| {heading} | cases |{columns}\n|---|---|{}", "---|".repeat(tools.len()));
    for (key, group) in groups {
        let cell = |tool| [1, 3].map(|first| percent(hits(&group, first, tool), group.len())).join(" / ");
        let cells: Vec<_> = tools.iter().map(|tool| cell(tool)).collect();
        println!("| {key} | {} | {} |", group.len(), cells.join(" | "));
    }
}

fn print_bases(results: &[Scored]) {
    println!("\n| `basis` of the first suspect | cases | wrong |\n|---|---|---|");
    for basis in ["shown", "suspected", "symptom"] {
        let has_it = |it: &&Scored| {
            it.tools["raconteur"]
                .answer
                .places
                .first()
                .is_some_and(|first| first.basis.as_deref() == Some(basis))
        };
        let group: Vec<_> = results.iter().filter(has_it).collect();
        let wrong = group.len() - hits(&group, 1, "raconteur");
        println!("| `{basis}` | {} | {} |", group.len(), share(wrong, group.len()));
    }
}

fn print_times(results: &[Scored]) {
    let timed: Vec<_> = results
        .iter()
        .filter_map(|it| Some((it.tools.get("raconteur")?, it.recording?, it.tools.get("Valgrind")?)))
        .map(|(report, recording, valgrind)| [report.answer.time, recording, valgrind.answer.time])
        .collect();
    if timed.is_empty() {
        return;
    }
    println!("\n| time, over Valgrind's | median | worst | cases over 5x |\n|---|---|---|---|");
    for (what, recordings) in [("report", 0.0), ("record and report", 1.0)] {
        for clock in ["elapsed", "CPU time"] {
            let ratio = |times: &[Time; 3]| {
                let [report, recording, valgrind] =
                    times.map(|it| if clock == "elapsed" { it.wall } else { it.cpu });
                (report + recording * recordings) / valgrind
            };
            let mut ratios: Vec<_> = timed.iter().map(ratio).collect();
            ratios.sort_by(f64::total_cmp);
            let (median, worst) = (ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
            let slow = ratios.iter().filter(|ratio| **ratio > 5.0).count();
            println!("| {what}, {clock} | {median:.2}x | {worst:.2}x | {slow} |");
        }
    }
}

fn hits(group: &[&Scored], first: usize, tool: &str) -> usize {
    group.iter().filter(|it| it.is_among(first, tool)).count()
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn share(part: usize, whole: usize) -> String {
    format!("{part} of {whole} ({})", percent(part, whole))
}

fn name(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default().replace('"', "")
}
