//! The command line. This file parses and dispatches, and each command is a file of its name.
//!
//! The commands share `target` and `session` (options that say what to open, and how), `values` (times,
//! sizes, files), `output`, `runtime` (async work that a signal can stop) and `exit` (the exit status).

mod attach;
mod compare;
mod dap;
mod doctor;
mod exec;
mod exit;
mod findings;
mod fuzz;
mod info;
mod learn;
mod manual;
mod mcp;
mod minimize;
mod output;
mod parse_log;
mod record;
mod replay;
mod report;
mod runtime;
mod schema;
mod serve;
mod session;
mod target;
mod traces;
mod triage;
mod trim;
mod ui;
mod values;
mod verify;

use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Args, CommandFactory, Parser, Subcommand};
use color_eyre::Result;
use raconteur_core::scratch;
use raconteur_session::Target;

use crate::demo::DEMOS;
use target::TargetArgs;

/// A timeless debugger: records a crash, tells its root cause, and scrubs both ways.
///
/// Given a program, it records one run and opens it at the crash, with the report filled in.
/// With no terminal it prints the report.
#[derive(Debug, Parser)]
#[command(name = "raconteur", version, args_conflicts_with_subcommands = true, max_term_width = 100)]
#[command(after_help = "Try `raconteur demo`, then `raconteur ./your-program -- its arguments`.")]
struct Cli {
    #[command(subcommand)]
    command: Option<CliCommand>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    ui: ui::UiArgs,
}

#[derive(Debug, Subcommand)]
enum CliCommand {
    /// Build one of the bundled buggy programs and open it
    Demo(DemoArgs),
    /// Record a run. The program keeps its input, its output and its exit status
    Record(record::RecordArgs),
    /// Open a trace, or with -a replay and check all of it
    Replay(replay::ReplayArgs),
    /// Investigate a run and print what went wrong
    Report(report::ReportArgs),
    /// Run operations with no UI
    Exec(exec::ExecArgs),
    /// Find where a failing run first parts from a passing one
    Compare(compare::CompareArgs),
    /// Turn the reports of sanitizers, glibc, libFuzzer and Rust in a log into findings
    ParseLog(parse_log::ParseLogArgs),
    /// Sort a pile of inputs, logs and traces into a ranked list of causes
    Triage(triage::TriageArgs),
    /// List, browse, annotate and merge the bugs that triage has found
    Findings(findings::FindingsArgs),
    /// Shrink an input while it shows the same bug
    Minimize(minimize::MinimizeArgs),
    /// Run libFuzzer or AFL++ on a harness, and triage each crash
    Fuzz(fuzz::FuzzArgs),
    /// Let plain gdb move through a trace in both directions
    Serve(serve::ServeArgs),
    /// Give an agent raconteur's tools, by the Model Context Protocol
    Mcp(mcp::McpArgs),
    /// Let an editor debug in both directions, by the Debug Adapter Protocol
    Dap,
    /// Replay claims about a trace, and say which hold
    Verify(verify::VerifyArgs),
    /// Print the JSON Schemas of what raconteur writes
    Schema(schema::SchemaArgs),
    /// Learn reverse debugging in short lessons
    Learn(learn::LearnArgs),
    /// List the traces in the store
    Traces(traces::TracesArgs),
    /// Describe a trace and its processes
    Info(info::InfoArgs),
    /// Put a trace into one file that opens on other machines
    Pack(traces::PackArgs),
    /// Keep the end of a trace, with the same ticks
    Trim(trim::TrimArgs),
    /// Remove traces
    Rm(traces::RmArgs),
    /// Check that this machine can record and debug, and say how to fix what cannot
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man(manual::ManArgs),
}

#[derive(Debug, Args)]
struct DemoArgs {
    /// Which program
    #[arg(default_value = DEMOS[0].name, value_parser = demo_names())]
    name: String,
    #[command(flatten)]
    ui: ui::UiArgs,
}

fn demo_names() -> PossibleValuesParser {
    DEMOS.map(|demo| PossibleValue::new(demo.name).help(demo.description)).into()
}

/// Runs the `raconteur` command with this process's arguments.
pub fn run() -> ExitCode {
    let is_record = std::env::args_os().nth(1).is_some_and(|first| first == "record");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return exit::wrong_usage(error, &Cli::command(), is_record),
    };
    // A file size limit should be a failed write, not our death. A handler, unlike SIG_IGN, is
    // not passed on to the program.
    let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
    // `record` passes signals on to the program.
    if !is_record {
        crate::interruptions::watch();
    }
    scratch::sweep(&std::env::temp_dir());
    let status = dispatch(cli).unwrap_or_else(|error| exit::explain(&error, is_record));
    // A thread that is still at work may hold a trace open.
    scratch::remove_all();
    status
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    let done = match cli.command {
        None => ui::run(&cli.target, &cli.ui),
        Some(CliCommand::Demo(args)) => demo(&args),
        Some(CliCommand::Record(args)) => return record::run(args),
        Some(CliCommand::Replay(args)) => replay::run(&args),
        Some(CliCommand::Report(args)) => return report::run(&args),
        Some(CliCommand::Exec(args)) => return exec::run(&args),
        Some(CliCommand::Compare(args)) => compare::run(&args),
        Some(CliCommand::ParseLog(args)) => parse_log::run(&args),
        Some(CliCommand::Triage(args)) => return triage::run(args),
        Some(CliCommand::Findings(args)) => return findings::run(&args),
        Some(CliCommand::Minimize(args)) => return minimize::run(args),
        Some(CliCommand::Fuzz(args)) => return fuzz::run(args),
        Some(CliCommand::Serve(args)) => serve::run(&args),
        Some(CliCommand::Mcp(args)) => mcp::run(&args),
        Some(CliCommand::Dap) => dap::run(),
        Some(CliCommand::Verify(args)) => return verify::run(&args),
        Some(CliCommand::Schema(args)) => schema::run(&args),
        Some(CliCommand::Learn(args)) => return learn::run(&args),
        Some(CliCommand::Traces(args)) => traces::list(&args),
        Some(CliCommand::Info(args)) => info::run(&args),
        Some(CliCommand::Pack(args)) => traces::pack(&args),
        Some(CliCommand::Trim(args)) => trim::run(&args),
        Some(CliCommand::Rm(args)) => traces::remove(&args),
        Some(CliCommand::Doctor(args)) => return doctor::run(&args),
        Some(CliCommand::Completions(args)) => manual::completions(&args, Cli::command()),
        Some(CliCommand::Man(args)) => manual::man(&args, Cli::command()),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn demo(args: &DemoArgs) -> Result<()> {
    let demo = DEMOS.iter().find(|demo| demo.name == args.name).unwrap_or(&DEMOS[0]);
    ui::open_on(Target::Program(demo.build()?), None, &args.ui)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_and_option_is_in_the_manual() {
        let manual = include_str!("../../docs/commands.md");
        let mut root = Cli::command();
        root.build();
        for command in root.get_subcommands().filter(|command| command.get_name() != "help") {
            let usage = format!("raconteur {}", command.get_name());
            assert!(manual.contains(&usage), "docs/commands.md lacks `{usage}`");
        }
        let options = root.get_subcommands().chain([&root]).flat_map(|command| command.get_arguments());
        for long in options.filter_map(|option| option.get_long()) {
            assert!(manual.contains(&format!("--{long}")), "docs/commands.md lacks --{long}");
        }
    }
}
