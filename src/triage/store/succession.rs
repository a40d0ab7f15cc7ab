//! Carries statuses and notes over when a bug's key changes.
//!
//! That happens when a bug from an earlier release turns out to be two, and when a new build's ranking has
//! another first suspect. The new finding names the old key among its `former_keys`, and takes its status and
//! note once. The old one stays in the store, and is listed for as long as it has an input of its own.

use rusqlite::{Transaction, params};

use super::merge::ANNOTATIONS;
use super::{InputKey, rows};
use crate::triage::bug::{Basis, Status};
use crate::triage::diagnosis::Diagnosis;
use crate::triage::grouping::{class_and_function, report_key};

/// The findings whose keys begin with ?3. For each, whether this input showed it in a build of this program:
/// null if not, and 0 if under an earlier release.
const KIN: &str = "
    SELECT account, (
        SELECT min(has_current_key) FROM sightings JOIN results USING (target, digest) JOIN targets ON target = id
        WHERE sightings.dedup_key = findings.dedup_key AND digest = ?2 AND name = (SELECT name FROM targets WHERE id = ?1))
    FROM findings WHERE substr(dedup_key, 1, length(?3)) = ?3";

/// The keys that `new` replaces, and has not replaced before. Ask before the input's earlier result is removed.
pub(super) fn former_keys(
    sql: &Transaction,
    input: InputKey<'_>,
    new: &Diagnosis,
) -> rusqlite::Result<Vec<String>> {
    if new.basis != Basis::Recording {
        return Ok(Vec::new());
    }
    let start = format!("{}:", class_and_function(&new.dedup_key));
    let kin: Vec<(Diagnosis, Option<bool>)> =
        rows(sql, KIN, params![input.target.0, input.digest, start], |row| row.try_into())?;
    let known =
        kin.iter().find(|(held, _)| held.dedup_key == new.dedup_key).map(|(held, _)| &held.former_keys);
    let is_replaced = |(old, has_current_key): &&(Diagnosis, Option<bool>)| {
        let is_same_line = old.sites.iter().next() == new.sites.iter().next();
        let is_same_key = report_key(&old.dedup_key) == report_key(&new.dedup_key);
        old.basis == Basis::Recording
            && old.dedup_key != new.dedup_key
            && known.is_none_or(|known| !known.contains(&old.dedup_key))
            && match has_current_key {
                Some(true) => is_same_key,
                // An input that reaches another line once the first is mended has another bug.
                Some(false) => is_same_key || is_same_line || is_same_callee(old, new),
                None => old.suspects.is_empty() && (is_same_key || (is_same_line && new.bug.is_overflow())),
            }
    };
    Ok(kin.iter().filter(is_replaced).map(|(old, _)| old.dedup_key.clone()).collect())
}

/// An overflow's key now takes in its callers, and an edit since may have moved the line.
fn is_same_callee(old: &Diagnosis, new: &Diagnosis) -> bool {
    new.bug.is_overflow() && class_and_function(&old.dedup_key) == class_and_function(&new.dedup_key)
}

/// Gives the finding under `key` the status and the note of the one under `former`.
pub(super) fn inherit(sql: &Transaction, key: &str, former: &str) -> rusqlite::Result<()> {
    let query = "SELECT status, status_set, note FROM findings WHERE dedup_key = ?";
    let (status, status_set, note): (Status, i64, String) =
        sql.query_row(query, [former], |row| row.try_into())?;
    sql.execute(ANNOTATIONS, params![key, status, status_set, note]).map(drop)
}
