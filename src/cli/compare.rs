//! `raconteur compare`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_core::symbols::LibraryCode;
use raconteur_session::compare_traces;

use super::exit::WrongCall;
use super::output::{Format, print_json, spinner};
use super::runtime::runtime;
use super::target::TraceArg;

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// The trace of a run that passed
    #[arg(value_hint = ValueHint::AnyPath)]
    good: PathBuf,
    /// The trace of a run that failed, of the same build or another
    #[arg(value_hint = ValueHint::AnyPath)]
    bad: PathBuf,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Treat the source files and modules that match as a library's, not the user's
    #[arg(long, value_name = "GLOB")]
    library_code: Vec<String>,
}

pub fn run(args: &CompareArgs) -> Result<()> {
    let open = |path: &PathBuf| TraceArg { trace: Some(path.clone()) }.open();
    let (good, bad) = (open(&args.good)?, open(&args.bad)?);
    let library_code =
        LibraryCode::with_globs(&args.library_code).map_err(|error| WrongCall(error.to_string()))?;
    let progress = Progress::default();
    let working = spinner("Comparing", &progress);
    let comparison = runtime()?.block_on(compare_traces(good, bad, &library_code, &progress))?;
    drop(working);
    let unlike = "the traces are of different programs; record two runs of one, and if its builds differ, make both with -g";
    let comparison = comparison.ok_or_else(|| WrongCall(unlike.into()))?;
    match args.format {
        Format::Text => writeln!(io::stdout(), "{comparison}")?,
        Format::Json => print_json(&comparison)?,
    }
    Ok(())
}
