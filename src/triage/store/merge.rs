//! Adds another store to this one. Doing so twice changes nothing more.

use std::path::PathBuf;

use raconteur_core::trace::{Trace, copy_trace};
use rusqlite::{Transaction, params};

use super::{FindingsDb, SqlFailure, SqlPath, StoredFinding, TargetId, explain};
use crate::triage::error::{Result, TriageError};

/// Their results win where ours found nothing or could not tell.
const RESULTS: &str = "
    INSERT INTO targets (fingerprint, name, last_used) SELECT fingerprint, name, last_used FROM other.targets WHERE true
        ON CONFLICT DO UPDATE SET last_used = max(last_used, excluded.last_used);
    CREATE TEMP TABLE same AS SELECT theirs.id AS target, ours.id AS ours
        FROM other.targets theirs JOIN main.targets ours USING (fingerprint);
    INSERT OR IGNORE INTO inputs SELECT ours, path, digest, size FROM other.inputs JOIN same USING (target);
    INSERT INTO results SELECT ours, digest, outcome, detail, was_recorded, timeout_ms, max_memory, is_trusted,
            has_current_key FROM other.results JOIN same USING (target) WHERE true
        ON CONFLICT DO UPDATE SET outcome = excluded.outcome, detail = excluded.detail,
            was_recorded = excluded.was_recorded, timeout_ms = excluded.timeout_ms, max_memory = excluded.max_memory,
            is_trusted = excluded.is_trusted, has_current_key = excluded.has_current_key
        WHERE outcome = 'error' OR (outcome IN ('passed', 'failed-exit', 'no-report', 'incomplete') AND (
            excluded.outcome IN ('bug', 'flaky') OR excluded.is_trusted > is_trusted
            OR (outcome = 'incomplete' AND excluded.outcome != 'error' AND excluded.is_trusted AND excluded.was_recorded)));";

const SIGHTINGS: &str = "
    INSERT OR IGNORE INTO sightings SELECT ours, digest, dedup_key, stack_hash, seen
        FROM other.sightings JOIN same USING (target) WHERE dedup_key IN (SELECT dedup_key FROM main.findings);
    DROP TABLE same;";

/// The later status wins, and neither note is lost.
pub(super) const ANNOTATIONS: &str = "
    UPDATE findings SET status = iif(?3 > status_set, ?2, status), status_set = max(status_set, ?3),
        note = CASE WHEN instr(note, ?4) OR ?4 = '' THEN note WHEN instr(?4, note) OR note = '' THEN ?4
                    ELSE note || char(10) || ?4 END
    WHERE dedup_key = ?1";

impl FindingsDb {
    /// Gives a sentence for each trace that could not be copied.
    pub fn merge(&self, other: &FindingsDb) -> Result<Vec<String>> {
        if other.path == self.path {
            return Ok(Vec::new());
        }
        let workspace = self.new_workspace()?;
        let mut findings = other.read(|sql| other.all_findings(sql))?;
        let mut notes = Vec::new();
        // Copied first, so that other writers need not wait for it.
        for (index, finding) in findings.iter_mut().enumerate() {
            let copy = workspace.path().join(index.to_string());
            match finding.trace.take().map(|trace| copy_trace(&Trace::open(&trace)?, &copy)) {
                Some(Ok(())) => finding.trace = Some(copy),
                Some(Err(error)) if error.is_disk_full() => return Err(TriageError::trace(error)),
                Some(Err(error)) => {
                    notes.push(format!("{} has no trace: {error}.", finding.diagnosis.dedup_key))
                }
                None => {}
            }
        }
        let failed = |error| explain(error, &other.path);
        let file = other.copy.as_deref().unwrap_or(&other.path);
        self.connection.execute("ATTACH ? AS other", [SqlPath(file)]).map_err(failed)?;
        let replaced = self.write(|sql| self.add_attached(sql, &findings));
        self.connection.execute("DETACH other", []).map_err(failed)?;
        replaced?.iter().for_each(|trace| self.discard_trace(trace));
        Ok(notes)
    }

    fn add_attached(&self, sql: &Transaction, theirs: &[StoredFinding]) -> Result<Vec<PathBuf>, SqlFailure> {
        sql.execute_batch(RESULTS)?;
        let mut replaced = Vec::new();
        for StoredFinding { diagnosis, target, example, trace, status, note, status_set } in theirs {
            let target =
                sql.query_row("SELECT ours FROM same WHERE target = ?", [target.0], |row| row.get(0))?;
            replaced.extend(self.offer(sql, diagnosis, TargetId(target), example, trace.as_deref())?);
            sql.execute(ANNOTATIONS, params![diagnosis.dedup_key, status, status_set, note])?;
        }
        sql.execute_batch(SIGHTINGS)?;
        Ok(replaced)
    }
}
