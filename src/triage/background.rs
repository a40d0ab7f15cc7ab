//! Runs blocking work for an asynchronous caller.

use std::panic::resume_unwind;
use std::time::Duration;

use raconteur_core::model::{CancelOnDrop, Cancelled, Progress};

use super::error::{Result, TriageError};

/// How soon a wait notices that it is cancelled.
pub const HEARTBEAT: Duration = Duration::from_millis(20);

/// `work` is told to stop when `progress` is cancelled or the future is dropped. It is told through
/// a `Progress` of its own, since the recorders that it is passed to count their ticks in it.
pub async fn off_thread<T: Send + 'static>(
    progress: &Progress,
    work: impl FnOnce(&Progress) -> Result<T> + Send + 'static,
) -> Result<T> {
    let guard = CancelOnDrop(Progress::default());
    let stop = guard.0.clone();
    let mut task = tokio::task::spawn_blocking(move || work(&stop));
    loop {
        if progress.check().is_err() {
            guard.0.cancel();
        }
        if let Ok(ended) = tokio::time::timeout(HEARTBEAT, &mut task).await {
            return ended.unwrap_or_else(|error| match error.try_into_panic() {
                Ok(panic) => resume_unwind(panic),
                Err(_) => Err(Cancelled.into()),
            });
        }
    }
}

/// Being stopped is no failure.
pub fn unless_stopped(ended: Result<()>) -> Result<()> {
    if matches!(ended, Err(TriageError::Cancelled(_))) { Ok(()) } else { ended }
}

/// Runs `work(0)` to `work(count - 1)`, each on a thread. The first failure stops the others, and
/// is the result.
pub fn in_parallel(count: usize, stop: &Progress, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let work = |index| unless_stopped(work(index)).inspect_err(|_| stop.cancel());
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
