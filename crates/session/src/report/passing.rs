//! Finds the passing run that a report's ranking compares with: the one that the user named, or else the one
//! that `--until-crash` kept beside the trace.

use std::path::Path;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::slice::dynamic::PassingRun;
use raconteur_core::Result;
use raconteur_core::model::Progress;
use raconteur_core::trace::{StreamInfo, Trace, is_trace};

use crate::backend::Replay;
use crate::recording::{PASSED_SUFFIX, RunOutcome, Store};
use crate::{Session, SessionError, Target};

pub async fn passing_run(session: &mut Session, progress: &Progress) -> Result<Option<Arc<PassingRun>>> {
    let (failing, options) = (session.replay("a report")?, session.options());
    let mut beside = failing.trace().path().to_owned();
    beside.as_mut_os_string().push(PASSED_SUFFIX);
    let Some(path) = options.passing.clone().or(is_trace(&beside).then_some(beside)) else { return Ok(None) };
    let read = async {
        let replay = open(&path, failing)?;
        replay.allow(options.allowance());
        progress.begin_pass("reading the passing run", 0.0..0.0, 0);
        let name = path.display().to_string();
        let read = replay
            .query(&progress.until_wrap_up(), |mut run: Run<'_>| PassingRun::read(&mut run, name))
            .await;
        read?.ok_or_else(|| refusal(&path, "its recorder is too slow to follow every branch"))
    };
    match read.await {
        Ok(passing) => Ok(Some(Arc::new(passing))),
        // Nobody asked for the one beside it, which may be left from another build.
        Err(_) if options.passing.is_none() || progress.is_wrapping_up() => Ok(None),
        Err(error) => Err(error),
    }
}

/// The process of that trace which ran the same executable as `failing`, and passed.
fn open(path: &Path, failing: &Replay) -> Result<Replay> {
    let trace = Target::open_trace(&Store::find_trace(path)?)?;
    // A trace names its copy of a file by the hash of the contents.
    let executable = |trace: &Trace, stream: &StreamInfo| {
        Some(trace.file(stream.header.executable).ok()?.local.file_name()?.to_owned())
    };
    let wanted = executable(failing.trace(), failing.trace().stream(failing.stream())?);
    let mut same = trace.streams().iter().filter(|stream| executable(&trace, stream) == wanted).peekable();
    let first = same.peek().copied().ok_or_else(|| refusal(path, "it is of another build or program"))?;
    // A program's own children may pass while it fails.
    let is_outermost = |stream: &&StreamInfo| {
        let parent = stream.parent().and_then(|parent| trace.stream(parent).ok());
        parent.is_none_or(|parent| executable(&trace, parent) != wanted)
    };
    let passed = same.filter(is_outermost).find(|stream| RunOutcome(&stream.ending).passed());
    let stream =
        passed.ok_or_else(|| refusal(path, &format!("its ending is \"{}\"", RunOutcome(&first.ending))))?.id;
    Replay::open(trace, stream, &Default::default(), &[])
}

fn refusal(path: &Path, why: &str) -> SessionError {
    SessionError::Invalid(format!(
        "{} cannot be the passing run, since {why}; `raconteur record` a run of this build that exits with 0",
        path.display()
    ))
}
