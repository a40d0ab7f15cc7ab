//! What can be asked of a trace, or done to it, without opening it.

use std::fs;
use std::path::{Path, PathBuf};

use super::archive::is_pack;
use super::error::{Result, TraceError};
use super::event::{CutReason, Ending};
use super::files::{FILES_FOLDER, NOTES_FOLDER, create_private_folders, sync_trace};
use super::journal::{ChunkKind, HEADER_LEN, JOURNAL_NAME, Journal, NEXT_JOURNAL_NAME};
use super::records::{Finish, Invocation};

/// Whether `path` is meant as a trace, a folder or a packed one, be it whole or not.
pub fn is_trace(path: &Path) -> bool {
    path.join(JOURNAL_NAME).symlink_metadata().is_ok() || is_pack(path)
}

/// Whether any raconteur has the trace in `folder` open.
pub fn is_trace_open(folder: &Path) -> bool {
    Journal::open(folder, folder).is_ok_and(|journal| journal.is_held_open())
}

/// The bytes that the trace at `path` takes, whether it opens or not.
pub fn trace_size(path: &Path) -> u64 {
    let files = fs::read_dir(path.join(FILES_FOLDER)).into_iter().flatten().flatten().map(|file| file.path());
    let parts = files
        .chain(rr_files(path))
        .chain([path.join(JOURNAL_NAME), path.join(NEXT_JOURNAL_NAME), path.into()])
        .filter_map(|part| part.metadata().ok());
    parts.filter(|part| part.is_file()).map(|part| part.len()).sum()
}

/// Removes a trace's own files. Its folder stays if someone has put other things in it.
pub fn remove_trace(path: &Path) -> Result<()> {
    let failed = TraceError::io("remove", path);
    if !path.is_dir() {
        return fs::remove_file(path).map_err(failed);
    }
    let folder = fs::canonicalize(path).map_err(&failed)?;
    for part in [FILES_FOLDER, NOTES_FOLDER].map(|part| folder.join(part)).iter().filter(|part| part.exists())
    {
        fs::remove_dir_all(part).map_err(&failed)?;
    }
    rr_files(&folder).try_for_each(fs::remove_file).map_err(&failed)?;
    let _ = fs::remove_file(folder.join(NEXT_JOURNAL_NAME));
    fs::remove_file(folder.join(JOURNAL_NAME)).map_err(failed)?;
    let _ = fs::remove_dir(folder);
    Ok(())
}

/// Moves a finished index into an rr trace's folder. The journal goes last, so it is whole or absent.
pub fn move_index(from: &Path, to: &Path) -> Result<()> {
    let failed = TraceError::io("write to", to);
    create_private_folders(&to.join(FILES_FOLDER))?;
    for file in fs::read_dir(from.join(FILES_FOLDER)).map_err(&failed)?.flatten() {
        fs::rename(file.path(), to.join(FILES_FOLDER).join(file.file_name())).map_err(&failed)?;
    }
    fs::rename(from.join(JOURNAL_NAME), to.join(JOURNAL_NAME)).map_err(failed)?;
    sync_trace(to)
}

/// rr's own files, if `folder` holds a trace of rr's.
pub fn rr_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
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
        let invocation = journal.record(&chunk(HEADER_LEN, ChunkKind::INVOCATION)?)?;
        let ending = match journal.seal {
            Some(seal) => Some(journal.record::<Finish>(&chunk(seal.last_chunk, ChunkKind::FINISH)?)?.ending),
            None if journal.is_being_written() => None,
            None => Some(Ending::CutShort(CutReason::RecorderLost)),
        };
        Ok(Summary { invocation, ending })
    }
}
