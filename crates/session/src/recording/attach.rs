//! Records a process that is already running.

use raconteur_core::model::{Pid, Progress};
use raconteur_engine::record::{RunningProcess, Start};

use super::error::Result;
use super::{Program, RecordOptions, Recording, Stdio, record};

/// Records the process that has the thread `pid`, until it ends, `options.timeout` has passed or `progress` is
/// cancelled. It then runs on as before. Once recording has begun, `progress` is told so.
pub fn attach(pid: Pid, options: &RecordOptions, progress: &Progress) -> Result<Recording> {
    let RunningProcess { pid, program: path, argv } = RunningProcess::find(pid)?;
    let options = RecordOptions { start: Start::Attach(pid), forward_signals: false, ..options.clone() };
    record(&Program { path, argv }, &options, Stdio::default(), progress)
}
