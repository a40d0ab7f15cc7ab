//! An open trace: its streams and its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::archive;
use super::clock::RunClock;
use super::codec::io_calls_in;
use super::error::{Result, TraceError};
use super::event::{Ending, FileId, RecordedCpu, StreamId, StreamOrigin, crashed};
use super::exercise::Exercise;
use super::files::{NOTES_FOLDER, StoredFile, private_temporary_folder};
use super::index::{JournalIndex, StreamInfo, last_image};
use super::journal::Journal;
use super::notes::Note;
use super::pages::{MemoryReader, PageTable};
use super::reader::EventReader;
use super::records::{FileRole, Invocation};
use super::senders::IoLog;
use super::snapshot::{Snapshot, StoredSnapshot};
use crate::model::{Pid, Tick};
use crate::scratch::ScratchDir;

/// A recording, open for reading. Clones are cheap and share it.
#[derive(Clone, Debug)]
pub struct Trace(Arc<OpenTrace>);

#[derive(Debug)]
struct OpenTrace {
    path: PathBuf,
    index: Arc<JournalIndex>,
    /// Each with whether it matches its hash, once that has been checked.
    files: BTreeMap<FileId, (StoredFile, OnceLock<bool>)>,
    sysroot: OnceLock<ScratchDir>,
    /// The stream that it opens on. Finding that may read streams and files.
    blamed: OnceLock<StreamId>,
    io_log: OnceLock<IoLog>,
    clock: OnceLock<RunClock>,
    unpacked: Option<ScratchDir>,
}

impl Trace {
    /// Opens a trace's folder or a packed trace, and checks its journal. Nothing is written to it.
    pub fn open(name: &Path) -> Result<Trace> {
        let path = fs::canonicalize(name).map_err(TraceError::io("open", name))?;
        let unpacked = if archive::is_pack(&path) { Some(archive::unpack(name)?) } else { None };
        Trace::read(name, path, unpacked)
    }

    /// Opens the trace at `path` with a journal that lies elsewhere, as when the index of an rr trace
    /// could not be put in its folder.
    pub fn open_with_index(path: &Path, index: ScratchDir) -> Result<Trace> {
        Trace::read(path, path.into(), Some(index))
    }

    fn read(name: &Path, path: PathBuf, unpacked: Option<ScratchDir>) -> Result<Trace> {
        let folder = unpacked.as_ref().map_or(path.as_path(), ScratchDir::path);
        let journal = Journal::open(folder, name)?;
        journal.hold_open();
        let index = Arc::new(JournalIndex::read(journal)?);
        let files = index
            .files
            .iter()
            .map(|(&id, file)| (id, (StoredFile::new(file.clone(), folder), OnceLock::new())))
            .collect();
        let (sysroot, blamed, io_log, clock) = Default::default();
        Ok(Trace(Arc::new(OpenTrace { path, index, files, sysroot, blamed, io_log, clock, unpacked })))
    }

    /// The absolute path of the folder or the packed file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The version of the format that it is written in.
    pub fn format(&self) -> u32 {
        self.journal().format
    }

    pub fn invocation(&self) -> &Invocation {
        &self.0.index.invocation
    }

    /// Whether rr recorded it. The journal is then only an index, and the states are in rr's files.
    pub fn is_by_rr(&self) -> bool {
        self.0.index.invocation.recorder.ends_with(" with rr")
    }

    pub fn cpu(&self) -> &RecordedCpu {
        &self.0.index.invocation.cpu
    }

    /// Sentences on what recording changed, such as a leak check switched off.
    pub fn notices(&self) -> &[String] {
        self.0.index.finish.as_ref().map_or(&[], |finish| &finish.notices)
    }

    /// How the launched process ended, after any execs.
    pub fn ending(&self) -> &Ending {
        match (self.0.index.root(), &self.0.index.finish) {
            (None, Some(finish)) => &finish.ending,
            _ => &last_image(self.streams(), self.root()).ending,
        }
    }

    /// The first stream of the process that was launched or attached to. If that ended before the trace
    /// begins, the first that there is.
    pub fn root(&self) -> &StreamInfo {
        self.0.index.root().unwrap_or(&self.0.index.streams[0])
    }

    /// How long after the recording began the trace does, if it has lost its beginning.
    pub fn cut_at(&self) -> Option<Duration> {
        self.0.index.cut.map(|cut| Duration::from_nanos(cut.time))
    }

