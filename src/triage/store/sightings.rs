//! Which inputs showed which findings, and what they do now.

use std::path::PathBuf;

use super::{SqlPath, Store, StoredFinding};
use crate::triage::error::Result;
use crate::triage::summary::InputOutcome;

/// One file that showed a finding in one build.
pub struct Sighting {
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
}

/// Beside `max`, SQLite takes the other columns from the row that has the maximum.
const QUERY: &str = "
    WITH latest AS MATERIALIZED (
        SELECT name, digest, target, outcome, max(last_used) AS used FROM results JOIN targets ON target = id
        WHERE outcome NOT IN ('error', 'incomplete') AND digest IN (SELECT digest FROM sightings) GROUP BY name, digest)
    SELECT dedup_key, stack_hash, targets.name, path, latest.target = sightings.target, latest.outcome,
        iif(targets.name = '', seen, used)
    FROM latest JOIN targets ON targets.name = latest.name
    JOIN sightings ON sightings.target = targets.id AND sightings.digest = latest.digest
    LEFT JOIN inputs ON inputs.target = sightings.target AND inputs.digest = sightings.digest
    ORDER BY size, path";

impl Store {
    /// The sightings come with the smallest files first.
    pub fn findings_and_sightings(&self) -> Result<(Vec<StoredFinding>, Vec<Sighting>)> {
        let sighting = |row: &rusqlite::Row| {
            let (dedup_key, stack_hash, target, path, is_latest, latest_outcome, judged) = row.try_into()?;
            let path = Option::map(path, |SqlPath(path)| path);
            Ok(Sighting { dedup_key, stack_hash, target, path, is_latest, latest_outcome, judged })
        };
        self.read(|sql| {
            let sightings = sql.prepare(QUERY)?.query_map([], sighting)?.collect::<Result<_, _>>()?;
            Ok((self.all_findings(sql)?, sightings))
        })
    }
}
