//! Ctrl-C and its kin. One thread receives them for the whole command.
//!
//! While a part of the command holds [`Interruptions`], a signal goes to it, and it stops in good
//! order. At any other time the thread removes the temporary folders, and the process dies of the
//! signal.

use std::io;
use std::sync::{LazyLock, Mutex};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::sync::lock;

static LISTENERS: Mutex<Vec<UnboundedSender<i32>>> = Mutex::new(Vec::new());
static WATCHER: LazyLock<Result<Handle, io::ErrorKind>> =
    LazyLock::new(|| start_watcher().map_err(|error| error.kind()));

/// The signals that ask the command to end, for as long as it lives.
pub struct Interruptions(UnboundedReceiver<i32>);

impl Interruptions {
    pub fn new() -> io::Result<Interruptions> {
        let (sender, receiver) = unbounded_channel();
        lock(&LISTENERS).push(sender);
        // A script starts its background jobs with SIGINT ignored, and may stop a server by it all the same.
        WATCHER.clone()?.add_signal(SIGINT)?;
        Ok(Interruptions(receiver))
    }

    pub async fn next(&mut self) -> i32 {
        self.0.recv().await.expect("a sender is kept for as long as its receiver")
    }

    /// Whether a signal is waiting.
    pub fn has_come(&self) -> bool {
        !self.0.is_empty()
    }
}

/// From now on, no signal that can be caught leaves a temporary folder behind.
pub fn watch() {
    LazyLock::force(&WATCHER);
}

/// Ends the process as `signal` would have, so that a shell stops its script too.
pub fn die_of(signal: i32) -> ! {
    let _removed = raconteur_core::scratch::remove_all();
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}

fn start_watcher() -> io::Result<Handle> {
    let ignored = ignored_signals();
    let wanted =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = Signals::new(wanted)?;
    let handle = signals.handle();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut signals {
            let mut listeners = lock(&LISTENERS);
            listeners.retain(|listener| listener.send(signal).is_ok());
            if listeners.is_empty() {
                die_of(signal);
            }
        }
    })?;
    Ok(handle)
}

/// A mask of those that `nohup` or a shell has set to be ignored (proc_pid_status(5)).
fn ignored_signals() -> u64 {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