    /// Whether the run did anything before the trace begins.
    pub fn starts_late(&self) -> bool {
        let is_late = |stream: &StreamInfo| matches!(stream.header.origin, StreamOrigin::Snapshot { .. });
        self.0.index.cut.is_some() || self.streams().iter().any(is_late)
    }

    /// In order of creation. There is at least one.
    pub fn streams(&self) -> &[StreamInfo] {
        &self.0.index.streams
    }

    pub fn stream(&self, id: StreamId) -> Result<&StreamInfo> {
        self.0.index.stream(id)
    }

    /// A stream's own events.
    pub fn events(&self, stream: StreamId) -> Result<EventReader> {
        EventReader::new(self.0.index.clone(), stream, false)
    }

    /// The same, but much quicker, as it may leave out all that is not output, mappings, threads or signals.
    pub fn outline(&self, stream: StreamId) -> Result<EventReader> {
        Ok(self.events(stream)?.skimming())
    }

    /// A stream's events from its `Start` or its first snapshot: a forked child's inherited ones come first.
    pub fn lineage(&self, stream: StreamId) -> Result<EventReader> {
        EventReader::new(self.0.index.clone(), stream, true)
    }

    /// A stream, and then each whose history it inherits.
    fn ancestry(&self, stream: StreamId) -> impl Iterator<Item = &StreamInfo> {
        std::iter::successors(self.stream(stream).ok(), |child| self.stream(child.forked_from()?).ok())
    }

    /// The snapshots of a stream's history, the inherited ones too, in order.
    pub fn snapshots(&self, stream: StreamId) -> Vec<StoredSnapshot> {
        let (mut snapshots, mut until) = (Vec::new(), Tick(u64::MAX));
        for part in self.ancestry(stream) {
            snapshots.extend(part.snapshots.iter().rev().filter(|it| it.at.tick <= until.min(part.end)));
            until = part.first_tick();
        }
        snapshots.reverse();
        snapshots
    }

    /// The snapshot with which a stream's history begins, unless that is with an exec.
    pub fn first_snapshot(&self, stream: StreamId) -> Option<StoredSnapshot> {
        let oldest = self.ancestry(stream).last()?;
        let is_late = matches!(oldest.header.origin, StreamOrigin::Snapshot { .. });
        oldest.snapshots.first().copied().filter(|_| is_late)
    }

    /// The first tick of a stream's history.
    pub fn start_of(&self, stream: StreamId) -> Tick {
        self.first_snapshot(stream).map_or(Tick::ZERO, |first| first.at.tick)
    }

    pub fn snapshot(&self, stored: &StoredSnapshot) -> Result<Snapshot> {
        stored.read(self.journal())
    }

    /// The contents of a snapshot's pages, or of some of them.
    pub fn memory<'a>(&'a self, pages: &'a PageTable) -> MemoryReader<'a> {
        MemoryReader::new(&self.0.index, pages)
    }

    /// Whether any process crashed, whatever its parent made of that.
    pub fn has_crash(&self) -> bool {
        self.streams().iter().any(|stream| crashed(&stream.ending))
    }

    /// The first process that crashed, other than the one that ran `stream`.
    pub fn other_crash(&self, stream: StreamId) -> Option<&StreamInfo> {
        let crashed = self.streams().iter().filter(|other| other.id != stream && crashed(&other.ending));
        crashed.min_by_key(|other| other.end_time)
    }

    /// The last program that a process ran.
    pub fn stream_of(&self, pid: Pid) -> Result<StreamId> {
        let stream = self.streams().iter().rfind(|stream| stream.header.pid == pid);
        stream.map(|stream| stream.id).ok_or(TraceError::NoSuchProcess(pid))
    }

    /// The stream that ran `tick` of the history of `stream`: itself, or an ancestor if that was before a fork.
    pub fn owner_of(&self, mut stream: StreamId, tick: Tick) -> StreamId {
        while let Ok(info) = self.stream(stream)
            && let Some(parent) = info.forked_from().filter(|_| tick < info.first_tick())
        {
            stream = parent;
        }
        stream
    }

    /// The clock that its processes share. The first call reads every event.
    pub fn clock(&self) -> Result<&RunClock> {
        get_or_try(&self.0.clock, || RunClock::read(self))
    }

