//! The report's findings that lie in two threads, as the *accesses* that the screen sets beside each other.
//!
//! A *race* here is any of them: a data race, an atomicity violation, a lock-order inversion, or a use after
//! a free by another thread. An access is then a read, a write, a free, or the taking of a lock.

use std::path::PathBuf;

use raconteur_core::model::site_key::{
    CHANGED_AT, FIRST_ORDER_AT, FREED_AT, RACED_AT, READ_AT, SECOND_ORDER_AT, USED_AT,
};
use raconteur_core::model::{
    AnalysisReport, BugClass, GuestAddr, OtherFinding, Pid, Site, StackFrame, ThreadId, Tick,
};
use serde_json::Value;

use super::sources::Sources;

/// Each class with the keys of its accesses, and the words on the line that joins them.
const CLASSES: [(BugClass, &[&str], &str); 4] = [
    (BugClass::DATA_RACE, &[RACED_AT, USED_AT], "nothing orders these"),
    (BugClass::ATOMICITY_VIOLATION, &[READ_AT, CHANGED_AT, USED_AT], "changed meanwhile"),
    (BugClass::LOCK_ORDER_INVERSION, &[FIRST_ORDER_AT, SECOND_ORDER_AT], "opposite orders"),
    (BugClass::USE_AFTER_FREE, &[FREED_AT, USED_AT], "freed, then used"),
];

#[derive(Clone, Debug)]
pub struct Race {
    pub bug: BugClass,
    pub summary: String,
    /// The name of the memory, if it has one.
    pub variable: Option<String>,
    pub pid: Pid,
    /// Its index among the report's other findings, unless it leads the report.
    pub other_finding: Option<usize>,
    /// Two or three, in time order.
    pub accesses: Vec<Access>,
    /// What is wrong between them, in a few words.
    pub fault: &'static str,
}

#[derive(Clone, Debug)]
pub struct Access {
    /// Its key in the finding's `sites`.
    pub key: &'static str,
    /// The first of its verb, in upper case.
    pub letter: char,
    /// To follow "thread 2": `writes hits`.
    pub deed: String,
    /// The names of the locks that its thread holds, if the report has them.
    pub locks: Option<Vec<String>>,
    pub tick: Tick,
    pub thread: ThreadId,
    pub site: Site,
    pub line: Option<(PathBuf, u32)>,
    /// The user's frames, innermost first.
    pub frames: Vec<StackFrame>,
}

impl Access {
    /// The user's instruction that made it, or made the call that did.
    pub fn address(&self) -> Option<GuestAddr> {
        self.frames.first().map(|frame| frame.address)
    }

    /// Whether it is known that there is no source to show.
    pub fn lacks_source(&self, sources: &Sources) -> bool {
        self.line
            .as_ref()
            .is_none_or(|(path, line)| sources.was_sought(path) && sources.line(path, *line).is_none())
    }
}

impl Race {
    /// Each once, in the order of their first accesses.
    pub fn threads(&self) -> Vec<ThreadId> {
        let mut threads = Vec::new();
        for access in &self.accesses {
            if !threads.contains(&access.thread) {
                threads.push(access.thread);
            }
        }
        threads
    }

    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.accesses.iter().map(|access| access.tick)
    }
}

/// The one that leads the report comes first.
pub fn races(report: &AnalysisReport) -> Vec<Race> {
    let others = report.other_findings.iter().enumerate().filter_map(|(index, finding)| {
        Some(Race { other_finding: Some(index), ..race_of(finding, report.pid)? })
    });
    race_of(&report.main_finding(), report.pid).into_iter().chain(others).collect()
}

/// `m->fd`, for `m->fd (allocated at a.c:32)`. The summary has the rest.
pub fn brief_name(name: &str) -> &str {
    name.split(" (").next().unwrap_or(name)
}

/// None if an access has no tick, as in a sanitizer's report.
fn race_of(finding: &OtherFinding, reported: Pid) -> Option<Race> {
    let (bug, keys, fault) = CLASSES.into_iter().find(|(class, ..)| *class == finding.bug)?;
    let variable = finding.evidence.get("variable").and_then(Value::as_str).map(brief_name);
    let mut accesses =
        keys.iter().map(|key| access_of(finding, key, variable)).collect::<Option<Vec<_>>>()?;
    accesses.sort_by_key(|access| access.tick);
    let (summary, variable, pid) =
        (finding.summary.clone(), variable.map(Into::into), finding.pid.unwrap_or(reported));
    let race = Race { bug, summary, variable, pid, other_finding: None, accesses, fault };
    // One thread can take locks in both orders, and two could then deadlock.
    (race.threads().len() > 1 || race.bug == BugClass::LOCK_ORDER_INVERSION).then_some(race)
}

fn access_of(finding: &OtherFinding, key: &'static str, variable: Option<&str>) -> Option<Access> {
    let location = finding.locations.get(key)?;
    let facts = finding.evidence.get("accesses").map_or(&Value::Null, |accesses| &accesses[key]);
    let memory = variable.unwrap_or("memory");
    let (letter, deed) = match (key, facts["access"].as_str()) {
        (FIRST_ORDER_AT | SECOND_ORDER_AT, _) => {
            ('L', format!("takes {}", facts["lock"].as_str().map_or("a lock", brief_name)))
        }
        (FREED_AT, _) | (_, Some("free")) => ('F', format!("frees {memory}")),
        (USED_AT, _) if finding.bug == BugClass::ATOMICITY_VIOLATION => ('U', "uses the old value".into()),
        (_, Some("read")) => ('R', format!("reads {memory}")),
        (_, Some("write")) => ('W', format!("writes {memory}")),
        _ => ('U', format!("uses {memory}")),
    };
    let mode = |lock: &Value| if lock["mode"] == "shared" { " to read" } else { "" };
    let name = |lock: &Value| lock["name"].as_str().map(|name| format!("{}{}", brief_name(name), mode(lock)));
    Some(Access {
        key,
        letter,
        deed,
        locks: facts["locks"].as_array().map(|locks| locks.iter().filter_map(name).collect()),
        tick: *finding.ticks.get(key)?,
        thread: location.thread,
        site: finding.sites.get(key)?.clone(),
        line: location.path.as_ref().map(PathBuf::from).zip(location.line),
        frames: location.stack.iter().filter(|frame| frame.is_user).cloned().collect(),
    })
}
