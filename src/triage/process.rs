//! A child in a session of its own, which is watched, and ends with whoever started it.
#![allow(unsafe_code)]

use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use raconteur_core::model::{PAGE_SIZE, Progress};
use raconteur_core::tools;

use super::background::HEARTBEAT;
use super::error::{Result, TriageError};

/// What a pipe holds by default (pipe(7)).
const PIPE_CAPACITY: usize = 1 << 16;
/// A process closes its pipe a moment before its end can be seen.
const FIRST_NAP: Duration = Duration::from_micros(50);

/// Whether a child is a program under test, or a tool that runs one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChildKind {
    /// Its stdout is dropped, and it is killed if we die.
    Program,
    /// It gets no input, its stdout is read too, and it is asked to tidy up if we die.
    Tool,
}

pub struct Subprocess {
    child: Child,
    program: PathBuf,
    /// Until it is closed.
    output: Option<PipeReader>,
    nap: Duration,
    is_reaped: bool,
}

impl Subprocess {
    /// The kernel ties the child to the calling thread, so that thread must outlive it.
    pub fn spawn(mut command: Command, kind: ChildKind) -> Result<Subprocess> {
        let program = PathBuf::from(command.get_program());
        let failed = |error| TriageError::io("run", &program)(error);
        let (output, writer) = io::pipe().map_err(failed)?;
        match kind {
            ChildKind::Program => command.stdout(Stdio::null()),
            ChildKind::Tool => command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(failed)?),
        };
        let at_our_death = if kind == ChildKind::Tool { Signal::SIGTERM } else { Signal::SIGKILL };
        tools::die_with_parent(&mut command, at_our_death, true);
        let no_cores = || {
            // SAFETY: the limit is a live local, which is only read.
            unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
            Ok(())
        };
        // SAFETY: `no_cores` makes one system call, and does not allocate.
        unsafe { command.pre_exec(no_cores) };
        let child = command.stderr(writer).spawn().map_err(failed)?;
        Ok(Subprocess { child, program, output: Some(output), nap: FIRST_NAP, is_reaped: false })
    }

    /// Adds what it has written to `text`, after waiting up to `patience` for something.
    pub fn read_into(&mut self, text: &mut Vec<u8>, patience: Duration) {
        let Some(output) = &mut self.output else {
            std::thread::sleep(self.nap.min(patience));
            self.nap = (self.nap * 2).min(Duration::from_secs(1));
            return;
        };
        let mut wanted = libc::pollfd { fd: output.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `wanted` is one live `pollfd`.
        if unsafe { libc::poll(&raw mut wanted, 1, patience.as_millis() as i32) } == 1 {
            let mut bytes = [0; PIPE_CAPACITY];
            match output.read(&mut bytes) {
                Ok(0) => self.output = None,
                Ok(count) => text.extend_from_slice(&bytes[..count]),
                Err(_) => {}
            }
        }
    }

    /// It is not reaped, so its id cannot pass to another process before its group is killed.
    pub fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid()), flags) != Ok(WaitStatus::StillAlive)
    }

    /// Asks it to end, and waits for that up to `patience`.
    pub fn stop_within(&mut self, patience: Duration, text: &mut Vec<u8>) {
        let _ = kill(self.pid(), Signal::SIGTERM);
        let asked = Instant::now();
        while !self.has_ended() && asked.elapsed() < patience {
            self.read_into(text, HEARTBEAT);
        }
    }

    /// Kills what is left of its group, and adds its last words to `text`.
    pub fn finish(mut self, text: &mut Vec<u8>) -> Result<ExitStatus> {
        let status = self.reap().map_err(TriageError::io("run", &self.program));
        self.read_into(text, Duration::ZERO);
        status
    }

    /// The memory that it and its descendants hold.
    pub fn resident_bytes(&self) -> u64 {
        let pages = |&pid: &u32| number_in(pid, "statm", 1);
        self.family().iter().filter_map(pages).sum::<u64>() * PAGE_SIZE
    }

    /// The longest that it or a descendant has waited for a processor, on a busy machine.
    pub fn time_kept_waiting(&self) -> Duration {
        let nanoseconds = |&pid: &u32| number_in(pid, "schedstat", 1);
        Duration::from_nanos(self.family().iter().filter_map(nanoseconds).max().unwrap_or(0))
    }

    fn family(&self) -> Vec<u32> {
        let mut family = vec![self.child.id()];
        let mut next = 0;
        while let Some(&pid) = family.get(next) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                family.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            }
            next += 1;
        }
        family
    }

    fn reap(&mut self) -> io::Result<ExitStatus> {
        if !std::mem::replace(&mut self.is_reaped, true) {
            let _ = killpg(self.pid(), Signal::SIGKILL);
        }
        self.child.wait()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        let _ = self.reap();
    }
}

fn number_in(pid: u32, file: &str, position: usize) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?.split(' ').nth(position)?.parse().ok()
}

/// Keeps the start and the end of output that may never stop. Reports are at one or the other.
pub fn drop_middle(text: &mut Vec<u8>) {
    const KEPT: usize = 1 << 18;
    if text.len() > 4 * KEPT {
        text.splice(KEPT..text.len() - KEPT, *b"\n");
    }
}

/// Runs a tool to its end, and gives its status and all that it printed.
pub fn run_tool(command: Command, stop: &Progress) -> Result<(ExitStatus, String)> {
    let (mut process, mut text) = (Subprocess::spawn(command, ChildKind::Tool)?, Vec::new());
    while !process.has_ended() {
        stop.check()?;
        process.read_into(&mut text, HEARTBEAT);
        drop_middle(&mut text);
    }
    let status = process.finish(&mut text)?;
    Ok((status, String::from_utf8_lossy(&text).into_owned()))
}
