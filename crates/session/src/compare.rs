//! Finds where a failing run first parts from a passing one.

use std::ffi::OsStr;
use std::path::Path;

use raconteur_analysis::Run;
use raconteur_analysis::investigate::compare::{Comparison, Replayed, compare};
use raconteur_core::Result;
use raconteur_core::model::{Direction, Progress, Tick};
use raconteur_core::symbols::{LibraryCode, Symbols};
use raconteur_core::trace::{History, StoredFile, StreamId, Trace, default_stream};

use crate::backend::Replay;
use crate::backend::stepping::nearest_user_code;

/// Compares the process that failed in `bad` with the one of `good` that ran the same program, in the same build
/// or another. `None` if none did.
pub async fn compare_traces(
    good: Trace,
    bad: Trace,
    library_code: &LibraryCode,
    progress: &Progress,
) -> Result<Option<Comparison>> {
    let (failed, likeliest) = (default_stream(&bad), default_stream(&good));
    let wanted = executable(&bad, failed)?;
    let candidates = || [failed, likeliest].into_iter().chain(good.streams().iter().map(|stream| stream.id));
    let with_same = |name: fn(&StoredFile) -> Option<&OsStr>| {
        candidates().find(|&stream| executable(&good, stream).is_ok_and(|file| name(file) == name(wanted)))
    };
    // A trace's copy of a file is named by its hash.
    let passed =
        with_same(|file| file.local.file_name()).or_else(|| with_same(|file| file.original.file_name()));
    let good = Replay::open(good, passed.unwrap_or(likeliest), library_code, &[])?;
    let bad = Replay::open(bad, failed, library_code, &[])?;
    if let Some(late) = [&good, &bad].into_iter().find(|replay| replay.history().starts_late) {
        bail!(
            "{} starts in the middle of its run, and runs are compared from their beginnings; record both whole",
            late.trace().path().display()
        );
    }
    compare(&good, &bad, progress).await
}

fn executable(trace: &Trace, stream: StreamId) -> Result<&StoredFile> {
    Ok(trace.file(trace.stream(stream)?.header.executable)?)
}

impl Replayed for Replay {
    async fn query<T: Send + 'static>(
        &self,
        progress: &Progress,
        analysis: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Replay::query(self, progress, analysis).await
    }

    fn history(&self) -> &History {
        Replay::history(self)
    }

    fn symbols(&self) -> &Symbols {
        Replay::symbols(self)
    }

    fn source(&self, path: &Path) -> Option<Vec<u8>> {
        std::fs::read(self.trace().source(path)?).ok()
    }

    async fn first_user_tick(&self, progress: &Progress) -> Result<Option<Tick>> {
        self.query(progress, |mut run| nearest_user_code(&mut run, Tick::ZERO, Direction::Forward)).await
    }
}
