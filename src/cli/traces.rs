//! `raconteur traces`, `pack` and `rm`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use color_eyre::Result;
use indicatif::{HumanBytes, HumanDuration};
use raconteur_core::model::Progress;
use raconteur_core::symbols::find_in_debug_dirs;
use raconteur_core::trace::{Exercise, StoredFile, Summary};
use raconteur_session::recording::{
    self, Allowed, PackOptions, PruneDecision, RunOutcome, Store, StoredTrace, command_line,
};
use serde_json::{Value, json};

use super::info::{argv_json, ending_json};
use super::output::{Format, SCHEMA_VERSION, print_json, print_table, say, spinner};
use super::target::TraceArg;

#[derive(Debug, Args)]
pub struct TracesArgs {
    /// First remove the traces of runs that passed, and all that are old, unless they have
    /// marks or a finding
    #[arg(long)]
    prune: bool,
    /// The age from which --prune removes failed runs too
    #[arg(long, value_name = "DAYS", default_value_t = 30, requires = "prune")]
    older_than: u32,
    /// How to print the list
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Debug, Args)]
pub struct PackArgs {
    #[command(flatten)]
    trace: TraceArg,
    /// The file to make
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Make it an exercise: the UI opens it as with --blind, and it carries no marks
    #[arg(long)]
    blind: bool,
    /// Carry the marks into the exercise, as a tour
    #[arg(long, requires = "blind")]
    keep_marks: bool,
    /// Do not blank the variables that look like secrets, or only not these
    #[arg(long, value_name = "NAME", num_args = 0.., require_equals = true, value_delimiter = ',')]
    allow_secrets: Option<Vec<String>>,
    /// Blank this environment variable too
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    secret: Vec<String>,
    /// Also carry the separate debug files that are found here
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub struct RmArgs {
    /// Traces' folders, packed traces or names in the store
    #[arg(required = true, value_name = "TRACE", value_hint = ValueHint::AnyPath)]
    traces: Vec<PathBuf>,
}

pub fn list(args: &TracesArgs) -> Result<()> {
    let store = Store::locate()?;
    if args.prune {
        prune(&store, Duration::from_secs(u64::from(args.older_than) * 86400))?;
    }
    let traces = store.traces();
    match args.format {
        Format::Json => print_json(&traces.iter().map(describe).collect::<Value>())?,
        Format::Text if traces.is_empty() => say(format_args!("no traces in {}", store.folder.display())),
        Format::Text => {
            let mut rows = vec![["NAME", "RECORDED", "SIZE", "ENDED", "COMMAND"].map(String::from)];
            rows.extend(traces.iter().map(row));
            print_table(&rows)?;
        }
    }
    Ok(())
}

fn prune(store: &Store, old: Duration) -> Result<()> {
    let mut removed = 0;
    for (trace, decision) in store.plan_pruning(old) {
        match decision {
            PruneDecision::Spare(why) => say(format_args!("kept {}: {why}", trace.name())),
            PruneDecision::Remove(why) => {
                Store::remove(&trace.path)?;
                say(format_args!("removed {}: {why}", trace.name()));
                removed += 1;
            }
        }
    }
    store.tidy();
    say(format_args!("removed {removed} {}", if removed == 1 { "trace" } else { "traces" }));
    Ok(())
}

fn row(trace: &StoredTrace) -> [String; 5] {
    let size = HumanBytes(trace.size()).to_string();
    match &trace.summary {
        Ok(Summary { invocation, ending }) => {
            let ended =
                ending.as_ref().map_or("being recorded".into(), |ending| RunOutcome(ending).to_string());
            let when = format!("{} ago", HumanDuration(invocation.age()));
            [trace.name(), when, size, ended, command_line(&invocation.argv)]
        }
        Err(error) => [trace.name(), "?".into(), size, "unreadable".into(), error.to_string()],
    }
}

fn describe(trace: &StoredTrace) -> Value {
    let summary = trace.summary.as_ref().ok();
    json!({
        "schema_version": SCHEMA_VERSION,
        "name": trace.name(),
        "trace": trace.path.to_string_lossy(),
        "size": trace.size(),
        "argv": summary.map(|summary| argv_json(&summary.invocation.argv)),
        "recorded_at": summary.map(|summary| Duration::from_nanos(summary.invocation.started).as_secs()),
        "exit": summary.and_then(|summary| summary.ending.as_ref()).map(ending_json),
        "error": trace.summary.as_ref().err().map(ToString::to_string),
    })
}

pub fn pack(args: &PackArgs) -> Result<()> {
    let trace = args.trace.open()?;
    let progress = Progress::default();
    let working = spinner("Packing", &progress);
    let found = |file: &&StoredFile| find_in_debug_dirs(&file.local, &file.original, &args.debug_dir);
    let debug_files: BTreeMap<_, _> = trace.files()?.iter().flat_map(found).collect();
    let options = PackOptions {
        exercise: Exercise { blind: args.blind },
        keep_marks: args.keep_marks,
        debug_files: Vec::from_iter(debug_files),
        allowed: match &args.allow_secrets {
            Some(names) if names.is_empty() => Allowed::All,
            names => Allowed::Named(names.clone().unwrap_or_default()),
        },
        also_secret: args.secret.clone(),
    };
    let notices = recording::pack(&trace, &args.output, &options, &progress)?;
    drop(working);
    notices.iter().for_each(say);
    let (file, size) = (args.output.display(), HumanBytes(args.output.metadata()?.len()));
    say(format_args!("wrote {file} ({size}); it holds all else that the run read, so send it with care"));
    Ok(())
}

/// Removes nothing unless every name is a trace.
pub fn remove(args: &RmArgs) -> Result<()> {
    let paths = args.traces.iter().map(|name| Store::find_trace(name)).collect::<Result<Vec<_>, _>>()?;
    let removed = paths.iter().filter(|path| path.exists()).try_for_each(|path| Store::remove(path));
    Store::locate().iter().for_each(Store::tidy);
    Ok(removed?)
}
