//! Traces that start in the middle of a run. The whole trace is the oracle: a trimmed one must tell the same bug, or
//! say that it cannot know.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

fn trim(sandbox: &Sandbox, whole: &Path, start: u64) -> PathBuf {
    let trimmed = PathBuf::from(format!("{}-from-{start}", whole.display()));
    sandbox.raconteur(&["trim", "--from", &start.to_string(), "-o"]).arg(&trimmed).arg(whole).succeeds();
    trimmed
}

fn report(sandbox: &Sandbox, trace: &Path) -> Value {
    sandbox.raconteur(&["report", "--format", "json"]).arg(trace).succeeds().json()
}

fn exec(sandbox: &Sandbox, trace: &Path, operations: &[&str]) -> Vec<Value> {
    let mut command = sandbox.raconteur(&["exec", "--format", "json"]);
    command.arg(trace).args(operations.iter().flat_map(|operation| ["-c", operation])).run().json_lines()
}

/// Every number under a key that names a tick.
fn ticks_in(value: &Value, is_tick: bool) -> Vec<u64> {
    match value {
        Value::Number(number) if is_tick => Vec::from_iter(number.as_u64()),
        Value::Array(items) => items.iter().flat_map(|item| ticks_in(item, false)).collect(),
        Value::Object(fields) => {
            let names_tick = |key: &str| is_tick || key == "ticks" || key.ends_with("tick");
            fields.iter().flat_map(|(key, field)| ticks_in(field, names_tick(key))).collect()
        }
        _ => Vec::new(),
    }
}

/// The report on the trace from `start` on, with what is true of every such report checked.
fn late_report(sandbox: &Sandbox, whole: &Path, start: u64) -> Value {
    let late = report(sandbox, &trim(sandbox, whole, start));
    assert!(ticks_in(&late, false).iter().all(|&tick| tick >= start), "{late:#}");
    assert!(late["narration"][0]["text"].as_str().unwrap().contains("starts in the middle of its run"));
    for entry in late["coverage"].as_array().unwrap() {
        assert!(entry["complete"] == false && entry["why"].is_string(), "{entry}");
    }
    assert!(!late["summary"].as_str().unwrap().contains("did not finish"), "{late:#}");
    late
}

#[test]
fn a_trace_that_has_the_mistake_tells_the_same_bug() {
    let sandbox = Sandbox::new();
    // Each starts just before the cause, so after any allocation.
    for (name, flags, cause, failure) in [
        ("uaf", "-O0", "freed_at", "used_at"),
        ("uaf_reuse", "-O0", "freed_at", "used_at"),
        ("uaf_silent_reuse", "-O0", "freed_at", "used_at"),
        ("double_free_recycled", "-O2", "first_free_at", "second_free_at"),
        ("stack_canary", "-fstack-protector-strong", "overflow_at", "detected_at"),
    ] {
        let trace = sandbox.record(sandbox.build(&format!("acceptance/{name}.c"), &["-w", flags]), &[]);
        let whole = report(&sandbox, &trace);
        let late = late_report(&sandbox, &trace, whole["ticks"][cause].as_u64().unwrap() - 2);
        for pointer in ["/bug", "/confidence", &format!("/sites/{cause}"), &format!("/ticks/{failure}")] {
            assert_eq!(late.pointer(pointer), whole.pointer(pointer), "{name}: {late:#}");
        }
        assert_eq!(late["dedup_key"], whole["dedup_key"], "{name}");
        if whole["sites"]["allocated_at"].is_string() {
            assert_eq!(late["sites"]["allocated_at"], Value::Null);
            assert!(
                late["summary"].as_str().unwrap().contains("allocated before the trace starts"),
                "{late:#}"
            );
        }
    }
}

#[test]
fn a_cause_from_before_the_start_is_blamed_on_nothing() {
    let sandbox = Sandbox::new();
    // Each starts that many ticks after the site: inside `free`, or once the null is made.
    for (name, cause, delay, bug, failure) in [
        ("uaf_reuse", "freed_at", 4, "use-after-free", "used_at"),
        ("double_free_recycled", "first_free_at", 4, "double-free", "second_free_at"),
        ("null_returned", "origin_at", 1, "null-dereference", "used_at"),
    ] {
        let trace =
            sandbox.record(sandbox.build(&format!("acceptance/{name}.c"), &["-w", "-Wl,-z,now"]), &[]);
        let whole = report(&sandbox, &trace);
        let start = whole["ticks"][cause].as_u64().unwrap() + delay;
        let late = late_report(&sandbox, &trace, start);
        assert_eq!(late["bug"], bug, "{late:#}");
        assert_eq!(late["sites"], json!({failure: whole["sites"][failure]}), "{late:#}");
        assert!(late["summary"].as_str().unwrap().contains("lies before the trace"), "{late:#}");
        assert!(bug != "null-dereference" || late["confidence"] == "likely", "{late:#}");
        assert!(late["suspects"].as_array().unwrap().iter().all(|suspect| suspect["basis"] == "symptom"));
        sandbox.write("report.json", late.to_string());
        sandbox.raconteur(&["verify", late["trace"].as_str().unwrap(), "report.json"]).succeeds();
    }
}

