//! For each key: the best example's diagnosis and trace, a status and a note.

use std::fs;
use std::path::{Component, Path, PathBuf};

use raconteur_core::trace::{
    create_private_folders, has_marks, is_trace, note_finding, remove_trace, sync_trace,
};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{OptionalExtension, ToSql, Transaction, params};

use super::{FindingsDb, SqlFailure, SqlPath, TargetId, now, rows};
use crate::triage::bug::Status;
use crate::triage::diagnosis::Diagnosis;
use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::{file_name_for, name_of};

const TRACES: &str = "traces";

pub struct StoredFinding {
    pub diagnosis: Diagnosis,
    pub(super) target: TargetId,
    pub example: PathBuf,
    /// Absolute. It may have been removed since.
    pub trace: Option<PathBuf>,
    pub status: Status,
    pub note: String,
    pub status_set: i64,
}

impl FindingsDb {
    pub(super) fn all_findings(&self, sql: &Transaction) -> rusqlite::Result<Vec<StoredFinding>> {
        let finding = |row: &rusqlite::Row| {
            let (diagnosis, target, SqlPath::<PathBuf>(example), trace, status, note, status_set) =
                row.try_into()?;
            let (target, trace) = (TargetId(target), self.trace_at(trace));
            Ok(StoredFinding { diagnosis, target, example, trace, status, note, status_set })
        };
        let query = "SELECT account, target, example, trace, status, note, status_set FROM findings ORDER BY dedup_key";
        rows(sql, query, [], finding)
    }

    /// Sets what is given, for each of `keys`.
    pub fn annotate(&self, keys: &[&String], status: Option<Status>, note: Option<&str>) -> Result<()> {
        let update =
            "UPDATE findings SET status = coalesce(?2, status), status_set = iif(?2 IS NULL, status_set, ?4),
                      note = coalesce(?3, note) WHERE dedup_key = ?1";
        self.write(|sql| {
            for key in keys {
                sql.execute(update, params![key, status, note, now()])?;
            }
            Ok(())
        })
    }

    /// Makes this the example of its key if it is the first, or better: stronger evidence, then a
    /// later build, then having suspects, then worse harm. It then moves `trace` into the store, and gives the one that it replaces.
    pub(super) fn offer(
        &self,
        sql: &Transaction,
        diagnosis: &Diagnosis,
        target: TargetId,
        example: &Path,
        trace: Option<&Path>,
    ) -> Result<Option<PathBuf>, SqlFailure> {
        let query =
            "SELECT account, trace, last_used FROM findings JOIN targets ON target = id WHERE dedup_key = ?";
        let held: Option<(Diagnosis, Option<SqlPath>, i64)> =
            sql.query_row(query, [&diagnosis.dedup_key], |row| row.try_into()).optional()?;
        let built: i64 =
            sql.query_row("SELECT last_used FROM targets WHERE id = ?", [target.0], |row| row.get(0))?;
        let (mut diagnosis, mut replaced) = (diagnosis.clone(), None);
        if let Some((held, held_trace, held_built)) = held {
            replaced = self.trace_at(held_trace);
            let has_trace = replaced.as_deref().is_some_and(is_trace);
            let merit = |diagnosis: &Diagnosis, has_trace, built| {
                (diagnosis.basis, has_trace, built, !diagnosis.suspects.is_empty(), diagnosis.severity.level)
            };
            if merit(&diagnosis, trace.is_some(), built) <= merit(&held, has_trace, held_built) {
                let update = "UPDATE findings SET account = ?2 WHERE dedup_key = ?1 AND account != ?2";
                sql.execute(update, params![held.dedup_key, held.with_causes_of(&diagnosis)])?;
                return Ok(None);
            }
            diagnosis = diagnosis.with_causes_of(&held);
        }
        let kept = trace.map(|trace| self.keep_trace(trace, &diagnosis)).transpose()?;
        let upsert =
            "INSERT INTO findings (dedup_key, account, target, example, trace) VALUES (?1, ?2, ?3, ?4, ?5)
                      ON CONFLICT DO UPDATE SET account = ?2, target = ?3, example = ?4, trace = ?5";
        let stored = kept.as_deref().map(SqlPath);
        sql.execute(upsert, params![diagnosis.dedup_key, diagnosis, target.0, SqlPath(example), stored])?;
        Ok(replaced.filter(|replaced| kept.is_none_or(|kept| !replaced.ends_with(kept))))
    }

    /// Gives its new path, relative to the store's parent, so that the two can be moved together.
    fn keep_trace(&self, trace: &Path, diagnosis: &Diagnosis) -> Result<PathBuf> {
        let traces = self.folder().join(TRACES);
        create_private_folders(&traces).map_err(TriageError::trace)?;
        let stem = file_name_for(&diagnosis.dedup_key);
        let mut names = [stem.clone()].into_iter().chain((2..).map(|n| format!("{stem}-{n}")));
        let path = traces.join(names.find(|name| !traces.join(name).exists()).unwrap_or_default());
        fs::rename(trace, &path).map_err(TriageError::io("keep the trace as", &path))?;
        note_finding(&path, diagnosis.bug.as_str());
        sync_trace(&path).map_err(TriageError::trace)?;
        Ok(path.strip_prefix(self.parent()).unwrap_or(&path).into())
    }

    /// A store from elsewhere may name any path, so only those that we could have written count.
    fn trace_at(&self, stored: Option<SqlPath>) -> Option<PathBuf> {
        let SqlPath(path) = stored?;
        let parts: Vec<_> = path.components().collect();
        let is_ours = matches!(parts[..], [Component::Normal(_), Component::Normal(traces), Component::Normal(_)] if traces == TRACES);
        // Where the store was renamed together with its folder.
        let moved = self.folder().join(TRACES).join(&*name_of(&path));
        let named = self.parent().join(&path);
        is_ours.then(|| if named.exists() && !moved.exists() { named } else { moved })
    }

    /// Leaves one that holds a person's marks, or that lies with another store's.
    pub(super) fn discard_trace(&self, path: &Path) {
        if path.starts_with(self.folder()) && !path.is_symlink() && !has_marks(path) {
            let _ = remove_trace(path);
        }
    }
}

impl ToSql for Diagnosis {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        let json = serde_json::to_string(self)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()));
        json?.to_sql(place)
    }
}

impl FromSql for Diagnosis {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map_err(FromSqlError::other)
    }
}
