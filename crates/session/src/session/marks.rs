//! Named moments. They are kept in the trace's notes, so `pack` carries them.

use std::fmt::{self, Display};
use std::fs::File;

use raconteur_core::model::{Claim, Pid, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{MARKS_NOTE, Note, StreamId, Trace};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Check, Result, SeekTarget, Session, SessionError};

const VERSION: u32 = 1;
const MAX_NAME_CHARS: usize = 64;
const MAX_NOTE_BYTES: usize = 16 << 10;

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
struct Stored {
    version: u32,
    marks: Vec<Mark>,
}

/// The file is read afresh each time, so that two sessions on one trace keep each other's marks.
#[derive(Default)]
pub(super) struct MarkBook {
    file: Option<Note>,
    unsaved: Option<Vec<Mark>>,
    /// Whom this session's marks are by, if not the user.
    pub author: Option<String>,
    checks: FxHashMap<Claim, Check>,
}

impl Mark {
    pub(super) fn stream(&self) -> StreamId {
        StreamId(self.program)
    }
}

impl MarkBook {
    pub fn of(trace: Option<&Trace>) -> MarkBook {
        MarkBook { file: trace.map(|trace| trace.note(MARKS_NOTE)), ..MarkBook::default() }
    }

    pub fn remember(&mut self, claim: &Claim, check: &Check) {
        self.checks.insert(claim.clone(), check.clone());
    }

    fn read(&self) -> Result<Vec<Mark>> {
        let Some(file) = self.file.as_ref().filter(|_| self.unsaved.is_none()) else {
            return Ok(self.unsaved.clone().unwrap_or_default());
        };
        let unusable = |why: String| {
            SessionError::Invalid(format!("cannot use {}: {why}; mend or remove it", file.path().display()))
        };
        let Some(bytes) = file.read().map_err(|error| unusable(error.to_string()))? else {
            return Ok(Vec::new());
        };
        let stored: Stored = serde_json::from_slice(&bytes).map_err(|error| unusable(error.to_string()))?;
        if stored.version > VERSION {
            return Err(unusable("a newer raconteur wrote it".into()));
        }
        Ok(stored.marks)
    }

    /// Other sessions wait with their changes until the lock is dropped.
    fn read_to_change(&self) -> Result<(Vec<Mark>, Option<File>)> {
        let lock = self.file.as_ref().and_then(Note::lock);
        Ok((self.read()?, lock))
    }

    fn write(&mut self, mut marks: Vec<Mark>) {
        marks.sort_by_key(|mark| (mark.program, mark.tick));
        let stored = Stored { version: VERSION, marks };
        let save = |file: &Note| file.write(&serde_json::to_vec_pretty(&stored)?);
        let is_saved = self.file.as_ref().is_some_and(|file| save(file).is_ok());
        self.unsaved = (!is_saved).then_some(stored.marks);
    }
}

impl Session {
    /// The marks of all the trace's processes.
    pub fn marks(&self) -> Result<Marks> {
        let mut marks = self.marks.read()?;
        for mark in &mut marks {
            mark.check = mark.claim.as_ref().and_then(|claim| self.marks.checks.get(claim)).cloned();
        }
        Ok(Marks { marks, saved: self.marks.unsaved.is_none() })
    }

    /// Names the position. Marking it again under the same name changes the note.
    pub fn mark(&mut self, name: &str, note: Option<&str>) -> Result<Marks> {
        self.mark_with(name, note, None)
    }

    pub(super) fn mark_with(
        &mut self,
        name: &str,
        note: Option<&str>,
        claim: Option<Claim>,
    ) -> Result<Marks> {
        let program = self.replay("a mark")?.stream().0;
        check_name(name)?;
        check_note(note)?;
        let super::Position { pid, tick, thread, site, .. } = self.position.clone();
        let (mut marks, _lock) = self.marks.read_to_change()?;
        let old = marks.extract_if(.., |mark| mark.name == name).next();
        if let Some(old) = old.as_ref().filter(|old| (old.program, old.tick) != (program, tick)) {
            return Err(SessionError::Invalid(format!(
                "{name} marks tick {} already; `unmark {name}` first",
                old.tick
            )));
        }
        let checked = claim.as_ref().and_then(|claim| Some((claim, self.marks.checks.get(claim)?)));
        let claimed = checked.map(|(claim, check)| format!(", claiming that {claim} ({check})"));
        let noted = note.map(|note| format!(": {}", note.trim_end_matches('.')));
        let sentence = [claimed, noted].into_iter().flatten();
        let sentence =
            sentence.fold(format!("Marked tick {tick}, at {site}, as {name}"), |all, part| all + &part);
        let (old_note, old_claim) = old.map(|old| (old.note, old.claim)).unwrap_or_default();
        let (note, claim) = (note.map(str::to_owned).or(old_note), claim.or(old_claim));
        let (name, by) = (name.to_owned(), self.marks.author.clone());
        marks.push(Mark { name, note, pid, program, tick, thread, site, by, claim, check: None });
        self.keep_marks(marks, &sentence)
    }

    /// Deletes a mark.
    pub fn unmark(&mut self, name: &str) -> Result<Marks> {
        let (mut marks, _lock) = self.marks.read_to_change()?;
        marks.remove(index_of(&marks, name)?);
        self.keep_marks(marks, &format!("Deleted the mark {name}"))
    }

    /// Gives a mark another name.
    pub fn rename_mark(&mut self, name: &str, new_name: &str) -> Result<Marks> {
        check_name(new_name)?;
        let (mut marks, _lock) = self.marks.read_to_change()?;
        let index = index_of(&marks, name)?;
        if index_of(&marks, new_name).is_ok() {
            return Err(SessionError::Invalid(format!(
                "there is a mark named {new_name} already; choose another name"
            )));
        }
        new_name.clone_into(&mut marks[index].name);
        self.keep_marks(marks, &format!("Renamed the mark {name} to {new_name}"))
    }

    /// Replaces or removes a mark's note, from any position.
    pub fn annotate_mark(&mut self, name: &str, note: Option<&str>) -> Result<Marks> {
        check_note(note)?;
        let (mut marks, _lock) = self.marks.read_to_change()?;
        let index = index_of(&marks, name)?;
        (marks[index].note, marks[index].by) = (note.map(str::to_owned), self.marks.author.clone());
        self.keep_marks(marks, &format!("Changed the note of {name}"))
    }

    fn keep_marks(&mut self, marks: Vec<Mark>, done: &str) -> Result<Marks> {
        self.marks.write(marks);
        let caveat = if self.marks.unsaved.is_some() {
            ", for this session only: neither the trace nor your data folder can be written"
        } else {
            ""
        };
        self.narrate(self.position.tick, format!("{done}{caveat}."));
        self.marks()
    }
}

fn index_of(marks: &[Mark], name: &str) -> Result<usize> {
    let index = marks.iter().position(|mark| mark.name == name);
    index.ok_or_else(|| SessionError::Invalid(format!("there is no mark named `{name}`; `marks` lists them")))
}

fn check_note(note: Option<&str>) -> Result<()> {
    if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(SessionError::invalid("a note holds at most 16384 bytes; shorten it"));
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    let is_word = (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_whitespace() || c.is_control());
    if is_word && matches!(name.parse(), Ok(SeekTarget::Named(_))) {
        return Ok(());
    }
    Err(SessionError::invalid(
        "a mark's name is one word of at most 64 letters that is not a number, start, end or crash",
    ))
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
