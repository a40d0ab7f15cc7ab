//! Where a session opens: at the failure of a run that has one, and otherwise where the backend says.

use raconteur_analysis::failure_tick::failure_tick;
use raconteur_analysis::fatal_signal::{fatal_handled_signal, handled_crashes};
use raconteur_core::model::{Moment, Progress};
use raconteur_core::trace::Ending;

use super::{Result, SessionError};
use crate::backend::{Backend, Fatal};

pub async fn opening(backend: &mut dyn Backend, progress: &Progress) -> Result<Moment> {
    if let Some(replay) = backend.replay().cloned()
        && let Ending::Exited { status } = replay.history().ending
        && (status != 0 || handled_crashes(replay.history()).next().is_some())
    {
        match replay.query(progress, |mut run| failure_tick(&mut run)).await {
            Ok(Some(tick)) => return Ok(replay.moment(tick)),
            Err(SessionError::Cancelled) => return Err(SessionError::Cancelled),
            // The end is still a place to open on.
            Ok(None) | Err(_) => {}
        }
    }
    backend.opening(progress).await
}

/// The signal that killed the process, or that it exited because of.
pub async fn fatal(backend: &mut dyn Backend, progress: &Progress) -> Result<Option<Fatal>> {
    let replay = match (backend.fatal(), backend.replay().cloned()) {
        (None, Some(replay)) => replay,
        (killed, _) => return Ok(killed),
    };
    let handled = replay.query(progress, |mut run| fatal_handled_signal(&mut run)).await?;
    Ok(handled.map(|(handled, _)| Fatal::new(handled.info, replay.moment(handled.tick))))
}
