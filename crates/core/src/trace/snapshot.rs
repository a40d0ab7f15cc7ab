//! A *snapshot* is the whole state of a process at one tick, from which a replay can start. A stream may begin with
//! one in place of an exec, and may have more along the way.
//!
//! These types are the stored format: postcard encodes fields by position, and ignores bytes after the last.

use serde::{Deserialize, Serialize};

use super::codec::{compress, unpack_bytes};
use super::error::{Result, TraceError};
use super::journal::{ChunkKind, Journal, JournalChunk, JournalWriter};
use super::pages::{PageId, PageStore, PageTable};
use super::{Mapping, ProgramStart, StreamId};
use crate::model::{GuestAddr, Pid, Registers, ThreadId, Tick};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: SnapshotMoment,
    pub threads: Vec<ThreadSnapshot>,
    pub mappings: Vec<Mapping>,
    /// A page that is not here is as its mapping began: zeros, or what its carried file holds.
    pub pages: PageTable,
    pub program: ProgramStart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotMoment {
    /// The stream's events from this tick on come after it.
    pub tick: Tick,
    /// On the clock of `Event::time`.
    pub time: u64,
    /// The current thread.
    pub thread: ThreadId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadSnapshot {
    pub id: ThreadId,
    pub tid: Pid,
    /// A thread that waits in a syscall rests before the instruction.
    pub registers: Registers,
    /// As in `Effect::VectorState`. `None` if it has exited, and is current until the next switch.
    pub vectors: Option<Vec<u8>>,
    pub is_vfork_child: bool,
    /// Outermost first, if a replay has followed them. The recorder does not, and they are then found by unwinding.
    pub calls: Option<Vec<OpenCall>>,
}

/// A [`Frame`](crate::timeline::Frame) without its tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCall {
    pub site: GuestAddr,
    pub target: GuestAddr,
    pub return_slot: GuestAddr,
    pub tail_jump: bool,
}

/// A snapshot in a journal. [`Trace::snapshot`](super::Trace::snapshot) reads it.
#[derive(Clone, Copy, Debug)]
pub struct StoredSnapshot {
    pub at: SnapshotMoment,
    pub(super) chunk: JournalChunk,
}

impl StoredSnapshot {
    pub(super) fn find(journal: &Journal, chunk: JournalChunk) -> Result<StoredSnapshot> {
        Ok(StoredSnapshot { at: journal.prefix(&chunk)?.0, chunk })
    }

    pub(super) fn read(&self, journal: &Journal) -> Result<Snapshot> {
        let (_, skipped) = journal.prefix::<SnapshotMoment>(&self.chunk)?;
        let unpacked = unpack_bytes(journal, &self.chunk, &journal.payload(&self.chunk)?[skipped..])?;
        let is_sound = |snapshot: &Snapshot| {
            snapshot.at == self.at && snapshot.threads.iter().any(|thread| thread.id == self.at.thread)
        };
        let unreadable =
            || journal.damaged(format!("the snapshot at byte {} is unreadable", self.chunk.offset));
        postcard::from_bytes(&unpacked).ok().filter(is_sound).ok_or_else(unreadable)
    }
}

/// Adds snapshots to a journal: first their pages, then the snapshot that names them.
pub struct SnapshotWriter<'a> {
    pub(super) journal: &'a mut JournalWriter,
    pub(super) pages: &'a mut PageStore,
}

impl SnapshotWriter<'_> {
    /// The page with these contents, if the journal has it.
    pub fn find_page(&self, contents: &[u8]) -> Option<PageId> {
        self.pages.find(contents)
    }

    /// Stores a page, unless the journal has it.
    pub fn store_page(&mut self, contents: &[u8]) -> Result<PageId> {
        self.pages.store(contents, self.journal)
    }

    /// The stream's events before the snapshot must be in the journal.
    pub fn append(&mut self, stream: StreamId, snapshot: &Snapshot) -> Result<()> {
        self.pages.flush(self.journal)?;
        let too_large = |_| TraceError::EventTooLarge;
        let mut payload = postcard::to_stdvec(&snapshot.at).map_err(too_large)?;
        payload.extend(compress(self.journal, &postcard::to_stdvec(snapshot).map_err(too_large)?)?);
        self.journal.append(ChunkKind::SNAPSHOT, stream, &payload)?;
        self.pages.latest.insert(stream, snapshot.pages.clone());
        Ok(())
    }

    /// The bytes in the journal so far.
    pub fn journal_len(&self) -> u64 {
        self.journal.len()
    }
}
