//! `raconteur exec`: operations with no UI.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_core::text;
use raconteur_session::{Operation, Outcome, Session, Target};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::exit::{FAILED, WRONG_CALL, WrongCall, killed_by};
use super::output::{Format, say, spinner};
use super::runtime::{block_on, until_signal};
use super::session::{SessionArgs, with_session};
use super::target::TargetArgs;
use crate::interruptions::Interruptions;
use crate::pairing::Export;

#[derive(Debug, Args)]
pub struct ExecArgs {
    /// An operation to run, such as `where` or `help`. With no -c and no --script, they are read from stdin
    #[arg(short = 'c', long = "command", value_name = "OP", allow_hyphen_values = true)]
    commands: Vec<String>,
    /// A file of operations, one on each line, to run after those of -c
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    script: Option<PathBuf>,
    /// `json` prints one line for each operation
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Stop at the first operation that fails, with exit status 2
    #[arg(long)]
    fail_fast: bool,
    /// Write the report, the cursor, the marks and the narration to this JSON file after each operation
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    export: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn run(args: &ExecArgs) -> Result<ExitCode> {
    let from_stdin =
        args.script.as_ref().map_or(args.commands.is_empty(), |script| script.as_os_str() == "-");
    let mut lines = args.commands.clone();
    if let Some(path) = args.script.as_ref().filter(|_| !from_stdin) {
        let unreadable =
            |error| WrongCall(format!("cannot read the script {}: {error}; check the path", path.display()));
        let script = text::read_file(path).map_err(unreadable)?;
        let operations: Vec<_> = operations_in(&script).filter(|line| !line.is_empty()).collect();
        if operations.is_empty() {
            return Err(nothing_to_run(&format!("the script {}", path.display())).into());
        }
        lines.extend(operations);
    }
    let mut flags = args.target.clone();
    let target = args.session.resolve(&flags)?;
    if from_stdin && matches!(target, Some(Target::Program(_))) {
        // The operations are not the program's input.
        flags.run.stdin.get_or_insert_with(|| "/dev/null".into());
    }
    let export = args.export.clone().map(Export::at).transpose()?;
    let target = flags.prepare(target, args.session.jobs)?;
    let work = async |session: &mut Session| {
        let is_interactive = from_stdin && io::stdin().is_terminal();
        converse(session, feed(lines, from_stdin), is_interactive, export, args).await
    };
    block_on(with_session(target, args.session.options(&flags), Progress::default(), work))
}

async fn converse(
    session: &mut Session,
    mut lines: UnboundedReceiver<String>,
    is_interactive: bool,
    export: Option<Export>,
    args: &ExecArgs,
) -> Result<ExitCode> {
    let mut interruptions = Interruptions::new()?;
    let mut status = ExitCode::SUCCESS;
    let mut has_run = is_interactive;
    loop {
        if is_interactive {
            write!(io::stderr(), "(tick {}) ", session.position().tick)?;
        }
        let line = tokio::select! {
            line = lines.recv() => line,
            signal = interruptions.next() => return Ok(killed_by(signal)),
        };
        let Some(line) = line.filter(|line| !["q", "quit", "exit"].contains(&line.as_str())) else {
            return if has_run { Ok(status) } else { Err(nothing_to_run("the input").into()) };
        };
        if line.is_empty() {
            continue;
        }
        let progress = Progress::default();
        session.set_progress(progress.clone());
        let working = spinner("working", &progress);
        let (outcome, signal) =
            until_signal(session.execute(&line), || progress.cancel(), &mut interruptions).await;
        drop(working);
        has_run |= Operation::find(&outcome.op).is_some();
        // First, so that whoever reads the answer finds the file current.
        let exported = match export.as_ref().filter(|_| signal.is_none()) {
            Some(export) => export.write(session, session.report.clone().as_ref()).await,
            None => Ok(Ok(())),
        };
        print(&line, &outcome, args.format, is_interactive)?;
        exported??;
        if let Some(signal) = signal.filter(|&signal| !is_interactive || signal != libc::SIGINT) {
            return Ok(killed_by(signal));
        }
        if outcome.is_own_failure {
            status = FAILED.into();
        }
        if args.fail_fast && !outcome.ok {
            return Ok(if outcome.is_own_failure { FAILED } else { WRONG_CALL }.into());
        }
    }
}

fn print(line: &str, outcome: &Outcome, format: Format, is_interactive: bool) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if format == Format::Json {
        return writeln!(stdout, "{}", serde_json::to_string(outcome)?);
    }
    if !is_interactive {
        writeln!(stdout, "> {}", raconteur_core::prose::printable(line))?;
    }
    match &outcome.error {
        Some(error) => say(error),
        None => stdout.write_all(outcome.text.as_bytes())?,
    }
    Ok(())
}

/// `lines`, and then those of stdin as they come, so that a program can hold a conversation.
fn feed(lines: Vec<String>, from_stdin: bool) -> UnboundedReceiver<String> {
    let (sender, receiver) = unbounded_channel();
    lines.into_iter().for_each(|line| drop(sender.send(line)));
    if from_stdin {
        std::thread::spawn(move || {
            // The decoder waits for three bytes, and a first line of `n` has two.
            let mut first = Vec::new();
            drop(io::stdin().lock().read_until(b'\n', &mut first));
            first.resize(first.len().max(3), b' ');
            let mut typed =
                BufReader::new(text::decode(first.chain(io::stdin()))).lines().map_while(Result::ok);
            typed.try_for_each(|line| operations_in(line.trim_end()).try_for_each(|line| sender.send(line)))
        });
    }
    receiver
}

/// A script's lines, of which a comment is an empty one.
fn operations_in(script: &str) -> impl Iterator<Item = String> {
    let lines = script.split(['\n', '\r']).map(str::trim);
    lines.map(|line| if line.starts_with('#') { "" } else { line }.to_owned())
}

fn nothing_to_run(source: &str) -> WrongCall {
    let advice = "write one on each line, such as `where` or `help`";
    WrongCall(format!("nothing was run, since {source} holds no operation; {advice}"))
}
