//! Runs raconteur, ThreadSanitizer and Helgrind on threaded programs, and prints what each found and cost.
//!
//! `cargo bench --bench races -- --help`. docs/race-benchmark.md has the method.

mod alarms;
mod costs;
#[path = "../speed/proc.rs"]
mod proc;
#[path = "../causes/process.rs"]
mod process;
mod program;
mod rare_failures;
mod verdicts;
mod workload;

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Parser, ValueEnum};
use color_eyre::Result;
use color_eyre::eyre::WrapErr;

/// `cargo bench` runs in the package's root.
const FOLDER: &str = "benches/races";

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// Bugs found and false alarms, on small programs
    Verdicts,
    /// Alarms, time and memory, on real software
    Costs,
    /// Memory, as a run grows longer or shares more
    Memory,
    /// The tries that `--chaos` needs for a rare failure
    Rare,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tool {
    Raconteur,
    Tsan,
    Helgrind,
}

/// Set RACONTEUR_BINARY to measure another build of raconteur.
#[derive(Parser)]
struct Options {
    #[arg(default_values = ["verdicts", "costs", "memory", "rare"])]
    tables: Vec<Table>,
    /// Keep only the programs whose names contain this
    #[arg(long, default_value = "")]
    filter: String,
    /// The tools to run. `tsan` is run only for `verdicts`, and `rare` always runs raconteur
    #[arg(long, value_delimiter = ',', default_value = "raconteur,tsan,helgrind")]
    tools: Vec<Tool>,
    /// Build the small programs with clang, but for those that use OpenMP
    #[arg(long)]
    clang: bool,
    /// Take the small programs from this folder
    #[arg(long, default_value_os_t = Path::new(FOLDER).join("programs"))]
    programs: PathBuf,
    /// Where builds, and the other tools' verdicts on the small programs, are kept
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/races"))]
    cache: PathBuf,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    std::fs::create_dir_all(&options.cache)?;
    options.cache = options.cache.canonicalize()?;
    for table in &options.tables {
        match table {
            Table::Verdicts => verdicts::table(&options)?,
            Table::Costs => costs::table(&options, &workload::real_software(&options)?)?,
            Table::Memory => costs::table(&options, &workload::growing_runs(&options)?)?,
            Table::Rare => rare_failures::table(&options)?,
        }
        println!();
    }
    Ok(())
}

/// raconteur, with its store of traces in `scratch`.
fn raconteur(scratch: impl AsRef<Path>) -> Result<Command> {
    let binary = std::env::var_os("RACONTEUR_BINARY").unwrap_or(env!("CARGO_BIN_EXE_raconteur").into());
    let mut command = Command::new(which::which(&binary).wrap_err_with(|| format!("cannot run {binary:?}"))?);
    command.env("RACONTEUR_TRACES", scratch.as_ref());
    Ok(command)
}

fn helgrind() -> Command {
    let mut command = Command::new("valgrind");
    // Without fair scheduling a thread that spins can starve the one that it waits for.
    command.args(["--tool=helgrind", "--fair-sched=yes"]);
    command
}
