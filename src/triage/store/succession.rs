//! Carries statuses and notes over when a bug's key changes.
//!
//! That happens when a bug from an earlier release turns out to be two, and when a new build's ranking has
//! another first suspect. The new finding names the old key among its `former_keys`, and takes its status and
//! note each time that an input moves over. One that has a status and other inputs already keeps that status.
//! The old one stays in the store, and is listed for as long as it has an input of its own.

use rusqlite::{Transaction, params};

use super::merge::ANNOTATIONS;
use super::{InputKey, rows};
use crate::triage::bug::{Basis, Status};
use crate::triage::diagnosis::Diagnosis;
use crate::triage::grouping::{class_and_function, report_key};

/// The findings whose keys begin with ?3. For each, whether this input showed it in a build of this program:
/// null if not, and 0 if under an earlier release. Then, whether that was the input's last sighting.
const KIN: &str = "
    WITH own AS (
        SELECT dedup_key, seen FROM sightings JOIN targets ON target = id
        WHERE digest = ?2 AND name = (SELECT name FROM targets WHERE id = ?1))
    SELECT account, (
        SELECT min(has_current_key) FROM sightings JOIN results USING (target, digest) JOIN targets ON target = id
        WHERE sightings.dedup_key = findings.dedup_key AND digest = ?2 AND name = (SELECT name FROM targets WHERE id = ?1)),
        dedup_key IN (SELECT dedup_key FROM own WHERE seen = (SELECT max(seen) FROM own))
    FROM findings WHERE substr(dedup_key, 1, length(?3)) = ?3";

/// Whether the finding ?1 has a status, and an input that has not moved on. A status that it has only just
/// inherited, in the build ?2 that it first appears in, is not its own: of bugs that merge, the later status wins.
const HAS_OWN_STATUS: &str = "
    SELECT status_set > 0 AND EXISTS (
        SELECT * FROM sightings own JOIN targets ON own.target = id WHERE own.dedup_key = ?1 AND NOT EXISTS (
            SELECT * FROM sightings later JOIN targets its ON later.target = its.id
            WHERE later.digest = own.digest AND its.name = targets.name AND later.seen > own.seen))
        AND (EXISTS (SELECT * FROM sightings WHERE dedup_key = ?1 AND target != ?2)
            OR NOT EXISTS (SELECT * FROM findings other WHERE other.dedup_key != ?1 AND other.status_set = findings.status_set))
    FROM findings WHERE dedup_key = ?1";

/// The keys that `new` replaces: those that the input had last, and any that it has not replaced before.
/// Ask before the input's earlier result is removed.
pub(super) fn former_keys(
    sql: &Transaction,
    input: InputKey<'_>,
    new: &Diagnosis,
) -> rusqlite::Result<Vec<String>> {
    if new.basis != Basis::Recording {
        return Ok(Vec::new());
    }
    let start = format!("{}:", class_and_function(&new.dedup_key));
    let kin: Vec<(Diagnosis, Option<bool>, bool)> =
        rows(sql, KIN, params![input.target.0, input.digest, start], |row| row.try_into())?;
    let known =
        kin.iter().find(|(held, ..)| held.dedup_key == new.dedup_key).map(|(held, ..)| &held.former_keys);
    let is_replaced = |(old, has_current_key, was_last): &&(Diagnosis, Option<bool>, bool)| {
        let is_same_line = old.sites.iter().next() == new.sites.iter().next();
        let is_same_key = report_key(&old.dedup_key) == report_key(&new.dedup_key);
        old.basis == Basis::Recording
            && old.dedup_key != new.dedup_key
            && (*was_last || known.is_none_or(|known| !known.contains(&old.dedup_key)))
            && match has_current_key {
                Some(true) => is_same_key,
                // An input that reaches another line once the first is mended has another bug.
                Some(false) => is_same_key || is_same_line || is_same_callee(old, new),
                None => old.suspects.is_empty() && (is_same_key || (is_same_line && new.bug.is_overflow())),
            }
    };
    Ok(kin.iter().filter(is_replaced).map(|(old, ..)| old.dedup_key.clone()).collect())
}

/// An overflow's key now takes in its callers, and an edit since may have moved the line.
fn is_same_callee(old: &Diagnosis, new: &Diagnosis) -> bool {
    new.bug.is_overflow() && class_and_function(&old.dedup_key) == class_and_function(&new.dedup_key)
}

