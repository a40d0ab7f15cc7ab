//! The inputs of which the store cannot say whether they show a bug.

use std::path::PathBuf;

use super::{SqlPath, Store};
use crate::triage::error::Result;
use crate::triage::summary::{InputOutcome, NotableInput};

/// The latest builds' results that show no bug, with whether a bug counts as gone on an untrusted one's word.
const QUERY: &str = "
    SELECT path, outcome, detail, name = '', NOT is_trusted AND digest IN (SELECT digest FROM sightings)
    FROM results JOIN inputs USING (target, digest) JOIN targets own ON target = id
    WHERE last_used = (SELECT max(last_used) FROM targets WHERE name = own.name)
    AND (target, digest) NOT IN (SELECT target, digest FROM sightings)
    ORDER BY path";

impl Store {
    pub fn unjudged(&self) -> Result<Vec<NotableInput>> {
        let unjudged = |row: &rusqlite::Row| {
            let (SqlPath(path), outcome, detail, is_log, is_doubted): (
                SqlPath<PathBuf>,
                InputOutcome,
                _,
                bool,
                _,
            ) = row.try_into()?;
            // No later build ever replaces the result of a log or a trace.
            if is_log && !path.exists() {
                return Ok(None);
            }
            Ok(match (outcome.is_pass(), is_doubted) {
                (false, _) => Some(NotableInput { path, outcome, detail }),
                (true, true) => Some(NotableInput {
                    path,
                    outcome: InputOutcome::Incomplete,
                    detail: "It showed a bug, and only raconteur 0.1.0 has passed it; triage it again."
                        .into(),
                }),
                (true, false) => None,
            })
        };
        self.read(|sql| {
            let mut query = sql.prepare(QUERY)?;
            Ok(query.query_map([], unjudged)?.filter_map(Result::transpose).collect::<Result<_, _>>()?)
        })
    }
}
