//! Who holds each lock: the `locks` operation, lock-order inversions, and the holders in a deadlock.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Conversation, Fixture, column};
use crate::support::{Run, Sandbox, Started, wait_for};

const C_ORDERS: Fixture = Fixture("locks/orders.c");
const CXX_ORDERS: Fixture = Fixture("locks/orders.cpp");
const DEADLOCKS: Fixture = Fixture("locks/deadlocks.c");
const RUST: Fixture = Fixture("locks/locks.rs");

/// Checks the two sites of every inversion, and gives the findings.
#[track_caller]
fn has_inversions(exec: &mut Conversation, fixture: Fixture, expected: &[[&str; 2]]) -> Vec<Value> {
    let mut found = exec.result("report")["other_findings"].as_array().unwrap().clone();
    found.retain(|finding| finding["bug"] == "lock-order-inversion");
    let sites = |it: &Value| json!([it["sites"]["first_order_at"], it["sites"]["second_order_at"]]);
    let expected: Vec<_> = expected.iter().map(|names| json!(names.map(|name| fixture.at(name)))).collect();
    assert_eq!(found.iter().map(sites).collect::<Vec<_>>(), expected);
    found
}

#[track_caller]
fn says(finding: &Value, words: &str) {
    assert!(finding["summary"].as_str().unwrap().contains(words), "no {words:?} in {}", finding["summary"]);
}

/// Records a program until all its `threads` sleep in `futex`, and ends it there.
fn record_deadlock(sandbox: &Sandbox, program: &Path, case: &str, threads: usize) -> Conversation {
    let mut recorder = sandbox.raconteur(&["record", "-o", case, "--"]);
    let mut recorder = Started(recorder.arg(program).arg(case).stderr(Stdio::null()).spawn().unwrap());
    let read = |task: &Path, file| fs::read_to_string(task.join(file)).unwrap_or_default();
    let tasks = |pid: &str| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    // A status counts the thread's switches, so two that are equal show that it slept all the while.
    let sleepers = |pid: &str| {
        let is_asleep =
            |task: &Path| read(task, "syscall").starts_with("202 ") && read(task, "stat").contains(") S ");
        let statuses = tasks(pid).map(|it| is_asleep(&it.path()).then(|| read(&it.path(), "status")));
        statuses.collect::<Option<Vec<_>>>().filter(|all| all.len() == threads)
    };
    let pid = wait_for("the deadlock", || {
        let children: String =
            tasks(&recorder.0.id().to_string()).map(|it| read(&it.path(), "children")).collect();
        let is_stuck = |pid: &&str| sleepers(pid).is_some_and(|first| sleepers(pid) == Some(first));
        children.split_whitespace().find(is_stuck)?.parse().ok()
    });
    kill(Pid::from_raw(pid), Signal::SIGTERM).unwrap();
    wait_for("the recorder", || recorder.0.try_wait().unwrap());
    Conversation::on(sandbox, &sandbox.path(case))
}

/// Each wait as its site, what it is for, and the sites that took or last signalled that.
#[track_caller]
fn has_waits(exec: &mut Conversation, fixture: Fixture, expected: &[(&str, &str, &[&str])]) {
    let report = exec.result("report");
    assert_eq!(
        json!([report["bug"], report["confidence"]]),
        json!(["deadlock", "proven"]),
        "{}",
        report["summary"]
    );
    let told = |wait: &Value| match wait["waits_for"].as_str() {
        Some("lock") => json!([wait["blocked_at"], wait["name"], column(&wait["holders"], "taken_at")]),
        _ => json!([wait["blocked_at"], wait["name"], [wait["signalled_at"]]]),
    };
    let placed = |&(site, name, others): &(&str, &str, &[&str])| {
        json!([fixture.at(site), name, others.iter().map(|other| fixture.at(other)).collect::<Vec<_>>()])
    };
    let waits = report["evidence"]["threads"].as_array().unwrap();
    assert_eq!(waits.iter().map(told).collect::<Vec<_>>(), expected.iter().map(placed).collect::<Vec<_>>());
}

