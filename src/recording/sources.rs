//! Adds the user's sources and debug files to a trace, so that it opens after they are gone.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::symbols::{LibraryCode, find_debug_files, user_source_files};
use crate::trace::{FileRole, TraceError, TraceWriter};

/// Debug info may name any file as a source. One larger than this is no use to a reader.
const MAX_SOURCE_LEN: u64 = 32 << 20;
/// Files that were copied together differ in age by about this much.
const COPY_TIME: Duration = Duration::from_secs(2);

/// Leaves out files that are missing or unreadable. Gives a source that is newer than what was
/// built from it, if there is one.
pub fn carry(writer: &mut TraceWriter) -> Result<Option<PathBuf>, TraceError> {
    let mut stale = None;
    let library_code = LibraryCode::default();
    let mut sources = BTreeSet::new();
    for (file, is_executable) in writer.files() {
        let own = user_source_files(&file.local, &file.original, is_executable, &library_code);
        if !own.is_empty() {
            for debug in find_debug_files(&file.local, &file.original, &[]) {
                if let Ok(contents) = File::open(&debug.file) {
                    writer.add_file_as(FileRole::DebugInfo, &contents, &debug.original)?;
                }
            }
        }
        stale = stale.or_else(|| own.iter().find(|source| is_newer(source, &file.original)).cloned());
        sources.extend(own);
    }
    sources.iter().try_for_each(|source| add_source(writer, source))?;
    Ok(stale)
}

fn is_newer(source: &Path, binary: &Path) -> bool {
    let [source, binary] = [source, binary].map(|path| path.metadata().and_then(|file| file.modified()).ok());
    source.zip(binary).is_some_and(|(source, binary)| source > binary + COPY_TIME)
}

fn add_source(writer: &mut TraceWriter, path: &Path) -> Result<(), TraceError> {
    if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_SOURCE_LEN)
        && let Ok(file) = File::open(path)
    {
        writer.add_file_as(FileRole::Source, &file, path)?;
    }
    Ok(())
}
