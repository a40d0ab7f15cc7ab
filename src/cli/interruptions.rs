//! Ctrl-C and its kin, for commands that have things to put away.

use std::process::ExitCode;

use color_eyre::Result;
use raconteur_core::model::Progress;

use super::output::spinner;
pub use crate::interruptions::Interruptions;

/// Runs `work` under a spinner. A signal cancels it, lets it put its things away, and is the error.
pub async fn interruptible<T>(
    activity: &'static str,
    work: impl AsyncFnOnce(Progress) -> Result<T>,
) -> Result<T> {
    let mut interruptions = Interruptions::new()?;
    let progress = Progress::default();
    let _spinner = spinner(activity, &progress);
    let mut working = std::pin::pin!(work(progress.clone()));
    tokio::select! {
        done = &mut working => done,
        signal = interruptions.next() => {
            progress.cancel();
            let _ = working.await;
            Err(Interrupted(signal).into())
        }
    }
}

/// The status that a shell gives for death by `signal`.
pub fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}

/// The command gave up because of this signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(pub i32);
