//! Runs rr, and turns its complaints into one line.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use raconteur_core::model::{Pid, Progress};
use raconteur_core::tools;

use super::client::Wire;
use crate::error::{EngineError, IoContext, Result};

/// How often a wait looks whether it has been cancelled.
pub const PULSE: Duration = Duration::from_millis(10);
pub const USE_BUILT_IN: &str = "the built-in recorder needs no rr: raconteur record -- PROGRAM";

/// rr with a subcommand, and then `$RACONTEUR_RR_ARGS`.
pub fn command(subcommand: &str) -> Result<Command> {
    let program =
        tools::RR.find().map_err(|missing| EngineError::Rr(format!("{missing}; {USE_BUILT_IN}")))?;
    let extra = shlex::split(&std::env::var("RACONTEUR_RR_ARGS").unwrap_or_default())
        .ok_or_else(|| EngineError::Rr("RACONTEUR_RR_ARGS has an open quote; close it".into()))?;
    let mut command = Command::new(program);
    command.arg(subcommand).arg("--suppress-environment-warnings").args(extra);
    Ok(command)
}

/// An rr that only reads a trace. It ends when this is dropped, and with the thread that started it.
pub struct RrProcess {
    pub child: Child,
    pub stderr: File,
}

impl RrProcess {
    pub fn start(command: &mut Command) -> Result<RrProcess> {
        let stderr = tempfile::tempfile().doing("make a temporary file")?;
        // Ctrl-C at the terminal is for us to pass on.
        command.stdin(Stdio::null()).stderr(stderr.try_clone().doing("run rr")?).process_group(0);
        tools::die_with_parent(command, Signal::SIGKILL, false);
        Ok(RrProcess { child: command.spawn().doing("run rr")?, stderr })
    }

    pub fn said(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    /// The error for an rr that has given up.
    pub fn failure(&self, action: &str) -> EngineError {
        EngineError::Rr(format!("rr could not {action}: {}; {USE_BUILT_IN}", complaint(&self.said())))
    }
}

impl Drop for RrProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads by position, since the writer shares the file's offset.
pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().map_or(0, |metadata| metadata.len()) as usize];
    let _ = file.read_exact_at(&mut bytes, 0);
    bytes
}

/// The gist of what rr printed as it failed.
pub fn complaint(said: &str) -> String {
    const LONGEST: usize = 200;
    let from_fatal = &said[said.find("[FATAL").unwrap_or(0)..];
    let mut lines = from_fatal.lines().map(|line| match line.strip_prefix('[') {
        Some(tagged) => tagged.split_once(']').map_or(line, |(_, text)| text),
        None => line,
    });
    let line = lines.by_ref().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("(task"));
    let gist = line.unwrap_or("it gave no reason").trim_end_matches('.');
    let gist: String = gist.chars().filter(|letter| !letter.is_control()).take(LONGEST).collect();
    match () {
        () if said.contains("perf_event_paranoid") => {
            format!("{gist} (try: sudo sysctl kernel.perf_event_paranoid=1)")
        }
        () if gist.contains("perf") => format!("{gist} (virtual machines often lack these counters)"),
        () => gist,
    }
}

/// Starts `rr replay` as a server for process `pid`, with `event` completed.
pub fn serve(trace: &Path, pid: Pid, event: u64, progress: &Progress) -> Result<Box<dyn Wire>> {
    let mut command = command("replay")?;
    command.args(["-q", "-s", "0", "-f", &pid.to_string(), "-g", &event.to_string()]).arg(trace);
    let mut rr = RrProcess::start(command.stdout(Stdio::null()))?;
    let port = loop {
        if let Some(port) = announced_port(&rr.said()) {
            break port;
        }
        if !matches!(rr.child.try_wait(), Ok(None)) {
            return Err(rr.failure("replay this trace"));
        }
        progress.check()?;
        std::thread::sleep(PULSE);
    };
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).doing("connect to rr")?;
    socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PULSE))).doing("connect to rr")?;
    Ok(Box::new(TcpWire { socket: BufReader::new(socket), rr }))
}

/// rr prints a command line for gdb, whose quoting differs between versions.
pub(super) fn announced_port(said: &str) -> Option<u16> {
    let (address, _) = said.split_once("target extended-remote ")?.1.split_once('\'')?;
    address.rsplit(':').next()?.parse().ok()
}

struct TcpWire {
    socket: BufReader<TcpStream>,
    rr: RrProcess,
}

impl TcpWire {
    /// The body of the next packet. The checksum of the one before is passed over.
    fn receive(&mut self, progress: &Progress) -> Result<Vec<u8>> {
        let mut packet = Vec::new();
        while packet.last() != Some(&b'#') {
            match self.socket.read_until(b'#', &mut packet) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => progress.check()?,
                _ => return Err(self.rr.failure("go on with the replay")),
            }
        }
        packet.pop();
        let start = memchr::memchr(b'$', &packet).map_or(0, |dollar| dollar + 1);
        Ok(packet.split_off(start))
    }
}

impl Wire for TcpWire {
    /// One at a time: rr holds a reply back until the one before is acknowledged, for 15 ms or more.
    fn ask(&mut self, packet: &str, progress: &Progress) -> Result<Vec<u8>> {
        let framed = format!("${packet}#{:02x}", packet.bytes().fold(0, u8::wrapping_add));
        self.socket
            .get_mut()
            .write_all(framed.as_bytes())
            .map_err(|_| self.rr.failure("go on with the replay"))?;
        self.receive(progress)
    }
}
