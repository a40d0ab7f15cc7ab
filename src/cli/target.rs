//! The TARGET and its options, as every command that opens one takes them.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::{StreamId, Trace, TraceError};
use raconteur_session::recording::{self, Outcome, Store, Target};

use super::failure::WrongCall;
use super::info::cut_short;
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
        let target = given.map(|(name, args)| Target::resolve(name, args)).transpose()?;
        if matches!(target, Some(Target::Trace(_))) && self.run != RunFlags::default() {
            return Err(
                WrongCall("a trace is recorded already; leave out the recording options".into()).into()
            );
        }
        Ok(target)
    }

    /// As [`TargetArgs::resolve`], for a command that cannot do without.
    pub fn require(&self) -> Result<Target> {
        let none = || WrongCall("name a program or a trace, or try `raconteur demo`".into()).into();
        self.resolve()?.ok_or_else(none)
    }

    /// Gives the trace and the process to look at. A program is recorded first, with its stdout
    /// sent to stderr so that ours holds results alone. Call it outside an async runtime.
    pub fn open(&self, target: Target) -> Result<(Trace, StreamId)> {
        let trace = match target {
            Target::Trace(trace) => trace,
            Target::Program(program) => {
                let stdio = [None, Some(io::stderr().as_fd().try_clone_to_owned()?), None];
                let options = self.run.options();
                let recording = recording::record(&program, &options, stdio, &Progress::default())?;
                tell_of(&recording, &options);
                Trace::open(&recording.path)?
            }
        };
        let stream = self.stream(&trace)?;
        if let Some(ending) = cut_short(&trace) {
            say(format_args!("the recording was {}", Outcome(ending)));
        }
        Ok((trace, stream))
    }

    /// The process that `--pid` names, or else the one that crashed.
    pub fn stream(&self, trace: &Trace) -> Result<StreamId, TraceError> {
        self.pid.map_or_else(|| Ok(trace.default_stream()), |pid| trace.stream_of(Pid(pid)))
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
