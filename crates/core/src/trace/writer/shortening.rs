//! Drops the beginning of a trace that is still being recorded, or saves a copy of it. The copying is done on
//! another thread, so the recorded program waits only for the chunks that were added meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::{fs, io};

use super::TraceWriter;
use crate::trace::FileId;
use crate::trace::error::{Result, TraceError};
use crate::trace::files::{self, FILES_FOLDER};
use crate::trace::index::JournalIndex;
use crate::trace::journal::{HEADER_LEN, JOURNAL_NAME, Journal, JournalWriter, NEXT_JOURNAL_NAME};
use crate::trace::tail::Scale;

/// The tail of the journal's first `copied` bytes, which is being written beside it.
pub struct Shortening {
    copied: u64,
    /// Those that the journal had then.
    old_files: Vec<FileId>,
    thread: JoinHandle<Result<CopiedTail>>,
}

struct CopiedTail {
    journal: JournalWriter,
    files: BTreeSet<FileId>,
    lasting_bytes: u64,
}

impl Shortening {
    pub fn is_ready(&self) -> bool {
        self.thread.is_finished()
    }
}

impl TraceWriter {
    /// Starts on the longest tail that fits. The *lasting* files are those that even the shortest needs. Given
    /// their size, `room` says how many bytes all else may take. The pages that were found before this may be lost.
    pub fn begin_shortening(&mut self, room: impl FnOnce(u64) -> u64 + Send + 'static) -> Result<Shortening> {
        self.flush()?;
        self.pages.keep_only_latest();
        self.carried.asked_for.clear();
        let (journal, path) =
            (Journal::open(&self.folder, &self.folder)?, self.folder.join(NEXT_JOURNAL_NAME));
        let (copied, old_files) = (journal.len, self.carried.records.keys().copied().collect());
        let thread = thread::Builder::new().spawn(move || {
            let (index, mut journal) = (JournalIndex::read(journal)?, JournalWriter::create_at(path)?);
            let scale = Scale::new(&index)?;
            let lasting_bytes = scale.lasting_bytes();
            let tail = scale.longest_tail(lasting_bytes + room(lasting_bytes));
            tail.copy_to(&mut journal)?;
            Ok(CopiedTail { journal, files: scale.uses.files_of(&tail), lasting_bytes })
        });
        Ok(Shortening { copied, old_files, thread: thread.map_err(TraceError::io("shorten", &self.folder))? })
    }

    /// Puts the tail in the journal's place, in one step: a recorder that is killed leaves one or the other.
    /// Gives the size of the lasting files.
    pub fn finish_shortening(&mut self, Shortening { copied, old_files, thread }: Shortening) -> Result<u64> {
        let tail = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let swapped = tail.and_then(|CopiedTail { mut journal, mut files, lasting_bytes }| {
            files.append(&mut self.carried.asked_for);
            for id in old_files.into_iter().filter(|id| files.contains(id)) {
                journal.append_file(id, &self.carried.records[&id])?;
            }
            journal.copy_rest(&Journal::open(&self.folder, &self.folder)?, copied)?;
            let path = self.folder.join(JOURNAL_NAME);
            fs::rename(&journal.path, &path).map_err(TraceError::io("replace", &path))?;
            journal.path = path;
            self.journal = journal;
            self.carried.keep_only(&files, &self.folder);
            Ok(lasting_bytes)
        });
        swapped.inspect_err(|_| drop(fs::remove_file(self.folder.join(NEXT_JOURNAL_NAME))))
    }

    /// Gives a job that copies the trace as it is now to a new `folder`, and gives a writer for finishing that copy.
    pub fn copier(&mut self, folder: &Path) -> Result<impl FnOnce() -> Result<TraceWriter> + use<>> {
        self.flush()?;
        // Once they are open, it does no harm if the trace loses them.
        let (journal, mut opened) = (Journal::open(&self.folder, &self.folder)?, BTreeMap::new());
        for (file, _) in self.files() {
            let contents =
                files::open_plain_file(&file.local).map_err(TraceError::io("read", &file.local))?;
            opened
                .insert(folder.join(FILES_FOLDER).join(file.local.file_name().unwrap_or_default()), contents);
        }
        let mut copy = TraceWriter::empty(folder, None)?;
        (copy.streams, copy.carried) = (self.streams, self.carried.clone());
        Ok(move || {
            for (path, mut contents) in opened {
                io::copy(&mut contents, &mut files::create_private_file(&path)?)
                    .map_err(TraceError::io("write", &path))?;
            }
            copy.journal.copy_rest(&journal, HEADER_LEN).map(|()| copy)
        })
    }
}
