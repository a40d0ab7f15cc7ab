//! Making, changing and listing marks.

use raconteur_core::model::Claim;

use super::{Mark, Marks, Result, SeekTarget, Session};

const MAX_NAME_CHARS: usize = 64;
const MAX_NOTE_BYTES: usize = 16 << 10;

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
            bail!("{name} marks tick {} already; `unmark {name}` first", old.tick);
        }
        let checked = claim.as_ref().and_then(|claim| Some((claim, self.marks.checks.get(claim)?)));
        let claimed = checked.map(|(claim, check)| format!(", claiming that {claim} ({check})"));
        let noted = note.map(|note| format!(": {}", note.trim_end_matches('.')));
        let (claimed, noted) = (claimed.unwrap_or_default(), noted.unwrap_or_default());
        let sentence = format!("Marked tick {tick}, at {site}, as {name}{claimed}{noted}");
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
            bail!("there is a mark named {new_name} already; choose another name");
        }
        new_name.clone_into(&mut marks[index].name);
        self.keep_marks(marks, &format!("Renamed the mark {name} to {new_name}"))
    }

    /// Replaces or removes a mark's note, from any position.
    #[doc(hidden)]
    pub fn annotate_mark(&mut self, name: &str, note: Option<&str>) -> Result<Marks> {
        check_note(note)?;
        let (mut marks, _lock) = self.marks.read_to_change()?;
        let index = index_of(&marks, name)?;
        (marks[index].note, marks[index].by) = (note.map(str::to_owned), self.marks.author.clone());
        self.keep_marks(marks, &format!("Changed the note of {name}"))
    }

    fn keep_marks(&mut self, marks: Vec<Mark>, done: &str) -> Result<Marks> {
        self.marks.write(marks);
        let caveat = match self.marks.unsaved {
            Some(_) => ", for this session only: neither the trace nor your data folder can be written",
            None => "",
        };
        self.narrate(self.position.tick, format!("{done}{caveat}."));
        self.marks()
    }
}

fn index_of(marks: &[Mark], name: &str) -> Result<usize> {
    let index = marks.iter().position(|mark| mark.name == name);
    index.ok_or_else(|| invalid!("there is no mark named `{name}`; `marks` lists them"))
}

fn check_note(note: Option<&str>) -> Result<()> {
    if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        bail!("a note holds at most 16384 bytes; shorten it");
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    let is_word = (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_whitespace() || c.is_control());
    if !is_word || !matches!(name.parse(), Ok(SeekTarget::Named(_))) {
        bail!("a mark's name is one word of at most 64 letters that is not a number, start, end or crash");
    }
    Ok(())
}
