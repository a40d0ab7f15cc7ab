//! `raconteur triage`, and the options that it shares with `minimize` and `fuzz`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_core::prose::printable;
use raconteur_session::AllocatorSpec;

use super::exit::{WrongCall, killed_by};
use super::findings::{StoreArgs, print_bugs, say_notable};
use super::output::{Format, print_json, progress_bar, say};
use super::runtime::until_interrupted;
use super::values::{parse_seconds, parse_size};
use crate::triage::{RunOptions, Shard, TriageOptions, TriageSummary, render, triage};

#[derive(Debug, Args)]
pub struct TriageArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Files and folders of inputs, logs and traces [default: the inputs of the program's known bugs]
    #[arg(short, long, value_name = "PATH", num_args = 1.., value_hint = ValueHint::AnyPath)]
    inputs: Vec<PathBuf>,
    /// Record and investigate the inputs that pass, too, as --fail-on-bug does
    #[arg(long)]
    all: bool,
    /// Run every input again, though the build is the same
    #[arg(long)]
    redo: bool,
    /// Rank each bug's suspects against the run of this input, which passes
    #[arg(long, value_name = "INPUT")]
    passing: Option<PathBuf>,
    /// Work on this many inputs at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Take only share I of N of the inputs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Builds with one name are versions of one program [default: its file's name and arguments]
    #[arg(long)]
    name: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The program or its source files, and its arguments. @@ stands for the input, which is otherwise stdin
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    run: InputFlags,
}

/// How each input is run.
#[derive(Debug, Args)]
#[command(next_help_heading = "Running each input")]
pub struct InputFlags {
    /// A run that takes longer is a hang
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, default_value = "5")]
    timeout: Duration,
    /// End a run that holds more memory than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "2G")]
    max_memory: u64,
    /// Exit statuses besides 0 that count as passing, such as 1,2
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    ok_exit: Vec<u8>,
    /// More options for the compiler, split as a shell would
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Vec<String>,
    /// Treat the source files and modules that match as a library's, not the user's
    #[arg(long, value_name = "GLOB")]
    library_code: Vec<String>,
    /// Follow an allocator of the program's own, such as pool_alloc=alloc:1 or pool_free=free:1
    #[arg(long, value_name = "SYMBOL=ROLE")]
    allocator: Vec<AllocatorSpec>,
}

impl InputFlags {
    pub fn options(self, command: Vec<OsString>) -> Result<RunOptions> {
        let mut options = RunOptions::new(command);
        for flags in &self.cflags {
            let unclosed = || WrongCall(format!("--cflags {flags} has a quote that is not closed"));
            options.cflags.extend(shlex::split(flags).ok_or_else(unclosed)?);
        }
        (options.timeout, options.max_memory) = (self.timeout, self.max_memory);
        options.ok_exits = self.ok_exit.into_iter().map(i32::from).collect();
        (options.session.library_code, options.session.allocators) = (self.library_code, self.allocator);
        options.session =
            options.session.with_configured_allocators().map_err(|error| WrongCall(error.to_string()))?;
        Ok(options)
    }
}

pub fn run(args: TriageArgs) -> Result<ExitCode> {
    let TriageArgs { store, inputs, all, redo, passing, jobs, shard, name, format, command, run } = args;
    // A gate passes no input whose memory was not checked.
    let all = all || store.fail_on_bug;
    let run = run.options(command)?;
    let options = TriageOptions { db: store.db.clone(), inputs, run, name, all, redo, passing, jobs, shard };
    let progress = Progress::default();
    let bar = progress_bar("Triaging", &progress);
    let (summary, signal) = until_interrupted(triage(options, progress.clone()), || progress.cancel())?;
    drop(bar);
    let summary = match (summary, signal) {
        (Err(_), Some(signal)) => return Ok(killed_by(signal)),
        (summary, _) => summary?,
    };
    match format {
        Format::Json => print_json(&summary)?,
        Format::Text => print_summary(&summary)?,
    }
    if !summary.finished {
        say("stopped; the same command goes on from here");
    }
    Ok(signal.map_or_else(|| store.exit_status(&summary.bugs, summary.unjudged), killed_by))
}

fn print_summary(summary: &TriageSummary) -> io::Result<()> {
    summary.notes.iter().for_each(say);
    say_notable(&summary.notable);
    print_bugs(&summary.bugs)?;
    render::changes(summary).iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))
}
