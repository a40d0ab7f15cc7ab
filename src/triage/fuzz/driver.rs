//! What differs between the fuzzers.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::triage::build::Build;
use crate::triage::error::Result;
use crate::triage::inputs::ContentHash;
use crate::triage::options::FuzzOptions;

/// One start of one fuzzer.
pub struct Round<'a> {
    pub build: &'a Build,
    pub options: &'a FuzzOptions,
    /// The inputs to start from, which all jobs share.
    pub seeds: &'a Path,
    /// Where the jobs write.
    pub output: &'a Path,
    pub job: usize,
    pub seed: Option<u32>,
    /// It ends by itself after this long, even if we are busy or gone.
    pub seconds: u64,
}

/// What a fuzzer has said of itself in one round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FuzzerStats {
    pub executions: u64,
    pub coverage: u64,
}

pub trait Driver: Sync {
    /// Also makes the folders that it needs.
    fn command(&self, round: &Round<'_>) -> Result<Command>;

    /// Where it puts the inputs that reach new code.
    fn queue(&self, round: &Round<'_>) -> PathBuf;

    /// Its crashes and hangs so far. `said` is what it has printed in this round.
    fn finds(&self, round: &Round<'_>, said: &str) -> Vec<PathBuf>;

    fn stats(&self, round: &Round<'_>, said: &str) -> FuzzerStats;

    /// A hash of the stacks of the crash that it has just printed. None if it saves only crashes that differ.
    fn signature(&self, said: &str) -> Option<ContentHash>;

    /// Whether a crash ends it.
    fn dies_of_crashes(&self) -> bool;

    /// The line that best says why it gave up.
    fn complaint<'a>(&self, said: &'a str) -> Option<&'a str>;
}

/// The number that follows `label` in `text`.
pub fn number_after(text: &str, label: &str) -> Option<u64> {
    let rest = text.rsplit_once(label)?.1.trim_start_matches([' ', '\t', ':']);
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
