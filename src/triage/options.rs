//! What to run, and on what.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use raconteur_session::SessionOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::TriageError;
use super::inputs::ContentHash;

/// The program, and how each input is run through it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// A program, or C and C++ source files to build, and then the arguments. `@@` in them stands
    /// for the input's file; without it the input is stdin.
    pub command: Vec<OsString>,
    /// More options for the compiler, if there are source files.
    pub cflags: Vec<String>,
    /// A run that takes longer is a hang. Time spent waiting for a processor does not count.
    pub timeout: Duration,
    /// A run whose processes hold more bytes than this in memory is ended.
    pub max_memory: u64,
    /// Exit statuses besides 0 that count as passing.
    pub ok_exits: Vec<i32>,
    /// How recordings are investigated.
    pub session: SessionOptions,
}

impl RunOptions {
    /// The default limits: 5 seconds and 2 GiB.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> RunOptions {
        RunOptions {
            command: command.into_iter().map(Into::into).collect(),
            cflags: Vec::new(),
            timeout: Duration::from_secs(5),
            max_memory: 2 << 30,
            ok_exits: Vec::new(),
            session: SessionOptions::default(),
        }
    }
}

/// What [`triage`](super::triage) is to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TriageOptions {
    /// The store. It is made if need be.
    pub db: PathBuf,
    /// Files and folders of inputs, logs and traces. With none, the inputs of the program's known
    /// bugs are run again.
    pub inputs: Vec<PathBuf>,
    /// The program. With an empty command, every file is a log or a trace.
    pub run: RunOptions,
    /// Builds with one name are versions of one program. By default it is the file's name with the arguments.
    pub name: Option<String>,
    /// Record and investigate the inputs that pass, too.
    pub all: bool,
    /// Treat this as a new build, though no change to it can be seen.
    pub redo: bool,
    /// An input that passes, against whose run the suspects are ranked.
    pub passing: Option<PathBuf>,
    /// How many inputs to work on at once. By default, one for each processor.
    pub jobs: Option<NonZeroUsize>,
    /// Take only this share of the inputs.
    pub shard: Option<Shard>,
}

impl TriageOptions {
    /// The defaults for everything else.
    pub fn new(
        db: impl Into<PathBuf>,
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        run: RunOptions,
    ) -> TriageOptions {
        let (db, inputs) = (db.into(), inputs.into_iter().map(Into::into).collect());
        TriageOptions {
            db,
            inputs,
            run,
            name: None,
            all: false,
            redo: false,
            passing: None,
            jobs: None,
            shard: None,
        }
    }
}

/// One of several shares of the inputs, parsed from `I/N`. An input's contents decide its share.
/// `0/N` and `N/N` are the same one, so a job array may count from 0 or from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    pub(super) fn holds(self, digest: ContentHash) -> bool {
        digest.number() % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = TriageError;

    fn from_str(text: &str) -> Result<Shard, TriageError> {
        let number = |digits: &str| digits.trim().parse::<u64>().ok();
        match text.split_once('/').and_then(|(index, count)| number(index).zip(number(count))) {
            Some((index, count)) if count > 0 && index <= count => Ok(Shard { index: index % count, count }),
            _ => Err(TriageError::invalid("write a shard as I/N with I from 1 to N, such as 2/8")),
        }
    }
}

/// The fuzzers that can be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
#[non_exhaustive]
pub enum Fuzzer {
    /// LLVM's libFuzzer
    LibFuzzer,
    /// AFL++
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

/// What [`fuzz`](super::fuzz()) is to do.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_input_is_in_one_shard_whether_they_count_from_0_or_1() {
        for names in [["0/3", "1/3", "2/3"], ["1/3", "2/3", "3/3"]] {
            let shards = names.map(|name| name.parse::<Shard>().unwrap());
            for digest in (0..50u8).map(|byte| ContentHash::of_bytes(&[byte])) {
                assert_eq!(shards.iter().filter(|shard| shard.holds(digest)).count(), 1);
            }
        }
        for text in ["", "3", "4/3", "0/0", "-1/3", "1/2/3"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
