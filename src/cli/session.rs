//! The options of every command that opens a session, and the targets that have no recording.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::Trace;
use raconteur_session::recording::is_core_file;
use raconteur_session::{AllocatorSpec, Session, SessionError, SessionOptions};

use super::failure::WrongCall;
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
    #[arg(long, value_name = "SIZE", value_parser = super::record::parse_size)]
    checkpoint_memory: Option<u64>,
    /// Search the run on this many cores [default: all, up to 16]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Follow pointers over all of a long run in the report, however long that takes
    #[arg(long)]
    check_whole_run: bool,
}

/// What a session is opened on.
#[derive(Clone, Debug)]
pub enum Subject {
    Trace(Trace),
    Core(PathBuf),
    Process(Pid),
    Remote(String),
}

fn folder_pair(text: OsString) -> Result<(PathBuf, PathBuf), &'static str> {
    let mut folders =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(|name| PathBuf::from(OsStr::from_bytes(name)));
    folders.next().zip(folders.next()).ok_or("write it as FROM=TO")
}

impl SessionArgs {
    /// The core file or the live process that the command line names, if it names one.
    pub fn subject_without_past(&self, target: &TargetArgs) -> Result<Option<Subject>> {
        let live =
            self.attach.map(|pid| Subject::Process(Pid(pid))).or(self.remote.clone().map(Subject::Remote));
        let core = target.target.as_ref().map(Path::new).filter(|path| is_core_file(path));
        let wrong = |why: &str| Err(WrongCall(why.into()).into());
        match live.or(core.map(|path| Subject::Core(path.into()))) {
            None if self.exe.is_some() || self.sysroot.is_some() => {
                wrong("a recording carries its own files; --exe and --sysroot are for cores and live targets")
            }
            Some(Subject::Process(_) | Subject::Remote(_)) if target.target.is_some() => {
                wrong("--attach and --remote take the place of TARGET; name the program with --exe")
            }
            Some(_)
                if !target.args.is_empty() || target.pid.is_some() || target.run != Default::default() =>
            {
                wrong(
                    "a core or a live target is not run by raconteur; leave out the arguments and recording options",
                )
            }
            subject => Ok(subject),
        }
    }

    /// Records the target if it is a program. Call it outside an async runtime.
    pub fn subject(&self, target: &TargetArgs) -> Result<Subject> {
        if let Some(subject) = self.subject_without_past(target)? {
            return Ok(subject);
        }
        Ok(Subject::Trace(target.open(target.require()?)?.0))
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
        options
    }
}

impl Subject {
    pub async fn open(self, options: SessionOptions, progress: Progress) -> Result<Session> {
        let options = options.with_configured_allocators().map_err(|error| WrongCall(error.to_string()))?;
        let opened = match self {
            Subject::Trace(trace) => Session::on_trace(trace, options, progress).await,
            Subject::Core(path) => Session::open_core(path, options).await,
            Subject::Process(pid) => Session::attach(pid, options).await,
            Subject::Remote(address) => Session::connect(&address, options).await,
        };
        opened.map_err(|error| match error {
            SessionError::Invalid(why) => WrongCall(why).into(),
            other => other.into(),
        })
    }
}
