//! Which findings are one bug.
//!
//! A report's key comes from the code alone, and names the line that its investigator blamed. That is
//! stable, but it is too coarse where two mistakes show in one helper, and too fine where one mistake shows
//! in two places. The suspects can tell, though their ranking may differ between two inputs of one bug. So
//! they correct the key only in the ways below. Where they disagree a bug is split, which hides nothing.
//!
//! | case | example | what is done |
//! |---|---|---|
//! | The blamed line only showed the failure, or did its caller's bidding. | two callers pass `lookup` a wrong name | The key gets the first suspect's function: `KEY@open_file`. |
//! | Two such findings have the same callers up to their suspects, or each other's first suspect. | | They are joined again. |
//! | One free leads to a use and to a second free. | | They are joined. |
//! | One suspect makes a buffer too small, or is shown to be wrong. | `get` and `fill` both overrun it | They are joined. |
//!
//! Joins are worked out when the store is read. Each finding keeps its own key, status and note.

use std::cmp::Reverse;

use raconteur_core::keys::{function_name, plain_function};
use raconteur_core::model::site_key::ALLOCATED_AT;
use raconteur_core::model::{self, AnalysisReport, BugClass, Harm, Location, Site, Suspect};

use super::bug::{Basis, is_stuck};
use super::diagnosis::Diagnosis;

/// It parts a report's key from the suspect's function. No function's name has it.
const SUSPECT_MARK: char = '@';

/// The key that a recording is filed under.
pub fn key_of(report: &AnalysisReport) -> String {
    let moved_to = || {
        let (first, (_, blamed)) = (report.suspects.first()?, report.locations.iter().next()?);
        let function = plain_function(first.function.as_deref()?);
        let is_its = |name: &Option<String>| name.as_deref().map(plain_function).as_ref() == Some(&function);
        // It made the call that led there, or it made one and then used what came of that.
        let is_user =
            report.locations.get(report.bug.failure_key()).is_some_and(|used| is_its(&used.function));
        let is_caller =
            blamed.stack.iter().any(|it| is_its(&it.function) && (is_user || it.site == first.site));
        // Where a run that is stuck was ended differs each time, and so does what that depended on.
        let is_only_symptom = report.bug.harm() == Harm::Stop && report.sites.iter().count() == 1;
        let is_elsewhere = !is_its(&blamed.function) && first.basis != model::Basis::Symptom;
        (is_elsewhere && (is_caller || is_only_symptom) && !is_stuck(&report.bug)).then_some(function)
    };
    match moved_to() {
        Some(function) => format!("{}{SUSPECT_MARK}{function}", report.dedup_key),
        None => report.dedup_key.clone(),
    }
}

/// The report's own key, within one from [`key_of`].
pub fn report_key(key: &str) -> &str {
    key.rsplit_once(SUSPECT_MARK).map_or(key, |(own, _)| own)
}

/// The class and the function that a key begins with.
pub fn class_and_function(key: &str) -> &str {
    report_key(key).rsplit_once(':').map_or(key, |(start, _)| start)
}

/// For each diagnosis, the index of the one that it is listed under: its own, or the worst of its bug.
pub fn leaders(diagnoses: &[&Diagnosis]) -> Vec<usize> {
    let mut order: Vec<_> = (0..diagnoses.len()).collect();
    order.sort_by_key(|&index| Reverse(diagnoses[index].severity.level));
    let (mut leaders, mut bugs) = (Vec::from_iter(0..diagnoses.len()), Vec::<Vec<usize>>::new());
    for index in order.into_iter().filter(|&index| diagnoses[index].basis == Basis::Recording) {
        // It must agree with all, or one vague finding would tie two bugs together.
        let agrees =
            |bug: &&mut Vec<usize>| bug.iter().all(|&it| is_same_bug(diagnoses[it], diagnoses[index]));
        match bugs.iter_mut().find(agrees) {
            Some(bug) => {
                leaders[index] = bug[0];
                bug.push(index);
            }
            None => bugs.push(vec![index]),
        }
    }
    let with_logs =
        |(index, log): (usize, &&Diagnosis)| recording_of(log, diagnoses, &leaders).unwrap_or(leaders[index]);
    diagnoses.iter().enumerate().map(with_logs).collect()
}

fn is_same_bug(one: &Diagnosis, other: &Diagnosis) -> bool {
    let (Some(first), Some(its_first)) = (one.suspects.first(), other.suspects.first()) else { return false };
    if blamed_line(one) == blamed_line(other) {
        let has = |all: &[Suspect], wanted: &Suspect| all.iter().any(|it| it.function == wanted.function);
        return has_same_callers(one, other)
            || (has(&one.suspects, its_first) && has(&other.suspects, first));
    }
    let both = [(one, first), (other, its_first)];
    // A suspect that ran later may be a helper that gave two careless callers their lengths.
    let made_buffer = |(diagnosis, suspect): &(&Diagnosis, &Suspect)| {
        diagnosis.ticks.get(ALLOCATED_AT).is_some_and(|&tick| suspect.tick <= tick)
            || diagnosis.locations.get(ALLOCATED_AT).is_some_and(|it| it.function == suspect.function)
    };
    let is_access = |(diagnosis, suspect): &(&Diagnosis, &Suspect)| {
        diagnosis.sites.iter().next().is_some_and(|(_, site)| *site == suspect.site)
    };
    let is_same_buffer = one.buffer.is_some() && one.buffer == other.buffer;
    let is_shown = both.iter().all(|(_, suspect)| suspect.basis == model::Basis::Shown);
    (&first.function, &first.path) == (&its_first.function, &its_first.path)
        && match first.site == its_first.site {
            true => {
                is_shown || (is_same_buffer && (both.iter().all(made_buffer) || both.iter().all(is_access)))
            }
            false => is_same_buffer && both.iter().all(|it| made_buffer(it) && !is_access(it)),
        }
}

