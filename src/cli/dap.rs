//! `raconteur dap`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Parser;
use color_eyre::Result;
use raconteur_session::SessionError;

use super::output::say;
use super::runtime::runtime;
use super::session::SessionArgs;
use super::target::TargetArgs;
use crate::dap::{Plan, serve_stdio};

/// The `options` of a launch, which are those of every command that opens a TARGET.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct LaunchOptions {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn run() -> Result<()> {
    if io::stdin().is_terminal() {
        say("this is for an editor to start, and waits for its requests on stdin; Ctrl-C ends it");
    }
    let runtime = runtime()?;
    let served = runtime.block_on(serve_stdio(plan));
    // A thread may be opening a file that never answers.
    runtime.shutdown_timeout(Duration::from_secs(2));
    Ok(served?)
}

fn plan(program: Option<OsString>, args: Vec<OsString>, options: Vec<String>) -> Result<Plan, SessionError> {
    let LaunchOptions { target: mut flags, session } =
        LaunchOptions::try_parse_from(options).map_err(|error| {
            let text = error.to_string();
            let why = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            SessionError::invalid(format!("{why}; `options` takes those that `raconteur --help` lists"))
        })?;
    if flags.target.is_some() || !flags.args.is_empty() {
        return Err(SessionError::invalid(
            "`options` holds a word that is no option; use `program` and `args`",
        ));
    }
    if program.is_some() {
        (flags.target, flags.args) = (program, args);
    }
    let target = session.resolve(&flags).map_err(|error| SessionError::invalid(error.to_string()))?;
    let target = target.ok_or_else(|| {
        SessionError::invalid("there is nothing to open; set `program` to a program, a trace or a core file")
    })?;
    Ok(Plan { target, recording: flags.run.options(session.jobs), session: session.options(&flags) })
}
