//! `raconteur findings`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum, ValueHint};
use color_eyre::Result;
use raconteur_core::prose::{count, number};

use super::exit::{BUG_FOUND, NOT_ALL_CHECKED};
use super::output::{print_json, print_table, say};
use super::runtime::block_on;
use super::ui;
use crate::triage::{self, DEFAULT_DB, NotableInput, Presence, Status, TriagedBug, render};
use crate::tui::{FirstScreen, UiOptions};

const NOTABLE_SHOWN: usize = 10;

#[derive(Debug, Args)]
pub struct FindingsArgs {
    /// Show only this bug, in full: its rank, its key or a part of the key
    bug: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    /// How to print the bugs [default: a browser on a terminal, and else text]
    #[arg(long, value_enum)]
    format: Option<FindingsFormat>,
    /// Set the bug's status
    #[arg(long, value_enum, requires = "bug")]
    status: Option<Status>,
    /// Set the bug's note
    #[arg(long, value_name = "TEXT", requires = "bug", allow_hyphen_values = true)]
    note: Option<String>,
    /// First add what these stores hold
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "bug", value_hint = ValueHint::FilePath)]
    merge: Vec<PathBuf>,
}

/// The options of every command that has a store.
#[derive(Debug, Args)]
pub struct StoreArgs {
    /// The store of findings
    #[arg(long, value_name = "FILE", default_value = DEFAULT_DB, value_hint = ValueHint::FilePath)]
    pub db: PathBuf,
    /// Exit with 3 if a listed bug is present and not ignored, or else with 4 if an input could not be judged
    #[arg(long)]
    pub fail_on_bug: bool,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum FindingsFormat {
    /// A table, or one bug in full
    #[default]
    Text,
    /// An array
    Json,
    /// A write-up with source excerpts, for a bug tracker
    Markdown,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

impl StoreArgs {
    pub fn exit_status(&self, bugs: &[TriagedBug], unjudged: u64) -> ExitCode {
        let is_open = |bug: &TriagedBug| bug.presence == Presence::Present && bug.status != Status::Ignored;
        if self.fail_on_bug && bugs.iter().any(is_open) {
            BUG_FOUND.into()
        } else if self.fail_on_bug && unjudged > 0 {
            let inputs = count(unjudged, "input");
            say(format_args!("{inputs} could not be judged, so a bug may have been missed"));
            NOT_ALL_CHECKED.into()
        } else {
            ExitCode::SUCCESS
        }
    }
}

pub fn run(args: &FindingsArgs) -> Result<ExitCode> {
    let db = &args.store.db;
    if !args.merge.is_empty() {
        triage::merge(db, &args.merge)?.iter().for_each(say);
    }
    let bugs = match &args.bug {
        None => triage::findings(db)?,
        Some(which) if args.status.is_none() && args.note.is_none() => {
            vec![triage::select(triage::findings(db)?, which)?]
        }
        Some(which) => vec![triage::annotate(db, which, args.status, args.note.as_deref())?],
    };
    let unjudged =
        if args.store.fail_on_bug && args.bug.is_none() { triage::unjudged(db)? } else { Vec::new() };
    say_notable(&unjudged);
    let status = args.store.exit_status(&bugs, unjudged.len() as u64);
    let only_looks =
        args.format.is_none() && args.bug.is_none() && args.merge.is_empty() && !args.store.fail_on_bug;
    match (args.format.unwrap_or_default(), &bugs[..]) {
        (FindingsFormat::Text, []) => say(format_args!("{} holds no bugs", db.display())),
        _ if only_looks && ui::has_terminal() => {
            let start = FirstScreen::Findings(db.clone(), bugs);
            block_on(ui::show(UiOptions { start, ..UiOptions::default() }))?
        }
        (FindingsFormat::Text, [bug]) if args.bug.is_some() => {
            io::stdout().write_all(render::details(bug).as_bytes())?
        }
        (FindingsFormat::Text, _) => print_bugs(&bugs)?,
        (FindingsFormat::Json, _) => print_json(&bugs)?,
        (FindingsFormat::Markdown, _) => io::stdout().write_all(render::markdown(&bugs).as_bytes())?,
        (FindingsFormat::Sarif, _) => print_json(&render::sarif(&bugs))?,
    }
    Ok(status)
}

/// Prints nothing if there are none.
pub fn print_bugs(bugs: &[TriagedBug]) -> io::Result<()> {
    let headings = bugs.first().map(|_| render::HEADINGS.map(String::from));
    print_table(&headings.into_iter().chain(bugs.iter().map(render::row)).collect::<Vec<_>>())
}

pub fn say_notable(inputs: &[NotableInput]) {
    for input in inputs.iter().take(NOTABLE_SHOWN) {
        say(format_args!("{}: {}. {}", input.path.display(), input.outcome, input.detail));
    }
    if let more @ 1.. = inputs.len().saturating_sub(NOTABLE_SHOWN) {
        say(format_args!("and {} more, which `triage --format json` lists", number(more as u64)));
    }
}
