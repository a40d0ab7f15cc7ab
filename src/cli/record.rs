//! `raconteur record`, and the options of every command that may record.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};
use color_eyre::Result;
use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::{CutReason, Ending};
use raconteur_session::recording::{self, Program, RecordOptions, Recording, RunOutcome, Start, Stdio};

use super::attach;
use super::exit::{RECORDER_FAILED, WrongCall};
use super::output::say;
use super::values::{parse_seconds, parse_size};

/// As timeout(1) has it.
const TIMED_OUT: u8 = 124;

#[derive(Debug, Args)]
pub struct RecordArgs {
    /// Write the trace to this new folder, not to the store
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
    /// Which runs leave a trace
    #[arg(long, value_enum, default_value = "all")]
    keep: Keep,
    /// Keep only the end of the run, within this size on disk, such as 200M; SIGUSR1 saves a copy
    #[arg(long, value_name = "SIZE", value_parser = parse_ring_size)]
    #[arg(conflicts_with_all = ["max_size", "until_crash"])]
    last: Option<u64>,
    /// Write a snapshot each time that a process has run this long [default: as often as is cheap]
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    snapshot_every: Option<Duration>,
    /// Make this many runs of --until-crash at once [default: one for each core, unless they could clash]
    #[arg(short, long, value_name = "N", requires = "until_crash")]
    jobs: Option<NonZeroUsize>,
    /// Record this running process from now on, and leave it running at the end
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    #[arg(conflicts_with_all = ["command", "start_at", "stdin", "timeout", "chaos", "until_crash"])]
    attach: Option<i32>,
    /// Let go of the attached process after this long [default: at Ctrl-C]
    #[arg(long = "for", value_name = "SECS", value_parser = parse_seconds)]
    duration: Option<Duration>,
    /// Run at native speed until this function is first called, and record from there
    #[arg(long, value_name = "FUNCTION", conflicts_with = "until_crash")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    start_at: Option<String>,
    /// The program and its arguments
    #[arg(required_unless_present = "attach", trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    run: RunFlags,
}

