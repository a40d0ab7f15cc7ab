//! A machine with no gdb, or with one that cannot read a recording.

use serde_json::{Value, json};

use crate::support::terminal::Terminal;
use crate::support::{Run, Sandbox};

const NO_GDB: (&str, &str) = ("RACONTEUR_GDB", "/no/gdb");
const HOW_TO_GET_IT: &str = "get gdb with";

#[test]
fn the_demo_shows_its_report_and_says_how_to_get_values() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, (140, 44), &[&"demo"], &[NO_GDB]);
    terminal.shows("use-after-free").shows("No variables:").shows("install").has_suspects();
    terminal.goes_to("allocated").is_at("uaf.c:15", |_| true);
    terminal.goes_to("freed").is_at("uaf.c:20", |_| true);
    terminal.quits();
}

#[test]
fn verdicts_are_the_same_and_what_needs_gdb_says_so() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/uaf.c", &[]), &[]);
    let without = |args: &[&str]| sandbox.raconteur(args).arg(&trace).envs([NO_GDB]).run();
    let with = sandbox.raconteur(&["report", "--format", "json"]).arg(&trace).succeeds().json();
    assert_eq!(with["bug"], "use-after-free");
    assert_eq!(without(&["report", "--format", "json", "--fail-on-bug"]).exits(3).json(), with);

    let asked = ["exec", "--format", "json", "-c", "where", "-c", "origin $rax", "-c", "eval v"];
    let answers = without(&asked).exits(1).json_lines();
    assert_eq!(json!([answers[0]["ok"], answers[1]["ok"]]), json!([true, true]));
    assert!(answers[2]["error"].as_str().unwrap().contains(HOW_TO_GET_IT));

    without(&["--export", "state.json"]).exits(0);
    let state: Value = serde_json::from_slice(&std::fs::read(sandbox.path("state.json")).unwrap()).unwrap();
    assert!(state["cursor"]["locals_error"].as_str().unwrap().contains(HOW_TO_GET_IT));
}

#[test]
fn the_doctor_tries_gdb_on_a_recording() {
    let sandbox = Sandbox::new();
    let mute = "#!/bin/sh\necho 'GNU gdb (GDB) 15.1'";
    let gdbs = [(NO_GDB.1.into(), HOW_TO_GET_IT), (sandbox.script("mute", mute), "cannot read a recording")];
    for (gdb, words) in gdbs {
        let findings =
            sandbox.raconteur(&["doctor", "--format", "json"]).env(NO_GDB.0, gdb).run().exits(1).json();
        let [ptrace, gdb] = [0, 1].map(|index| &findings["checks"][index]);
        assert_eq!(json!([ptrace["ok"], gdb["ok"]]), json!([true, false]));
        assert!(gdb["detail"].as_str().unwrap().contains(words), "{gdb}");
    }
}
