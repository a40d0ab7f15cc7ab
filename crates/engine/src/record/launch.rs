//! What to record, and what came of it.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::Ending;

use super::aim::{Aim, HeldThread, RunLength};

/// Where a recording begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the program's first instruction.
    #[default]
    Launch,
    /// Where the launched process first calls the function of this name.
    AtFunction(String),
    /// Wherever this process now is. Nothing is launched, and at the end it is let go.
    Attach(Pid),
}

/// A program to record.
#[derive(Debug, Default)]
pub struct Launch {
    pub start: Start,
    /// The file to execute, already looked up on PATH.
    pub program: PathBuf,
    /// The arguments, the program's name first.
    pub argv: Vec<OsString>,
    /// Variables to set, over those of the recorder's own environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Start it in a session of its own, so that neither side's signals to its group reach the other.
    pub detached: bool,
    /// Stdin, stdout and stderr. `None` passes on the recorder's own.
    pub stdio: [Option<OwnedFd>; 3],
    pub timeout: Option<Duration>,
    /// Recording stops when the trace has grown past this many bytes.
    pub max_size: Option<u64>,
    /// Keep only the end of the run, in a trace of this many bytes. SIGUSR1 then saves a copy.
    pub last: Option<u64>,
    /// Write a snapshot of a process each time that it has run this long, whatever that costs.
    pub snapshot_period: Option<Duration>,
    /// Given what the user should know at once, as a sentence with no capital and no stop.
    pub tell: Option<fn(&str)>,
    /// Schedule threads at random, from this seed.
    pub chaos: Option<u64>,
    /// With `chaos`: where to preempt threads on purpose.
    pub aim: Option<Aim>,
    /// End the run as a time limit does, once all its threads have waited for each other this long.
    pub deadlock_limit: Option<Duration>,
    /// Fill in [`Recorded::side_effects`].
    pub notes_side_effects: bool,
    /// Cancelling it stops the run, unless that has had a side effect which it may yet undo, such as making a lock file.
    pub dismissal: Progress,
    /// The folder in which translations of files' code are kept between recordings.
    pub translations: Option<PathBuf>,
    /// Show the program the whole processor, not x86-64-v3 at most.
    pub native_cpu: bool,
    /// Pass signals that are sent to this process on to the program. It changes the process's
    /// signal handlers for the time of the recording, so it is for a command-line wrapper.
    pub forward_signals: bool,
}

/// How a recording went.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// How the launched process ended, after any execs.
    pub ending: Ending,
    /// Sentences for the user on what recording changed, such as a call that it declined.
    pub notices: Vec<String>,
    /// A signal such as Ctrl-C's reached the recorder. The program may have handled it and passed.
    pub asked_to_stop: bool,
    pub length: RunLength,
    /// With an aim: the last few times that a thread was held, oldest first.
    pub holds: Vec<HeldThread>,
    pub side_effects: SideEffects,
}

/// What a run did that another, at the same time, could clash with.
#[derive(Clone, Debug, Default)]
pub struct SideEffects {
    /// The first thing that it did to files, sockets or the like, in words: "calls bind".
    pub first: Option<String>,
    /// It read a stdin that gives its bytes only once, such as a pipe or a terminal.
    pub consumes_stdin: bool,
}
