//! Which inputs showed which findings (the table `sightings`), what they do now, and which are undecided.

use std::path::PathBuf;

use super::{FindingsDb, SqlPath, StoredFinding, rows};
use crate::triage::bug::InputOutcome;
use crate::triage::error::Result;
use crate::triage::summary::NotableInput;

/// One file that showed a finding in one build.
pub struct Occurrence {
    pub dedup_key: String,
    pub stack_hash: Option<String>,
    /// The program's name; empty for a log or a trace.
    pub target: String,
    /// None if the file has had other contents since.
    pub path: Option<PathBuf>,
    /// Whether no later build of the program has a result for these contents.
    pub is_latest: bool,
    /// What the latest build that has one made of them.
    pub latest_outcome: InputOutcome,
    /// When that build was last triaged; for a log or a trace, when it was first.
    pub judged: i64,
    /// The hash of its contents.
    pub digest: String,
    /// When its own build was triaged.
    pub seen: i64,
}

/// Beside `max`, SQLite takes the other columns from the row that has the maximum.
const OCCURRENCES: &str = "
    WITH latest AS MATERIALIZED (
        SELECT name, digest, target, outcome, max(last_used) AS used FROM results JOIN targets ON target = id
        WHERE outcome NOT IN ('error', 'incomplete') AND digest IN (SELECT digest FROM sightings) GROUP BY name, digest)
    SELECT dedup_key, stack_hash, targets.name, path, latest.target = sightings.target, latest.outcome,
        iif(targets.name = '', seen, used), sightings.digest, seen
    FROM latest JOIN targets ON targets.name = latest.name
    JOIN sightings ON sightings.target = targets.id AND sightings.digest = latest.digest
    LEFT JOIN inputs ON inputs.target = sightings.target AND inputs.digest = sightings.digest
    ORDER BY size, path";

/// The latest builds' results that show no bug, and whether each is a pass of format 1 on an input that once showed one.
const UNJUDGED: &str = "
    SELECT path, outcome, detail, name = '', NOT is_trusted AND digest IN (SELECT digest FROM sightings)
    FROM results JOIN inputs USING (target, digest) JOIN targets own ON target = id
    WHERE last_used = (SELECT max(last_used) FROM targets WHERE name = own.name)
    AND (target, digest) NOT IN (SELECT target, digest FROM sightings)
    ORDER BY path";

impl FindingsDb {
    /// The inputs of which the store cannot say whether they show a bug.
    pub fn unjudged(&self) -> Result<Vec<NotableInput>> {
        let unjudged = |row: &rusqlite::Row| {
            let (SqlPath::<PathBuf>(path), outcome, detail, is_log, is_doubted) = row.try_into()?;
            let input = NotableInput { path, outcome, detail };
            Ok(match (input.outcome.is_pass(), is_doubted) {
                // No later build ever replaces the result of a log or a trace.
                _ if is_log && !input.path.exists() => None,
                (false, _) => Some(input),
                (true, true) => {
                    let detail = "It showed a bug, and only raconteur 0.1.0 has passed it; triage it again.";
                    Some(NotableInput { outcome: InputOutcome::Incomplete, detail: detail.into(), ..input })
                }
                (true, false) => None,
            })
        };
        self.read(|sql| Ok(rows(sql, UNJUDGED, [], unjudged)?.into_iter().flatten().collect()))
    }

    /// The occurrences come with the smallest files first.
    pub fn findings_and_occurrences(&self) -> Result<(Vec<StoredFinding>, Vec<Occurrence>)> {
        let occurrence = |row: &rusqlite::Row| {
            let (dedup_key, stack_hash, target, path, is_latest, latest_outcome, judged, digest, seen) =
                row.try_into()?;
            let path = Option::map(path, |SqlPath(path)| path);
            Ok(Occurrence {
                dedup_key,
                stack_hash,
                target,
                path,
                is_latest,
                latest_outcome,
                judged,
                digest,
                seen,
            })
        };
        self.read(|sql| Ok((self.all_findings(sql)?, rows(sql, OCCURRENCES, [], occurrence)?)))
    }
}