#[test]
fn only_orders_that_can_deadlock_are_reported() {
    let sandbox = Sandbox::new();
    let mut exec = C_ORDERS.open(&sandbox, "gcc", &["-O2", "-pthread"]);
    let found = has_inversions(
        &mut exec,
        C_ORDERS,
        &[["to", "to"], ["writers", "writers"], ["copied", "copied"], ["fork", "fork"]],
    );
    says(
        &found[0],
        &format!("At {} thread 3 took `accounts[3].mu`, and then in transfer", C_ORDERS.at("from")),
    );
    says(&found[1], "`table[0]` for reading");
    says(&found[3], "took `forks[2]`");
    let names = column(&exec.result("locks --limit 1000")["items"], "name");
    assert!(!names.iter().any(|name| name.contains("_rtld")), "{names:?}");

    let spans = exec.result("locks accounts[1].mu");
    assert_eq!(column(&spans["items"], "site"), [C_ORDERS.at("from"), C_ORDERS.at("to")]);
    assert_eq!(column(&spans["items"], "thread"), ["2", "3"]);
    let inner = &spans["items"][1];
    assert_eq!(
        exec.result(&format!("locks {} --offset 1", inner["lock"].as_str().unwrap()))["items"],
        json!([inner])
    );
    exec.run(&format!("seek {}", inner["tick"]));
    let now = exec.result("locks --now");
    let own: Vec<_> = now["items"].as_array().unwrap().iter().filter(|span| span["thread"] == 3).collect();
    assert_eq!(column(&json!(own), "name"), ["accounts[3].mu", "accounts[1].mu"]);
    assert_eq!(column(&exec.result("locks &table[0]")["items"], "state"), ["shared", "held"]);
    exec.fails("locks missing", "No symbol");
    exec.fails("locks --from 9 --to 8", "lies after tick 8");
}

#[test]
fn a_cxx_lock_lives_as_long_as_its_chunk_or_its_frame() {
    let sandbox = Sandbox::new();
    let mut exec = CXX_ORDERS.open(&sandbox, "g++", &["-std=c++17", "-pthread"]);
    let found = has_inversions(&mut exec, CXX_ORDERS, &[["link", "link"], ["wait", "plain"]]);
    says(&found[0], "`from->mu` (0x");
    says(&found[1], "main's `extra`");
    let spans = exec.result("locks --limit 1000");
    let mut last = spans["items"].as_array().unwrap().clone();
    last.retain(|span| span["site"] == CXX_ORDERS.at("held"));
    let names = column(&json!(last), "name");
    let names: Vec<_> = names.iter().map(|name| name.split(" (").next().unwrap()).collect();
    assert_eq!(names, ["this->nodes[2].mu", "this->root->mu", "spare[1].mu"]);
}

#[test]
fn a_deadlock_names_readers_and_signallers() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &DEADLOCKS.path(), &["-pthread"]);
    let mut exec = record_deadlock(&sandbox, &program, "readers", 3);
    let reader = ("reader_waits", "main's local", &["local"][..]);
    has_waits(&mut exec, DEADLOCKS, &[("write", "shop.table", &["read", "read"]), reader, reader]);
    let spans = exec.result("locks shop.table");
    assert_eq!(column(&spans["items"], "state"), ["shared", "shared", "waiting"]);
    assert_eq!(column(&spans["items"], "to"), ["null"; 3]);

    let sleeper = ("sleep", "shop.ready", &["signal"][..]);
    let mut exec = record_deadlock(&sandbox, &program, "monitor", 2);
    has_waits(&mut exec, DEADLOCKS, &[("signaller_waits", "shop.outer", &["outer"]), sleeper]);
    has_waits(&mut record_deadlock(&sandbox, &program, "lost", 1), DEADLOCKS, &[sleeper]);
}

#[test]
fn rust_locks_are_followed_however_they_are_inlined() {
    for level in ["0", "2"] {
        let sandbox = Sandbox::new();
        let program =
            sandbox.compile("rustc", &RUST.path(), &["--edition=2021", &format!("-Copt-level={level}")]);
        let mut exec = Conversation::on(&sandbox, &sandbox.record(&program, &[]));
        let found = has_inversions(&mut exec, RUST, &[["audit", "raise"]]);
        says(&found[0], &format!("At {} thread 2 took `locks::BANK.rates` for reading", RUST.at("rates")));

        let waits: [(_, _, &[_]); 2] = [
            ("locker", "locks::BANK.accounts[0]", &["holder"]),
            ("writer", "locks::BANK.rates", &["reader"]),
        ];
        has_waits(&mut record_deadlock(&sandbox, &program, "cycle", 2), RUST, &waits);
        let mut exec = record_deadlock(&sandbox, &program, "lost", 2);
        has_waits(&mut exec, RUST, &[("sleeper", "locks::READY", &["notify"])]);
    }
}

#[test]
fn thread_sanitizers_inversion_has_both_orders() {
    let sandbox = Sandbox::new();
    let log = "WARNING: ThreadSanitizer: lock-order-inversion (potential deadlock) (pid=7)
  Mutex M1 acquired here while holding mutex M0 in thread T1:
    #0 one /src/bank.c:4 (bank+0x11df)

  Mutex M0 acquired here while holding mutex M1 in main thread:
    #0 main /src/bank.c:6 (bank+0x127d)

SUMMARY: ThreadSanitizer: lock-order-inversion (potential deadlock) /src/bank.c:4 in one
";
    let parsed =
        sandbox.raconteur(&["parse-log", "--format", "json"]).arg(sandbox.write("log", log)).run().json();
    let finding = &parsed[0];
    assert_eq!(finding["bug"], "lock-order-inversion", "{parsed}");
    assert_eq!(finding["sites"], json!({"first_order_at": "bank.c:4", "second_order_at": "bank.c:6"}));
}
