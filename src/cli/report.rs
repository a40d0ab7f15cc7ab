//! `raconteur report`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use color_eyre::Result;
use raconteur_core::model::{AnalysisReport, Progress};
use raconteur_core::trace::crashed;
use raconteur_session::SessionOptions;
use raconteur_session::recording::Target;

use super::interruptions::interruptible;
use super::output::{print_json, say};
use super::session::{SessionArgs, Subject};
use super::target::TargetArgs;
use crate::pairing::Export;

pub const BUG_FOUND: u8 = 3;
/// No bug was found, but not everything was checked.
pub const NOT_ALL_CHECKED: u8 = 4;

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
enum ReportFormat {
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
    let subject = subject(None, &args.target, &args.session)?;
    let mut options = args.session.options(&args.target);
    // A crash fails the gate however little is checked.
    options.check_whole_run |= args.fail_on_bug && !has_crashed(&subject);
    let report = print(subject, options, args.format, None)?;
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

fn has_crashed(subject: &Subject) -> bool {
    let Subject::Trace(trace) = subject else { return false };
    trace.stream(trace.default_stream()).is_ok_and(|stream| crashed(&stream.ending))
}

/// What the commands that open the UI do when there is no terminal.
pub fn print_text(
    resolved: Option<Target>,
    target: &TargetArgs,
    session: &SessionArgs,
    export: Option<Export>,
) -> Result<()> {
    print(subject(resolved, target, session)?, session.options(target), ReportFormat::Text, export).map(drop)
}

/// Whatever is wrong with the call is told before a program is run.
fn subject(resolved: Option<Target>, target: &TargetArgs, session: &SessionArgs) -> Result<Subject> {
    if let Some(subject) = session.subject_without_past(target)? {
        return Ok(subject);
    }
    let resolved = resolved.map_or_else(|| target.require(), Ok)?;
    Ok(Subject::Trace(target.open(resolved)?.0))
}

fn print(
    subject: Subject,
    options: SessionOptions,
    format: ReportFormat,
    export: Option<Export>,
) -> Result<AnalysisReport> {
    let work = async |progress| investigate(subject, options, progress, export).await;
    let (report, markdown) = super::block_on(interruptible("Investigating", work))?;
    match format {
        ReportFormat::Text => io::stdout().write_all(report.to_text().as_bytes())?,
        ReportFormat::Json => print_json(&report)?,
        ReportFormat::Markdown => io::stdout().write_all(markdown.as_bytes())?,
        ReportFormat::Sarif => print_json(&report.to_sarif())?,
    }
    Ok(report)
}

/// The report, and its Markdown, whose sources only the session can find.
async fn investigate(
    subject: Subject,
    options: SessionOptions,
    progress: Progress,
    export: Option<Export>,
) -> Result<(AnalysisReport, String)> {
    let mut session = subject.open(options, progress).await?;
    let work = async {
        let report = session.report().await?;
        if let Some(export) = export {
            export.write(&mut session, Some(&report)).await??;
        }
        let markdown = report.to_markdown_from(&|path| Some(session.source_file(path)?.bytes));
        Ok((report, markdown))
    };
    let report = work.await;
    session.close().await;
    report
}
