//! The journal's framing: a header, then checksummed chunks. It knows nothing of their contents.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::error::{Result, TraceError};
use super::files::{create_private_file, open_plain_file};
use super::records::FileRecord;
use super::{FileId, StreamId};

pub const JOURNAL_NAME: &str = "raconteur.journal";
/// Holds the tail of a journal that is still being written, until it takes that one's place.
pub const NEXT_JOURNAL_NAME: &str = "raconteur.journal.next";
const FORMAT: u32 = 2;

const MAGIC: &[u8; 12] = b"raconteur\0\r\n";
pub const HEADER_LEN: u64 = 40;
const CHUNK_HEADER_LEN: u64 = 20;
/// Larger than any record: the kernel limits a program's arguments to 6 MiB.
const MAX_RECORD_LEN: u32 = 16 << 20;
/// Enough for the few numbers that stand before a chunk's compressed part.
const MAX_PREFIX_LEN: u32 = 32;

/// What a chunk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkKind(pub u32);

impl ChunkKind {
    pub const INVOCATION: ChunkKind = ChunkKind(1);
    pub const FILE: ChunkKind = ChunkKind(2);
    pub const STREAM_START: ChunkKind = ChunkKind(3);
    pub const EVENTS: ChunkKind = ChunkKind(4);
    pub const STREAM_END: ChunkKind = ChunkKind(5);
    pub const FINISH: ChunkKind = ChunkKind(6);
    pub const SNAPSHOT: ChunkKind = ChunkKind(9);
    pub const PAGES: ChunkKind = ChunkKind(10);
    pub const CUT: ChunkKind = ChunkKind(11);
    pub const CHANGED_SOURCES: ChunkKind = ChunkKind((1 << 31) + 7);
    pub const IO_CALLS: ChunkKind = ChunkKind((1 << 31) + 8);
    pub const OUTLINE: ChunkKind = ChunkKind((1 << 31) + 12);

    /// Whether a reader that does not know this kind may pass over it.
    pub fn is_optional(self) -> bool {
        self.0 >= 1 << 31
    }
}

/// A chunk's header and place.
#[derive(Clone, Copy, Debug)]
pub struct JournalChunk {
    pub offset: u64,
    pub kind: ChunkKind,
    pub stream: StreamId,
    len: u32,
    checksum: u64,
}

impl JournalChunk {
    pub fn end(&self) -> u64 {
        self.offset + self.size()
    }

    /// With its header.
    pub fn size(&self) -> u64 {
        CHUNK_HEADER_LEN + u64::from(self.len)
    }

    fn fields(&self) -> Vec<u8> {
        [self.kind.0, self.stream.0, self.len].map(u32::to_le_bytes).concat()
    }

    /// Seeded with the offset, so that a chunk is valid only where it was written.
    fn hasher(&self) -> Xxh3 {
        let mut hasher = Xxh3::with_seed(self.offset);
        hasher.update(&self.fields());
        hasher
    }
}

/// What the header says of a finished journal. It tells later damage from a recorder that died.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seal {
    pub len: u64,
    pub last_chunk: u64,
}

