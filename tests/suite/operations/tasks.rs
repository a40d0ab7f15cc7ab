//! Moves stay with the fiber, the coroutine or the goroutine that they start in, and `tasks` lists what is alive.

use std::path::PathBuf;

use serde_json::Value;

use super::{Conversation, Fixture, column};
use crate::support::{Run, Sandbox, has_or_skip};

const FIBERS: Fixture = Fixture("tasks/fibers.c");
const COROUTINES: Fixture = Fixture("tasks/coroutines.cc");
const AWAITS: Fixture = Fixture("tasks/awaits.rs");
const GOROUTINES: Fixture = Fixture("tasks/goroutines.go");

/// `next` goes from one named line to the other with the same `id`, and `rnext` comes back.
#[track_caller]
fn there_and_back(exec: &mut Conversation, fixture: Fixture, from: &str, to: &str) -> u64 {
    let (start, id) = (exec.reach(fixture.at(from)), exec.value("id"));
    let there = exec.lands("next", fixture.at(to));
    assert_eq!(exec.value("id"), id);
    assert_eq!(exec.lands("rnext", fixture.at(from)), start);
    there
}

/// Each task's state, and the sites of its frames.
fn tasks(exec: &mut Conversation) -> Vec<String> {
    let tell = |task: &Value| {
        format!("{} {}", task["state"].as_str().unwrap(), column(&task["frames"], "site").join(" "))
    };
    exec.result("tasks")["items"].as_array().unwrap().iter().map(tell).collect()
}

#[test]
fn a_fiber_is_followed_across_a_yield_and_to_another_thread() {
    let (sandbox, at) = (Sandbox::new(), |name| FIBERS.at(name));
    let mut exec = FIBERS.open(&sandbox, "gcc", &["-pthread"]);
    there_and_back(&mut exec, FIBERS, "yield", "woken");
    exec.lands("step", at("swap"));
    exec.lands("finish", at("woken"));
    assert_eq!(exec.value("id"), "0");
    exec.lands("next 2", at("yield"));
    let moved = exec.result("next");
    assert_eq!((&moved["site"], &moved["thread"]), (&at("woken").into(), &2.into()));
    assert_eq!(exec.result("rnext")["thread"], 1);
    exec.lands("next 3", at("end"));
    assert_eq!(exec.result("next")["reason"], "task-boundary");
    exec.reach(at("give"));
    exec.lands("next", at("given"));
}

#[test]
fn a_coroutine_is_followed_and_listed() {
    for compiler in ["g++", "clang++"].into_iter().filter(|compiler| has_or_skip(compiler)) {
        let (sandbox, at) = (Sandbox::new(), |name| COROUTINES.at(name));
        let mut exec = COROUTINES.open(&sandbox, compiler, &["-std=c++20"]);
        exec.reach(at("queue"));
        assert_eq!(column(&exec.result("tasks")["items"], "state"), ["not-started"; 3]);

        exec.reach(at("size"));
        let pause = exec.lands("next", at("pause"));
        exec.lands("next", at("resumed"));
        assert_eq!(exec.value("size"), "10");
        let fetch = at("fetch");
        let expected =
            [format!("running {} {fetch}", at("resumed")), format!("suspended {} {fetch}", at("pause"))];
        assert_eq!(tasks(&mut exec)[1..], expected, "{compiler}");
        assert_eq!(exec.lands("rnext", at("pause")), pause);
        assert_eq!(exec.result("finish")["function"], "serve");

        exec.reach(at("start"));
        let call = exec.lands("next", at("fetch"));
        exec.lands("next", at("got"));
        assert_eq!(exec.lands("rnext", at("fetch")), call);
    }
}

/// The tokio that this test itself was built with.
fn tokio_library() -> PathBuf {
    let files = std::fs::read_dir(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let is_tokio = |name: &str| name.starts_with("libtokio-") && name.ends_with(".rlib");
    let libraries = files.flatten().filter(|file| is_tokio(&file.file_name().to_string_lossy()));
    libraries.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path()
}

#[test]
fn an_async_body_is_followed_and_tokios_tasks_are_listed() {
    let (sandbox, at, tokio) = (Sandbox::new(), |name| AWAITS.at(name), tokio_library());
    let (library, folder) = (format!("--extern=tokio={}", tokio.display()), tokio.parent().unwrap());
    let mut exec =
        AWAITS.open(&sandbox, "rustc", &["--edition=2024", &library, "-L", folder.to_str().unwrap()]);
    let summed = there_and_back(&mut exec, AWAITS, "fetch", "sum");
    let first_poll = exec.reach(at("size"));
    assert!(tasks(&mut exec)[3].starts_with("not-started"));
    assert_eq!(exec.result("tasks")["items"][3]["site"], at("spawn"));
    there_and_back(&mut exec, AWAITS, "yield", "fetched");
    assert!((first_poll..summed).contains(&exec.lands("finish", at("fetch"))));
    exec.lands("next", at("sum"));
    exec.run("back 2");
    exec.lands("next", at("fetched"));

    let listed = tasks(&mut exec);
    assert_eq!(listed[0], format!("suspended {}", at("join")));
    assert_eq!(listed[1], format!("suspended {} {}", at("never"), at("guard")));
    assert_eq!(exec.result("tasks")["items"][1]["awaits"], "tokio::sync::oneshot::Receiver");
    assert!(listed.contains(&format!("running {} {}", at("fetched"), at("fetch"))), "{listed:?}");
    assert!(exec.lands("rfinish", at("fetch")) < first_poll);

    exec.reach(at("never"));
    assert_eq!(exec.result("next")["reason"], "task-boundary");
}

#[test]
fn a_goroutine_is_followed_across_a_sleep_and_a_stack_that_moves() {
    if !has_or_skip("go") {
        return;
    }
    let (sandbox, at) = (Sandbox::new(), |name| GOROUTINES.at(name));
    sandbox.command("go").args(["build", "-gcflags=-N -l", "-o", "sleeps"]).arg(GOROUTINES.path()).succeeds();
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.path("sleeps"), &[]));
    there_and_back(&mut exec, GOROUTINES, "sleep", "grow");
    let id = exec.value("id");
    exec.lands("next", at("grow"));
    exec.lands("step 2", at("deep"));
    exec.lands("finish", at("grow"));
    exec.lands("next", at("give"));
    assert_eq!(column(&exec.result("where")["frames"], "function")[..2], ["main.work", "main.worker"]);
    exec.lands("rfinish", at("work"));
    assert_eq!(exec.value("id"), id);
    exec.reach(at("sleep"));
    exec.lands("finish", at("work"));
    exec.lands("next", at("send"));
    assert_eq!(exec.value("id"), id);
    assert_eq!(exec.result("next 20")["reason"], "task-boundary");
}
