//! `raconteur TARGET`: the terminal UI, or the report when there is no terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_session::Target;

use super::report::{self, ReportFormat};
use super::runtime::block_on;
use super::session::{SessionArgs, open_session};
use super::target::TargetArgs;
use crate::pairing::Export;
use crate::tui::{self, FirstScreen, UiError};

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

pub fn run(flags: &TargetArgs, ui: &UiArgs) -> Result<()> {
    open(ui.session.resolve(flags)?, flags, ui)
}

/// For a command that names its own target. Only in a report does a live target take its place.
pub fn open_on(target: Target, pid: Option<i32>, ui: &UiArgs) -> Result<()> {
    let flags = TargetArgs { pid, ..TargetArgs::default() };
    let live = ui.session.resolve(&flags)?;
    open(live.filter(|_| !has_terminal()).or(Some(target)), &flags, ui)
}

fn open(target: Option<Target>, flags: &TargetArgs, ui: &UiArgs) -> Result<()> {
    let export = ui.export.clone().map(Export::at).transpose()?;
    let session = ui.session.options(flags);
    if !has_terminal() {
        return report::print(flags.prepare(target, ui.session.jobs)?, session, ReportFormat::Text, export)
            .map(drop);
    }
    block_on(async {
        let start = match target {
            Some(target) if target.has_past() => FirstScreen::Target(target),
            // Its errors are best told before the UI takes the terminal.
            Some(target) => FirstScreen::Session(Box::new(
                open_session(target, session.clone(), Progress::default()).await?,
            )),
            None => FirstScreen::Pick,
        };
        let record = flags.run.options(ui.session.jobs);
        show(tui::UiOptions { start, record, session, export, blind: ui.blind, lesson: None }).await
    })
}

pub async fn show(options: tui::UiOptions) -> Result<()> {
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
