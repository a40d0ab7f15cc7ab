//! Finds where a failing run first parts from a passing one.

use raconteur_analysis::Run;
use raconteur_analysis::investigate::compare::{Comparison, Replayed, compare};
use raconteur_core::Result;
use raconteur_core::model::{Direction, Progress, Tick};
use raconteur_core::symbols::LibraryCode;
use raconteur_core::trace::{History, Trace, TraceError, default_stream};

use crate::backend::Replay;
use crate::backend::stepping::nearest_user_code;

/// Compares the process that failed in `bad` with one of `good` that ran the same executable, if any did.
pub async fn compare_traces(
    good: Trace,
    bad: Trace,
    library_code: &LibraryCode,
    progress: &Progress,
) -> Result<Option<Comparison>> {
    let executable = |trace: &Trace, stream| {
        let path = &trace.file(trace.stream(stream)?.header.executable)?.local;
        std::fs::read(path).map_err(TraceError::io("read", path))
    };
    let failed = default_stream(&bad);
    let wanted = executable(&bad, failed)?;
    let all = good.streams().iter().map(|stream| stream.id);
    let mut candidates = [failed, default_stream(&good)].into_iter().chain(all);
    let passed = candidates.find(|&stream| executable(&good, stream).is_ok_and(|bytes| bytes == wanted));
    let Some(passed) = passed else { return Ok(None) };
    let good = Replay::open(good, passed, library_code, &[])?;
    let bad = Replay::open(bad, failed, library_code, &[])?;
    compare(&good, &bad, progress).await.map(Some)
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

    async fn first_user_tick(&self, progress: &Progress) -> Result<Option<Tick>> {
        self.query(progress, |mut run| nearest_user_code(&mut run, Tick::ZERO, Direction::Forward)).await
    }
}
