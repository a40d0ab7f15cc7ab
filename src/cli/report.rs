//! `raconteur report`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use color_eyre::Result;
use raconteur_core::model::AnalysisReport;
use raconteur_core::trace::{crashed, default_stream};
use raconteur_session::{Session, SessionOptions, Target};

use super::exit::{BUG_FOUND, NOT_ALL_CHECKED};
use super::output::{print_json, say};
use super::runtime::interruptible;
use super::session::{SessionArgs, with_session};
use super::target::TargetArgs;
use crate::pairing::Export;

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
    /// Check the whole run, and exit with 3 if a bug is found, or with 4 if something could not be checked
    #[arg(long)]
    fail_on_bug: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum ReportFormat {
    /// The numbered narration, then the report on one line after `JSON: `
    #[default]
    Text,
    /// The report alone
    Json,
    /// A write-up with source excerpts, for a bug tracker
    Markdown,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let target = args.target.prepare(args.session.resolve(&args.target)?, args.session.jobs)?;
    let mut options = args.session.options(&args.target);
    // A crash fails the gate however little is checked.
    options.check_whole_run |= args.fail_on_bug && !has_crashed(&target);
    let report = print(target, options, args.format, None)?;
    Ok(match report.incomplete_checks().find_map(|entry| entry.why.as_ref()) {
        _ if !args.fail_on_bug => ExitCode::SUCCESS,
        _ if report.has_bug() => BUG_FOUND.into(),
        Some(why) => {
            say(format_args!("no bug was found, but not all of the run was checked. {why}"));
            NOT_ALL_CHECKED.into()
        }
        None => ExitCode::SUCCESS,
    })
}

fn has_crashed(target: &Target) -> bool {
    let Target::Trace(trace) = target else { return false };
    trace.stream(default_stream(trace)).is_ok_and(|stream| crashed(&stream.ending))
}

/// The commands that open the UI do this too, when there is no terminal.
pub fn print(
    target: Target,
    options: SessionOptions,
    format: ReportFormat,
    export: Option<Export>,
) -> Result<AnalysisReport> {
    let investigate = async |session: &mut Session| {
        let report = session.report().await?;
        if let Some(export) = export {
            export.write(session, Some(&report)).await??;
        }
        // Only the session can find the sources that Markdown quotes.
        Ok((session.to_markdown(&report), report))
    };
    let (markdown, report) =
        interruptible("Investigating", |progress| with_session(target, options, progress, investigate))?;
    match format {
        ReportFormat::Text => io::stdout().write_all(report.to_text().as_bytes())?,
        ReportFormat::Json => print_json(&report)?,
        ReportFormat::Markdown => io::stdout().write_all(markdown.as_bytes())?,
        ReportFormat::Sarif => print_json(&report.to_sarif())?,
    }
    Ok(report)
}
