//! An open trace: its streams and its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::error::{Result, TraceError};
use super::files::{FILES_FOLDER, NOTES_FOLDER, StoredFile, private_temporary_folder};
use super::index::{Index, StreamInfo, find_stream};
use super::journal::{FORMAT, HEADER_LEN, JOURNAL_NAME, Journal, Kind};
use super::records::{ChangedSources, FileRole, Finish, Invocation};
use super::{CutReason, Ending, FileId, RecordedCpu, StreamId, blame, pack};
use crate::model::Pid;
use crate::scratch::ScratchDir;

/// A recording, open for reading. Clones are cheap and share it.
#[derive(Clone, Debug)]
pub struct Trace(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    path: PathBuf,
    journal: Journal,
    invocation: Invocation,
    streams: Vec<StreamInfo>,
    finish: Option<Finish>,
    changed_sources: Option<ChangedSources>,
    /// Each with whether it matches its hash, once that has been checked.
    files: Vec<(StoredFile, OnceLock<bool>)>,
    sysroot: OnceLock<ScratchDir>,
    /// Finding it may read streams and files.
    culprit: OnceLock<StreamId>,
    unpacked: Option<ScratchDir>,
}

impl Trace {
    /// Whether `path` is meant as a trace, a folder or a packed one, be it whole or not.
    pub fn is_at(path: &Path) -> bool {
        path.join(JOURNAL_NAME).symlink_metadata().is_ok() || pack::is_pack(path)
    }

    /// Opens a trace's folder or a packed trace, and checks its journal. Nothing is written to it.
    pub fn open(name: &Path) -> Result<Trace> {
        let path = fs::canonicalize(name).map_err(TraceError::io("open", name))?;
        let unpacked = if pack::is_pack(&path) { Some(pack::unpack(name)?) } else { None };
        Trace::read(name, path, unpacked)
    }

    /// Opens the trace at `path` with a journal that lies elsewhere, as when the index of an rr trace
    /// could not be put in its folder.
    pub fn open_with_index(path: &Path, index: ScratchDir) -> Result<Trace> {
        Trace::read(path, path.into(), Some(index))
    }

    /// Moves a finished index into an rr trace's folder. The journal goes last, so it is whole or absent.
    pub fn move_index(from: &Path, to: &Path) -> Result<()> {
        let failed = TraceError::io("write to", to);
        super::create_private_folders(&to.join(FILES_FOLDER))?;
        for file in fs::read_dir(from.join(FILES_FOLDER)).map_err(&failed)?.flatten() {
            fs::rename(file.path(), to.join(FILES_FOLDER).join(file.file_name())).map_err(&failed)?;
        }
        fs::rename(from.join(JOURNAL_NAME), to.join(JOURNAL_NAME)).map_err(failed)?;
        super::sync_trace(to)
    }

    fn read(name: &Path, path: PathBuf, unpacked: Option<ScratchDir>) -> Result<Trace> {
        let folder = unpacked.as_ref().map_or(path.as_path(), ScratchDir::path);
        let journal = Journal::open(folder, name)?;
        journal.hold_open();
        let Index { invocation, files, streams, finish, changed_sources } = Index::read(&journal)?;
        let files = files.into_iter().map(|file| (StoredFile::new(file, folder), OnceLock::new())).collect();
        let sysroot = OnceLock::new();
        Ok(Trace(Arc::new(Opened {
            path,
            journal,
            invocation,
            streams,
            finish,
            changed_sources,
            files,
            culprit: OnceLock::new(),
            sysroot,
            unpacked,
        })))
    }

    /// Whether any raconteur has the trace in `folder` open.
    pub fn is_open_somewhere(folder: &Path) -> bool {
        Journal::open(folder, folder).is_ok_and(|journal| journal.is_held_open())
    }

    /// Removes a trace's own files. Its folder stays if someone has put other things in it.
    pub fn remove(path: &Path) -> Result<()> {
        let failed = TraceError::io("remove", path);
        if !path.is_dir() {
            return fs::remove_file(path).map_err(failed);
        }
        let folder = fs::canonicalize(path).map_err(&failed)?;
        for part in
            [FILES_FOLDER, NOTES_FOLDER].map(|part| folder.join(part)).iter().filter(|part| part.exists())
        {
            fs::remove_dir_all(part).map_err(&failed)?;
        }
        rr_files(&folder).try_for_each(fs::remove_file).map_err(&failed)?;
        fs::remove_file(folder.join(JOURNAL_NAME)).map_err(failed)?;
        let _ = fs::remove_dir(folder);
        Ok(())
    }

    /// The absolute path of the folder or the packed file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The version of the format that it is written in.
    pub fn format(&self) -> u32 {
        FORMAT
    }

    pub fn invocation(&self) -> &Invocation {
        &self.0.invocation
    }

    /// Whether rr recorded it. The journal is then only an index, and the states are in rr's files.
    pub fn is_by_rr(&self) -> bool {
        self.0.invocation.recorder.ends_with(" with rr")
    }

    pub fn cpu(&self) -> &RecordedCpu {
        &self.0.invocation.cpu
    }

    /// Sentences on what recording changed, such as a leak check switched off.
    pub fn notices(&self) -> &[String] {
        self.0.finish.as_ref().map_or(&[], |finish| &finish.notices)
    }

