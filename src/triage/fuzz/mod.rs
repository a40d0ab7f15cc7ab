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

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use raconteur_core::model::{CancelOnDrop, Progress};

use super::background::HEARTBEAT;
use super::bug::SCHEMA_VERSION;
use super::build::Build;
use super::error::{Result, TriageError};
use super::inputs;
use super::options::FuzzOptions;
use crate::sync::lock;
pub use status::{FuzzPhase, FuzzStatus};

const MAX_JOBS: usize = 1024;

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
    Build::check(&options.run)?;
    options.seeds.iter().chain(&options.dictionary).try_for_each(|path| inputs::check(path).map(drop))?;
    let status = FuzzStatus { schema_version: SCHEMA_VERSION, ..FuzzStatus::default() };
    let (status, stop) = (Arc::new(Mutex::new(status)), Progress::default());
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