#[test]
fn an_exception_that_is_already_uncaught_keeps_its_class() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/exception.cpp", &[]), &[]);
    let whole = report(&sandbox, &trace);
    let late = late_report(&sandbox, &trace, whole["crash"]["tick"].as_u64().unwrap() - 10);
    assert_eq!([&late["bug"], &late["sites"]], [&whole["bug"], &whole["sites"]], "{late:#}");
}

/// A recording of the fixture, and the tick at which it calls `middle`.
fn server(sandbox: &Sandbox, args: &[&str]) -> (PathBuf, u64) {
    let whole = sandbox.record(sandbox.build("tests/fixtures/late_start.c", &["-pthread"]), args);
    let start = exec(sandbox, &whole, &["calls middle"])[0]["result"]["items"][0]["tick"].as_u64().unwrap();
    (whole, start)
}

#[test]
fn what_was_there_at_the_start_is_no_finding_but_a_later_race_is() {
    let sandbox = Sandbox::new();
    let (whole, start) = server(&sandbox, &[]);
    let late = late_report(&sandbox, &whole, start);
    assert_eq!([&late["bug"], &late["confidence"]], ["none", "likely"]);
    assert_eq!(late["other_findings"], json!([]));

    let (whole, start) = server(&sandbox, &["racy"]);
    let late = late_report(&sandbox, &whole, start);
    let variables = late["other_findings"].as_array().unwrap().iter().map(|it| &it["evidence"]["variable"]);
    assert_eq!(Vec::from_iter(variables), ["unguarded"], "{late:#}");
}

#[test]
fn operations_know_where_the_trace_starts() {
    let sandbox = Sandbox::new();
    let (whole, start) = server(&sandbox, &[]);
    let trace = trim(&sandbox, &whole, start);
    #[rustfmt::skip]
    let answers = exec(&sandbox, &trace, &[
        "seek start", "seek 0%", "why", "origin limit", "history limit", "calls serve", "call_tree", "heap_history",
        "locks config", "line_counts",
    ]);
    assert!(answers.iter().all(|it| ticks_in(it, false).iter().all(|&tick| tick >= start)), "{answers:#?}");
    let results = Vec::from_iter(answers.iter().map(|answer| &answer["result"]));
    let [_, _, why, origin, history, calls, tree, heap, locks, counts] = results[..] else {
        panic!("{answers:#?}")
    };
    let has = |text: &Value, words: &str| assert!(text.as_str().unwrap().contains(words), "{text}");
    assert_eq!([&answers[0]["tick"], &answers[1]["tick"], &history["from_tick"]], [start; 3]);
    has(&why["how"], "before the trace starts");
    has(&origin["steps"][0]["what"], "already so when the trace starts");
    assert_eq!([&calls["total"], &history["total"]], [0, 0]);
    assert_eq!(tree["items"][0]["function"], "middle");
    assert_eq!([&heap["items"][0]["kind"], &heap["items"][0]["function"]], ["free", "realloc"]);
    assert_eq!(
        [&locks["items"][0]["tick"], &locks["items"][0]["site"]],
        [&json!(start), &json!("(before the trace)")]
    );
    [history, calls, heap, locks, counts]
        .iter()
        .for_each(|list| has(&list["caveat"], "in the middle of the run"));
    has(&exec(&sandbox, &trace, &["seek 5"])[0]["error"], "before the trace starts");

    let info = sandbox.raconteur(&["info", "--format", "json"]).arg(&trace).succeeds().json();
    assert_eq!(
        [&info["starts_late"], &info["first_tick"], &info["snapshots"]],
        [&json!(true), &json!(start), &json!(1)]
    );
    let compared = sandbox.raconteur(&["compare"]).args([&whole, &trace]).run();
    assert!(
        compared.status != 0 && compared.stderr.contains("starts in the middle of its run"),
        "{compared:#?}"
    );
}
