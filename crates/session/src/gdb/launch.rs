//! Starts a gdb that runs nothing but what we send it, and that cannot outlive us.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::Signal;
use raconteur_core::tools::{GDB, die_with_parent};
use tokio::process::{Child, Command};

use super::error::{GdbError, Result};

/// Applied before gdb reads any file. One that an older gdb lacks is skipped with a warning.
const SETTINGS: &[&str] = &[
    "set auto-load no",
    "set debuginfod enabled off",
    "set may-call-functions off",
    "set startup-with-shell off",
    "set confirm off",
    "set pagination off",
    "set width 0",
    "set charset UTF-8",
    "set print elements 200",
    "set print max-depth 6",
    "set print object on",
    "set print static-members off",
    "set print frame-arguments none",
    "set print entry-values no",
    "set breakpoint pending off",
    "set exec-file-mismatch off",
    "set mi-async on",
];

const READ_ONLY: &[&str] = &["set may-write-memory off", "set may-write-registers off"];

/// How to start gdb.
#[derive(Clone, Debug)]
pub struct GdbLaunch {
    /// gdb's working folder.
    pub folder: PathBuf,
    /// gdb will control a running process, which it may change and must let go of unharmed. Otherwise it only looks.
    pub live: bool,
}

impl GdbLaunch {
    /// Returns the process and the file that takes its stderr.
    pub(super) fn spawn(&self) -> Result<(Child, File)> {
        let program = GDB.find().map_err(|missing| GdbError::Missing(missing.to_string()))?;
        self.try_spawn(&program).map_err(|error| GdbError::CannotStart(program, error))
    }

    fn try_spawn(&self, program: &Path) -> io::Result<(Child, File)> {
        let stderr = tempfile::tempfile()?;
        let mut command = Command::new(std::path::absolute(program)?);
        command.args(["--nx", "--quiet", "--interpreter=mi3"]);
        for setting in SETTINGS.iter().chain(if self.live { &[] } else { READ_ONLY }) {
            command.args(["-iex", setting]);
        }
        command
            .current_dir(&self.folder)
            .env_remove("DEBUGINFOD_URLS")
            // A macro in the program's debug info could spell `$_shell` where we cannot see it.
            .env("SHELL", "/bin/false")
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            // Ctrl-C at the terminal is for us to pass on.
            .process_group(0)
            .kill_on_drop(!self.live);
        // SIGTERM lets gdb take its breakpoints out of a live process first.
        let farewell = if self.live { Signal::SIGTERM } else { Signal::SIGKILL };
        die_with_parent(command.as_std_mut(), farewell, false);
        Ok((command.spawn()?, stderr))
    }
}
