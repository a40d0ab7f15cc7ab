//! `raconteur record --attach`.

use std::process::ExitCode;

use color_eyre::Result;
use color_eyre::eyre::bail;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::{CutReason, Ending};
use raconteur_session::recording::{self, RecordOptions, RunOutcome, Side, fork_tracer};

use super::exit::RECORDER_FAILED;
use super::output::say;
use super::runtime::until_interrupted;

pub fn run(pid: Pid, options: RecordOptions) -> Result<ExitCode> {
    let saves = options.last.map(|_| SIGUSR1);
    match fork_tracer(&Vec::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().chain(saves)))? {
        Side::Front(Some(status)) => return Ok(status.into()),
        Side::Front(None) => {
            bail!("the recorder was killed; process {pid} runs on, and the trace has what was written")
        }
        Side::Tracer => {}
    }
    let progress = Progress::default();
    let (cancelled, keep_only_failed) = (progress.clone(), options.keep_only_failed);
    let work =
        async { tokio::task::spawn_blocking(move || recording::attach(pid, &options, &progress)).await };
    let recording = until_interrupted(work, || cancelled.cancel())?.0??;
    recording.notices.iter().for_each(say);

    let outcome = RunOutcome(&recording.ending);
    let (news, status) = match recording.ending {
        Ending::CutShort(CutReason::Stopped) => (format!("let go of process {pid}, which runs on"), 0),
        Ending::CutShort(ref reason) => {
            let status = if *reason == CutReason::SizeLimit { 0 } else { RECORDER_FAILED };
            (format!("let go of process {pid}, which runs on; the recording was {outcome}"), status)
        }
        _ => (
            format!("process {pid} has ended: {outcome}"),
            outcome.status().map_or(RECORDER_FAILED, |it| it as u8),
        ),
    };
    if outcome.passed() && keep_only_failed {
        say(news);
    } else {
        let trace = recording::command_line(&[recording.path.as_os_str().as_encoded_bytes().to_vec()]);
        say(format_args!("{news}; to open the trace: raconteur {trace}"));
    }
    Ok(status.into())
}
