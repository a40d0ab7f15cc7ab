//! A case is one mistake, built at one level, and the recording of its crash. Each has a folder in the cache.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::codebase::Language;
use super::process::{Finished, Limit, run};
use super::rules::Mistake;
use super::source::Function;
use super::tree::Level;

/// `case.json`, which is written last.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub codebase: String,
    pub language: Language,
    pub level: Level,
    /// The changed file, as the program's debug info names it.
    pub path: PathBuf,
    #[serde(flatten)]
    pub mistake: Mistake,
    #[serde(flatten)]
    pub function: Function,
    #[serde(flatten)]
    pub crash: Crash,
    pub folder: PathBuf,
    pub command: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    /// `assertion`, `exception`, `panic`, or a signal's name.
    pub failure: String,
    pub raised_by_driver: bool,
}

impl Crash {
    pub fn of(run: &Finished) -> Option<Crash> {
        let status = run.status?;
        let said = |words: &str| run.stderr.lines().rfind(|line| line.contains(words));
        let crash = |failure: &str, message: &str| {
            Some(Crash { failure: failure.into(), raised_by_driver: message.contains("/driver.") })
        };
        if let Some(message) = said("panicked at").filter(|_| !status.success()) {
            return crash("panic", message);
        }
        let signal = Signal::try_from(status.signal().or(status.code().map(|code| code - 128))?).ok()?;
        // An assertion inside malloc is the C library's way to report a damaged heap.
        let assertion =
            said("Assertion `").or(said("Failed condition")).filter(|it| !it.contains("malloc.c"));
        match (signal, assertion) {
            (Signal::SIGABRT, Some(message)) => crash("assertion", message),
            (Signal::SIGABRT, None) if said("terminate called after throwing").is_some() => {
                crash("exception", "")
            }
            (Signal::SIGABRT | Signal::SIGSEGV | Signal::SIGBUS | Signal::SIGFPE | Signal::SIGILL, _) => {
                crash(signal.as_str(), "")
            }
            _ => None,
        }
    }
}

/// Runs a program that may do anything: in an empty folder, within limits, and at the same addresses each time.
pub fn run_natively(command: &[PathBuf], limit: Limit) -> Result<Finished> {
    let scratch = tempfile::tempdir()?;
    let mut confined = Command::new("prlimit");
    confined.args(["--core=0", "--as=4000000000", "--fsize=10000000", "setarch", "--addr-no-randomize"]);
    run(confined.args(command).current_dir(&scratch), limit)
}

pub fn record(raconteur: &Path, command: &[PathBuf], trace: &Path, limit: Limit) -> Result<Finished> {
    let scratch = tempfile::tempdir()?;
    let mut record = Command::new(raconteur);
    run(record.args(["record", "-o"]).arg(trace).arg("--").args(command).current_dir(&scratch), limit)
}

pub fn load<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

/// A reader sees the whole file or none.
pub fn save(file: &Path, value: &impl Serialize) -> Result<()> {
    let partial = file.with_extension("partial");
    std::fs::write(&partial, serde_json::to_string_pretty(value)?)?;
    Ok(std::fs::rename(partial, file)?)
}
