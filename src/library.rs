//! The library's short ways in. Each is a few calls to [`Session`], which does the rest.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use raconteur_core::model::{AnalysisReport, CancelOnDrop, Progress};
use raconteur_session::recording::{self, Program, RecordOptions, RecordingError};
use raconteur_session::{Session, SessionError, SessionOptions, Target};

/// Why a program could not be recorded or investigated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program could not be found, run or recorded.
    #[error(transparent)]
    Recording(#[from] RecordingError),
    /// Its trace could not be opened or investigated.
    #[error(transparent)]
    Session(#[from] SessionError),
}

/// Opens a trace, folder or packed, at the crash. [`Session::open`] takes options.
pub async fn load(trace: impl AsRef<Path>) -> Result<Session, Error> {
    Ok(Session::open(trace, SessionOptions::default()).await?)
}

/// Investigates a trace.
pub async fn analyze_crash(trace: impl AsRef<Path>) -> Result<AnalysisReport, Error> {
    let mut session = load(trace).await?;
    let report = session.report().await;
    session.close().await;
    Ok(report?)
}

/// Investigates a trace, and gives what `raconteur report` prints.
pub async fn narrate(trace: impl AsRef<Path>) -> Result<String, Error> {
    Ok(analyze_crash(trace).await?.to_text())
}

/// Records one run of `program`, which is looked up on PATH, into the trace store, and investigates it.
///
/// The program's stdin is empty, and its output goes only into the trace, whose path the report
/// gives. Dropping the future stops the program.
pub async fn record_and_narrate(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<AnalysisReport, Error> {
    let args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
    let program = Program::find(program.as_ref(), &args)?;
    let CancelOnDrop(stop) = &CancelOnDrop(Progress::default());
    let trace = recording::record_unattended(program, RecordOptions::default(), stop).await?;
    Ok(Target::Trace(trace).report(SessionOptions::default(), stop.clone()).await?)
}
