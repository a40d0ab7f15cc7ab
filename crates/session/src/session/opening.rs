//! Where a session opens. The last line that a failed program ran is often far from its failure: a crash
//! handler, a runtime or a test framework had the last word.

use raconteur_analysis::failed_tests::failed_tests;
use raconteur_analysis::fatal_signal::{fatal_handled_signal, handled_crashes};
use raconteur_analysis::runtimes::has_sanitizer;
use raconteur_analysis::{Run, go};
use raconteur_core::model::{Moment, Progress, Tick};
use raconteur_core::trace::Ending;

use super::{Result, SessionError};
use crate::backend::{Backend, Fatal};

pub async fn opening(backend: &mut dyn Backend, progress: &Progress) -> Result<Moment> {
    if let Some(replay) = backend.replay().cloned()
        && let Ending::Exited { status } = replay.history().ending
        && (status != 0 || handled_crashes(replay.history()).next().is_some())
    {
        match replay.look_back(progress, |mut run| failure(&mut run)).await {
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
    let handled = replay.look_back(progress, |mut run| fatal_handled_signal(&mut run)).await?;
    Ok(handled.map(|(handled, _)| Fatal {
        signal: handled.info.signal,
        address: handled.info.address.filter(|_| handled.info.code != libc::SI_KERNEL),
        at: replay.moment(handled.tick),
    }))
}

fn failure(run: &mut Run<'_>) -> Result<Option<Tick>> {
    if let Some((handled, _)) = fatal_handled_signal(run)? {
        return Ok(Some(handled.tick));
    }
    if let Some(death) = go::death(run)? {
        return Ok(death.raised);
    }
    // A sanitizer that ends the run inside a later test is the worse news.
    if has_sanitizer(run.symbols) {
        let stack = run.shadow_stack(run.end())?;
        let user = stack.rows(run.symbols).find(|row| row.frame.is_user);
        if let Some(row) = user.filter(|row| row.frame.function.as_ref().is_some_and(|name| name != "main")) {
            return Ok(Some(row.tick));
        }
    }
    failed_tests(run)?.first().map(|test| user_tick(run, test.tick)).transpose()
}

/// When the user's innermost frame at `tick` made its call.
fn user_tick(run: &mut Run<'_>, tick: Tick) -> Result<Tick> {
    let stack = run.shadow_stack(tick)?;
    Ok(stack.rows(run.symbols).find(|row| row.frame.is_user).map_or(tick, |row| row.tick))
}
