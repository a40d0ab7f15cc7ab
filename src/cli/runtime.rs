//! Runs the asynchronous part of a command, so that Ctrl-C and its kin let it put its things away.

use color_eyre::Result;
use raconteur_core::model::Progress;

use super::exit::Interrupted;
use super::output::spinner;
use crate::interruptions::Interruptions;

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(work)
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

/// Sees `work` to its end. A signal only calls `stop`, and is given with the result.
pub async fn until_signal<T>(
    work: impl Future<Output = T>,
    stop: impl FnOnce(),
    signals: &mut Interruptions,
) -> (T, Option<i32>) {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        result = &mut work => (result, None),
        signal = signals.next() => {
            stop();
            (work.await, Some(signal))
        }
    }
}

/// The same for work that is all of a command.
pub fn until_interrupted<T>(work: impl Future<Output = T>, stop: impl FnOnce()) -> Result<(T, Option<i32>)> {
    block_on(async { Ok(until_signal(work, stop, &mut Interruptions::new()?).await) })
}

/// Runs `work` under a spinner. A signal cancels it, and is the error.
pub fn interruptible<T, F: Future<Output = Result<T>>>(
    activity: &'static str,
    work: impl FnOnce(Progress) -> F,
) -> Result<T> {
    let progress = Progress::default();
    let _spinner = spinner(activity, &progress);
    let (done, signal) = until_interrupted(work(progress.clone()), || progress.cancel())?;
    signal.map_or(done, |signal| Err(Interrupted(signal).into()))
}
