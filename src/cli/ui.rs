//! `raconteur TARGET`: the terminal UI, or the report when there is no terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_session::recording::Target;

use super::report;
use super::session::SessionArgs;
use super::target::TargetArgs;
use crate::pairing::Export;
use crate::tui::{self, Start, UiError};

/// The options of every command that opens the UI.
#[derive(Clone, Debug, Default, Args)]
pub struct UiArgs {
    /// Keep this JSON file current with the report, the cursor, the marks and the narration
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Debugging")]
    export: Option<PathBuf>,
    /// Keep back the report, and what would give it away, until `:report` is typed
    #[arg(long, help_heading = "Debugging")]
    blind: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn run(target: &TargetArgs, ui: &UiArgs) -> Result<()> {
    let has_past = ui.session.subject_without_past(target)?.is_none();
    open(if has_past { target.resolve()? } else { None }, target, ui)
}

/// `options` says how to record the target and which process to open.
pub fn open(target: Option<Target>, options: &TargetArgs, ui: &UiArgs) -> Result<()> {
    let export = ui.export.clone().map(Export::at).transpose()?;
    if !has_terminal() {
        return report::print_text(target, options, &ui.session, export);
    }
    super::block_on(async {
        let session = ui.session.options(options);
        let start = match (target, ui.session.subject_without_past(options)?) {
            (Some(target), _) => Start::Target(target),
            (None, Some(subject)) => {
                Start::Session(Box::new(subject.open(session.clone(), Progress::default()).await?))
            }
            (None, None) => Start::Pick,
        };
        let blind = ui.blind;
        show(tui::Options { start, record: options.run.options(), session, export, blind, lesson: None })
            .await
    })
}

pub async fn show(options: tui::Options) -> Result<()> {
    match tui::run(options).await {
        // Everything is put away by now, so the signal may take its usual course.
        Err(UiError::Signalled(signal)) => crate::interruptions::die_of(signal),
        // These decide the exit status, so they are passed on as themselves.
        Err(UiError::Recording(error)) => Err(error.into()),
        Err(UiError::Trace(error)) => Err(error.into()),
        other => Ok(other?),
    }
}

/// With stdin piped to the program, the keys come from the controlling terminal.
pub fn has_terminal() -> bool {
    let has_keyboard = io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
    io::stdout().is_terminal() && has_keyboard && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}
