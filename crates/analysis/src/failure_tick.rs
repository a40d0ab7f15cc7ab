//! When a run that exited really failed. The last line that it ran is often far from its failure: a crash
//! handler, a runtime or a test framework had the last word.

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::symbols::runtime_names::MAIN;

use crate::failed_tests::failed_tests;
use crate::fatal_signal::fatal_handled_signal;
use crate::runtimes::has_sanitizer;
use crate::{Run, go};

/// The tick of the handled crash, the Go panic, the sanitizer's report or the first failed test, if there is one.
pub fn failure_tick(run: &mut Run<'_>) -> Result<Option<Tick>> {
    if let Some((handled, _)) = fatal_handled_signal(run)? {
        return Ok(Some(handled.tick));
    }
    if let Some(death) = go::death(run)? {
        return Ok(death.raised);
    }
    // A sanitizer that ends the run inside a later test is the worse news.
    if has_sanitizer(run.symbols) {
        let user = run.shadow_stack(run.end())?.user_row(run.symbols);
        if let Some(row) = user.filter(|row| row.frame.function.as_ref().is_some_and(|name| name != MAIN)) {
            return Ok(Some(row.tick));
        }
    }
    let Some(tick) = failed_tests(run)?.first().map(|test| test.tick) else { return Ok(None) };
    Ok(Some(run.shadow_stack(tick)?.user_row(run.symbols).map_or(tick, |row| row.tick)))
}
