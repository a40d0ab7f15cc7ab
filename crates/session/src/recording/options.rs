//! How to record, and what came of it.

use std::ffi::OsString;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use raconteur_core::model::Signal;
use raconteur_core::trace::Ending;
use raconteur_engine::record::Start;

use super::error::{RecordingError, Result};

/// The program's stdin, stdout and stderr. `None` passes on the recorder's own.
pub type Stdio = [Option<OwnedFd>; 3];

/// For a program that reads nothing, and whose output goes only into the trace.
pub fn no_stdio() -> Result<Stdio> {
    let null = || {
        let opened = File::options().read(true).write(true).open("/dev/null");
        opened.map_err(|source| RecordingError::Input { path: "/dev/null".into(), source })
    };
    Ok([Some(null()?.into()), Some(null()?.into()), Some(null()?.into())])
}

/// How to record.
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    /// A program that has run before that has seen the real processor, so `native_cpu` then counts as set.
    pub start: Start,
    /// Where the trace goes, if not into the store.
    pub output: Option<PathBuf>,
    /// The trace is a working copy: it does not become the store's latest, and is not synced to
    /// the disk. Only with `output`.
    pub unlisted: bool,
    /// A file to be the program's stdin.
    pub stdin: Option<PathBuf>,
    /// See [`Launch::variables`](raconteur_engine::record::Launch::variables).
    pub variables: Vec<(OsString, OsString)>,
    /// See [`Launch::detached`](raconteur_engine::record::Launch::detached).
    pub detached: bool,
    pub timeout: Option<Duration>,
    pub max_size: Option<u64>,
    /// See [`Launch::last`](raconteur_engine::record::Launch::last).
    pub last: Option<u64>,
    /// See [`Launch::snapshot_period`](raconteur_engine::record::Launch::snapshot_period).
    pub snapshot_period: Option<Duration>,
    /// See [`Launch::tell`](raconteur_engine::record::Launch::tell).
    pub tell: Option<fn(&str)>,
    /// Schedule threads at random. Each further try adds 1 to this seed, and may be guided by those before.
    pub chaos: Option<u64>,
    pub native_cpu: bool,
    /// Record with rr, not with the built-in recorder.
    pub with_rr: bool,
    /// Record up to this many times, until a run fails.
    pub until_crash: Option<u32>,
    /// How many of those may run at once. By default it is one for each core, unless they could clash.
    pub jobs: Option<NonZeroUsize>,
    /// Remove the trace of a run that passes.
    pub keep_only_failed: bool,
    /// See [`Launch::forward_signals`](raconteur_engine::record::Launch::forward_signals).
    pub forward_signals: bool,
}

/// What came of recording.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The trace's absolute path. With `keep_only_failed`, that of a run that passed is gone.
    pub path: PathBuf,
    pub ending: Ending,
    pub notices: Vec<String>,
    pub chaos: Option<u64>,
    /// Its threads were also held where earlier tries had suggested, so the seed alone does not give its schedule.
    pub was_guided: bool,
    /// Which try this was, from 1.
    pub tries: u32,
    /// Beside a failure that `until_crash` found, a trace of a run that passed.
    pub passed: Option<PathBuf>,
    /// A signal that ended the search, and that no run was given.
    pub stopped_by: Option<Signal>,
}
