//! `raconteur trim`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use indicatif::HumanBytes;
use raconteur_core::model::{Pid, Progress, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::trace_size;
use raconteur_session::recording::{self, KeptMarks};

use super::output::{say, spinner};
use super::target::TraceArg;
use super::values::parse_tick;

#[derive(Debug, Args)]
pub struct TrimArgs {
    #[command(flatten)]
    trace: TraceArg,
    /// The first tick to keep
    #[arg(long, value_name = "TICK", value_parser = parse_tick)]
    from: Tick,
    /// The new trace's folder
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    output: PathBuf,
    /// The tick is this process's, not that of the one that crashed
    #[arg(long)]
    pid: Option<i32>,
}

pub fn run(args: &TrimArgs) -> Result<()> {
    let (trace, progress) = (args.trace.open()?, Progress::default());
    let working = spinner("Trimming", &progress);
    let KeptMarks { kept, left_out } =
        recording::trim(&trace, (args.pid.map(Pid), args.from), &args.output, &progress)?;
    drop(working);
    let [before, after] = [trace.path(), &args.output].map(|path| HumanBytes(trace_size(path)));
    let marks = match kept + left_out {
        0 => String::new(),
        total => format!(", with {kept} of {}", counted(total, "mark")),
    };
    say(format_args!(
        "wrote {} ({after}, of {before}), from tick {}{marks}",
        args.output.display(),
        args.from
    ));
    Ok(())
}
