//! Builds, their inputs, and what each came to.

use std::path::PathBuf;

use rusqlite::{OptionalExtension, Transaction, params};

use super::{FindingsDb, SqlFailure, SqlPath, Workspace, now, rows, succession};
use crate::triage::bug::InputOutcome;
use crate::triage::error::Result;
use crate::triage::examine::{InputResult, Recheck};
use crate::triage::inputs::{ContentHash, InputFile};
use crate::triage::options::RunOptions;

/// A build's row in the table `targets`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetId(pub(super) i64);

/// An input, for one build.
#[derive(Clone, Copy)]
pub struct InputKey<'a> {
    pub target: TargetId,
    pub input: &'a InputFile,
    pub digest: ContentHash,
}

/// A result from before.
pub struct StoredResult {
    pub outcome: InputOutcome,
    pub detail: String,
    pub was_recorded: bool,
    pub timeout_ms: i64,
    pub max_memory: i64,
    /// False for one of format 1, whose passes may have missed a bug.
    pub is_trusted: bool,
    /// False for one of format 1 or 2, whose bug may have been grouped with others.
    pub has_current_key: bool,
    pub shows_bug: bool,
}

/// The answer to asking for an input. The table `claims` holds those that were granted.
pub enum Reservation {
    Done(StoredResult),
    /// It is ours until it is saved or released.
    Granted,
    /// A living process has it, perhaps this one.
    Taken,
    /// So many processes died while they had it.
    Abandoned(u32),
}

impl FindingsDb {
    /// Notes that this build is now the latest of its name. Without `is_renamed`, a known build keeps its name.
    /// `is_redone` sets its results aside as an earlier build's.
    pub fn use_target(
        &self,
        fingerprint: &str,
        name: &str,
        is_renamed: bool,
        is_redone: bool,
    ) -> Result<TargetId> {
        self.write(|sql| {
            if is_redone {
                let set_aside =
                    "UPDATE targets SET fingerprint = fingerprint || ':' || last_used WHERE fingerprint = ?";
                sql.execute(set_aside, [fingerprint])?;
            }
            // The clock may have been put back.
            let upsert = "INSERT INTO targets (fingerprint, name, last_used)
                          VALUES (?1, ?2, max(?3, (SELECT coalesce(max(last_used), 0) + 1 FROM targets)))
                          ON CONFLICT DO UPDATE SET last_used = excluded.last_used, name = iif(?4, ?2, name)
                          RETURNING id";
            let values = params![fingerprint, name, now(), is_renamed];
            Ok(TargetId(sql.query_row(upsert, values, |row| row.get(0))?))
        })
    }

    /// Notes the input, and reserves it unless it has a result that `still_holds`. One that was
    /// abandoned is reserved only with `take_over`.
    pub fn reserve(
        &self,
        key: InputKey<'_>,
        owner: &Workspace,
        take_over: bool,
        still_holds: impl FnOnce(&StoredResult) -> bool,
    ) -> Result<Reservation> {
        let InputKey { target: TargetId(target), input, digest } = key;
        self.write(|sql| {
            let note = "INSERT INTO inputs VALUES (?1, ?2, ?3, ?4)
                        ON CONFLICT DO UPDATE SET digest = ?3, size = ?4 WHERE digest != ?3";
            sql.execute(note, params![target, SqlPath(&*input.path), digest, input.size as i64])?;
            if let Some(known) = known(sql, key)?.filter(still_holds) {
                return Ok(Reservation::Done(known));
            }
            let query = "SELECT owner, deaths FROM claims WHERE target = ? AND digest = ?";
            let holder: Option<(String, u32)> =
                sql.query_row(query, params![target, digest], |row| row.try_into()).optional()?;
            let deaths = match holder {
                None => 0,
                Some((other, _)) if self.is_alive(&other) => return Ok(Reservation::Taken),
                Some((_, deaths)) if take_over => deaths + 1,
                Some((_, deaths)) => return Ok(Reservation::Abandoned(deaths + 1)),
            };
            let take = "INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?)";
            sql.execute(take, params![target, digest, owner.name(), deaths])?;
            Ok(Reservation::Granted)
        })
    }

    pub fn release(&self, key: InputKey<'_>) -> Result<()> {
        self.write(|sql| release(sql, key))
    }

