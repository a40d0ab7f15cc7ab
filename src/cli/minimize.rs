//! `raconteur minimize`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_core::prose::printable;

use super::exit::killed_by;
use super::output::{Format, print_json, spinner};
use super::runtime::until_interrupted;
use super::triage::InputFlags;
use super::values::parse_seconds;
use crate::triage::{MinimizeOptions, minimize};

#[derive(Debug, Args)]
pub struct MinimizeArgs {
    /// The input that shows a bug. It is only read
    #[arg(value_hint = ValueHint::FilePath)]
    input: PathBuf,
    /// The new file to write
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// After this long, write the smallest input so far
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, default_value = "600")]
    time: Duration,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The program or its source files, and its arguments. @@ stands for the input, which is otherwise stdin
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    run: InputFlags,
}

pub fn run(args: MinimizeArgs) -> Result<ExitCode> {
    let MinimizeArgs { input, output, time, format, command, run } = args;
    let options = MinimizeOptions { input, output, run: run.options(command)?, time };
    let progress = Progress::default();
    let bar = spinner("Minimizing; removed", &progress);
    let (minimized, signal) = until_interrupted(minimize(options, progress.clone()), || progress.cancel())?;
    drop(bar);
    match (minimized, signal, format) {
        (Err(_), Some(_), _) => {}
        (minimized, _, Format::Json) => print_json(&minimized?)?,
        (minimized, _, Format::Text) => writeln!(io::stdout(), "{}", printable(&minimized?.to_string()))?,
    }
    Ok(signal.map_or(ExitCode::SUCCESS, killed_by))
}
