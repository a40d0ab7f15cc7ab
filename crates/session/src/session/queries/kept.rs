//! The queries that are kept with the trace. They are among its notes, so `pack` carries them.

use raconteur_core::trace::{Note, QUERIES_NOTE};
use serde::{Deserialize, Serialize};

use super::Query;
use crate::session::{Result, Session};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct QueriesFile {
    version: u32,
    queries: Vec<KeptQuery>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct KeptQuery {
    /// Which of the trace's programs it is about, as in a mark.
    program: u32,
    #[serde(flatten)]
    query: Query,
}

#[doc(hidden)]
impl Session {
    /// Those about this process, oldest first.
    pub fn kept_queries(&self) -> Result<Vec<Query>> {
        let Some(replay) = self.backend.replay() else { return Ok(Vec::new()) };
        let kept = read(&replay.trace().note(QUERIES_NOTE))?.into_iter();
        Ok(kept.filter(|kept| kept.program == replay.stream().0).map(|kept| kept.query).collect())
    }

    pub fn keep_query(&mut self, query: &Query) -> Result<()> {
        self.set_kept(query, true)
    }

    pub fn forget_query(&mut self, query: &Query) -> Result<()> {
        self.queries.open.retain(|(_, open)| open.query != *query);
        self.set_kept(query, false)
    }
}

impl Session {
    /// The file is read afresh, so that two sessions on one trace keep each other's queries.
    fn set_kept(&self, query: &Query, is_kept: bool) -> Result<()> {
        let replay = self.replay("keeping a query")?;
        let (note, this) = (
            replay.trace().note(QUERIES_NOTE),
            KeptQuery { program: replay.stream().0, query: query.clone() },
        );
        let _lock = note.lock();
        let mut queries = read(&note)?;
        if queries.contains(&this) == is_kept {
            return Ok(());
        }
        queries.retain(|kept| *kept != this);
        queries.extend(is_kept.then_some(this));
        let save = || note.write(&serde_json::to_vec_pretty(&QueriesFile { version: VERSION, queries })?);
        save().map_err(|error| {
            invalid!(
                "cannot save the queries in {}: {error}; make that folder writable",
                note.path().display()
            )
        })
    }
}

fn read(note: &Note) -> Result<Vec<KeptQuery>> {
    let unusable = |why: String| invalid!("cannot use {}: {why}; mend or remove it", note.path().display());
    let Some(bytes) = note.read().map_err(|error| unusable(error.to_string()))? else {
        return Ok(Vec::new());
    };
    let stored: QueriesFile = serde_json::from_slice(&bytes).map_err(|error| unusable(error.to_string()))?;
    if stored.version > VERSION {
        Err(unusable("a newer raconteur wrote it".into()))
    } else {
        Ok(stored.queries)
    }
}
