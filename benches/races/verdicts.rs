//! Runs each tool once on each small program, and counts the bugs found and the false alarms.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use color_eyre::Result;

use crate::alarms::{self, Alarm, Verdict, ended};
use crate::process::{Limit, run};
use crate::program::{Build, Program};
use crate::{Options, Tool, helgrind, raconteur};

/// The programs run for milliseconds, so one that reaches this has deadlocked or is starved.
const PATIENCE: Limit = Limit { cpu: 60.0, wall: 120.0 };

struct Trial<'a> {
    program: &'a Program,
    verdict: Result<Verdict>,
}

pub fn table(options: &Options) -> Result<()> {
    let programs = Program::all_in(&options.programs, &options.filter)?;
    let mut mistakes = Vec::new();
    println!(
        "| tool | level | bugs found | false alarms | found, without Rust | false alarms, without Rust |"
    );
    println!("|---|---|---|---|---|---|");
    for &tool in &options.tools {
        let name = match tool {
            Tool::Raconteur => "raconteur",
            Tool::Tsan => "ThreadSanitizer",
            Tool::Helgrind => "Helgrind",
        };
        for level in [0, 2] {
            let trial = |program| Trial { program, verdict: ask(options, tool, program, level) };
            let trials: Vec<_> = programs.iter().map(trial).collect();
            let without_rust = score(trials.iter().filter(|trial| !trial.program.is_rust()));
            println!("| {name} | -O{level} | {} | {without_rust} |", score(trials.iter()));
            mistakes.extend(trials.iter().filter_map(|trial| {
                Some(format!("- {name}, -O{level}, {}: {}", trial.program.name, trial.mistake()?))
            }));
        }
    }
    println!("\n{}", mistakes.join("\n"));
    Ok(())
}

fn ask(options: &Options, tool: Tool, program: &Program, level: u8) -> Result<Verdict> {
    match tool {
        Tool::Raconteur => {
            let (executable, scratch) = (program.build(options, level, Build::Plain)?, tempfile::tempdir()?);
            let mut report = raconteur(&scratch)?;
            report.args(["report", "--format", "json", "--"]).arg(executable);
            alarms::of_report(&ended(run(&mut report, PATIENCE)?)?, &program.name)
        }
        Tool::Tsan => {
            let executable = program.build(options, level, Build::ThreadSanitizer)?;
            let mut command = Command::new(&executable);
            let log = kept_log(&executable, command.env("TSAN_OPTIONS", "second_deadlock_stack=1"))?;
            alarms::of_thread_sanitizer(&log, &program.name)
        }
        Tool::Helgrind => {
            let executable = program.build(options, level, Build::ForValgrind)?;
            // The default stacks end before they reach the program's own frames in unoptimised C++ and Rust.
            let mut command = helgrind();
            command.arg("--num-callers=40").arg(&executable);
            alarms::of_helgrind(&kept_log(&executable, &mut command)?, &program.name)
        }
    }
}

/// What the command printed on stderr. It is kept beside the executable, and not asked for again.
fn kept_log(executable: &Path, command: &mut Command) -> Result<String> {
    let file = executable.with_extension("log");
    if !file.exists() {
        fs::write(&file, ended(run(command, PATIENCE)?)?.stderr)?;
    }
    Ok(fs::read_to_string(file)?)
}

/// Two cells of the table. A program on which the tool gave no verdict counts in neither.
fn score<'a>(trials: impl Iterator<Item = &'a Trial<'a>>) -> String {
    let (buggy, correct): (Vec<_>, Vec<_>) =
        trials.filter(|trial| trial.verdict.is_ok()).partition(|trial| trial.program.has_bug());
    let found = buggy.iter().filter(|trial| trial.is_right()).count();
    let false_alarms = correct.iter().filter(|trial| !trial.is_right()).count();
    format!("{found} of {} | {false_alarms} of {}", buggy.len(), correct.len())
}

impl Trial<'_> {
    fn is_right(&self) -> bool {
        let names_bug = |alarm: &Alarm| {
            self.program.classes().contains(&alarm.class.as_str())
                && alarm.lines.iter().any(|&line| self.program.is_marked(line))
        };
        self.verdict.as_ref().is_ok_and(|Verdict { alarms, .. }| {
            if self.program.has_bug() { alarms.iter().any(names_bug) } else { alarms.is_empty() }
        })
    }

    fn mistake(&self) -> Option<String> {
        let verdict = match &self.verdict {
            Ok(verdict) => verdict,
            Err(error) => return Some(format!("not run: {}", alarms::last_line(&error.to_string()))),
        };
        let classes = BTreeSet::from_iter(verdict.alarms.iter().map(|alarm| alarm.class.as_str()));
        let lines = BTreeSet::from_iter(verdict.alarms.iter().flat_map(|alarm| &alarm.lines));
        let said = format!("{} at lines {:?}", Vec::from_iter(classes).join(", "), Vec::from_iter(lines));
        match (self.is_right(), self.program.has_bug()) {
            (true, _) if verdict.incomplete.is_empty() => None,
            (true, _) => Some(format!("right, but incomplete: {}", verdict.incomplete.join(", "))),
            (false, false) => Some(format!("false alarm: {said}")),
            (false, true) if verdict.alarms.is_empty() => Some("missed".into()),
            (false, true) => Some(format!("missed, with only {said}")),
        }
    }
}
