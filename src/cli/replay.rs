//! `raconteur replay`.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use color_eyre::Result;
use raconteur_core::prose::printable;
use raconteur_core::trace::{Channel, Trace};
use raconteur_session::Target;
use raconteur_session::recording::{RunOutcome, cut_short, verify};

use super::output::say;
use super::target::TraceArg;
use super::ui::{self, UiArgs};

#[derive(Debug, Args)]
pub struct ReplayArgs {
    /// Replay every process to its end, check it against the recording, and print its output
    #[arg(short, long, conflicts_with = "pid")]
    autopilot: bool,
    #[command(flatten)]
    trace: TraceArg,
    /// Open this process of the trace, not the one that crashed
    #[arg(short, long)]
    pid: Option<i32>,
    #[command(flatten)]
    ui: UiArgs,
}

pub fn run(args: &ReplayArgs) -> Result<()> {
    let trace = args.trace.open()?;
    if args.autopilot {
        return replay_all(&trace);
    }
    ui::open_on(Target::Trace(trace), args.pid, &args.ui)
}

fn replay_all(trace: &Trace) -> Result<()> {
    let (mut stdout, mut stderr) = (Printer::to(io::stdout()), Printer::to(io::stderr()));
    let mut print = |channel, bytes: &[u8]| {
        let written = match channel {
            Channel::Stdout => stdout.print(bytes),
            Channel::Stderr => stderr.print(bytes),
        };
        // The exit status tells whether the replay matched, so it goes on when no one reads.
        written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    };
    verify(trace, &mut print)?;
    if let Some(outcome) = cut_short(trace).map(RunOutcome) {
        say(format_args!("the replay matches as far as the recording goes, which was {outcome}"));
    }
    Ok(())
}

/// Gives a pipe or a file the recorded bytes, and a terminal only text that it cannot take for a command.
struct Printer<W> {
    output: W,
    is_terminal: bool,
    /// The start of a character whose rest comes with the next write.
    unfinished: Vec<u8>,
}

impl<W: Write + IsTerminal> Printer<W> {
    fn to(output: W) -> Printer<W> {
        Printer { is_terminal: output.is_terminal(), output, unfinished: Vec::new() }
    }

    fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.is_terminal {
            return self.output.write_all(bytes).and_then(|()| self.output.flush());
        }
        let mut bytes = [&self.unfinished, bytes].concat();
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        self.unfinished = bytes.split_off(bytes.len() - if is_unfinished { last.len() } else { 0 });
        const LAYOUT: [char; 3] = ['\n', '\r', '\t'];
        for piece in String::from_utf8_lossy(&bytes).split_inclusive(LAYOUT) {
            let text = piece.trim_end_matches(LAYOUT);
            write!(self.output, "{}{}", printable(text), &piece[text.len()..])?;
        }
        self.output.flush()
    }
}
