//! Traces that have only the end of a run: those of `record --last`, and of `trim`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use raconteur_core::trace::{Trace, trace_size};
use serde_json::{Value, json};

use crate::commands::info;
use crate::support::{Ran, Run, Sandbox, Started, repository, skip, wait_for};

const SERVER: &str = "tests/fixtures/long_server.c";
/// The server's 6,000 requests make a trace of 24 MiB.
const REQUESTS: &str = "6000";
const LAST: (&str, u64) = ("12M", 12 << 20);

fn sandbox_with_server() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(SERVER, &["-pthread"]);
    sandbox
}

fn line_of(name: &str) -> String {
    let text = fs::read_to_string(repository(SERVER)).unwrap();
    format!("long_server.c:{}", text.lines().position(|line| line.ends_with(name)).unwrap() + 1)
}

fn start(sandbox: &Sandbox, mode: &str) -> Started {
    let mut record =
        sandbox.raconteur(&["record", "-o", "ring", "--last", LAST.0, "./long_server", REQUESTS, mode]);
    Started(record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

fn start_and_wait_half_way(sandbox: &Sandbox) -> (Started, impl Sized + use<>) {
    let mut started = start(sandbox, "pause");
    let mut lines = BufReader::new(started.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "waiting"));
    (started, lines)
}

fn replay(sandbox: &Sandbox, trace: &str) -> Ran {
    sandbox.raconteur(&["replay", "-a", trace]).succeeds()
}

fn results(sandbox: &Sandbox, trace: impl AsRef<Path>, operations: &[&str]) -> Vec<Value> {
    let script = sandbox.write("script", operations.join("\n"));
    let mut exec = sandbox.raconteur(&["exec", "--format", "json"]);
    let lines = exec.arg(trace.as_ref()).stdin(fs::File::open(script).unwrap()).succeeds().json_lines();
    assert!(lines.iter().all(|line| line["ok"] == true), "{lines:#?}");
    lines.into_iter().map(|mut line| line["result"].take()).collect()
}

fn crash_site(sandbox: &Sandbox, trace: &str) -> Value {
    sandbox.raconteur(&["report", "--format", "json", trace]).succeeds().json()["sites"]["used_at"].take()
}

#[test]
fn last_stays_within_its_size_and_keeps_the_crash() {
    let sandbox = sandbox_with_server();
    let (mut started, mut largest) = (start(&sandbox, "workers"), 0);
    let status = wait_for("the run's end", || {
        largest = largest.max(trace_size(&sandbox.path("ring")));
        started.0.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(139));
    assert!((LAST.1 / 3..=LAST.1).contains(&largest), "it took {largest} bytes");

    let printed = replay(&sandbox, "ring").stdout;
    assert!(printed.ends_with("5900\nkept 4242\n") && !printed.contains("\n3000\n"), "{printed}");
    assert_eq!(crash_site(&sandbox, "ring"), line_of("@crash"));
    // The child that only waited is there, and has not kept its parent's past. Of the 30 others, the early ones are gone.
    let processes = info(&sandbox, sandbox.path("ring"))["processes"].take();
    assert!((3..15).contains(&processes.as_array().unwrap().len()), "{processes}");
    assert_eq!((&processes[1]["parent"], &processes[1]["exit"]["code"]), (&processes[0]["pid"], &json!(0)));
    assert!(!sandbox.path("ring.1").exists());
}

#[test]
fn sigusr1_saves_a_copy_and_the_run_goes_on() {
    let sandbox = sandbox_with_server();
    let (mut started, _stdout) = start_and_wait_half_way(&sandbox);
    kill(Pid::from_raw(started.0.id() as i32), Signal::SIGUSR1).unwrap();
    let mut stderr = BufReader::new(started.0.stderr.take().unwrap()).lines();
    let said = stderr.next().unwrap().unwrap();
    assert!(said.contains("saved in") && said.contains("ring.1;"), "{said}");
    started.0.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(started.0.wait().unwrap().code(), Some(139));

    assert!(replay(&sandbox, "ring.1").stdout.contains("\n3000\n"));
    assert_eq!(results(&sandbox, "ring.1", &["seek end", "eval served"])[1]["value"], "3001");
    assert!(replay(&sandbox, "ring").stdout.ends_with("kept 4242\n"));
}

#[test]
fn the_end_of_a_run_outlives_a_killed_recorder() {
    let sandbox = sandbox_with_server();
    let (mut started, _stdout) = start_and_wait_half_way(&sandbox);
    wait_for("the recorder to write", || {
        replay(&sandbox, "ring").stdout.ends_with("waiting\n").then_some(())
    });
    started.0.kill().unwrap();
    started.0.wait().unwrap();
    assert!(Trace::open(&sandbox.path("ring")).unwrap().starts_late());
    assert!(replay(&sandbox, "ring").stdout.ends_with("3000\nwaiting\n"));
    sandbox.raconteur(&["rm", "./ring"]).succeeds();
    assert!(!sandbox.path("ring").exists());
}

#[test]
fn a_workers_crash_is_saved_before_it_is_pushed_out() {
    let sandbox = sandbox_with_server();
    let ran = sandbox
        .raconteur(&["record", "-o", "ring", "--last", LAST.0, "./long_server", REQUESTS, "worker"])
        .succeeds();
    assert!(ran.stderr.contains("a process has crashed"), "{ran:?}");
    assert_eq!(crash_site(&sandbox, "ring.1"), line_of("@crash"));
    assert!(!Trace::open(&sandbox.path("ring")).unwrap().has_crash());
}

#[test]
fn a_trimmed_trace_has_the_same_ticks_and_the_later_marks() {
    let sandbox = sandbox_with_server();
    let record = ["record", "-o", "whole", "--snapshot-every", "0.005", "./long_server", "900", "workers"];
    sandbox.raconteur(&record).run().exits(139);
    let stops = format!("break {} if number == 100 || number == 650 || number == 700", line_of("@served"));
    let marking = ["seek start", &stops, "cont", "mark early", "cont", "mark cut", "cont", "mark late"];
    let marks = results(&sandbox, "whole", &marking).pop().unwrap()["marks"].take();
    let cut = marks[1]["tick"].to_string();
    let said = sandbox.raconteur(&["trim", "whole", "--from", &cut, "-o", "end"]).succeeds().stderr;
    assert!(said.contains("with 2 of 3 marks"), "{said}");

    let questions =
        ["seek cut", "bt", "registers", "eval served", "seek late", "eval *request", "seek crash", "bt"];
    let answers = |trace| {
        let all = questions.iter().zip(results(&sandbox, trace, &questions));
        Vec::from_iter(all.filter(|(question, _)| !question.starts_with("seek")))
    };
    assert_eq!(answers("end"), answers("whole"));
    assert_eq!(results(&sandbox, "end", &["marks"])[0]["marks"], json!([marks[1], marks[2]]));
    assert_eq!(replay(&sandbox, "end").stdout, "700\n800\nkept 4242\n");
    let size = |trace: &str| fs::metadata(sandbox.path(trace).join("raconteur.journal")).unwrap().len();
    assert!(size("end") < size("whole") / 2);

    sandbox.raconteur(&["trim", "end", "--from", &marks[2]["tick"].to_string(), "-o", "less"]).succeeds();
    assert_eq!(replay(&sandbox, "less").stdout, "700\n800\nkept 4242\n");
    let trim = |args: &[&str]| sandbox.raconteur(&["trim", "end", "--from"]).args(args).run();
    trim(&["5", "-o", "new"]).refuses(1, &["no tick 5", &cut]);
    trim(&[&cut, "-o", "whole"]).refuses(1, &["already exists"]);
    assert!(!sandbox.path("new").exists());
}

/// If this fails, a change has broken the traces that users keep. Fix the change, not the trace.
#[test]
fn a_trace_of_format_2_always_opens() {
    let (sandbox, trace) = (Sandbox::new(), repository("tests/traces/format-2.rcr"));
    assert_eq!(info(&sandbox, &trace)["format"], 2);
    let replayed = sandbox.raconteur(&["replay", "-a"]).arg(&trace).run();
    if replayed.stderr.contains("this processor lacks") {
        return skip(&replayed.stderr);
    }
    assert_eq!(replayed.exits(0).stdout, "from a child\nfrom a thread\n");
    let answers = results(&sandbox, &trace, &["seek cut", "eval rounds", "bt", "seek crash"]);
    assert_eq!((&answers[1]["value"], &answers[3]["site"]), (&json!("100"), &json!("format-2.c:66")));
    assert_eq!(answers[2]["frames"][1]["function"], "begin");
}

/// Wherever the cut falls among forks, execs, threads and signals, what is left replays.
#[test]
fn a_trace_of_format_1_is_trimmed_at_any_tick() {
    let (sandbox, whole) = (Sandbox::new(), repository("tests/traces/format-1.rcr"));
    let replayed = sandbox.raconteur(&["replay", "-a"]).arg(&whole).run();
    if replayed.stderr.contains("this processor lacks") {
        return skip(&replayed.stderr);
    }
    let trace = Trace::open(&whole).unwrap();
    let mut events = trace.events(trace.root().id).unwrap();
    let ticks = std::iter::from_fn(|| events.next_event().unwrap()).flat_map(|it| [it.tick, it.tick + 1]);
    let mut ticks = Vec::from_iter(ticks.filter(|&tick| tick <= trace.root().end));
    ticks.dedup();
    for tick in ticks.iter().map(ToString::to_string) {
        sandbox.raconteur(&["trim", "--from", &tick, "-o", &tick]).arg(&whole).succeeds();
        assert!(replayed.stdout.ends_with(&replay(&sandbox, &format!("./{tick}")).stdout), "from {tick}");
        assert_eq!(Trace::open(&sandbox.path(&tick)).unwrap().ending(), trace.ending());
    }
}
