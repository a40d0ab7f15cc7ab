//! The operations, driven through `raconteur exec` as an agent would drive them.

pub mod backends;
mod command;
mod locks;
mod looks;
mod moves;
mod processes;
mod questions;
mod reasons;
mod rr;
mod scripts;
mod stops;
mod tables;
mod tasks;
mod values;
mod walks;
mod without_gdb;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;

use crate::support::{PATIENCE, Sandbox, repository};

/// A file of tests/fixtures, whose lines are named by `@name` comments.
#[derive(Clone, Copy)]
struct Fixture(&'static str);

const WALK: Fixture = Fixture("walk.c");
const FAULTS: Fixture = Fixture("faults.c");
const CONTAINERS: Fixture = Fixture("containers.cpp");
const VALUES: Fixture = Fixture("values.rs");

impl Fixture {
    fn path(self) -> PathBuf {
        repository("tests/fixtures").join(self.0)
    }

    /// The site of a named line.
    fn at(self, name: &str) -> String {
        let text = std::fs::read_to_string(self.path()).unwrap();
        let index = text.lines().position(|line| line.ends_with(&format!("// @{name}"))).unwrap();
        format!("{}:{}", self.path().file_name().unwrap().display(), index + 1)
    }

    fn open(self, sandbox: &Sandbox, compiler: &str, flags: &[&str]) -> Conversation {
        let spins = format!("-DSPINS={}", spins());
        let is_walk = self.0 == WALK.0;
        let flags: Vec<&str> = flags.iter().copied().chain(is_walk.then_some(&*spins)).collect();
        let program = sandbox.compile(compiler, &self.path(), &flags);
        Conversation::on(sandbox, &sandbox.record(program, &[]))
    }
}

/// The rounds of the long loop in walk.c. On rr each is a stop.
fn spins() -> u64 {
    if crate::support::rr::is_recorder() { 50 } else { 100_000 }
}

/// A running `raconteur exec`, which answers each line as it comes.
struct Conversation {
    child: Child,
    answers: Receiver<String>,
}

impl Conversation {
    fn on(sandbox: &Sandbox, target: &Path) -> Conversation {
        Conversation::start(sandbox.raconteur(&["exec"]).arg(target))
    }

    fn start(exec: &mut Command) -> Conversation {
        let mut child =
            exec.args(["--format", "json"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, answers) = channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Conversation { child, answers }
    }

    fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    fn try_run(&mut self, line: &str) -> Value {
        self.send(line);
        let Ok(answer) = self.answers.recv_timeout(PATIENCE) else { panic!("no answer to `{line}`") };
        serde_json::from_str(&answer).unwrap()
    }

    /// The whole line of an operation that succeeds.
    #[track_caller]
    fn run(&mut self, line: &str) -> Value {
        let outcome = self.try_run(line);
        assert_eq!(outcome["ok"], true, "`{line}` gave {outcome}");
        outcome
    }

    #[track_caller]
    fn result(&mut self, line: &str) -> Value {
        self.run(line)["result"].take()
    }

    #[track_caller]
    fn value(&mut self, expression: &str) -> String {
        self.result(&format!("eval {expression}"))["value"].as_str().unwrap().to_owned()
    }

    /// Runs an operation, checks the site after it, and gives the tick.
    #[track_caller]
    fn lands(&mut self, line: &str, site: impl AsRef<str>) -> u64 {
        let outcome = self.run(line);
        assert_eq!(outcome["site"], site.as_ref(), "`{line}` gave {outcome}");
        outcome["tick"].as_u64().unwrap()
    }

    /// Goes to the first time that a line runs.
    #[track_caller]
    fn reach(&mut self, site: String) -> u64 {
        self.run("seek start");
        self.lands(&format!("run_until {site}"), site)
    }

    #[track_caller]
    fn fails(&mut self, line: &str, words: &str) {
        let outcome = self.try_run(line);
        assert!(
            outcome["error"].as_str().is_some_and(|error| error.contains(words)),
            "`{line}` gave {outcome}"
        );
    }

    /// Ends the input, and gives the exit status.
    fn end(mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        crate::support::wait_for("exec to end", || self.child.try_wait().unwrap()).code()
    }

    /// The gdb that this `exec` started.
    fn gdb(&self) -> Option<nix::unistd::Pid> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let children: String =
            tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
        let is_gdb = |pid: &&str| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "gdb\n")
        };
        children.split_whitespace().find(is_gdb).map(|pid| nix::unistd::Pid::from_raw(pid.parse().unwrap()))
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// One field of each object of a list, as text.
fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |item: &Value| item[field].as_str().map_or_else(|| item[field].to_string(), str::to_owned);
    list.as_array().unwrap().iter().map(text).collect()
}