/// Gives the finding under `key` the statuses and the notes of its `former` keys. Call it before the input that
/// moved is noted as a sighting of `key`.
pub(super) fn inherit(
    sql: &Transaction,
    input: InputKey<'_>,
    key: &str,
    former: &[String],
) -> rusqlite::Result<()> {
    for former in former {
        let query = "SELECT status, status_set, note FROM findings WHERE dedup_key = ?";
        let (status, status_set, note): (Status, i64, String) =
            sql.query_row(query, [former], |row| row.try_into())?;
        let has_own: bool = sql.query_row(HAS_OWN_STATUS, params![key, input.target.0], |row| row.get(0))?;
        sql.execute(ANNOTATIONS, params![key, status, if has_own { 0 } else { status_set }, note])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::triage::bug::InputOutcome;
    use crate::triage::examine::InputResult;
    use crate::triage::grouping::tests::failed;
    use crate::triage::inputs::{ContentHash, InputFile};
    use crate::triage::listing::ranked;
    use crate::triage::options::RunOptions;
    use crate::triage::store::FindingsDb;

    fn store() -> (tempfile::TempDir, FindingsDb) {
        let folder = tempfile::tempdir().unwrap();
        let store = FindingsDb::create_or_open(&folder.path().join("bugs.db")).unwrap();
        (folder, store)
    }

    /// In this build each of the inputs fails the one assertion, with these suspects.
    fn triage(store: &FindingsDb, build: &str, inputs: &[(&str, &[&str])]) {
        let target = store.use_target(build, "program", false, false).unwrap();
        for (name, suspects) in inputs {
            let input = InputFile { path: Path::new(name).into(), size: 1 };
            let key = InputKey { target, input: &input, digest: ContentHash::of_bytes(name.as_bytes()) };
            let result = InputResult {
                diagnoses: vec![failed(suspects)],
                ..InputResult::plain(InputOutcome::Bug, "")
            };
            store.save(key, &result, &RunOptions::new(["program"])).unwrap();
        }
    }

    fn mark(store: &FindingsDb, suspect: &str, status: Status, note: &str) {
        store.annotate(&[&failed(&[suspect]).dedup_key], Some(status), Some(note)).unwrap();
    }

    fn listed(store: &FindingsDb) -> Vec<(Status, String)> {
        ranked(store).unwrap().into_iter().map(|bug| (bug.status, bug.note)).collect()
    }

    #[test]
    fn a_bug_keeps_its_status_when_an_input_of_another_moves_to_it() {
        let (_folder, store) = store();
        triage(&store, "1", &[("x", &["add"]), ("y", &["parse"])]);
        mark(&store, "parse", Status::Confirmed, "");
        mark(&store, "add", Status::Ignored, "Harmless.");
        triage(&store, "2", &[("x", &["parse"]), ("y", &["parse"])]);
        assert_eq!(listed(&store), [(Status::Confirmed, "Harmless.".into())]);
    }

    #[test]
    fn of_two_bugs_that_merge_the_later_status_wins() {
        let (_folder, store) = store();
        triage(&store, "1", &[("x", &["add"]), ("y", &["parse"])]);
        mark(&store, "add", Status::Ignored, "");
        mark(&store, "parse", Status::Confirmed, "");
        triage(&store, "2", &[("x", &["remove"]), ("y", &["remove"])]);
        assert_eq!(listed(&store), [(Status::Confirmed, String::new())]);
    }

    #[test]
    fn a_status_follows_a_key_that_changes_back_and_forth() {
        let (_folder, store) = store();
        triage(&store, "1", &[("x", &["add"])]);
        mark(&store, "add", Status::Ignored, "");
        triage(&store, "2", &[("x", &["parse"])]);
        triage(&store, "3", &[("x", &["add"])]);
        mark(&store, "add", Status::Confirmed, "Real after all.");
        triage(&store, "4", &[("x", &["parse"])]);
        assert_eq!(listed(&store), [(Status::Confirmed, "Real after all.".into())]);
    }

    #[test]
    fn of_joined_findings_one_that_was_made_new_again_counts_too() {
        let (_folder, store) = store();
        triage(&store, "1", &[("x", &["add", "remove"]), ("y", &["remove", "add"])]);
        mark(&store, "add", Status::Ignored, "");
        assert_eq!(listed(&store), [(Status::Ignored, String::new())]);
        mark(&store, "remove", Status::New, "");
        assert_eq!(listed(&store), [(Status::New, String::new())]);
    }
}
