//! Writes a trace as the run goes, so that whatever stops the recorder leaves one that opens.

mod carried;
mod shortening;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use super::codec::{CHUNK_LEN, COMPRESSION_LEVEL, MAX_EFFECTS, MAX_EVENT_LEN};
use super::error::{Result, TraceError};
use super::files::FILES_FOLDER;
use super::journal::{ChunkKind, JOURNAL_NAME, JournalWriter};
use super::outline::PendingEvents;
use super::pages::PageStore;
use super::pool::FilePool;
use super::records::{Finish, Invocation, StreamEnd};
use super::snapshot::SnapshotWriter;
use super::{Cause, Ending, Event, IoCall, StreamHeader, StreamId, StreamOrigin, files};
use carried::CarriedFiles;
pub use shortening::Shortening;

/// What all streams together may hold back.
const MAX_PENDING: usize = 8 << 20;

/// Writes one trace. It holds one file open, however many streams there are.
pub struct TraceWriter {
    folder: PathBuf,
    journal: JournalWriter,
    pool: Option<FilePool>,
    compressor: zstd::bulk::Compressor<'static>,
    pages: PageStore,
    /// Events that are not in the journal yet.
    pending: BTreeMap<StreamId, PendingEvents>,
    pending_len: usize,
    /// Encoded I/O calls that are not in the journal yet.
    pending_io: Vec<u8>,
    streams: u32,
    carried: CarriedFiles,
    /// Whether finishing waits for the disk. A trace that is about to be thrown away need not.
    pub syncs: bool,
}

impl TraceWriter {
    /// Starts a trace in `folder`, which is made here or must be empty.
    pub fn create(folder: &Path, invocation: Invocation, pool: Option<FilePool>) -> Result<TraceWriter> {
        let mut writer = TraceWriter::empty(folder, pool)?;
        writer.journal.append_record(ChunkKind::INVOCATION, StreamId(0), &invocation)?;
        Ok(writer)
    }

    fn empty(folder: &Path, pool: Option<FilePool>) -> Result<TraceWriter> {
        let folder = std::path::absolute(folder).map_err(TraceError::io("create", folder))?;
        if !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            files::create_new_private_folder(&folder)?;
        }
        let journal = JournalWriter::create(&folder)?;
        files::create_new_private_folder(&folder.join(FILES_FOLDER))?;
        let compressor =
            zstd::bulk::Compressor::new(COMPRESSION_LEVEL).map_err(TraceError::io("compress", &folder))?;
        Ok(TraceWriter {
            folder,
            journal,
            pool,
            compressor,
            pages: PageStore::new(),
            pending: BTreeMap::new(),
            pending_len: 0,
            pending_io: Vec::new(),
            streams: 0,
            carried: CarriedFiles::default(),
            syncs: true,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The id that the next [`TraceWriter::start_stream`] will give.
    pub fn next_stream_id(&self) -> StreamId {
        StreamId(self.streams)
    }

    /// Starts a stream. A fork's parent must have been given all its events before the fork.
    pub fn start_stream(&mut self, header: StreamHeader) -> Result<StreamId> {
        // A child must never reach the disk before the past that it inherits.
        if let StreamOrigin::Fork { parent, .. } | StreamOrigin::Exec { parent, .. } = header.origin {
            self.flush_stream(parent)?;
        }
        let id = self.next_stream_id();
        self.journal.append_record(ChunkKind::STREAM_START, id, &header)?;
        self.streams += 1;
        self.carried.executables.insert(header.executable);
        Ok(id)
    }

    /// Adds an event. An `End` closes its stream.
    pub fn append(&mut self, stream: StreamId, event: &Event) -> Result<()> {
        let pending = self.pending.entry(stream).or_default();
        let before = pending.lengths();
        let (encoded, len) = (pending.push(event), pending.events.len() - before.0);
        if !encoded || len > MAX_EVENT_LEN || event.effects.len() > MAX_EFFECTS {
            pending.truncate(before);
            return Err(TraceError::EventTooLarge);
        }
        self.pending_len += len;
        if let Cause::End { ending, .. } = &event.cause {
            self.flush_stream(stream)?;
            self.pages.latest.remove(&stream);
            let end = StreamEnd { tick: event.tick, time: event.time, ending: ending.clone() };
            self.journal.append_record(ChunkKind::STREAM_END, stream, &end)
        } else if pending.events.len() >= CHUNK_LEN {
            self.flush_stream(stream)
        } else if self.pending_len >= MAX_PENDING || self.pending_io.len() >= CHUNK_LEN {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// For adding a snapshot of `stream`, as its events so far leave it or earlier.
    pub fn snapshots_of(&mut self, stream: StreamId) -> Result<SnapshotWriter<'_>> {
        self.flush_stream(stream)?;
        Ok(SnapshotWriter { journal: &mut self.journal, pages: &mut self.pages })
    }

    /// Adds to the log of reads and writes, which goes to the journal along with the events.
    pub fn append_io(&mut self, call: &IoCall) {
        // It has only numbers, and a vector takes any amount of them.
        let _ = postcard::to_io(call, &mut self.pending_io);
    }

    /// Hands every event so far to the kernel, where it outlives this process.
    pub fn flush(&mut self) -> Result<()> {
        while let Some((&stream, _)) = self.pending.first_key_value() {
            self.flush_stream(stream)?;
        }
        if !self.pending_io.is_empty() {
            let packed = self
                .compressor
                .compress(&self.pending_io)
                .map_err(TraceError::io("compress", &self.folder))?;
            self.journal.append(ChunkKind::IO_CALLS, StreamId(0), &packed)?;
            self.pending_io.clear();
        }
        Ok(())
    }

    pub fn journal_len(&self) -> u64 {
        self.journal.len()
    }

    /// The size of the trace so far, its files included.
    pub fn bytes_written(&self) -> u64 {
        self.journal.len() + self.carried.bytes
    }

    /// Marks the trace as finished. From then on any change to it is damage.
    pub fn finish(mut self, ending: &Ending, notices: &[String]) -> Result<()> {
        self.flush()?;
        let finish = Finish { ending: ending.clone(), notices: notices.to_vec() };
        self.journal.append_record(ChunkKind::FINISH, StreamId(0), &finish)?;
        if !self.syncs {
            return self.journal.seal();
        }
        // A seal that reached the disk before the rest would make a trace damaged, and not just cut short.
        files::sync_trace(&self.folder)?;
        self.journal.seal()?;
        let journal = self.folder.join(JOURNAL_NAME);
        files::sync(&journal).map_err(TraceError::io("write", &journal))
    }

    /// Events stay pending if the write fails, so that a stream never has a gap.
    fn flush_stream(&mut self, stream: StreamId) -> Result<()> {
        let failed = TraceError::io("compress", &self.folder);
        let Entry::Occupied(pending) = self.pending.entry(stream) else { return Ok(()) };
        if !pending.get().events.is_empty() {
            let packed = self.compressor.compress(&pending.get().events).map_err(&failed)?;
            self.journal.append(ChunkKind::EVENTS, stream, &packed)?;
        }
        let written = pending.remove();
        self.pending_len -= written.events.len();
        let Some(outline) = written.outline() else { return Ok(()) };
        self.journal.append(ChunkKind::OUTLINE, stream, &self.compressor.compress(outline).map_err(failed)?)
    }
}
