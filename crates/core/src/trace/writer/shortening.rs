//! Drops the beginning of a trace that is still being recorded, or saves a copy of it. The copying is done on
//! another thread, so the recorded program waits only for the chunks that were added meanwhile.

use std::fs;
use std::path::Path;
use std::thread::{self, JoinHandle};

use super::TraceWriter;
use crate::trace::error::{Result, TraceError};
use crate::trace::files::{self, FILES_FOLDER};
use crate::trace::index::JournalIndex;
use crate::trace::journal::{HEADER_LEN, JOURNAL_NAME, Journal, JournalWriter, NEXT_JOURNAL_NAME};
use crate::trace::tail::fitting_tail;

/// The tail of the journal's first `copied` bytes, which is being written beside it.
pub struct Shortening {
    copied: u64,
    thread: JoinHandle<Result<JournalWriter>>,
}

impl Shortening {
    pub fn is_ready(&self) -> bool {
        self.thread.is_finished()
    }
}

impl TraceWriter {
    pub fn journal_len(&self) -> u64 {
        self.journal.len()
    }

    /// Starts on the longest tail that takes `most_bytes`. The pages that were found before this may be lost.
    pub fn begin_shortening(&mut self, most_bytes: u64) -> Result<Shortening> {
        self.flush()?;
        self.pages.keep_only_latest();
        let (journal, path) =
            (Journal::open(&self.folder, &self.folder)?, self.folder.join(NEXT_JOURNAL_NAME));
        let copied = journal.len;
        let thread = thread::Builder::new().spawn(move || {
            let (index, mut next) = (JournalIndex::read(journal)?, JournalWriter::create_at(path)?);
            fitting_tail(&index, most_bytes)?.copy_to(&mut next)?;
            next.sync().map(|()| next)
        });
        Ok(Shortening { copied, thread: thread.map_err(TraceError::io("shorten", &self.folder))? })
    }

    /// Puts the tail in the journal's place, in one step: a recorder that is killed leaves one or the other.
    pub fn finish_shortening(&mut self, Shortening { copied, thread }: Shortening) -> Result<()> {
        let next = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let swapped = next.and_then(|mut next| {
            next.copy_rest(&Journal::open(&self.folder, &self.folder)?, copied)?;
            let path = self.folder.join(JOURNAL_NAME);
            fs::rename(&next.path, &path).map_err(TraceError::io("replace", &path))?;
            next.path = path;
            self.journal = next;
            Ok(())
        });
        swapped.inspect_err(|_| drop(fs::remove_file(self.folder.join(NEXT_JOURNAL_NAME))))
    }

    /// Gives a job that copies the trace as it is now to a new `folder`, and gives a writer for finishing that copy.
    pub fn copier(&mut self, folder: &Path) -> Result<impl FnOnce() -> Result<TraceWriter> + use<>> {
        self.flush()?;
        let journal = Journal::open(&self.folder, &self.folder)?;
        let mut copy = TraceWriter::empty(folder, self.pool.clone())?;
        (copy.streams, copy.files_len) = (self.streams, self.files_len);
        (copy.files, copy.known_files) = (self.files.clone(), self.known_files.clone());
        copy.executables.clone_from(&self.executables);
        Ok(move || {
            for file in &mut copy.files {
                let own = copy.folder.join(FILES_FOLDER).join(file.local.file_name().unwrap_or_default());
                if !own.exists() {
                    files::copy_file(&file.local, &own)?;
                }
                file.local = own;
            }
            copy.journal.copy_rest(&journal, HEADER_LEN).map(|()| copy)
        })
    }
}
