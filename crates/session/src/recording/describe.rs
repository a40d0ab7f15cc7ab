//! Puts a run into words.

use std::fmt;

use libc::{SIGHUP, SIGINT, SIGTERM};
use raconteur_core::prose::{printable, quoted_bytes};
use raconteur_core::trace::{CutReason, Ending, Trace};

/// What an ending means to a person or a script.
#[derive(Clone, Copy, Debug)]
pub struct RunOutcome<'a>(pub &'a Ending);

impl RunOutcome<'_> {
    pub fn passed(self) -> bool {
        *self.0 == Ending::Exited { status: 0 }
    }

    /// Whether something outside the program ended the run before its time.
    pub fn is_cut_short(self) -> bool {
        match self.0 {
            Ending::Killed(info) => [SIGINT, SIGTERM, SIGHUP].contains(&info.signal.0),
            Ending::CutShort(reason) => *reason != CutReason::Outlived,
            Ending::Exited { .. } | Ending::Exec { .. } => false,
        }
    }

    /// The status that a shell would give, if the process ended.
    pub fn status(self) -> Option<i32> {
        match self.0 {
            Ending::Exited { status } => Some(*status),
            Ending::Killed(info) => Some(info.signal.0.saturating_add(128)),
            Ending::CutShort(_) | Ending::Exec { .. } => None,
        }
    }
}

impl fmt::Display for RunOutcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Ending::Exited { status } => write!(f, "exited with {status}"),
            Ending::Killed(info) if self.is_cut_short() => write!(f, "cut short by {}", info.signal),
            Ending::Killed(info) => write!(f, "killed by {}", info.signal),
            Ending::Exec { .. } => f.write_str("became another program"),
            Ending::CutShort(CutReason::Timeout) => f.write_str("cut short by the time limit"),
            Ending::CutShort(CutReason::Stopped) => f.write_str("cut short on request"),
            Ending::CutShort(CutReason::SizeLimit) => f.write_str("cut short by the size limit"),
            Ending::CutShort(CutReason::Outlived) => f.write_str("still running when the run ended"),
            Ending::CutShort(CutReason::Unsupported(what)) => {
                write!(f, "cut short at {}, which cannot be recorded", printable(what))
            }
            Ending::CutShort(CutReason::RecorderLost) => {
                f.write_str("cut short when the recorder was killed or could not write")
            }
        }
    }
}

/// Arguments on one line, quoted as for a shell.
pub fn command_line(argv: &[Vec<u8>]) -> String {
    let quote = |argument: &Vec<u8>| {
        let Ok(text) = str::from_utf8(argument).map(printable) else {
            return quoted_bytes(argument);
        };
        let plain = |letter: char| letter.is_alphanumeric() || "-_./=:,+@%".contains(letter);
        if !text.is_empty() && text.chars().all(plain) {
            text
        } else {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
    };
    argv.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The ending that makes this trace stop before the run's natural end, if there is one.
pub fn cut_short(trace: &Trace) -> Option<&Ending> {
    let endings = trace.streams().iter().map(|stream| &stream.ending);
    let lost = endings.filter(|ending| matches!(ending, Ending::CutShort(_)));
    [trace.ending()].into_iter().chain(lost).find(|ending| RunOutcome(ending).is_cut_short())
}