/// How a program is run when it is recorded.
#[derive(Clone, Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Recording")]
pub struct RunFlags {
    /// Give the program this file as its stdin
    #[arg(long, value_name = "FILE")]
    pub stdin: Option<PathBuf>,
    /// End the program after this long, and keep what was recorded
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// End the program when its trace passes this size, such as 500M or 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Schedule threads at random, to bring out races; with --until-crash, also where earlier runs had races
    #[arg(long, value_name = "SEED")]
    chaos: Option<Option<u64>>,
    /// Record again until a run fails, and keep that trace and one that passed
    #[arg(long, value_name = "TRIES", value_parser = clap::value_parser!(u32).range(1..))]
    until_crash: Option<u32>,
    /// The processor that the program sees
    #[arg(long, value_enum, default_value_t)]
    cpu: Cpu,
    /// What records
    #[arg(long, value_enum, default_value_t)]
    backend: RecorderKind,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Keep {
    All,
    /// Only runs that do not exit with 0
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Cpu {
    /// x86-64-v3 at most, so that the trace opens on most machines
    #[default]
    Portable,
    /// All of this machine's, AVX-512 included
    Native,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum RecorderKind {
    /// raconteur's own recorder
    #[default]
    Builtin,
    /// rr, which needs hardware performance counters
    Rr,
}

impl RunFlags {
    /// Signals are forwarded, as suits a command that waits for the program in the foreground.
    pub fn options(&self, jobs: Option<NonZeroUsize>) -> RecordOptions {
        // Short enough to read out and type in again.
        let random_seed = || RandomState::new().hash_one(0) % 1_000_000_000;
        RecordOptions {
            stdin: self.stdin.clone(),
            timeout: self.timeout,
            max_size: self.max_size,
            chaos: self.chaos.map(|seed| seed.unwrap_or_else(random_seed)),
            native_cpu: self.cpu == Cpu::Native,
            with_rr: self.backend == RecorderKind::Rr,
            until_crash: self.until_crash,
            jobs,
            forward_signals: true,
            ..RecordOptions::default()
        }
    }
}

pub fn run(args: RecordArgs) -> Result<ExitCode> {
    let keep_only_failed = args.keep == Keep::Failed;
    let options = RecordOptions {
        start: args.start_at.map_or(Start::Launch, Start::AtFunction),
        output: args.output,
        keep_only_failed,
        last: args.last,
        snapshot_period: args.snapshot_every,
        tell: Some(|news| say(news)),
        ..args.run.options(args.jobs)
    };
    if options.with_rr && (options.last.is_some() || options.snapshot_period.is_some()) {
        return Err(WrongCall("rr takes no snapshots; leave out `--backend rr`".into()).into());
    }
    if options.with_rr && (args.attach.is_some() || options.start != Start::Launch) {
        return Err(WrongCall("rr records only from the start; leave out `--backend rr`".into()).into());
    }
    if let Some(pid) = args.attach {
        return attach::run(Pid(pid), RecordOptions { timeout: args.duration, ..options });
    } else if args.duration.is_some() {
        return Err(WrongCall(
            "--for goes with --attach; to end a program after a time, give --timeout".into(),
        )
        .into());
    }
    let (name, arguments) = args.command.split_first().ok_or_else(|| WrongCall("name a program".into()))?;
    let program = Program::find(name, arguments)?;
    let recording = recording::record(&program, &options, Stdio::default(), &Progress::default());
    if let Err(error) = &recording
        && let Some(ending) = error.ending_before_start()
    {
        say(error);
        return Ok(status_of(ending).into());
    }
    let recording = recording?;
    tell_of(&recording, &options);

    // Under a test runner, stderr stays the program's unless there is something to know.
    let outcome = RunOutcome(&recording.ending);
    let is_news = outcome.is_cut_short() || (!outcome.passed() && options.output.is_none());
    if !(outcome.passed() && keep_only_failed) && (is_news || io::stderr().is_terminal()) {
        let trace = recording::command_line(&[recording.path.as_os_str().as_encoded_bytes().to_vec()]);
        say(format_args!("{}: {outcome}; to open the trace: raconteur {trace}", program.name()));
    }
    let was_stopped = outcome.passed() || recording.ending == Ending::CutShort(CutReason::Stopped);
    Ok(ExitCode::from(match recording.stopped_by {
        Some(signal) if was_stopped => 128 + signal.0 as u8,
        _ => status_of(&recording.ending),
    }))
}

fn status_of(ending: &Ending) -> u8 {
    match ending {
        Ending::CutShort(CutReason::Timeout) => TIMED_OUT,
        _ => RunOutcome(ending).status().map_or(RECORDER_FAILED, |status| status as u8),
    }
}

fn parse_ring_size(text: &str) -> Result<u64, &'static str> {
    let size = parse_size(text)?;
    if size >= 1 << 20 { Ok(size) } else { Err("give a size of 1M or more, such as 200M") }
}

/// Says what recording changed, and how the search for a failure went.
pub fn tell_of(recording: &Recording, options: &RecordOptions) {
    recording.notices.iter().for_each(say);
    let Some(limit) = options.until_crash else { return };
    let (tries, outcome) = (recording.tries, RunOutcome(&recording.ending));
    if outcome.passed() {
        return say(format_args!("none of {tries} runs failed"));
    }
    let seed = match options.chaos.zip(recording.chaos) {
        Some((first, _)) if recording.was_guided => format!(" (guided, in the search from --chaos {first})"),
        Some((_, own)) => format!(" (--chaos {own})"),
        None => String::new(),
    };
    let path = recording.path.display();
    say(format_args!("run {tries} of at most {limit}{seed}: {outcome}; it is in {path}"));
    if let Some(passed) = &recording.passed {
        say(format_args!("a run that passed is in {}", passed.display()));
    }
}