    /// How the launched process ended, after any execs.
    pub fn ending(&self) -> &Ending {
        &blame::last_image(self.streams(), &self.0.streams[0]).ending
    }

    /// In order of creation. There is at least one.
    pub fn streams(&self) -> &[StreamInfo] {
        &self.0.streams
    }

    pub fn stream(&self, id: StreamId) -> Result<&StreamInfo> {
        find_stream(self.streams(), id)
            .ok_or_else(|| self.journal().damaged(format!("it has no stream {}", id.0)))
    }

    /// Whether any process crashed, whatever its parent made of that.
    pub fn has_crash(&self) -> bool {
        self.streams().iter().any(|stream| blame::crashed(&stream.ending))
    }

    /// The first process that crashed, other than the one that ran `stream`.
    pub fn other_crash(&self, stream: StreamId) -> Option<&StreamInfo> {
        let crashed =
            self.streams().iter().filter(|other| other.id != stream && blame::crashed(&other.ending));
        crashed.min_by_key(|other| other.end_time)
    }

    /// The last program that a process ran.
    pub fn stream_of(&self, pid: Pid) -> Result<StreamId> {
        let stream = self.streams().iter().rfind(|stream| stream.header.pid == pid);
        stream.map(|stream| stream.id).ok_or(TraceError::NoSuchProcess(pid))
    }

    pub(super) fn culprit(&self) -> &OnceLock<StreamId> {
        &self.0.culprit
    }

    /// Where a file lay when the program ran.
    pub fn original_path(&self, id: FileId) -> Option<&Path> {
        self.0.files.get(id.0 as usize).map(|(file, _)| file.original.as_path())
    }

    /// A file that the trace carries. It is checked against its hash when first asked for.
    pub fn file(&self, id: FileId) -> Result<&StoredFile> {
        let Some((file, intact)) = self.0.files.get(id.0 as usize) else {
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
        (0..self.0.files.len() as u32).map(|id| self.file(FileId(id))).collect()
    }

    /// The trace's copy of the source file that a frame's `path` names.
    pub fn source(&self, path: &Path) -> Option<PathBuf> {
        let is_named = |file: &StoredFile| {
            file.role == FileRole::Source && Path::new(&*file.original.to_string_lossy()) == path
        };
        let id = self
            .0
            .files
            .iter()
            .position(|(file, _)| is_named(file))
            .filter(|_| !self.source_had_changed(path))?;
        self.file(FileId(id as u32)).ok().map(|file| file.local.clone())
    }

    /// Whether each source was compared with the build before it was carried. 0.1.0 carried them all.
    pub fn has_checked_sources(&self) -> bool {
        self.0.changed_sources.is_some()
    }

    /// Whether the source file that a frame's `path` names was, when recorded, not what was compiled.
    pub fn source_had_changed(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        match &self.0.changed_sources {
            Some(changed) => changed.paths.iter().any(|other| String::from_utf8_lossy(other) == path),
            None => self
                .notices()
                .iter()
                .any(|notice| notice.starts_with(&format!("{path} changed after the build"))),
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

    /// The bytes that the trace at `path` takes, whether it opens or not.
    pub fn size_at(path: &Path) -> u64 {
        let files =
            fs::read_dir(path.join(FILES_FOLDER)).into_iter().flatten().flatten().map(|file| file.path());
        let parts = files
            .chain(rr_files(path))
            .chain([path.join(JOURNAL_NAME), path.into()])
            .filter_map(|part| part.metadata().ok());
        parts.filter(|part| part.is_file()).map(|part| part.len()).sum()
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.0.journal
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

/// rr's own files, if `folder` holds a trace of rr's.
pub(super) fn rr_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    const NAMES: [&str; 5] = ["version", "events", "mmaps", "tasks", "data"];
    let is_rrs = NAMES.iter().all(|name| folder.join(name).is_file());
    let names = is_rrs.then(|| fs::read_dir(folder)).into_iter().flatten().flatten().flatten();
    let is_part =
        |name: &str| NAMES.contains(&name) || name.starts_with("mmap_") || name.starts_with("cloned_data_");
    let parts: Vec<_> = names.filter(|file| is_part(&file.file_name().to_string_lossy())).collect();
    parts.into_iter().map(|file| file.path())
}

/// What a list of traces shows. Reading it takes the same time for a trace of any size.
#[derive(Clone, Debug)]
pub struct Summary {
    pub invocation: Invocation,
    /// How the launched process ended. `None` while it is still being recorded.
    pub ending: Option<Ending>,
}

impl Summary {
    pub fn read(folder: &Path) -> Result<Summary> {
        let journal = Journal::open(folder, folder)?;
        let chunk = |offset, kind| match journal.chunk_at(offset)? {
            Some(chunk) if chunk.kind == kind => Ok(chunk),
            _ => Err(journal.damaged(format!("the chunk at byte {offset} fails its checksum"))),
        };
        let invocation = journal.record(&chunk(HEADER_LEN, Kind::INVOCATION)?)?;
        let ending = match journal.seal {
            Some(seal) => Some(journal.record::<Finish>(&chunk(seal.last_chunk, Kind::FINISH)?)?.ending),
            None if journal.is_being_written() => None,
            None => Some(Ending::CutShort(CutReason::RecorderLost)),
        };
        Ok(Summary { invocation, ending })
    }
}
