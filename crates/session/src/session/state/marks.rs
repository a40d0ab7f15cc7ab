//! Named moments, and the file that holds them. It is among the trace's notes, so `pack` carries it.

use std::fmt::{self, Display};
use std::fs::File;

use raconteur_core::Result;
use raconteur_core::model::{Claim, Pid, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{MARKS_NOTE, Note, Trace};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Check;
use crate::session::Answer;

const VERSION: u32 = 1;

/// A named moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Mark {
    /// What `seek` knows it by.
    pub name: String,
    /// What its maker had to say.
    pub note: Option<String>,
    /// The process.
    pub pid: Pid,
    /// Which of the trace's programs, from 0, as `processes` lists them.
    pub program: u32,
    /// The tick.
    pub tick: Tick,
    /// The thread that was selected.
    pub thread: ThreadId,
    /// The site.
    pub site: Site,
    /// `agent`, if an agent wrote its note or its claim, or made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// What its maker says is true there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// What a replay showed of the claim, once this session has checked it. It is never stored.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

/// The marks of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Marks {
    /// In order of time within each process.
    pub marks: Vec<Mark>,
    /// False once a change could not be saved, in the trace or in the user's data folder. It
    /// then lasts as long as the session.
    pub saved: bool,
}

#[derive(Serialize, Deserialize)]
struct MarksFile {
    version: u32,
    marks: Vec<Mark>,
}

/// The file is read afresh each time, so that two sessions on one trace keep each other's marks.
#[derive(Default)]
pub struct MarkBook {
    file: Option<Note>,
    pub unsaved: Option<Vec<Mark>>,
    /// Whom this session's marks are by, if not the user.
    pub author: Option<String>,
    pub checks: FxHashMap<Claim, Check>,
}

impl MarkBook {
    pub fn of(trace: Option<&Trace>) -> MarkBook {
        MarkBook { file: trace.map(|trace| trace.note(MARKS_NOTE)), ..MarkBook::default() }
    }

    pub fn remember(&mut self, claim: &Claim, check: &Check) {
        self.checks.insert(claim.clone(), check.clone());
    }

    pub fn read(&self) -> Result<Vec<Mark>> {
        let Some(file) = self.file.as_ref().filter(|_| self.unsaved.is_none()) else {
            return Ok(self.unsaved.clone().unwrap_or_default());
        };
        let unusable =
            |why: String| invalid!("cannot use {}: {why}; mend or remove it", file.path().display());
        let Some(bytes) = file.read().map_err(|error| unusable(error.to_string()))? else {
            return Ok(Vec::new());
        };
        let stored: MarksFile =
            serde_json::from_slice(&bytes).map_err(|error| unusable(error.to_string()))?;
        if stored.version > VERSION {
            return Err(unusable("a newer raconteur wrote it".into()));
        }
        Ok(stored.marks)
    }

    /// Other sessions wait with their changes until the lock is dropped.
    pub fn read_to_change(&self) -> Result<(Vec<Mark>, Option<File>)> {
        let lock = self.file.as_ref().and_then(Note::lock);
        Ok((self.read()?, lock))
    }

    pub fn write(&mut self, mut marks: Vec<Mark>) {
        marks.sort_by_key(|mark| (mark.program, mark.tick));
        let stored = MarksFile { version: VERSION, marks };
        let save = |file: &Note| file.write(&serde_json::to_vec_pretty(&stored)?);
        let is_saved = self.file.as_ref().is_some_and(|file| save(file).is_ok());
        self.unsaved = (!is_saved).then_some(stored.marks);
    }
}

impl Answer for Marks {
    fn sentence(&self) -> String {
        format!("The trace has {}.", counted(self.marks.len(), "mark"))
    }
}

impl Display for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Mark { name, note, tick, site, by, claim, check, .. } in &self.marks {
            write!(f, "{name}")?;
            by.iter().try_for_each(|by| write!(f, " ({by})"))?;
            write!(f, ": tick {tick}, {site}")?;
            note.iter().try_for_each(|note| write!(f, ": {note}"))?;
            let outcome = check.as_ref().map_or("not checked; `verify` does that".into(), Check::to_string);
            claim.iter().try_for_each(|claim| write!(f, "\n  claims that {claim} ({outcome})"))?;
            writeln!(f)?;
        }
        if self.saved { Ok(()) } else { writeln!(f, "(not saved: there is no folder that can be written)") }
    }
}
