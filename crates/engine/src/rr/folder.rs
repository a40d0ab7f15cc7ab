//! Traces that rr made. Each gets an index in its own folder, beside rr's files.

use std::path::Path;

use raconteur_core::model::Progress;
use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::{
    CutReason, Ending, Invocation, Trace, TraceError, carry_sources, is_trace, move_index,
};

use super::{index, leak_check, record};
use crate::error::Result;
use crate::record::{Launch, Recorded};

/// Whether `path` is a trace of either kind.
pub fn can_open(path: &Path) -> bool {
    is_trace(path) || index::holds_trace(path)
}

/// Opens a trace of either kind. One of rr's is indexed the first time.
pub fn open_trace(path: &Path, progress: &Progress) -> Result<Trace> {
    if is_trace(path) || !index::holds_trace(path) {
        return Ok(Trace::open(path)?);
    }
    let path = path.canonicalize().map_err(TraceError::io("open", path))?;
    let beside = ScratchDir::new_in(&path);
    let is_writable = beside.is_ok();
    let index = beside.or_else(|_| ScratchDir::new()).map_err(TraceError::io("index", &path))?;
    write_index(&path, index.path(), None, None, progress)?;
    if !is_writable {
        return Ok(Trace::open_with_index(&path, index)?);
    }
    move_index(index.path(), &path)?;
    Ok(Trace::open(&path)?)
}

/// Records into `path`, which does not exist or is an empty folder.
pub fn record_with_rr(
    launch: Launch,
    invocation: Invocation,
    path: &Path,
    progress: &Progress,
) -> Result<Recorded> {
    let _ = std::fs::remove_dir(path);
    let record::RrRecorded { cut, asked_to_stop } = record::record(launch, path, progress)?;
    let index = ScratchDir::new_in(path).map_err(TraceError::io("index", path))?;
    // A cancellation has stopped the program, and must not also cost its trace.
    let (ending, notices) = write_index(path, index.path(), Some(invocation), cut, &Progress::default())?;
    move_index(index.path(), path)?;
    let (length, holds, side_effects) = Default::default();
    Ok(Recorded { ending, notices, asked_to_stop, length, holds, side_effects })
}

fn write_index(
    trace: &Path,
    index: &Path,
    invocation: Option<Invocation>,
    cut: Option<CutReason>,
    progress: &Progress,
) -> Result<(Ending, Vec<String>)> {
    let is_ours = invocation.is_some();
    let (mut writer, ending) = index::write_index(trace, index, invocation, cut, progress)?;
    let mut notices = Vec::from_iter(is_ours.then(|| leak_check::notice(&writer)).flatten());
    if let Err(error) = carry_sources(&mut writer) {
        notices.push(format!("The trace lacks some source files: {error}."));
    }
    writer.finish(&ending, &notices)?;
    Ok((ending, notices))
}