/// Whether two findings came to one line by the same calls, from as far out as either's key names.
fn has_same_callers(one: &Diagnosis, other: &Diagnosis) -> bool {
    let depth = |diagnosis: &Diagnosis| {
        let Some((_, function)) = diagnosis.dedup_key.rsplit_once(SUSPECT_MARK) else { return Some(0) };
        let mut frames = diagnosis.locations.iter().next()?.1.stack.iter().filter(|frame| frame.is_user);
        frames.position(|frame| function_name(frame).as_deref() == Some(function))
    };
    let Some(depth) = depth(one).zip(depth(other)).map(|(one, other)| one.max(other)) else { return false };
    let [ours, theirs] = [one, other].map(|diagnosis| {
        let blamed = diagnosis.locations.iter().take(1);
        blamed.flat_map(|(_, location)| lines(location)).skip(1).take(depth).collect::<Vec<_>>()
    });
    ours == theirs
}

/// What a report's key says of the line. A second free is one more use of what the first has freed.
fn blamed_line(diagnosis: &Diagnosis) -> &str {
    let key = report_key(&diagnosis.dedup_key);
    let is_stale = [BugClass::USE_AFTER_FREE, BugClass::DOUBLE_FREE].contains(&diagnosis.bug);
    key.strip_prefix(diagnosis.bug.as_str()).filter(|_| is_stale).unwrap_or(key)
}

/// The one bug whose cause a log shows. Of several that blame one helper, it is that with the same callers.
fn recording_of(log: &Diagnosis, diagnoses: &[&Diagnosis], leaders: &[usize]) -> Option<usize> {
    if log.basis != Basis::Log || !log.culprits.is_empty() {
        return None;
    }
    let likeness = |(recorded, &leader): (&&Diagnosis, &usize)| {
        recorded.culprits.iter().find(|known| known.is_shown_by(&log.bug, &log.sites, &log.locations))?;
        let stacks =
            recorded.locations.iter().next().and_then(|(key, own)| Some((own, log.locations.get(key)?)));
        let shared =
            stacks.map(|(own, logged)| lines(own).zip(lines(logged)).take_while(|(a, b)| a == b).count());
        Some((shared, leader))
    };
    let candidates: Vec<_> = diagnoses.iter().zip(leaders).filter_map(likeness).collect();
    let &(best, leader) = candidates.iter().max()?;
    candidates.iter().all(|&(shared, other)| shared < best || other == leader).then_some(leader)
}

fn lines(location: &Location) -> impl Iterator<Item = &Site> {
    location.stack.iter().filter(|frame| frame.is_user).map(|frame| &frame.site)
}

#[cfg(test)]
pub(super) mod tests {
    use raconteur_session::SessionOptions;
    use serde_json::json;

    use super::*;

    /// The one assertion in `check` has failed, and these functions are suspected.
    pub fn failed(suspects: &[&str]) -> Diagnosis {
        let suspect = |name: &&str| json!({"site": format!("{name}.c:1"), "function": name, "tick": 1, "basis": "suspected", "why": ""});
        let report = json!({
            "schema_version": 1, "bug": "assertion-failure", "summary": "", "trace": "", "pid": 7,
            "sites": {"raised_at": "check.c:1"}, "ticks": {"raised_at": 9},
            "locations": {"raised_at": {"function": "check", "thread": 1, "stack": []}},
            "suspects": Vec::from_iter(suspects.iter().map(suspect)), "confidence": "proven", "evidence": {},
            "claims": [], "severity": {"level": "low", "why": ""}, "dedup_key": "assertion-failure:check:0",
            "other_findings": [], "narration": [],
        });
        Diagnosis::of_recording(&serde_json::from_value(report).unwrap(), &SessionOptions::default())
    }

    #[test]
    fn one_assertion_is_as_many_bugs_as_the_suspects_tell_apart() {
        let all = [
            failed(&["add", "remove", "check"]),
            failed(&["remove", "add", "check"]),
            failed(&["parse", "add", "check"]),
            failed(&["check", "add", "parse"]),
        ];
        let keys = all.each_ref().map(|it| it.dedup_key.trim_start_matches("assertion-failure:check:"));
        assert_eq!(keys, ["0@add", "0@remove", "0@parse", "0"]);
        // The last agrees with `add` and with `parse`, and must not tie them together.
        assert_eq!(leaders(&all.each_ref()), [0, 0, 2, 2]);
    }
}
