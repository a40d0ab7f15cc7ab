//! The TARGET and its options, as every command that opens one takes them.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::Trace;
use raconteur_session::Target;
use raconteur_session::recording::{self, RunOutcome, Store, cut_short};

use super::exit::wrong_call;
use super::output::say;
use super::record::{RunFlags, tell_of};

/// Flatten this into a command that takes `TARGET [-- ARGS]`.
#[derive(Clone, Debug, Default, Args)]
pub struct TargetArgs {
    /// A program to record, or a trace: a folder, a packed file or a name in the store
    #[arg(value_hint = ValueHint::AnyPath)]
    pub target: Option<OsString>,
    /// The program's arguments
    #[arg(last = true)]
    pub args: Vec<OsString>,
    /// Open this process of the trace, not the one that crashed
    #[arg(long)]
    pub pid: Option<i32>,
    #[command(flatten)]
    pub run: RunFlags,
}

impl TargetArgs {
    /// Finds and checks the target, and records nothing. `-- PROGRAM ARGS` names one too.
    pub fn resolve(&self) -> Result<Option<Target>> {
        let given = self.target.as_ref().map(|name| (name, &self.args[..])).or(self.args.split_first());
        match given.map(|(name, args)| Target::resolve(name, args)).transpose()? {
            Some(Target::Trace(_)) if self.run != RunFlags::default() => {
                wrong_call("a trace is recorded already; leave out the recording options")
            }
            Some(Target::Core(path)) if self.target.is_none() => wrong_call(format!(
                "{} is a core file, which has no past to replay; record the program instead",
                path.display()
            )),
            target => Ok(target),
        }
    }

    /// Makes a target ready to open. A program is recorded, with its stdout sent to stderr so that ours
    /// holds results alone. Call it outside an async runtime.
    pub fn prepare(&self, target: Option<Target>, jobs: Option<NonZeroUsize>) -> Result<Target> {
        let trace = match target {
            None => return wrong_call("name a program or a trace, or try `raconteur demo`"),
            Some(Target::Trace(trace)) => trace,
            Some(Target::Program(program)) => {
                let stdio = [None, Some(io::stderr().as_fd().try_clone_to_owned()?), None];
                let options = self.run.options(jobs);
                let recording = recording::record(&program, &options, stdio, &Progress::default())?;
                tell_of(&recording, &options);
                Trace::open(&recording.path)?
            }
            Some(without_past) => return Ok(without_past),
        };
        self.pid.map(|pid| trace.stream_of(Pid(pid))).transpose()?;
        if let Some(ending) = cut_short(&trace) {
            say(format_args!("the recording was {}", RunOutcome(ending)));
        }
        Ok(Target::Trace(trace))
    }
}

/// Flatten this into a command that takes `[TRACE]`.
#[derive(Clone, Debug, Args)]
pub struct TraceArg {
    /// A trace's folder, a packed trace or a name in the store [default: the latest]
    #[arg(value_hint = ValueHint::AnyPath)]
    pub trace: Option<PathBuf>,
}

impl TraceArg {
    pub fn open(&self) -> Result<Trace> {
        let path = match &self.trace {
            Some(name) => Store::find_trace(name)?,
            None => Store::locate()?.latest()?,
        };
        Ok(Target::open_trace(&path)?)
    }
}
