//! Has the investigators look at the session's process, on the replay's thread.

use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::investigate::{HEAP_READ, Investigator, ProcessIdentity, investigate};
use raconteur_analysis::slice::dynamic::PassingRun;
use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, Progress};

use crate::Session;

pub async fn analyze_process(
    investigators: &[Arc<dyn Investigator>],
    session: &mut Session,
    passing: Option<Arc<PassingRun>>,
    progress: Progress,
) -> Result<AnalysisReport> {
    let ticks = session.replay("a report")?.history().ticks();
    progress.begin_pass("reading the heap's history", 0.0..HEAP_READ, ticks.end.since(ticks.start));
    let heap = session.heap_log_about(None).await?;
    progress.begin_pass("reading the ending", HEAP_READ..HEAP_READ, 0);
    let (replay, is_whole_run) = (session.replay("a report")?, session.options().check_whole_run);
    let (process, investigators) =
        (ProcessIdentity::of(replay.trace(), replay.stream())?, investigators.to_vec());
    let job = move |run: Run<'_>| {
        investigate(run, &process, heap, passing, &investigators, is_whole_run, &progress)
    };
    replay.query(session.progress(), job).await
}
