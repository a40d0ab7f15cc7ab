//! Records a program, once or until it fails, to a place of the user's or in the store.

use std::io::Seek;
use std::path::{Path, PathBuf};

use raconteur_core::model::{Cancelled, Progress};
use raconteur_core::trace::{Trace, TraceError, create_private_folders, is_trace};
use raconteur_engine::EngineError;

use super::error::Result;
use super::recorder::{Recorder, own_stdin};
use super::search::search;
use super::{Program, RecordOptions, Recording, Start, Stdio, Store, no_stdio};

/// Blocks until the run ends or `progress` is cancelled. Either leaves a trace that opens.
pub fn record(
    program: &Program,
    options: &RecordOptions,
    stdio: Stdio,
    progress: &Progress,
) -> Result<Recording> {
    let store = Store::locate();
    let (path, store) = match &options.output {
        Some(output) => (prepare_output(output)?, store.ok().filter(|_| !options.unlisted)),
        None => store.and_then(|store| Ok((store.claim(&name_for(program, options))?, Some(store))))?,
    };
    let stdin_start = own_stdin().and_then(|mut stdin| stdin.stream_position()).ok();
    let recorder = Recorder { program, options, stdio, progress, path, store, stdin_start };
    let recording =
        options.until_crash.map_or_else(|| recorder.record_one_run(), |limit| search(&recorder, limit));
    if let Some(store) = &recorder.store {
        if is_trace(&recorder.path) {
            store.set_latest(&recorder.path);
        } else {
            store.tidy();
        }
    }
    recording
}

/// Records on a thread of its own, with [`no_stdio`], and opens the trace. A cancelled run is an error.
pub async fn record_unattended(
    program: Program,
    options: RecordOptions,
    progress: &Progress,
) -> Result<Trace> {
    let progress = progress.clone();
    let recorder = tokio::task::spawn_blocking(move || {
        let recording = record(&program, &options, no_stdio()?, &progress)?;
        progress.check().map_err(EngineError::from)?;
        Ok(Trace::open(&recording.path)?)
    });
    recorder.await.unwrap_or_else(|ended| match ended.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(EngineError::from(Cancelled).into()),
    })
}

/// A running process goes by the name that it was started with. Its file may be a link's target, as redis-server's is.
fn name_for(program: &Program, options: &RecordOptions) -> String {
    let Start::Attach(pid) = options.start else { return program.name() };
    std::fs::read_to_string(format!("/proc/{pid}/comm"))
        .map_or_else(|_| program.name(), |name| name.trim().into())
}

/// An empty folder will do, as one from `mktemp -d`.
pub(super) fn prepare_output(output: &Path) -> Result<PathBuf, TraceError> {
    let path: PathBuf =
        std::path::absolute(output).map_err(TraceError::io("create", output))?.components().collect();
    if path.symlink_metadata().is_ok() && !path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(TraceError::Exists(output.into()));
    }
    path.parent().map(create_private_folders).transpose()?;
    Ok(path)
}
