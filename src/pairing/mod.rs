//! How a person's session is shared: a file that any program can read, and a socket for an agent.
//!
//! An agent that joins has a session of its own on the same recording, so its long questions never
//! hold up the screen and its breakpoints never stop the person. Only places and sentences cross the
//! socket. Marks cross by the trace's notes.

mod connection;
mod export;
mod host;
mod socket;

use std::ffi::OsString;
use std::path::PathBuf;

use raconteur_session::{Place, SessionOptions};
use serde::{Deserialize, Serialize};

pub use connection::{JoinError, UiConnection};
pub use export::{Export, Exported};
pub use host::Host;

/// Fields may be added to the messages without changing it.
const VERSION: u32 = 1;

/// What the agent has just done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentNews {
    pub place: Place,
    /// Whether it was the agent's own move that led there.
    pub moved: bool,
    pub sentence: Option<String>,
}

/// The UI's answer to each line that the agent sends, which is news or `null`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UiView {
    version: u32,
    /// The trace or the core file. A live process has none.
    pub target: Option<OsString>,
    options: SharedOptions,
    pub place: Place,
    /// Grows with each move that the person makes.
    pub moves: u64,
    /// Whether the two share one cursor.
    pub following: bool,
}

/// What the agent's session needs in order to see the run as the person's does.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SharedOptions {
    library_code: Vec<String>,
    allocators: Vec<String>,
    // serde refuses a `PathBuf` that is not UTF-8.
    source_map: Vec<(OsString, OsString)>,
    debug_dirs: Vec<OsString>,
    executable: Option<OsString>,
    sysroot: Option<OsString>,
}

impl SharedOptions {
    /// The agent's server runs in another folder.
    fn of(options: &SessionOptions) -> SharedOptions {
        let absolute =
            |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone()).into_os_string();
        SharedOptions {
            library_code: options.library_code.clone(),
            allocators: options.allocators.iter().map(ToString::to_string).collect(),
            source_map: options.source_map.iter().map(|(from, to)| (from.into(), absolute(to))).collect(),
            debug_dirs: options.debug_dirs.iter().map(absolute).collect(),
            executable: options.executable.as_ref().map(absolute),
            sysroot: options.sysroot.as_ref().map(absolute),
        }
    }
}

impl UiView {
    pub fn session_options(&self) -> SessionOptions {
        let SharedOptions { library_code, allocators, source_map, debug_dirs, executable, sysroot } =
            self.options.clone();
        let mut options = SessionOptions::default();
        options.allocators = allocators.iter().filter_map(|spec| spec.parse().ok()).collect();
        options.library_code = library_code;
        options.source_map = source_map.into_iter().map(|(from, to)| (from.into(), to.into())).collect();
        options.debug_dirs = debug_dirs.into_iter().map(PathBuf::from).collect();
        options.executable = executable.map(PathBuf::from);
        options.sysroot = sysroot.map(PathBuf::from);
        options
    }
}
