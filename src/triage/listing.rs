//! Reads the store as a ranked list of bugs.
//!
//! The store has one finding for each `dedup_key`, and an occurrence for each input that showed it. A bug is
//! a finding, together with those that show the same mistake under another key. Whether it is
//! still present follows from what the latest build made of those inputs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use raconteur_core::model::Confidence;
use raconteur_core::trace::is_trace;

use super::bug::{InputOutcome, Presence, SCHEMA_VERSION, Status, TriagedBug, is_stuck};
use super::error::{Result, TriageError};
use super::grouping::leaders;
use super::store::{FindingsDb, Occurrence, StoredFinding};
use super::summary::NotableInput;

const MAX_NOTE_BYTES: usize = 1 << 16;

/// The bugs in the store `db`, the most pressing first.
pub fn findings(db: impl AsRef<Path>) -> Result<Vec<TriagedBug>> {
    ranked(&FindingsDb::open(db.as_ref())?)
}

/// The inputs in the store `db` that neither show a bug in the latest build nor are known to pass it.
pub fn unjudged(db: impl AsRef<Path>) -> Result<Vec<NotableInput>> {
    FindingsDb::open(db.as_ref())?.unjudged()
}

/// Sets a bug's status or note, and gives the bug as it is then. `which` is its key, a part of the
/// key that no other has, or its rank.
pub fn annotate(
    db: impl AsRef<Path>,
    which: &str,
    status: Option<Status>,
    note: Option<&str>,
) -> Result<TriagedBug> {
    if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(TriageError::Invalid(format!("a note holds at most {MAX_NOTE_BYTES} bytes; shorten it")));
    }
    let store = FindingsDb::open(db.as_ref())?;
    let bug = select(ranked(&store)?, which)?;
    store.annotate(&bug.keys().collect::<Vec<_>>(), status, note)?;
    select(ranked(&store)?, &bug.dedup_key)
}

/// Adds the results, traces, statuses and notes of `others` to the store `db`, which is made if need
/// be. Gives a sentence for each trace that could not be copied.
pub fn merge(db: impl AsRef<Path>, others: &[impl AsRef<Path>]) -> Result<Vec<String>> {
    // One that cannot be opened is refused before any is merged. They may be too many to hold open.
    others.iter().try_for_each(|other| FindingsDb::open(other.as_ref()).map(drop))?;
    let store = FindingsDb::create_or_open(db.as_ref())?;
    let notes = others.iter().map(|other| store.merge(&FindingsDb::open(other.as_ref())?));
    Ok(notes.collect::<Result<Vec<_>>>()?.concat())
}

/// The one bug that `which` names, as for [`annotate`].
pub fn select(mut bugs: Vec<TriagedBug>, which: &str) -> Result<TriagedBug> {
    // A short number is a rank even if there is no such rank: some key is likely to hold its digits.
    let rank = which.parse::<usize>().ok().filter(|_| which.len() <= 4);
    let is_former = |bug: &TriagedBug| bug.former_keys.iter().any(|key| key == which);
    if let Some(rank) = rank {
        bugs.retain(|bug| bug.rank == rank);
    } else if bugs.iter().any(|bug| bug.keys().any(|key| key == which)) {
        bugs.retain(|bug| bug.keys().any(|key| key == which));
    } else if bugs.iter().any(is_former) {
        bugs.retain(is_former);
    } else {
        bugs.retain(|bug| !which.is_empty() && bug.keys().any(|key| key.contains(which)));
    }
    let problem = match <[_; 1]>::try_from(bugs) {
        Ok([bug]) => return Ok(bug),
        Err(bugs) if bugs.is_empty() => format!("no bug has the rank or key {which:?}"),
        Err(bugs) => format!("{} bugs have {which:?} in their keys", bugs.len()),
    };
    Err(TriageError::Invalid(format!("{problem}; `raconteur findings` lists them")))
}

pub fn ranked(store: &FindingsDb) -> Result<Vec<TriagedBug>> {
    let (mut findings, mut occurrences) = store.findings_and_occurrences()?;
    drop_replaced(&mut findings, &mut occurrences);
    let leaders = leaders(&findings.iter().map(|finding| &finding.diagnosis).collect::<Vec<_>>());
    let leader_of: HashMap<_, _> =
        findings.iter().map(|finding| &finding.diagnosis.dedup_key).zip(&leaders).collect();
    let mut groups: Vec<Group> =
        findings.iter().map(|leader| Group { leader, joined: vec![], occurrences: vec![] }).collect();
    for (index, &leader) in leaders.iter().enumerate().filter(|(index, leader)| index != *leader) {
        groups[leader].joined.push(&findings[index]);
    }
    for occurrence in &occurrences {
        if let Some(&&leader) = leader_of.get(&occurrence.dedup_key) {
            groups[leader].occurrences.push(occurrence);
        }
    }
    let leading = groups.iter().enumerate().filter(|(index, _)| leaders[*index] == *index);
    let mut bugs: Vec<_> = leading.filter_map(|(_, group)| group.bug()).collect();
    bugs.sort_by_key(|bug| {
        let is_stuck = is_stuck(&bug.bug);
        let is_proven = bug.confidence == Some(Confidence::Proven);
        let urgency = (bug.severity.level, bug.basis, !is_stuck, is_proven, !bug.flaky, bug.inputs.len());
        (bug.presence, bug.status == Status::Ignored, Reverse(urgency))
    });
    bugs.iter_mut().zip(1..).for_each(|(bug, rank)| bug.rank = rank);
    Ok(bugs)
}

