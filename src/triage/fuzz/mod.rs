//! Drives libFuzzer or AFL++, and sends each crash through triage as it appears.
//!
//! `libfuzzer` and `afl` know how each is started and what it prints. `folders` keeps what they find,
//! `backlog` says which crash is triaged next, and `campaign` runs them.

mod afl;
mod backlog;
mod campaign;
mod driver;
mod folders;
mod libfuzzer;
mod status;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use raconteur_core::model::{CancelOnDrop, Progress};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::background::{HEARTBEAT, lock};
use super::error::{Result, TriageError};
use super::harness::Harness;
use super::inputs;
use super::options::RunOptions;
pub use status::{FuzzPhase, FuzzStatus};

const MAX_JOBS: usize = 1024;

/// The fuzzers that can be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
#[non_exhaustive]
pub enum Fuzzer {
    /// LLVM's libFuzzer
    LibFuzzer,
    /// AFL++
    #[value(alias = "afl++")]
    #[serde(alias = "afl++")]
    Afl,
}

impl fmt::Display for Fuzzer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Fuzzer::LibFuzzer => "libFuzzer",
            Fuzzer::Afl => "AFL++",
        })
    }
}

/// What [`fuzz`] is to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FuzzOptions {
    /// The store. It is made if need be, and the crashes are kept beside it.
    pub db: PathBuf,
    /// The harness: its source files, or a built program.
    pub run: RunOptions,
    /// As for [`triage`](super::triage).
    pub name: Option<String>,
    /// By default the one that the program is built for, and for source files libFuzzer.
    pub fuzzer: Option<Fuzzer>,
    /// How long to fuzz, once the harness is built.
    pub time: Duration,
    /// Stop once this many different bugs have been seen.
    pub max_bugs: Option<NonZeroUsize>,
    /// A folder to start from and to keep the corpus in, if not the one beside the store. Files are only added.
    pub corpus: Option<PathBuf>,
    /// More files and folders to start from. They are only read.
    pub seeds: Vec<PathBuf>,
    /// A dictionary of tokens, in the format that both fuzzers read.
    pub dictionary: Option<PathBuf>,
    /// Seeds the fuzzer's random numbers.
    pub seed: Option<u32>,
    /// How many fuzzers to run at once.
    pub jobs: NonZeroUsize,
    /// More options for the fuzzer.
    pub fuzzer_args: Vec<String>,
}

impl FuzzOptions {
    /// One fuzzer, for a minute.
    pub fn new(db: impl Into<PathBuf>, run: RunOptions) -> FuzzOptions {
        FuzzOptions {
            db: db.into(),
            run,
            name: None,
            fuzzer: None,
            time: Duration::from_secs(60),
            max_bugs: None,
            corpus: None,
            seeds: Vec::new(),
            dictionary: None,
            seed: None,
            jobs: NonZeroUsize::MIN,
            fuzzer_args: Vec::new(),
        }
    }
}

/// Fuzzing that goes on in the background. Dropping this stops it.
#[derive(Debug)]
pub struct FuzzRun {
    status: Arc<Mutex<FuzzStatus>>,
    stop: CancelOnDrop,
    thread: JoinHandle<Result<()>>,
}

/// Checks the options, and starts to build the harness and fuzz it.
pub fn fuzz(options: FuzzOptions) -> Result<FuzzRun> {
    if options.run.command.is_empty() {
        return Err(TriageError::invalid("name a harness: its source files, or a built program"));
    }
    if options.jobs.get() > MAX_JOBS {
        return Err(TriageError::Invalid(format!("at most {MAX_JOBS} fuzzers run at once; ask for fewer")));
    }
    Harness::check(&options.run)?;
    options.seeds.iter().chain(&options.dictionary).try_for_each(|path| inputs::check(path).map(drop))?;
    let (status, stop) = (Arc::new(Mutex::new(FuzzStatus::new())), Progress::default());
    let (shared, told) = (status.clone(), stop.clone());
    let thread = std::thread::spawn(move || {
        let ended = campaign::run(&options, &shared, &told);
        lock(&shared).end(ended)
    });
    Ok(FuzzRun { status, stop: CancelOnDrop(stop), thread })
}

impl FuzzRun {
    /// How it stands now.
    pub fn status(&self) -> FuzzStatus {
        lock(&self.status).clone()
    }

    /// Asks it to end now. The corpus, the crashes and the finished results are kept.
    pub fn stop(&self) {
        self.stop.0.cancel();
    }

    /// Whether the fuzzers have ended and all is put away.
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until the fuzzers have ended and all is put away. It must be used inside a tokio runtime.
    pub async fn ended(&self) {
        while !self.has_ended() {
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    /// Waits likewise, and gives the last status or the reason that it failed.
    pub async fn finish(self) -> Result<FuzzStatus> {
        self.ended().await;
        let status = self.status();
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| status)
    }
}
