//! Adds the user's sources and debug files to a trace, so that it opens after they are gone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{FileRole, TraceError, TraceWriter};
use crate::symbols::{BuiltSource, LibraryCode, find_debug_files, is_newer_than_build, user_source_files};

/// Debug info may name any file as a source. One larger than this is no use to a reader.
const MAX_SOURCE_LEN: u64 = 32 << 20;

/// Leaves out files that are missing or unreadable, and sources that changed after the build. Gives those.
pub fn carry_sources(writer: &mut TraceWriter) -> Result<Vec<PathBuf>, TraceError> {
    let library_code = LibraryCode::default();
    let mut sources = BTreeMap::<PathBuf, bool>::new();
    for (file, is_executable) in writer.files() {
        let own = user_source_files(&file.local, &file.original, is_executable, &library_code);
        if !own.is_empty() {
            for debug in find_debug_files(&file.local, &file.original, &[]) {
                if let Ok(contents) = File::open(&debug.file) {
                    writer.add_file_as(FileRole::DebugInfo, &contents, &debug.original)?;
                }
            }
        }
        let built = writer.modified(&file);
        for source in own {
            *sources.entry(source.path.clone()).or_default() |= has_changed(&source, built);
        }
    }
    let changed: Vec<_> =
        sources.extract_if(.., |_, has_changed| *has_changed).map(|(path, _)| path).collect();
    writer.note_changed_sources(&changed)?;
    for path in sources.keys() {
        open_source(path).map(|file| writer.add_file_as(FileRole::Source, &file, path)).transpose()?;
    }
    Ok(changed)
}

/// Whether the file is now not what was compiled at `built`.
fn has_changed(source: &BuiltSource, built: Option<SystemTime>) -> bool {
    let Some(mut file) = open_source(&source.path) else { return false };
    let mut contents = Vec::new();
    let matches = file.read_to_end(&mut contents).ok().and_then(|_| source.matches(&contents));
    let modified = file.metadata().and_then(|about| about.modified()).ok();
    let is_newer = modified.zip(built).is_some_and(|(modified, built)| is_newer_than_build(modified, built));
    matches.map_or(is_newer, |matches| !matches)
}

fn open_source(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|about| about.is_file() && about.len() <= MAX_SOURCE_LEN)?;
    File::open(path).ok()
}
