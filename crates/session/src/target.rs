//! The one way from a name that a user gives to an open session.
//!
//! [`Target::resolve`] tells what the name is, and runs nothing, so that a front end can refuse a wrong
//! call first. [`Target::open`] then gives the session. Between the two, a front end that shows a
//! program's run records it by itself, and opens the resulting [`Target::Trace`].

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use raconteur_core::model::{AnalysisReport, Pid, Progress};
use raconteur_core::trace::{Trace, TraceError, is_trace};
use raconteur_engine::EngineError;

use crate::recording::{Program, RecordOptions, RecordingError, Store, is_core_file};
use crate::{Result, Session, SessionOptions, recording};

/// Something to debug.
#[derive(Clone, Debug)]
pub enum Target {
    /// It has yet to be recorded.
    Program(Program),
    Trace(Trace),
    Core(PathBuf),
    Process(Pid),
    /// gdbserver or another remote stub, at `HOST:PORT`.
    Remote(String),
}

impl Target {
    /// Takes `name` as a core file, a trace's path, a program, or the name of a trace in the store, in
    /// that order. A trace or a program is checked. Only a program takes `args`.
    pub fn resolve(name: &OsStr, args: &[OsString]) -> Result<Target, RecordingError> {
        let path = Path::new(name);
        if is_core_file(path) {
            return Ok(Target::Core(path.into()));
        }
        let not_a_program = match Program::find(name, args) {
            Ok(program) if !args.is_empty() || !is_trace(path) => return Ok(Target::Program(program)),
            other => other.err(),
        };
        match (Store::find_trace(path), not_a_program) {
            (Ok(_), _) if !args.is_empty() => Err(RecordingError::WrongTarget {
                target: path.into(),
                what: "a trace, whose arguments are fixed; leave out those after --",
            }),
            (Ok(trace), _) => Target::open_trace(&trace).map(Target::Trace),
            _ if path.is_dir() => Err(TraceError::NotATrace(path.into()).into()),
            (Err(error), None) | (_, Some(error)) => Err(error),
        }
    }

    /// The core file or the trace at `path`, such as [`Session::target_path`] gave.
    pub fn at(path: &Path) -> Result<Target, RecordingError> {
        if is_core_file(path) {
            Ok(Target::Core(path.into()))
        } else {
            Target::open_trace(path).map(Target::Trace)
        }
    }

    /// Opens a trace that has been at rest, and so checks its files too.
    pub fn open_trace(path: &Path) -> Result<Trace, RecordingError> {
        let trace =
            raconteur_engine::open_trace(path, &Progress::default()).map_err(|error| match error {
                EngineError::Trace(error) => RecordingError::Trace(error),
                other => other.into(),
            })?;
        trace.files()?;
        Ok(trace)
    }

    /// Whether its session can move back in time. A core file and a live target have only a present.
    pub fn has_past(&self) -> bool {
        matches!(self, Target::Program(_) | Target::Trace(_))
    }

    /// Opens a session that reports to `progress`. A program is first recorded with the default options.
    pub async fn open(self, options: SessionOptions, progress: Progress) -> Result<Session> {
        let mut session = match self {
            Target::Program(program) => {
                let trace =
                    recording::record_unattended(program, RecordOptions::default(), &progress).await?;
                Session::on_trace(trace, options, progress.clone()).await
            }
            Target::Trace(trace) => Session::on_trace(trace, options, progress.clone()).await,
            Target::Core(path) => Session::open_core(path, options).await,
            Target::Process(pid) => Session::attach(pid, options).await,
            Target::Remote(address) => Session::connect(&address, options).await,
        }?;
        session.set_progress(progress);
        Ok(session)
    }

    /// Opens a session for as long as its report takes.
    pub async fn report(self, options: SessionOptions, progress: Progress) -> Result<AnalysisReport> {
        let mut session = self.open(options, progress).await?;
        let report = session.report().await;
        session.close().await;
        report
    }
}

impl Session {
    /// Opens a trace, folder or packed, at the crash, or with no crash at the end of the user's code.
    pub async fn open(trace: impl AsRef<Path>, options: SessionOptions) -> Result<Session> {
        Target::Trace(Target::open_trace(trace.as_ref())?).open(options, Progress::default()).await
    }
}
