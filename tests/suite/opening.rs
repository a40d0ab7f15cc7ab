//! A trace is replayed from the snapshot that is nearest, and that changes no answer.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Run, Sandbox, Started};

/// Each of the fixture's ten phases is then too long for an earlier snapshot to be preferred.
const LENGTH: &str = "10000000";

fn recorder(sandbox: &Sandbox, program: &Path) -> Command {
    let mut command = sandbox.raconteur(&["record", "--snapshot-every", "0.01", "-o", "trace", "--"]);
    command.arg(program);
    command
}

/// The result of each operation, or its error.
fn answers(mut exec: Command, trace: &str, operations: &[impl AsRef<str>]) -> Vec<Value> {
    exec.args([trace, "--format", "json"]).args(operations.iter().flat_map(|it| ["-c", it.as_ref()]));
    let answer =
        |line: Value| line.get("error").filter(|it| !it.is_null()).unwrap_or(&line["result"]).clone();
    exec.succeeds().json_lines().into_iter().map(answer).collect()
}

fn ask(sandbox: &Sandbox, trace: &str, operations: &[impl AsRef<str>]) -> Vec<Value> {
    answers(sandbox.raconteur(&["exec"]), trace, operations)
}

fn users_functions(stack: &Value) -> Vec<&str> {
    let frames = stack["frames"].as_array().unwrap().iter().filter(|frame| frame["is_user"] == true);
    frames.map(|frame| frame["function"].as_str().unwrap()).collect()
}

/// The places are visited from the last to the first, so that none has been replayed before.
fn same_with_and_without_snapshots(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let program = sandbox.build("tests/fixtures/long_run.c", flags);
    recorder(&sandbox, &program).arg(LENGTH).run().exits(139);

    let at_the_crash =
        ["bt", "locals", "threads", "rstep", "rnext", "rnext", "bt", "watch phase", "rcont", "delete 1"];
    let mut operations = Vec::from(at_the_crash.map(String::from));
    for percent in (9..100).step_by(10).collect::<Vec<_>>().into_iter().rev() {
        operations.push(format!("seek {percent}%"));
        let moves =
            ["bt 12", "rnext", "finish", "finish", "stepi", "registers", "rstep", "bt 3", "reverse-finish"];
        operations.extend(moves.map(String::from));
    }
    operations.extend(["seek end", "break handler", "rcont", "bt"].map(String::from));

    let mut from_the_start = sandbox.raconteur(&["exec"]);
    from_the_start.env("RACONTEUR_NO_FAST_PATHS", "1");
    let (expected, seen) =
        (answers(from_the_start, "trace", &operations), ask(&sandbox, "trace", &operations));
    assert_eq!((expected.len(), seen.len()), (operations.len(), operations.len()));
    for (index, operation) in operations.iter().enumerate() {
        assert_eq!(seen[index], expected[index], "operation {index}, `{operation}`");
    }
    assert_eq!(users_functions(seen.last().unwrap()), ["handler", "serve", "main"]);
    sandbox
}

#[test]
fn snapshots_change_no_answer_without_unwind_tables() {
    same_with_and_without_snapshots(&[
        "-pthread",
        "-O1",
        "-fno-omit-frame-pointer",
        "-fno-asynchronous-unwind-tables",
    ]);
}

#[test]
fn snapshots_change_no_answer_and_a_trimmed_trace_has_its_stacks() {
    let sandbox = same_with_and_without_snapshots(&["-pthread", "-O2"]);
    let start = ask(&sandbox, "trace", &["seek 9%"])[0]["tick"].clone();
    sandbox.raconteur(&["trim", "trace", "--from", &start.to_string(), "-o", "end"]).succeeds();

    let operations = ["reverse-finish", "bt", "rnext", "finish", "next", "rcont", "thread 2", "bt", "locals"];
    let seen = ask(&sandbox, "end", &operations);
    for stop in [&seen[0], &seen[2], &seen[5]] {
        assert_eq!((&stop["reason"], &stop["tick"]), (&"start".into(), &start), "{stop}");
    }
    assert_eq!(users_functions(&seen[1]), ["spin", "busy", "last_hop", "first_hop", "serve", "main"]);
    assert_eq!([&seen[3]["function"], &seen[4]["function"]], ["busy", "last_hop"]);
    // That thread never runs in the trace.
    assert_eq!(users_functions(&seen[7]), ["sleeper"]);
    assert!(seen[8].to_string().contains("'z'"), "{}", seen[8]);
}

#[test]
fn a_snapshot_that_is_wrong_costs_only_time() {
    const SOURCE: &str = r#"#include <stdio.h>
        #include <unistd.h>
        volatile char secret, *nowhere;
        volatile long sink;
        static void meet(void) { printf("%d %lu\n", getpid(), (unsigned long)&secret); fflush(stdout); getchar(); }
        int main(void) {
            meet();
            for (long i = 0; i < 100000000; i++) sink = sink * 31 + 7;
            meet();
            close(1000 + secret);
            return *nowhere;
        }"#;
    let sandbox = Sandbox::new();
    let mut command = recorder(&sandbox, &sandbox.build_c("poked", SOURCE, &["-O1"]));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut recording = Started(command.spawn().unwrap());
    let mut lines = BufReader::new(recording.0.stdout.take().unwrap()).lines();
    // The program never sees the change, but the snapshots of its loop have it.
    for value in [1, 0] {
        let line = lines.next().unwrap().unwrap();
        let (pid, address) = line.split_once(' ').unwrap();
        let memory = OpenOptions::new().write(true).open(format!("/proc/{pid}/mem")).unwrap();
        memory.write_all_at(&[value], address.parse().unwrap()).unwrap();
        recording.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    recording.0.wait().unwrap();

    let seen = ask(&sandbox, "trace", &["seek 90%", "print +secret"]);
    assert_eq!(seen[1]["value"], "1", "the seek began at a snapshot");
    let seen = ask(&sandbox, "trace", &["seek 90%", "break poked.c:11", "cont", "print +secret", "bt"]);
    assert_eq!((&seen[2]["line"], &seen[3]["value"]), (&11.into(), &"0".into()), "{seen:?}");
    assert_eq!(users_functions(&seen[4]), ["main"]);
}
