//! The exit statuses, and how an error becomes one of them and a line on stderr.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use color_eyre::Report;
use raconteur_core::trace::TraceError;
use raconteur_session::recording::RecordingError;

use super::output::say;
use crate::triage::TriageError;

pub const FAILED: u8 = 1;
pub const WRONG_CALL: u8 = 2;
pub const BUG_FOUND: u8 = 3;
/// No bug was found, but not everything was checked.
pub const NOT_ALL_CHECKED: u8 = 4;
// `record` passes on the program's status, so it keeps to those that env(1) uses for its own.
pub const RECORDER_FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A mistake in the call that only the command could see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

pub fn wrong_call<T>(why: impl Into<String>) -> Result<T, Report> {
    Err(WrongCall(why.into()).into())
}

/// The status that a shell gives for death by `signal`.
pub fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}

/// The command gave up because of this signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(pub i32);

pub fn wrong_usage(mut error: clap::Error, root: &Command, is_record: bool) -> ExitCode {
    if error.kind() == ErrorKind::UnknownArgument && error.get(ContextKind::SuggestedArg).is_none() {
        let tip = match misspelt_command(root) {
            Some(word) => format!("{word:?} is neither a command nor a program on PATH"),
            None => "a program's own arguments go after `--`".into(),
        };
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    let _ = error.print();
    match (error.use_stderr(), is_record) {
        (false, _) => ExitCode::SUCCESS,
        (true, false) => WRONG_CALL.into(),
        (true, true) => RECORDER_FAILED.into(),
    }
}

/// A first word that is no command is taken for a TARGET, and then the next word gets the blame.
fn misspelt_command(root: &Command) -> Option<String> {
    let word = std::env::args_os().nth(1)?.into_string().ok()?;
    let is_known = root.find_subcommand(&word).is_some() || which::which(&word).is_ok();
    (!is_known && word.chars().all(char::is_alphabetic) && !Path::new(&word).exists()).then_some(word)
}

pub fn explain(error: &Report, is_record: bool) -> ExitCode {
    // Whoever reads our output has had enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(Interrupted(signal)) = error.downcast_ref() {
        return killed_by(*signal);
    }
    say(error);
    let triage = error.downcast_ref::<TriageError>();
    let recording = match triage {
        Some(TriageError::Recording(recording)) => Some(recording),
        _ => error.downcast_ref(),
    };
    let trace = match recording {
        Some(RecordingError::Trace(trace)) => Some(trace),
        _ => error.downcast_ref(),
    };
    let status = match recording {
        Some(RecordingError::NotFound { .. }) => Some(NOT_FOUND),
        Some(error) if error.is_unrunnable() => Some(CANNOT_RUN),
        _ => None,
    };
    use TriageError::{Build, Invalid, NotAStore};
    let is_wrong_call = status.is_some()
        || error.is::<WrongCall>()
        || matches!(triage, Some(Invalid(_) | NotAStore(_) | Build(_)))
        || matches!(recording, Some(RecordingError::WrongTarget { .. } | RecordingError::Input { .. }))
        || matches!(trace, Some(TraceError::NotATrace(_) | TraceError::NoSuchProcess(_)));
    match (is_record, is_wrong_call) {
        (true, _) => status.unwrap_or(RECORDER_FAILED).into(),
        (false, true) => WRONG_CALL.into(),
        (false, false) => FAILED.into(),
    }
}