/// Leaves out the occurrences whose inputs have moved on to a key that replaces theirs, and the findings that
/// are then left with none.
fn drop_replaced(findings: &mut Vec<StoredFinding>, occurrences: &mut Vec<Occurrence>) {
    let former: HashMap<_, _> = findings
        .iter()
        .map(|it| (it.diagnosis.dedup_key.clone(), it.diagnosis.former_keys.clone()))
        .collect();
    let mut moved: HashMap<(&String, String), i64> = HashMap::new();
    for occurrence in occurrences.iter() {
        for key in former.get(&occurrence.dedup_key).into_iter().flatten() {
            let when = moved.entry((key, occurrence.digest.clone())).or_default();
            *when = occurrence.seen.max(*when);
        }
    }
    occurrences
        .retain(|it| moved.get(&(&it.dedup_key, it.digest.clone())).is_none_or(|&when| when < it.seen));
    let shown: HashSet<_> = occurrences.iter().map(|occurrence| &occurrence.dedup_key).collect();
    let replaced: HashSet<_> = former.values().flatten().filter(|key| !shown.contains(key)).collect();
    findings.retain(|finding| !replaced.contains(&finding.diagnosis.dedup_key));
}

/// A finding, those that joined it, and where any of them was seen.
struct Group<'a> {
    leader: &'a StoredFinding,
    joined: Vec<&'a StoredFinding>,
    occurrences: Vec<&'a Occurrence>,
}

impl Group<'_> {
    /// None for a result that was withdrawn, such as a hang that a higher limit let finish.
    fn bug(&self) -> Option<TriagedBug> {
        let all = || [self.leader].into_iter().chain(self.joined.iter().copied());
        let judged = all().max_by_key(|finding| (finding.status_set, finding.status != Status::New));
        let status = judged.map(|finding| finding.status).unwrap_or_default();
        let notes = distinct(all().map(|finding| finding.note.as_str()).filter(|note| !note.is_empty()));
        if self.occurrences.is_empty() && status == Status::New && notes.is_empty() {
            return None;
        }
        let presence = self.presence();
        let shown: Vec<_> =
            self.occurrences.iter().filter(|seen| seen.is_latest || presence != Presence::Present).collect();
        let hashes: BTreeSet<_> = shown.iter().filter_map(|seen| seen.stack_hash.clone()).collect();
        let targets = self.occurrences.iter().map(|seen| &seen.target).filter(|name| !name.is_empty());
        let diagnosis = self.leader.diagnosis.clone();
        let keys = || all().map(|finding| &finding.diagnosis.dedup_key);
        let former = all().flat_map(|finding| &finding.diagnosis.former_keys);
        let former_keys = distinct(former.filter(|key| !keys().any(|own| own == *key)).cloned());
        Some(TriagedBug {
            schema_version: SCHEMA_VERSION,
            rank: 0,
            bug: diagnosis.bug,
            dedup_key: diagnosis.dedup_key,
            summary: diagnosis.summary,
            root_cause: diagnosis.root_cause,
            suspects: diagnosis.suspects,
            severity: diagnosis.severity,
            basis: diagnosis.basis,
            confidence: diagnosis.confidence,
            sites: diagnosis.sites,
            ticks: diagnosis.ticks,
            locations: diagnosis.locations,
            stack_hash: diagnosis.stack_hash,
            stack_hashes: hashes.into_iter().collect(),
            joined_keys: keys().skip(1).cloned().collect(),
            former_keys,
            presence,
            status,
            note: notes.join("\n"),
            targets: distinct(targets.cloned()),
            example: self.leader.example.clone(),
            trace: self.leader.trace.clone().filter(|trace| is_trace(trace)),
            pid: diagnosis.pid,
            allocators: diagnosis.allocators,
            library_code: diagnosis.library_code,
            flaky: presence == Presence::Present
                && shown.iter().all(|seen| seen.latest_outcome == InputOutcome::Flaky),
            inputs: distinct(shown.iter().filter_map(|seen| seen.path.clone())),
        })
    }

    /// A log or a trace cannot be run again, so where inputs have been judged since it came, those decide.
    fn presence(&self) -> Presence {
        let all = || self.occurrences.iter().copied();
        let inputs_judged = all().filter(|seen| !seen.target.is_empty()).map(|seen| seen.judged).max();
        let of_one = |seen: &Occurrence| match seen.latest_outcome {
            _ if seen.is_latest => Presence::Present,
            InputOutcome::Passed | InputOutcome::FailedExit => Presence::Gone,
            _ => Presence::Changed,
        };
        let deciding = all().filter(|seen| !seen.target.is_empty() || Some(seen.judged) > inputs_judged);
        deciding.map(of_one).min().unwrap_or(Presence::Gone)
    }
}

/// Each once, in the order in which they first come.
fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
