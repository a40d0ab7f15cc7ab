//! The two sides of an attachment, each a process of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, ChildStdout, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Ran, Run, Sandbox, Started};

pub fn build(sandbox: &Sandbox, name: &str) -> PathBuf {
    sandbox.build(&format!("tests/fixtures/attach/{name}.c"), &["-O1", "-pthread"])
}

pub fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// A program that checks itself, and answers each command with `ok`.
pub struct Server {
    pub process: Started,
    pub pid: u32,
    answers: BufReader<ChildStdout>,
}

impl Server {
    pub fn start(sandbox: &Sandbox, program: &Path, args: &[&str]) -> Server {
        let mut child =
            sandbox.command(program).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (pid, answers) = (child.id(), BufReader::new(child.stdout.take().unwrap()));
        let mut server = Server { process: Started(child), pid, answers };
        server.expect_ok();
        server
    }

    pub fn tell(&mut self, command: u8) {
        self.process.0.stdin.as_mut().unwrap().write_all(&[command]).unwrap();
    }

    #[track_caller]
    pub fn ask(&mut self, command: u8) {
        self.tell(command);
        self.expect_ok();
    }

    #[track_caller]
    fn expect_ok(&mut self) {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        assert_eq!(line, "ok\n", "it has ended so: {:?}", self.process.0.try_wait());
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap()
    }

    pub fn status(&self, name: &str) -> String {
        self.read("status").lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
    }

    pub fn has_code_cache(&self) -> bool {
        self.read("maps").contains("0000000 rwxp")
    }
}

/// `record --attach`, once it has said that it records.
pub struct Recorder<'a> {
    sandbox: &'a Sandbox,
    pub process: Started,
    stderr: BufReader<ChildStderr>,
}

impl Recorder<'_> {
    #[track_caller]
    pub fn attach<'a>(sandbox: &'a Sandbox, pid: u32, args: &[&str]) -> Recorder<'a> {
        let mut command = sandbox.raconteur(&["record", "--attach", &pid.to_string()]);
        let mut child = command.args(args).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut line).unwrap();
        let recorder = Recorder { sandbox, process: Started(child), stderr };
        assert!(line.starts_with("raconteur: recording process"), "{line}");
        recorder
    }

    /// The process behind the one that was started.
    pub fn tracer(&self) -> u32 {
        let pid = self.process.0.id();
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
    }

    /// Waits for the end of both, checks it, and replays the trace.
    #[track_caller]
    pub fn ends(mut self, status: Option<i32>, words: &str) -> Ran {
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        assert!(self.process.0.wait().unwrap().code() == status && said.contains(words), "{said}");
        self.sandbox.raconteur(&["replay", "-a"]).succeeds()
    }

    #[track_caller]
    pub fn stop(self, signal: Signal) -> Ran {
        send(self.process.0.id(), signal);
        self.ends((signal != Signal::SIGKILL).then_some(0), "let go of process")
    }
}
