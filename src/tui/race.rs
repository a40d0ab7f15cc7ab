//! The report's findings that lie in two threads, as the *accesses* that the screen sets beside each other.
//!
//! A *race* here is any of them: a data race, an atomicity violation, a lock-order inversion, or a use after
//! a free by another thread. An access is then a read, a write, a free, or the taking of a lock.

use std::path::PathBuf;

use raconteur_core::model::site_key::{
    CHANGED_AT, FIRST_ORDER_AT, FREED_AT, RACED_AT, READ_AT, SECOND_ORDER_AT, USED_AT,
};
use raconteur_core::model::{
    AnalysisReport, BugClass, Keyed, Location, Pid, Site, StackFrame, ThreadId, Tick,
};

/// An access's key in the report, its letter on the screen, and what its thread does there.
type Role = (&'static str, char, &'static str);

/// Each class with its accesses, and the words on the line that joins them.
const CLASSES: [(BugClass, &[Role], &str); 4] = [
    (
        BugClass::DATA_RACE,
        &[(RACED_AT, 'A', "accesses it"), (USED_AT, 'A', "accesses it")],
        "nothing orders these",
    ),
    (
        BugClass::ATOMICITY_VIOLATION,
        &[
            (READ_AT, 'R', "reads a value"),
            (CHANGED_AT, 'W', "changes it"),
            (USED_AT, 'U', "uses the old one"),
        ],
        "changed meanwhile",
    ),
    (
        BugClass::LOCK_ORDER_INVERSION,
        &[(FIRST_ORDER_AT, 'L', "takes a lock"), (SECOND_ORDER_AT, 'L', "takes a lock")],
        "opposite orders",
    ),
    (
        BugClass::USE_AFTER_FREE,
        &[(FREED_AT, 'F', "frees a chunk"), (USED_AT, 'U', "uses it")],
        "freed meanwhile",
    ),
];

#[derive(Clone, Debug)]
pub struct Race {
    pub bug: BugClass,
    pub summary: String,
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
    pub letter: char,
    /// To follow "thread 2": `frees a chunk`.
    pub deed: String,
    pub tick: Tick,
    pub thread: ThreadId,
    pub site: Site,
    pub line: Option<(PathBuf, u32)>,
    /// The user's frames, innermost first.
    pub frames: Vec<StackFrame>,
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
    let leading =
        race_of(&report.bug, &report.summary, report.pid, (&report.sites, &report.ticks, &report.locations));
    let others = report.other_findings.iter().enumerate().filter_map(|(index, it)| {
        let race = race_of(
            &it.bug,
            &it.summary,
            it.pid.unwrap_or(report.pid),
            (&it.sites, &it.ticks, &it.locations),
        )?;
        Some(Race { other_finding: Some(index), ..race })
    });
    leading.into_iter().chain(others).collect()
}

/// None if an access has no tick, as in a sanitizer's report.
fn race_of(
    bug: &BugClass,
    summary: &str,
    pid: Pid,
    (sites, ticks, locations): (&Keyed<Site>, &Keyed<Tick>, &Keyed<Location>),
) -> Option<Race> {
    let (bug, roles, fault) = CLASSES.into_iter().find(|(class, ..)| class == bug)?;
    let access = |&(key, letter, deed): &Role| {
        let location = locations.get(key)?;
        Some(Access {
            key,
            letter,
            deed: deed.into(),
            tick: *ticks.get(key)?,
            thread: location.thread,
            site: sites.get(key)?.clone(),
            line: location.path.as_ref().map(PathBuf::from).zip(location.line),
            frames: location.stack.iter().filter(|frame| frame.is_user).cloned().collect(),
        })
    };
    let mut accesses = roles.iter().map(access).collect::<Option<Vec<_>>>()?;
    accesses.sort_by_key(|access| access.tick);
    let race = Race { bug, summary: summary.into(), pid, other_finding: None, accesses, fault };
    // One thread can take locks in both orders, and two could then deadlock.
    (race.threads().len() > 1 || race.bug == BugClass::LOCK_ORDER_INVERSION).then_some(race)
}
