//! `raconteur compare`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_analysis::investigate::compare::compare;
use raconteur_core::model::Progress;
use raconteur_core::symbols::LibraryCode;
use raconteur_core::trace::Trace;
use raconteur_session::Replay;

use super::failure::WrongCall;
use super::output::{Format, print_json, spinner};
use super::target::TraceArg;

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// The trace of a run that passed
    #[arg(value_hint = ValueHint::AnyPath)]
    good: PathBuf,
    /// The trace of a run of the same build that failed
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
    let program = |trace: &Trace, stream| -> Result<Vec<u8>> {
        Ok(std::fs::read(&trace.file(trace.stream(stream)?.header.executable)?.local)?)
    };
    // The process that failed is compared with its like, since a run that passed has none that stands out.
    let (failed, usual) = (bad.default_stream(), good.default_stream());
    let wanted = program(&bad, failed)?;
    let mut candidates = [failed, usual].into_iter().chain(good.streams().iter().map(|stream| stream.id));
    let Some(passed) = candidates.find(|&stream| program(&good, stream).is_ok_and(|bytes| bytes == wanted))
    else {
        return Err(WrongCall(
            "the traces are of different programs or builds; record both from one executable".into(),
        )
        .into());
    };
    let comparison = super::block_on(async {
        let progress = Progress::default();
        let _spinner = spinner("Comparing", &progress);
        let (good, bad) =
            (Replay::open(good, passed, &library_code)?, Replay::open(bad, failed, &library_code)?);
        Ok(compare(&good, &bad, &progress).await?)
    })?;
    match args.format {
        Format::Text => writeln!(io::stdout(), "{comparison}")?,
        Format::Json => print_json(&comparison)?,
    }
    Ok(())
}
