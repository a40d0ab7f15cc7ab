//! The files that a trace which is being written carries.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::TraceWriter;
use crate::trace::error::{Result, TraceError};
use crate::trace::files::{self, StoredFile};
use crate::trace::journal::ChunkKind;
use crate::trace::records::{ChangedSources, FileRecord, FileRole};
use crate::trace::{FileId, StreamId};

/// Tells that a file is one already carried, without reading it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct FileVersion {
    original: PathBuf,
    device_and_inode: (u64, u64),
    size: u64,
    changed: (i64, i64),
    modified: Option<SystemTime>,
}

#[derive(Clone, Default)]
pub(super) struct CarriedFiles {
    pub records: BTreeMap<FileId, FileRecord>,
    next: u32,
    known: HashMap<FileVersion, FileId>,
    pub executables: HashSet<FileId>,
    /// Those that have been asked for since this was last emptied.
    pub asked_for: BTreeSet<FileId>,
    pub bytes: u64,
}

impl CarriedFiles {
    /// Removes all but `kept` from the trace in `folder`.
    pub fn keep_only(&mut self, kept: &BTreeSet<FileId>, folder: &Path) {
        for (_, gone) in Vec::from_iter(self.records.extract_if(.., |id, _| !kept.contains(id))) {
            self.bytes -= gone.size;
            if self.records.values().all(|other| other.blake3 != gone.blake3) {
                let _ = fs::remove_file(StoredFile::new(gone, folder).local);
            }
        }
        self.known.retain(|_, id| kept.contains(id));
        self.executables.retain(|id| kept.contains(id));
    }
}

impl TraceWriter {
    /// Carries a file that the program mapped. Asking again for an unchanged file is free.
    pub fn add_file(&mut self, file: &File, original: &Path) -> Result<FileId> {
        self.add_file_as(FileRole::Mapped, file, original)
    }

    pub fn add_file_as(&mut self, role: FileRole, file: &File, original: &Path) -> Result<FileId> {
        let metadata = file.metadata().map_err(TraceError::io("read", original))?;
        let identity = FileVersion {
            original: original.into(),
            device_and_inode: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            modified: metadata.modified().ok(),
        };
        let carried = &mut self.carried;
        let id = carried.known.get(&identity).copied().unwrap_or(FileId(carried.next));
        if let Entry::Vacant(new) = carried.records.entry(id) {
            let contents = files::carry(file, &self.folder, self.pool.as_ref())?;
            let record = FileRecord {
                role,
                original: original.into(),
                size: contents.size,
                blake3: contents.hash.into(),
            };
            self.journal.append_file(id, &record)?;
            new.insert(record);
            carried.known.insert(identity, id);
            (carried.next, carried.bytes) = (id.0 + 1, carried.bytes + contents.size);
        }
        carried.asked_for.insert(id);
        Ok(id)
    }

    /// The files carried so far, each with whether it was run as a program.
    pub fn files(&self) -> Vec<(StoredFile, bool)> {
        let describe = |id| (self.stored(id), self.carried.executables.contains(id));
        self.carried.records.keys().map(describe).collect()
    }

    /// One of those, unless the trace has lost it with its beginning.
    pub fn file(&self, id: FileId) -> Option<StoredFile> {
        self.carried.records.contains_key(&id).then(|| self.stored(&id))
    }

    fn stored(&self, id: &FileId) -> StoredFile {
        StoredFile::new(self.carried.records[id].clone(), &self.folder)
    }

    /// When a carried file was last written before it was carried. It may have been rebuilt since.
    pub fn modified(&self, file: &StoredFile) -> Option<SystemTime> {
        let versions = self.carried.known.iter();
        let own =
            versions.filter(|(version, id)| version.original == file.original && self.stored(id) == *file);
        own.filter_map(|(version, _)| version.modified).max()
    }

    /// Notes that the sources have been compared with the build, and which of them differ.
    pub fn note_changed_sources(&mut self, paths: &[PathBuf]) -> Result<()> {
        let paths = paths.iter().map(|path| path.as_os_str().as_encoded_bytes().to_vec()).collect();
        self.journal.append_record(ChunkKind::CHANGED_SOURCES, StreamId(0), &ChangedSources { paths })
    }
}
