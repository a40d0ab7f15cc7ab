//! Tells what a TARGET on the command line is.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use raconteur_core::trace::{Trace, TraceError};

use super::error::{RecordingError, Result};
use super::program::is_core_file;
use super::{Program, Store};

/// Something to debug.
#[derive(Clone, Debug)]
pub enum Target {
    /// It has yet to be recorded.
    Program(Program),
    Trace(Trace),
}

impl Target {
    /// Takes `name` as a trace's path, a program, or the name of a trace in the store, in that
    /// order. Whatever it turns out to be is checked.
    pub fn resolve(name: &OsStr, args: &[OsString]) -> Result<Target> {
        let path = Path::new(name);
        let wrong = |what| Err(RecordingError::WrongTarget { target: path.into(), what });
        let not_a_program = match Program::find(name, args) {
            Ok(program) if !args.is_empty() || !Trace::is_at(path) => return Ok(Target::Program(program)),
            other => other.err(),
        };
        match (Store::find_trace(path), not_a_program) {
            (Ok(_), _) if !args.is_empty() => {
                wrong("a trace, whose arguments are fixed; leave out those after --")
            }
            (Ok(trace), _) => Target::open_trace(&trace).map(Target::Trace),
            _ if is_core_file(path) => {
                wrong("a core file, which has no past to replay; record the program instead")
            }
            _ if path.is_dir() => Err(TraceError::NotATrace(path.into()).into()),
            (Err(error), None) | (_, Some(error)) => Err(error),
        }
    }

    /// Opens a trace that has been at rest, and so checks its files too.
    pub fn open_trace(path: &Path) -> Result<Trace> {
        let trace = super::open_trace(path, &raconteur_core::model::Progress::default())?;
        trace.files()?;
        Ok(trace)
    }
}
