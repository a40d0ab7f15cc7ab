//! Runs a command to its end, with a time limit, and checks how it went.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::PATIENCE;

/// What a command did.
pub struct Ran {
    /// 128+N if signal N killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

pub trait Run {
    /// Runs the command and captures its output.
    fn run(&mut self) -> Ran;

    #[track_caller]
    fn succeeds(&mut self) -> Ran {
        self.run().exits(0)
    }
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Ran {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let start = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait().unwrap() {
                break status;
            }
            if start.elapsed() > PATIENCE {
                child.kill().unwrap();
                child.wait().unwrap();
                panic!("{self:?} hangs; it said: {}", String::from_utf8_lossy(&contents(&stderr)));
            }
            std::thread::sleep(Duration::from_millis(3));
        };
        let stdout_bytes = contents(&stdout);
        Ran {
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            // Only a slow report tells how far it has come, so those lines depend on the machine.
            stderr: String::from_utf8_lossy(&contents(&stderr))
                .split_inclusive('\n')
                .filter(|line| !line.starts_with("raconteur: so far: "))
                .collect(),
            stdout_bytes,
        }
    }
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Ran {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    /// Checks for a refusal: `status`, no output, and one line that holds each of `words`.
    #[track_caller]
    pub fn refuses(self, status: i32, words: &[&str]) {
        let one_line = self.stdout.is_empty() && self.stderr.lines().count() == 1;
        let says_why = words.iter().all(|word| self.stderr.contains(word));
        assert!(self.status == status && one_line && says_why, "expected {status} and {words:?}: {self:#?}");
    }

    /// Whether this is a `replay -a` that succeeded, and printed just what `recording`'s program did.
    pub fn repeats(&self, recording: &Ran) -> bool {
        let programs_own = recording.stderr.lines().filter(|line| !line.starts_with("raconteur: "));
        self.status == 0
            && self.stdout_bytes == recording.stdout_bytes
            && self.stderr.lines().eq(programs_own)
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Stdout as one JSON value on each line.
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self:#?}"));
        self.stdout.lines().map(parse).collect()
    }
}

impl std::fmt::Debug for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "status {}\n--- stdout\n{:.8000}\n--- stderr\n{:.8000}",
            self.status, self.stdout, self.stderr
        )
    }
}
