//! `raconteur fuzz`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;

use super::exit::killed_by;
use super::findings::{StoreArgs, print_bugs};
use super::output::{Format, print_json, say, spinner};
use super::runtime::{block_on, until_interrupted};
use super::triage::InputFlags;
use super::values::parse_seconds;
use crate::triage::{FuzzOptions, FuzzRun, Fuzzer, fuzz};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
/// With no terminal, how often the status is printed as a line.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Args)]
pub struct FuzzArgs {
    /// The harness: its source files, or a built program
    #[arg(required_unless_present = "arguments", value_hint = ValueHint::FilePath)]
    harness: Vec<OsString>,
    /// The program's arguments. For AFL++, @@ stands for the input
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    store: StoreArgs,
    /// Which fuzzer [default: the one that the program is built for, and for sources libfuzzer]
    #[arg(long, value_enum, ignore_case = true)]
    fuzzer: Option<Fuzzer>,
    /// How long to fuzz
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, default_value = "60")]
    time: Duration,
    /// Stop once this many different bugs have been seen
    #[arg(long, value_name = "N")]
    max_bugs: Option<NonZeroUsize>,
    /// Start from this folder, and add to it [default: one beside the store]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    corpus: Option<PathBuf>,
    /// Start from this file or folder too. It is only read
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    inputs: Vec<PathBuf>,
    /// A dictionary of tokens
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    dict: Option<PathBuf>,
    /// Seed the fuzzer's random numbers
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Run this many fuzzers at once
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Pass this on to the fuzzer, such as -max_len=64
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    fuzzer_arg: Vec<String>,
    /// Builds with one name are versions of one program [default: its file's name and arguments]
    #[arg(long)]
    name: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    run: InputFlags,
}

pub fn run(args: FuzzArgs) -> Result<ExitCode> {
    let running = fuzz(FuzzOptions {
        db: args.store.db.clone(),
        run: args.run.options([args.harness, args.arguments].concat())?,
        name: args.name,
        fuzzer: args.fuzzer,
        time: args.time,
        max_bugs: args.max_bugs,
        corpus: args.corpus,
        seeds: args.inputs,
        dictionary: args.dict,
        seed: args.seed,
        jobs: args.jobs,
        fuzzer_args: args.fuzzer_arg,
    })?;
    let ((), signal) = until_interrupted(follow(&running), || running.stop())?;
    let status = block_on(async { Ok(running.finish().await?) })?;
    if args.format == Format::Json {
        print_json(&status)?;
    } else {
        status.notes.iter().for_each(say);
        status.corpus.iter().for_each(|corpus| say(format_args!("the corpus is in {}", corpus.display())));
        print_bugs(&status.bugs)?;
        writeln!(io::stdout(), "{status}.")?;
    }
    Ok(signal.map_or_else(|| args.store.exit_status(&status.bugs, status.unjudged), killed_by))
}

/// Shows the status, and tells of each bug as it is found.
async fn follow(running: &FuzzRun) {
    let bar = spinner("", &Progress::default());
    let (mut told, mut logged) = (HashSet::new(), Instant::now());
    loop {
        let has_ended = tokio::time::timeout(REDRAW_INTERVAL, running.ended()).await.is_ok();
        let status = running.status();
        bar.set_message(status.to_string());
        for bug in status.bugs.iter().filter(|bug| told.insert(bug.dedup_key.clone())) {
            bar.suspend(|| say(format_args!("{} at {}. {}", bug.bug, bug.place(), bug.summary)));
        }
        if has_ended {
            return;
        }
        if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
            say(&status);
            logged = Instant::now();
        }
    }
}
