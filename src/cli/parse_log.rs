//! `raconteur parse-log`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use color_eyre::Result;
use raconteur_analysis::logs::{LogFinding, parse_log_with};
use raconteur_core::prose::printable;
use raconteur_core::symbols::LibraryCode;

use super::exit::WrongCall;
use super::output::{Format, say};
use super::values::open_or_stdin;

#[derive(Debug, Args)]
pub struct ParseLogArgs {
    /// The log, or - for stdin
    file: PathBuf,
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Treat the source files and modules that match as a library's, not the user's
    #[arg(long, value_name = "GLOB")]
    library_code: Vec<String>,
}

pub fn run(args: &ParseLogArgs) -> Result<()> {
    let library_code =
        LibraryCode::with_globs(&args.library_code).map_err(|error| WrongCall(error.to_string()))?;
    let unreadable = |error| WrongCall(format!("cannot read the log {}: {error}", args.file.display()));
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut is_empty = true;
    for finding in parse_log_with(open_or_stdin(&args.file).map_err(unreadable)?, library_code) {
        let finding = finding.map_err(unreadable)?;
        match args.format {
            Format::Text => write_text(&mut stdout, &finding)?,
            Format::Json => {
                let opening = if is_empty { '[' } else { ',' };
                write!(stdout, "{opening}\n{}", serde_json::to_string_pretty(&finding)?)?;
            }
        }
        stdout.flush()?;
        is_empty = false;
    }
    if args.format == Format::Json {
        writeln!(stdout, "{}", if is_empty { "[]" } else { "\n]" })?;
    }
    if is_empty {
        let log = args.file.display();
        say(format!("no report of a sanitizer, Valgrind, glibc, libFuzzer or a Rust panic is in {log}"));
    }
    Ok(stdout.flush()?)
}

fn write_text(out: &mut impl Write, finding: &LogFinding) -> io::Result<()> {
    let LogFinding { log_line, bug, severity, summary, .. } = finding;
    writeln!(out, "line {log_line}: {bug} (severity {})\n  {summary}", severity.level)?;
    writeln!(out, "  key: {}", printable(&finding.dedup_key))
}