    /// Whether it says where any read or write went. The traces of rr and of 0.1.0 do not.
    pub fn has_io_calls(&self) -> bool {
        !self.0.index.io_chunks.is_empty()
    }

    pub(super) fn io_log(&self) -> Result<&IoLog> {
        get_or_try(&self.0.io_log, || {
            let mut calls = Vec::new();
            for chunk in &self.0.index.io_chunks {
                calls.extend(io_calls_in(self.journal(), chunk)?);
            }
            if let Some(cut) = self.0.index.cut {
                calls.retain(|call| call.ended >= cut.time && self.stream(call.stream).is_ok());
            }
            Ok(IoLog::new(calls, self.starts_late()))
        })
    }

    pub(super) fn blamed(&self) -> &OnceLock<StreamId> {
        &self.0.blamed
    }

    /// Where a file lay when the program ran.
    pub fn original_path(&self, id: FileId) -> Option<&Path> {
        self.0.files.get(&id).map(|(file, _)| file.original.as_path())
    }

    /// The same for every file.
    pub(super) fn original_paths(&self) -> impl Iterator<Item = &Path> {
        self.0.files.values().map(|(file, _)| file.original.as_path())
    }

    /// A file that the trace carries. It is checked against its hash when first asked for.
    pub fn file(&self, id: FileId) -> Result<&StoredFile> {
        let Some((file, intact)) = self.0.files.get(&id) else {
            return Err(self.journal().damaged(format!("it has no file {}", id.0)));
        };
        if *intact.get_or_init(|| file.contents.are_in(&file.local)) {
            Ok(file)
        } else {
            Err(self.journal().damaged(format!("its copy of {:?} is missing or altered", file.original)))
        }
    }

    /// All the files that the trace carries, checked.
    pub fn files(&self) -> Result<Vec<&StoredFile>> {
        self.0.files.keys().map(|&id| self.file(id)).collect()
    }

    /// The trace's copy of the source file that a frame's `path` names.
    pub fn source(&self, path: &Path) -> Option<PathBuf> {
        let is_named = |file: &StoredFile| {
            file.role == FileRole::Source && Path::new(&*file.original.to_string_lossy()) == path
        };
        let found = self.0.files.iter().find(|(_, (file, _))| is_named(file));
        let (&id, _) = found.filter(|_| !self.source_had_changed(path))?;
        self.file(id).ok().map(|file| file.local.clone())
    }

    /// Whether each source was compared with the build before it was carried. 0.1.0 carried them all.
    pub fn has_checked_sources(&self) -> bool {
        self.0.index.changed_sources.is_some()
    }

    /// Whether the source file that a frame's `path` names was, when recorded, not what was compiled.
    pub fn source_had_changed(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        match &self.0.index.changed_sources {
            Some(changed) => changed.paths.iter().any(|other| String::from_utf8_lossy(other) == path),
            // A trace of 0.1.0 says so only in a notice.
            None => {
                self.notices().iter().any(|it| it.starts_with(&format!("{path} changed after the build")))
            }
        }
    }

    /// A temporary folder in which each file lies at its original path. Where a path held several
    /// files during the run, it has the last.
    pub fn sysroot(&self) -> Result<&Path> {
        if let Some(root) = self.0.sysroot.get() {
            return Ok(root.path());
        }
        let root = private_temporary_folder()?;
        for file in self.files()?.into_iter().rev().filter(|file| !self.source_had_changed(&file.original)) {
            // A path that is taken or that cannot exist only costs gdb that file's symbols.
            let _ = file.link_under(root.path());
        }
        Ok(self.0.sysroot.get_or_init(|| root).path())
    }

    pub(super) fn index(&self) -> &JournalIndex {
        &self.0.index
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.0.index.journal
    }

    pub fn note(&self, name: &str) -> Note {
        Note::of(self.path(), self.folder(), name)
    }

    pub fn exercise(&self) -> Result<Exercise> {
        Exercise::read(&self.notes_folder(), self.path())
    }

    /// Where marks and the like are kept. It may not exist yet, and is temporary if the trace is packed.
    pub fn notes_folder(&self) -> PathBuf {
        self.folder().join(NOTES_FOLDER)
    }

    /// The folder that holds the journal: a temporary one if the trace is packed.
    pub(super) fn folder(&self) -> &Path {
        self.0.unpacked.as_ref().map_or(self.path(), ScratchDir::path)
    }
}

fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