fn header(format: u32, seal: Seal) -> Vec<u8> {
    let mut bytes =
        [&MAGIC[..], &format.to_le_bytes(), &seal.len.to_le_bytes(), &seal.last_chunk.to_le_bytes()].concat();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Appends chunks. They are not synced one by one: the page cache outlives a killed recorder.
pub struct JournalWriter {
    file: File,
    pub path: PathBuf,
    written: Seal,
}

impl JournalWriter {
    pub fn create(folder: &Path) -> Result<JournalWriter> {
        JournalWriter::create_at(folder.join(JOURNAL_NAME))
    }

    pub fn create_at(path: PathBuf) -> Result<JournalWriter> {
        let file = create_private_file(&path)?;
        // Tells `rm` and `traces` that recording is under way. Some file systems have no locks.
        let _ = file.lock();
        file.write_all_at(&header(FORMAT, Seal::default()), 0).map_err(TraceError::io("write", &path))?;
        Ok(JournalWriter { file, path, written: Seal { len: HEADER_LEN, last_chunk: 0 } })
    }

    pub fn len(&self) -> u64 {
        self.written.len
    }

    pub fn append(&mut self, kind: ChunkKind, stream: StreamId, payload: &[u8]) -> Result<()> {
        let len = u32::try_from(payload.len()).map_err(|_| TraceError::EventTooLarge)?;
        let chunk = JournalChunk { offset: self.written.len, kind, stream, len, checksum: 0 };
        let mut hasher = chunk.hasher();
        hasher.update(payload);
        let bytes = [&chunk.fields()[..], &hasher.digest().to_le_bytes(), payload].concat();
        self.file.write_all_at(&bytes, chunk.offset).map_err(TraceError::io("write", &self.path))?;
        self.written = Seal { len: chunk.end(), last_chunk: chunk.offset };
        Ok(())
    }

    pub fn append_record(
        &mut self,
        kind: ChunkKind,
        stream: StreamId,
        record: &impl Serialize,
    ) -> Result<()> {
        self.append(kind, stream, &postcard::to_stdvec(record).map_err(|_| TraceError::EventTooLarge)?)
    }

    pub fn copy(&mut self, from: &Journal, chunk: &JournalChunk) -> Result<()> {
        self.append(chunk.kind, chunk.stream, &from.payload(chunk)?)
    }

    /// Copies the chunks from `offset` on.
    pub fn copy_rest(&mut self, from: &Journal, mut offset: u64) -> Result<()> {
        while let Some(chunk) = from.chunk_at(offset)? {
            self.copy(from, &chunk)?;
            offset = chunk.end();
        }
        Ok(())
    }

    /// Files must come in the order of their ids.
    pub fn append_file(&mut self, id: FileId, record: &FileRecord) -> Result<()> {
        self.append_record(ChunkKind::FILE, StreamId(id.0), record)
    }

    pub fn seal(&mut self) -> Result<()> {
        self.file
            .set_len(self.written.len)
            .and_then(|()| self.file.write_all_at(&header(FORMAT, self.written), 0))
            .map_err(TraceError::io("write", &self.path))
    }
}

impl Drop for JournalWriter {
    fn drop(&mut self) {
        // A child that another thread has forked shares the lock until it execs.
        let _ = self.file.unlock();
    }
}

/// Reads chunks, from any number of threads.
#[derive(Debug)]
pub struct Journal {
    file: File,
    /// The trace, as errors name it.
    pub name: PathBuf,
    pub format: u32,
    pub seal: Option<Seal>,
    pub len: u64,
}

impl Journal {
    pub fn open(folder: &Path, name: &Path) -> Result<Journal> {
        let file = match open_plain_file(&folder.join(JOURNAL_NAME)) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(TraceError::io("read", name)(error));
            }
            Err(_) => return Err(TraceError::NotATrace(name.into())),
        };
        let mut bytes = [0; HEADER_LEN as usize];
        if file.read_exact_at(&mut bytes, 0).is_err() || !bytes.starts_with(MAGIC) {
            return Err(TraceError::damaged(name, "its journal has no header"));
        }
        let format = u32::from_le_bytes(field(&bytes, 12));
        if format > FORMAT {
            let what = format!("format version {format}; this one reads up to {FORMAT}");
            return Err(TraceError::Newer { path: name.into(), what });
        }
        let seal = Seal {
            len: u64::from_le_bytes(field(&bytes, 16)),
            last_chunk: u64::from_le_bytes(field(&bytes, 24)),
        };
        if format == 0 || header(format, seal) != bytes {
            return Err(TraceError::damaged(name, "its header fails its checksum"));
        }
        let len = file.metadata().map_err(TraceError::io("read", name))?.len();
        let seal = (seal.len != 0).then_some(seal);
        if let Some(Seal { len: sealed, .. }) = seal.filter(|seal| seal.len != len) {
            let change = if len < sealed { "truncated" } else { "extended" };
            let what = format!("its journal was {change} from {sealed} to {len} bytes");
            return Err(TraceError::damaged(name, what));
        }
        Ok(Journal { file, name: name.into(), format, seal, len })
    }

    /// Whether a recorder is still writing.
    pub fn is_being_written(&self) -> bool {
        let attempt = self.file.try_lock_shared();
        let _ = self.file.unlock();
        matches!(attempt, Err(TryLockError::WouldBlock))
    }

    /// Tells `traces --prune` that the trace is in use, until this is dropped.
    pub fn hold_open(&self) {
        let _ = self.file.try_lock_shared();
    }

    pub fn is_held_open(&self) -> bool {
        let attempt = self.file.try_lock();
        let _ = self.file.unlock();
        matches!(attempt, Err(TryLockError::WouldBlock))
    }

    pub fn damaged(&self, what: impl Into<String>) -> TraceError {
        TraceError::damaged(&self.name, what)
    }

    /// The chunk at `offset`, if it is whole and passes its checksum.
    pub fn chunk_at(&self, offset: u64) -> Result<Option<JournalChunk>> {
        if offset.saturating_add(CHUNK_HEADER_LEN) > self.len {
            return Ok(None);
        }
        let mut bytes = [0; CHUNK_HEADER_LEN as usize];
        self.read(&mut bytes, offset)?;
        let [kind, stream, len] = [0, 4, 8].map(|at| u32::from_le_bytes(field(&bytes, at)));
        let checksum = u64::from_le_bytes(field(&bytes, 12));
        let chunk = JournalChunk { offset, kind: ChunkKind(kind), stream: StreamId(stream), len, checksum };
        if chunk.end() > self.len {
            return Ok(None);
        }
        // In pieces, since the length is not to be trusted yet.
        let mut hasher = chunk.hasher();
        let mut piece = vec![0; (len as usize).min(1 << 18)];
        for at in (offset + CHUNK_HEADER_LEN..chunk.end()).step_by(piece.len().max(1)) {
            piece.truncate((chunk.end() - at) as usize);
            self.read(&mut piece, at)?;
            hasher.update(&piece);
        }
        Ok((hasher.digest() == checksum).then_some(chunk))
    }

    /// The contents of a chunk that [`Journal::chunk_at`] gave.
    pub fn payload(&self, chunk: &JournalChunk) -> Result<Vec<u8>> {
        let mut payload = vec![0; chunk.len as usize];
        self.read(&mut payload, chunk.offset + CHUNK_HEADER_LEN)?;
        let mut hasher = chunk.hasher();
        hasher.update(&payload);
        if hasher.digest() != chunk.checksum {
            return Err(self.damaged("it changed while it was open"));
        }
        Ok(payload)
    }

    pub fn record<T: DeserializeOwned>(&self, chunk: &JournalChunk) -> Result<T> {
        let unreadable = || self.damaged(format!("the record at byte {} is unreadable", chunk.offset));
        if chunk.len > MAX_RECORD_LEN {
            return Err(unreadable());
        }
        postcard::from_bytes(&self.payload(chunk)?).map_err(|_| unreadable())
    }

    /// The record with which a chunk begins, and its length.
    pub fn prefix<T: DeserializeOwned>(&self, chunk: &JournalChunk) -> Result<(T, usize)> {
        let mut bytes = vec![0; chunk.len.min(MAX_PREFIX_LEN) as usize];
        self.read(&mut bytes, chunk.offset + CHUNK_HEADER_LEN)?;
        let unreadable = |_| self.damaged(format!("the chunk at byte {} is unreadable", chunk.offset));
        let (record, rest) = postcard::take_from_bytes(&bytes).map_err(unreadable)?;
        Ok((record, bytes.len() - rest.len()))
    }

    fn read(&self, into: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(into, offset).map_err(TraceError::io("read", &self.name))
    }
}
