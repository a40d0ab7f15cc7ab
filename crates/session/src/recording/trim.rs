//! Keeps the end of a stored trace, with the marks that lie within it.

use std::path::Path;

use raconteur_core::model::{Pid, Progress, Tick};
use raconteur_core::trace::{StreamId, Trace, default_stream};

use super::run::prepare_output;
use crate::session::MarkBook;

/// What a trimmed trace has of the original's marks.
pub struct KeptMarks {
    pub kept: usize,
    pub left_out: usize,
}

/// `from` is a tick of the process `pid`, or else of the one that the trace opens on.
pub fn trim(
    trace: &Trace,
    (pid, from): (Option<Pid>, Tick),
    output: &Path,
    progress: &Progress,
) -> raconteur_core::Result<KeptMarks> {
    let stream = pid.map_or(Ok(default_stream(trace)), |pid| trace.stream_of(pid))?;
    let (mut marks, path) = (MarkBook::of(Some(trace)).read()?, prepare_output(output)?);
    raconteur_engine::trim(trace, stream, from, &path, progress)?;

    let (trimmed, total) = (Trace::open(&path)?, marks.len());
    marks.retain(|mark| {
        let stream = StreamId(mark.program);
        trimmed.stream(stream).is_ok() && mark.tick >= trimmed.start_of(stream)
    });
    let (kept, mut book) = (marks.len(), MarkBook::of(Some(&trimmed)));
    if total > 0 {
        book.write(marks);
    }
    match book.unsaved {
        None => Ok(KeptMarks { kept, left_out: total - kept }),
        Some(_) => {
            Err(invalid!("cannot save the marks in {}; free some space and trim again", path.display()))
        }
    }
}
