//! The options of every command that opens a session.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::{Pid, Progress};
use raconteur_session::{AllocatorSpec, Session, SessionError, SessionOptions, Target};

use super::exit::{WrongCall, wrong_call};
use super::target::TargetArgs;

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Debugging")]
pub struct SessionArgs {
    /// Debug a running process, and leave it running afterwards
    #[arg(long, value_name = "PID", conflicts_with = "remote")]
    attach: Option<i32>,
    /// Debug through gdbserver or another remote stub, and leave the target running afterwards
    #[arg(long, value_name = "HOST:PORT")]
    remote: Option<String>,
    /// The program of a core file or a live target, if it is not where it was
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    exe: Option<PathBuf>,
    /// A folder with the files of the machine that a core or a live target is from
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,
    /// Look under TO for source files that were built under FROM
    #[arg(long, value_name = "FROM=TO", value_parser = OsStringValueParser::new().try_map(folder_pair))]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Look here too for separate debug files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dir: Vec<PathBuf>,
    /// Treat the source files and modules that match as a library's, not the user's
    #[arg(long, value_name = "GLOB")]
    library_code: Vec<String>,
    /// Follow an allocator of the program's own, such as pool_alloc=alloc:1 or pool_free=free:1
    #[arg(long, value_name = "SYMBOL=ROLE")]
    allocator: Vec<AllocatorSpec>,
    /// Keep the replay's checkpoints within this, such as 2G [default: a quarter of the available memory]
    #[arg(long, value_name = "SIZE", value_parser = super::values::parse_size)]
    checkpoint_memory: Option<u64>,
    /// Search the run, or make the runs of --until-crash, on this many cores [default: all, up to 16 for a search]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Follow pointers over all of a long run in the report, however long that takes
    #[arg(long)]
    check_whole_run: bool,
    /// Rank the suspects against this run of the same build, which passed [default: TRACE-passed]
    #[arg(long, value_name = "TRACE", value_hint = ValueHint::AnyPath)]
    passing: Option<PathBuf>,
}

fn folder_pair(text: OsString) -> Result<(PathBuf, PathBuf), &'static str> {
    let mut folders =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(|name| PathBuf::from(OsStr::from_bytes(name)));
    folders.next().zip(folders.next()).ok_or("write it as FROM=TO")
}

impl SessionArgs {
    /// Finds the target, checks that the options fit its kind, and records nothing.
    pub fn resolve(&self, flags: &TargetArgs) -> Result<Option<Target>> {
        let live =
            self.attach.map(|pid| Target::Process(Pid(pid))).or(self.remote.clone().map(Target::Remote));
        if live.is_some() && flags.target.is_some() {
            return wrong_call("--attach and --remote take the place of TARGET; name the program with --exe");
        }
        let found = if live.is_some() { Ok(live) } else { flags.resolve() };
        let has_past = !matches!(&found, Ok(Some(target)) if !target.has_past());
        if has_past && (self.exe.is_some() || self.sysroot.is_some()) {
            return wrong_call(
                "a recording carries its own files; --exe and --sysroot are for cores and live targets",
            );
        }
        if !has_past && (!flags.args.is_empty() || flags.pid.is_some() || flags.run != Default::default()) {
            return wrong_call(
                "a core or a live target is not run by raconteur; leave out the arguments and recording options",
            );
        }
        if !has_past && self.passing.is_some() {
            return wrong_call(
                "a core or a live target has no run to compare; record the program to use --passing",
            );
        }
        found
    }

    pub fn options(&self, target: &TargetArgs) -> SessionOptions {
        let mut options = SessionOptions::default();
        options.pid = target.pid.map(Pid);
        options.library_code = self.library_code.clone();
        options.allocators = self.allocator.clone();
        options.source_map = self.source_map.clone();
        options.debug_dirs = self.debug_dir.clone();
        options.executable = self.exe.clone();
        options.sysroot = self.sysroot.clone();
        options.checkpoint_memory = self.checkpoint_memory;
        options.jobs = self.jobs;
        options.check_whole_run = self.check_whole_run;
        options.passing = self.passing.clone();
        options
    }
}

/// Opens `target` with the configured allocators too. Options that make no sense are a wrong call.
pub async fn open_session(target: Target, options: SessionOptions, progress: Progress) -> Result<Session> {
    let opened = async { target.open(options.with_configured_allocators()?, progress).await };
    opened.await.map_err(|error| match error {
        SessionError::Invalid(why) => WrongCall(why).into(),
        other => other.into(),
    })
}

/// Holds such a session open for the length of `work`.
pub async fn with_session<T>(
    target: Target,
    options: SessionOptions,
    progress: Progress,
    work: impl AsyncFnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    let mut session = open_session(target, options, progress).await?;
    let done = work(&mut session).await;
    session.close().await;
    done
}
