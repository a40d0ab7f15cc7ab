//! What to record, and what came of it.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use raconteur_core::trace::Ending;

/// A program to record.
#[derive(Debug, Default)]
pub struct Launch {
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
    /// Schedule threads at random, from this seed.
    pub chaos: Option<u64>,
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
}
