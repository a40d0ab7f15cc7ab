//! Reads each tool's output as a list of alarms.

use std::collections::BTreeSet;

use color_eyre::Result;
use color_eyre::eyre::{OptionExt, bail, ensure, eyre};
use regex::Regex;
use serde_json::Value;

use crate::process::Finished;

// raconteur's names for the classes. The other tools' alarms are given them too.
pub const DATA_RACE: &str = "data-race";
pub const ATOMICITY: &str = "atomicity-violation";
pub const LOCK_ORDER: &str = "lock-order-inversion";
pub const USE_AFTER_FREE: &str = "use-after-free";

pub struct Alarm {
    pub class: String,
    /// Of each of its stacks, the innermost line that is in the program's source file.
    pub lines: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Verdict {
    pub alarms: Vec<Alarm>,
    /// The checks that did not see the whole run.
    pub incomplete: Vec<String>,
}

/// Fails unless the command ran to its end.
pub fn ended(run: Finished) -> Result<Finished> {
    ensure!(run.status.is_some(), "it ran out of time");
    Ok(run)
}

/// Every finding of `report --format json`, of whatever class.
pub fn of_report(run: &Finished, file: &str) -> Result<Verdict> {
    let report = json(run)?;
    let findings = std::iter::once(&report).chain(list(&report["other_findings"]));
    let alarms = findings.filter(|finding| finding["bug"] != "none").map(|finding| {
        let locations = finding["locations"].as_object().into_iter().flat_map(|it| it.values());
        let lines = locations.filter_map(|location| {
            let mut frames = std::iter::once(location).chain(list(&location["stack"]));
            let own = frames.find(|frame| text(&frame["path"]).ends_with(&format!("/{file}")))?;
            own["line"].as_u64()?.try_into().ok()
        });
        Alarm { class: text(&finding["bug"]), lines: lines.collect() }
    });
    let incomplete = list(&report["coverage"]).filter(|entry| entry["complete"] == false);
    Ok(Verdict { alarms: alarms.collect(), incomplete: incomplete.map(|it| text(&it["check"])).collect() })
}

/// The answer of `exec --format json -c races`.
pub fn of_races(run: &Finished) -> Result<Verdict> {
    let answer = json(run)?;
    ensure!(answer["ok"] == true, "{}", text(&answer["error"]));
    let total = answer["result"]["total"].as_u64().ok_or_eyre("`races` gave no total")?;
    let alarms = (0..total).map(|_| Alarm { class: DATA_RACE.into(), lines: BTreeSet::new() });
    let incomplete = answer["result"]["caveat"].is_string().then(|| "races".to_owned());
    Ok(Verdict { alarms: alarms.collect(), incomplete: Vec::from_iter(incomplete) })
}

pub fn of_thread_sanitizer(log: &str, file: &str) -> Result<Verdict> {
    if let Some(line) = log.lines().find(|line| line.contains("FATAL: ThreadSanitizer")) {
        bail!("{line}");
    }
    let headings = [
        ("ThreadSanitizer: data race", DATA_RACE),
        ("ThreadSanitizer: lock-order-inversion", LOCK_ORDER),
        ("ThreadSanitizer: heap-use-after-free", USE_AFTER_FREE),
    ];
    of_blocks(log.split("=================="), &headings, " #0 ", file)
}

pub fn of_helgrind(log: &str, file: &str) -> Result<Verdict> {
    ensure!(log.contains("ERROR SUMMARY"), "{}", last_line(log));
    let headings = [("Possible data race", DATA_RACE), (": lock order \"", LOCK_ORDER)];
    of_blocks(log.split("== ---"), &headings, "   at 0x", file)
}

/// An alarm for each block that has one of the headings. Other complaints are not held against the tool.
fn of_blocks<'a>(
    blocks: impl Iterator<Item = &'a str>,
    headings: &[(&str, &str)],
    stack_start: &str,
    file: &str,
) -> Result<Verdict> {
    let own_frame = Regex::new(&format!(r"[ (/]{}:(\d+)", regex::escape(file)))?;
    let alarms = blocks.filter_map(|block| {
        let (_, class) = headings.iter().find(|(heading, _)| block.contains(heading))?;
        let lines = block.split(stack_start).filter_map(|stack| own_frame.captures(stack)?[1].parse().ok());
        Some(Alarm { class: (*class).into(), lines: lines.collect() })
    });
    Ok(Verdict { alarms: alarms.collect(), ..Verdict::default() })
}

pub fn last_line(text: &str) -> &str {
    text.trim_end().lines().last().unwrap_or("it printed nothing")
}

fn json(run: &Finished) -> Result<Value> {
    serde_json::from_str(&run.stdout).map_err(|_| eyre!("{}", last_line(&run.stderr)))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