    /// Stores the result with its findings and its trace, all or nothing.
    pub fn save(&self, key: InputKey<'_>, result: &InputResult, limits: &RunOptions) -> Result<()> {
        let InputKey { target: TargetId(target), digest, .. } = key;
        let replaced = self.write(|sql| {
            release(sql, key)?;
            let mut diagnoses = result.diagnoses.clone();
            for diagnosis in &mut diagnoses {
                diagnosis.former_keys = succession::former_keys(sql, key, diagnosis)?;
            }
            sql.execute("DELETE FROM results WHERE target = ? AND digest = ?", params![target, digest])?;
            let InputResult { outcome, detail, was_recorded, .. } = result;
            let (timeout, memory) = limits_as_stored(limits);
            let insert = "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, true, true)";
            sql.execute(insert, params![target, digest, outcome, detail, was_recorded, timeout, memory])?;
            let mut replaced = Vec::new();
            for (index, diagnosis) in diagnoses.iter().enumerate() {
                let trace = result.trace.as_deref().filter(|_| index == 0);
                replaced.extend(self.offer(sql, diagnosis, key.target, &key.input.path, trace)?);
                succession::inherit(sql, key, &diagnosis.dedup_key, &diagnosis.former_keys)?;
                sql.execute(
                    "INSERT OR IGNORE INTO sightings SELECT id, ?2, ?3, ?4, last_used FROM targets WHERE id = ?1",
                    params![target, digest, diagnosis.dedup_key, diagnosis.stack_hash],
                )?;
            }
            Ok(replaced)
        })?;
        replaced.iter().for_each(|trace| self.discard_trace(trace));
        Ok(())
    }

    /// What the program's other builds made of these contents.
    pub fn recheck(&self, target: TargetId, digest: ContentHash) -> Result<Recheck> {
        let query = "SELECT coalesce(max(outcome = 'bug'), 0), coalesce(max(outcome = 'flaky'), 0)
                     FROM results JOIN targets ON target = id
                     WHERE digest = ?2 AND id != ?1 AND name = (SELECT name FROM targets WHERE id = ?1)";
        let recheck = |row: &rusqlite::Row| Ok(Recheck { record: row.get(0)?, was_flaky: row.get(1)? });
        self.read(|sql| sql.query_row(query, params![target.0, digest], recheck))
    }

    /// The files that have shown a bug in any build of the program.
    pub fn inputs_with_bugs(&self, target: TargetId) -> Result<Vec<PathBuf>> {
        let query = "SELECT DISTINCT path FROM sightings JOIN inputs USING (target, digest) JOIN targets ON target = id
                     WHERE name = (SELECT name FROM targets WHERE id = ?)";
        self.read(|sql| rows(sql, query, [target.0], |row| row.get(0).map(|SqlPath::<PathBuf>(path)| path)))
    }

    /// The names of other programs with bugs whose inputs pass this one, unless it has earlier builds of its own.
    pub fn possible_earlier_names(&self, target: TargetId) -> Result<Vec<String>> {
        let query = "SELECT DISTINCT other.name
                     FROM targets own, sightings JOIN targets other ON other.id = sightings.target
                     JOIN results ON results.target = own.id AND results.digest = sightings.digest
                     WHERE own.id = ? AND outcome IN ('passed', 'failed-exit') AND other.name NOT IN ('', own.name)
                     AND (SELECT count(*) FROM targets WHERE name = own.name) = 1";
        self.read(|sql| rows(sql, query, [target.0], |row| row.get(0)))
    }
}

impl StoredResult {
    /// A limit that was reached says nothing of a higher one.
    pub fn holds_under(&self, limits: &RunOptions, must_be_recorded: bool) -> bool {
        let (timeout_ms, max_memory) = limits_as_stored(limits);
        match self.outcome {
            InputOutcome::Error | InputOutcome::Incomplete => false,
            _ if !self.is_trusted && !self.shows_bug => false,
            InputOutcome::Bug if !self.has_current_key => false,
            InputOutcome::Hang => timeout_ms <= self.timeout_ms,
            InputOutcome::OutOfMemory => max_memory <= self.max_memory,
            InputOutcome::Passed => self.was_recorded || !must_be_recorded,
            _ => true,
        }
    }
}

fn limits_as_stored(limits: &RunOptions) -> (i64, i64) {
    let timeout = limits.timeout.as_millis().try_into().unwrap_or(i64::MAX);
    (timeout, limits.max_memory.try_into().unwrap_or(i64::MAX))
}

fn known(sql: &Transaction, key: InputKey<'_>) -> rusqlite::Result<Option<StoredResult>> {
    let query = "SELECT outcome, detail, was_recorded, timeout_ms, max_memory, is_trusted, has_current_key,
                     EXISTS (SELECT * FROM sightings WHERE target = ?1 AND digest = ?2)
                 FROM results WHERE target = ?1 AND digest = ?2";
    let known = |row: &rusqlite::Row| {
        let (outcome, detail, was_recorded, timeout_ms, max_memory, is_trusted, has_current_key, shows_bug) =
            row.try_into()?;
        Ok(StoredResult {
            outcome,
            detail,
            was_recorded,
            timeout_ms,
            max_memory,
            is_trusted,
            has_current_key,
            shows_bug,
        })
    };
    sql.query_row(query, params![key.target.0, key.digest], known).optional()
}

fn release(sql: &Transaction, key: InputKey<'_>) -> Result<(), SqlFailure> {
    let delete = "DELETE FROM claims WHERE target = ? AND digest = ?";
    sql.execute(delete, params![key.target.0, key.digest])?;
    Ok(())
}
