//! The table of bugs, and one bug in full. Whoever prints these makes them safe for a terminal.

use raconteur_core::prose::{count, number, printable};

use crate::triage::bug::TriagedBug;
use crate::triage::summary::TriageSummary;

/// Of a bug's inputs, the formats for people name this many.
const INPUTS_SHOWN: usize = 5;
pub const HEADINGS: [&str; 8] = ["#", "SEVERITY", "BUG", "CAUSE", "INPUTS", "STACKS", "EVIDENCE", "STATE"];

pub fn row(bug: &TriagedBug) -> [String; 8] {
    [
        bug.rank.to_string(),
        bug.severity.level.to_string(),
        bug.bug.to_string(),
        bug.place(),
        number(bug.inputs.len() as u64),
        number(bug.stack_hashes.len() as u64),
        bug.basis.to_string(),
        bug.state(),
    ]
}

/// Labels and values, for what the summary leaves out. A label is empty where the one above goes on.
pub fn facts(bug: &TriagedBug) -> Vec<(&'static str, String)> {
    let sites = bug.sites.iter().map(|(key, site)| format!("{} {site}", key.replace('_', " ")));
    let mut inputs: Vec<_> =
        bug.inputs.iter().take(INPUTS_SHOWN).map(|path| path.display().to_string()).collect();
    let more = (bug.inputs.len() - inputs.len()) as u64;
    inputs.extend((more > 0).then(|| format!("and {} more", number(more))));
    let confidence = bug.confidence.map(|confidence| format!(", events {confidence}")).unwrap_or_default();
    let logged = || bug.root_cause.as_ref().map(|cause| format!("{}. {}", cause.site, cause.why));
    let facts = [
        ("Cause", Vec::from_iter(bug.suspects.first().map(ToString::to_string).or_else(logged))),
        ("Or else", bug.suspects.iter().skip(1).map(ToString::to_string).collect()),
        ("Severity", vec![format!("{}. {}", bug.severity.level, bug.severity.why)]),
        ("Sites", sites.collect()),
        ("Evidence", vec![format!("{}{confidence}", bug.basis)]),
        ("State", vec![bug.state()]),
        ("Note", bug.note.lines().map(str::to_owned).collect()),
        ("Key", vec![bug.dedup_key.clone()]),
        ("Program", bug.targets.clone()),
        ("Trace", bug.trace.iter().map(|path| path.display().to_string()).collect()),
        ("Inputs", inputs),
    ];
    let labelled =
        |(label, values): (_, Vec<_>)| [label].into_iter().chain(std::iter::repeat("")).zip(values);
    facts.into_iter().flat_map(labelled).collect()
}

pub fn details(bug: &TriagedBug) -> String {
    let heading = [format!("{}. {} {}", bug.rank, bug.bug, bug.place()), bug.summary.clone(), String::new()];
    let facts = facts(bug).into_iter().map(|(label, value)| format!("{label:10}{value}"));
    heading.into_iter().chain(facts).map(|line| printable(line.trim_end()) + "\n").collect()
}

/// What a run did, and a line for each way in which the bugs changed.
pub fn changes(summary: &TriageSummary) -> Vec<String> {
    let reused = match summary.already_done {
        0 => String::new(),
        done => format!(" {} done before.", number(done)),
    };
    let (known, new) = (count(summary.bugs.len() as u64, "bug"), number(summary.new.len() as u64));
    let mut lines = vec![format!("{}.{reused} The store holds {known}, {new} new.", summary.inputs)];
    let kinds = [
        ("Gone", &summary.gone),
        ("Its inputs now fail in another way", &summary.changed),
        ("Back again", &summary.returned),
    ];
    for (kind, keys) in kinds {
        let bugs = summary.bugs.iter().filter(|bug| keys.contains(&bug.dedup_key));
        lines.extend(bugs.map(|bug| format!("{kind}: {} {}", bug.bug, bug.place())));
    }
    lines
}
