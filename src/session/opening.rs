//! Where a session opens. The last line that a failed program ran is often far from its failure: a crash
//! handler, a runtime or a test framework had the last word.

use super::fatal_signal::handled_crashes;
use super::runtimes::has_sanitizer;
use super::{Moment, Past, Result, SessionError, go};
use crate::backend::{Backend, Fatal};
use crate::model::{Progress, Tick};
use crate::trace::Ending;

pub async fn opening(backend: &mut dyn Backend, progress: &Progress) -> Result<Moment> {
    if let Some(replay) = backend.replay().cloned()
        && let Ending::Exited { status } = replay.history().ending
        && (status != 0 || handled_crashes(replay.history()).next().is_some())
    {
        match replay.look_back(progress, |mut past| failure(&mut past)).await {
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
    let handled = replay.look_back(progress, |mut past| past.fatal_handled_signal()).await?;
    Ok(handled.map(|(handled, _)| Fatal {
        signal: handled.info.signal,
        address: handled.info.address.filter(|_| handled.info.code != libc::SI_KERNEL),
        at: replay.moment(handled.tick),
    }))
}

fn failure(past: &mut Past<'_>) -> Result<Option<Tick>> {
    if let Some((handled, _)) = past.fatal_handled_signal()? {
        return Ok(Some(handled.tick));
    }
    if let Some(death) = go::death(past)? {
        return Ok(death.raised);
    }
    // A sanitizer that ends the run inside a later test is the worse news.
    if has_sanitizer(past.symbols) {
        let stack = past.shadow_stack(past.end())?;
        let user = stack.rows(past.symbols).find(|row| row.frame.is_user);
        if let Some(row) = user.filter(|row| row.frame.function.as_ref().is_some_and(|name| name != "main")) {
            return Ok(Some(row.tick));
        }
    }
    past.failed_tests()?.first().map(|test| past.user_tick(test.tick)).transpose()
}

impl Past<'_> {
    /// When the user's innermost frame at `tick` made its call.
    fn user_tick(&mut self, tick: Tick) -> Result<Tick> {
        let stack = self.shadow_stack(tick)?;
        Ok(stack.rows(self.symbols).find(|row| row.frame.is_user).map_or(tick, |row| row.tick))
    }
}
