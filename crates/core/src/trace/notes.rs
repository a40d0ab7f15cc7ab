//! What is added to a trace after recording. A packed or read-only trace is never changed, so the
//! notes that are made on it are kept in the user's own data folder.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::files::{NOTES_FOLDER, create_private_folders, open_plain_file, sync};
use super::journal::JOURNAL_NAME;

pub const BREAKPOINTS_NOTE: &str = "breakpoints.json";
pub const MARKS_NOTE: &str = "marks.json";
pub const QUERIES_NOTE: &str = "queries.json";
const FINDING_NOTE: &str = "finding.json";

/// The journal begins with the time and the command, so this much tells one recording from another.
const IDENTIFYING_BYTES: u64 = 1 << 16;
const MAX_NOTE_BYTES: u64 = 16 << 20;

/// One file of a trace's notes.
#[derive(Clone, Debug)]
pub struct Note {
    trace: PathBuf,
    inside: PathBuf,
    outside: Option<PathBuf>,
}

impl Note {
    /// The note outside belongs to this recording and to the note that came with it. So it follows a
    /// file that is renamed, and does not hide the notes of a newer pack.
    pub(super) fn of(trace: &Path, folder: &Path, name: &str) -> Note {
        let inside = folder.join(NOTES_FOLDER).join(name);
        let mut hasher = blake3::Hasher::new();
        // A folder keeps its own notes, whatever is noted on a pack of it.
        hasher.update(&[u8::from(trace.is_dir())]);
        for (path, most) in [(&folder.join(JOURNAL_NAME), IDENTIFYING_BYTES), (&inside, MAX_NOTE_BYTES)] {
            let _ = open_plain_file(path).and_then(|file| hasher.update_reader(file.take(most)).map(drop));
        }
        let outside = crate::config::own_folders()
            .map(|own| own.data_dir().join("notes").join(&hasher.finalize().to_hex()[..32]).join(name));
        Note { trace: trace.into(), inside, outside }
    }

    /// The file that holds it now, if any does.
    pub fn path(&self) -> &Path {
        self.outside.as_deref().filter(|outside| outside.exists()).unwrap_or(&self.inside)
    }

    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let is_linked = self.path().ancestors().take(2).any(Path::is_symlink);
        if is_linked || !self.path().is_file() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        open_plain_file(self.path())?.take(MAX_NOTE_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// Keeps other sessions from changing the notes until it is dropped, where the file system can.
    pub fn lock(&self) -> Option<File> {
        File::open(&self.trace).ok().filter(|trace| trace.lock().is_ok())
    }

    /// Replaces it atomically, and waits for the disk.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 > MAX_NOTE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.trace.is_dir() && self.path() == self.inside && replace(&self.inside, bytes).is_ok() {
            return Ok(());
        }
        replace(self.outside.as_ref().ok_or(io::ErrorKind::NotFound)?, bytes)
    }
}

/// Whether the trace in `folder` has marks. A file of them that cannot be read counts.
pub fn has_marks(folder: &Path) -> bool {
    let is_empty = |bytes: &[u8]| {
        serde_json::from_slice::<serde_json::Value>(bytes).is_ok_and(|note| note["marks"] == json!([]))
    };
    !Note::of(folder, folder, MARKS_NOTE).read().is_ok_and(|note| note.is_none_or(|note| is_empty(&note)))
}

/// Notes that `bug` was found in the trace in `folder`, so that `traces --prune` spares it.
/// A packed or read-only trace is left as it is.
pub fn note_finding(folder: &Path, bug: &str) {
    let is_writable = |about: Metadata| about.is_dir() && !about.permissions().readonly();
    if folder.metadata().is_ok_and(is_writable) && !has_finding(folder) {
        let note = json!({"version": 1, "bug": bug}).to_string();
        let _ = replace(&folder.join(NOTES_FOLDER).join(FINDING_NOTE), note.as_bytes());
    }
}

/// Whether [`note_finding`] was called on the trace in `folder`.
pub fn has_finding(folder: &Path) -> bool {
    folder.join(NOTES_FOLDER).join(FINDING_NOTE).exists()
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = file.parent().filter(|folder| !folder.is_symlink()).ok_or(io::ErrorKind::NotADirectory)?;
    let new_folders = folder.ancestors().take_while(|above| !above.exists()).count();
    create_private_folders(folder).map_err(io::Error::other)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(file).map_err(|error| error.error)?;
    folder.ancestors().take(1 + new_folders).try_for_each(sync)
}
