//! What removes traces spares those that someone still wants.

use std::fs::File;
use std::process::Stdio;

use crate::commands::CRASH;
use crate::support::{Run, Sandbox, Started, wait_for};

const QUIET_BUG: &str = "#include <stdlib.h>
int main(void) {
    volatile int *count = malloc(64);
    free((void *)count);
    count[8] = 1;
    return 0;
}";

fn mark(sandbox: &Sandbox, trace: &str) {
    sandbox.raconteur(&["exec", trace, "-c", "mark here"]).succeeds();
}

/// The lines that pruning prints, in order of name.
fn prune(sandbox: &Sandbox, flags: &[&str]) -> Vec<String> {
    let said = sandbox.raconteur(&["traces", "--prune"]).args(flags).succeeds().stderr;
    said.lines().map(|line| line.trim_start_matches("raconteur: ").into()).collect()
}

#[test]
fn pruning_spares_marks_and_findings_and_names_what_it_removes() {
    let sandbox = Sandbox::new();
    sandbox.build_c("quiet", QUIET_BUG, &["-w"]);
    sandbox.build_c("crash", CRASH, &[]);
    let tells = "echo 'a.c:3:5: runtime error: division by zero' >&2";
    for run in [&["./quiet"][..], &["true"], &["true"], &["sh", "-c", "./crash; true"], &["sh", "-c", tells]]
    {
        sandbox.raconteur(&["record"]).args(run).succeeds();
    }
    for _ in 0..2 {
        sandbox.raconteur(&["record", "./crash"]).run().exits(139);
    }
    sandbox.raconteur(&["report", "quiet-0"]).succeeds();
    sandbox.raconteur(&["triage", "--inputs", "store/crash-1"]).succeeds();
    mark(&sandbox, "true-1");

    let expected = [
        "kept quiet-0: it has a finding",
        "kept sh-0: a child process crashed",
        "kept sh-1: it printed the report of a bug",
        "removed true-0: the run passed",
        "kept true-1: it has marks",
        "removed 1 trace",
    ];
    assert_eq!(prune(&sandbox, &[]), expected);
    assert!(prune(&sandbox, &["--older-than", "0"]).contains(&"removed crash-0: it is old".into()));
    let left = ["crash-0", "crash-1", "quiet-0", "sh-0", "true-0", "true-1"];
    let left = left.map(|name| sandbox.path("store").join(name).exists());
    assert_eq!(left, [false, true, true, false, false, true]);
}

#[test]
fn pruning_spares_a_run_whose_sanitizer_reported_elsewhere() {
    let sandbox = Sandbox::new();
    let code = "int main(int argc, char **argv) { volatile int big = 2147483647; big += argc; }";
    sandbox.build_c("wraps", code, &["-fsanitize=undefined"]);
    sandbox.raconteur(&["record", "./wraps"]).env("UBSAN_OPTIONS", "log_path=log").succeeds();
    assert_eq!(prune(&sandbox, &[])[0], "kept wraps-0: a sanitizer may have reported a bug");
}

#[test]
fn the_sweep_spares_a_folder_that_a_person_named() {
    let sandbox = Sandbox::new();
    let notes = sandbox.write("tmp/raconteur-tmp-notes/today", "mine");
    sandbox.raconteur(&["report", "true"]).succeeds();
    assert!(notes.exists());
}

#[test]
fn pruning_spares_a_trace_that_is_open() {
    let sandbox = Sandbox::new();
    sandbox.raconteur(&["record", "true"]).succeeds();
    let mut server = sandbox.raconteur(&["serve", "true-0", "--listen", "127.0.0.1:0"]);
    let server = Started(server.stderr(File::create(sandbox.path("said")).unwrap()).spawn().unwrap());
    wait_for("the server", || (sandbox.path("said").metadata().unwrap().len() > 0).then_some(()));
    assert_eq!(prune(&sandbox, &[])[0], "kept true-0: it is open");
    drop(server);
    assert_eq!(prune(&sandbox, &[])[0], "removed true-0: the run passed");
}

#[test]
fn a_mark_made_while_recording_keeps_the_trace_of_a_run_that_passes() {
    let sandbox = Sandbox::new();
    let mut recorder =
        sandbox.raconteur(&["record", "--keep", "failed", "sh", "-c", "echo up; read x; true"]);
    let mut recorder = Started(recorder.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    wait_for("the output", || {
        (sandbox.raconteur(&["replay", "-a", "sh-0"]).run().stdout == "up\n").then_some(())
    });
    assert_eq!(prune(&sandbox, &["--older-than", "0"]), ["removed 0 traces"]);
    mark(&sandbox, "sh-0");
    assert!(recorder.0.wait().unwrap().success());
    assert!(sandbox.raconteur(&["exec", "sh-0", "-c", "marks"]).succeeds().stdout.contains("here"));
}
