//! Where optimised code stops, the other kinds of breakpoint, and what is kept with a trace.

use serde_json::json;

use super::{CONTAINERS, Conversation, Fixture, WALK, column};
use crate::support::{Run, Sandbox};

const OPTIMISED: Fixture = Fixture("optimised.cpp");

#[test]
fn next_stops_in_optimised_code_where_gdb_does() {
    let (sandbox, at) = (Sandbox::new(), |name| OPTIMISED.at(name));
    let program = sandbox.compile("g++", &OPTIMISED.path(), &["-O2"]);
    let show = r#"python sal = gdb.selected_frame().find_sal(); print("at %s:%d" % (sal.symtab.filename, sal.line))"#;
    let mut gdb = sandbox.command("gdb");
    gdb.args(["-nx", "-batch", "-ex", "break pack", "-ex", "run"]).arg(&program);
    gdb.args((0..40).flat_map(|_| ["-ex", "next", "-ex", show]));
    let printed = gdb.run().stdout;
    let sites = printed.lines().filter_map(|line| line.strip_prefix("at ")?.rsplit('/').next());
    let mut expected: Vec<_> = sites.filter(|site| site.starts_with(OPTIMISED.0)).collect();
    expected.dedup();
    expected.truncate(expected.iter().position(|&site| site == at("second_copy")).unwrap() + 2);

    let mut exec = Conversation::on(&sandbox, &sandbox.record(&program, &[]));
    // gdb may show a library's header at the breakpoint, and so reach the first line only by a step.
    if exec.run("run_until --reverse pack")["site"] == expected[0] {
        expected.remove(0);
    }
    let ticks: Vec<_> = expected.iter().map(|site| exec.lands("next", site)).collect();
    for (site, &tick) in expected.iter().zip(&ticks).rev().skip(1) {
        assert_eq!(exec.lands("rnext", site), tick);
    }

    let moved = exec.result(&format!("break {}", at("comment")));
    assert!(moved["places"][0]["line"].as_u64() > at("comment").rsplit(':').next().unwrap().parse().ok());
    let copies = [at("first_copy"), at("second_copy")];
    assert_eq!(column(&exec.result("lookup_symbol weigh")["symbols"], "inlined_at").len(), 2);
    let mut calls: Vec<String> =
        serde_json::from_value(exec.result("break weigh")["inlined_at"].take()).unwrap();
    calls.sort();
    calls.dedup();
    assert_eq!(calls, copies);
}

#[test]
pub fn temporary_breakpoints_syscalls_and_skips_work_both_ways() {
    let (sandbox, at) = (Sandbox::new(), |name| WALK.at(name));
    let mut exec = WALK.open(&sandbox, "gcc", &["-O0"]);
    exec.run("tbreak factorial");
    exec.lands("rcont", at("base_case"));
    assert_eq!(exec.result("rcont")["reason"], "start");

    exec.fails("catch syscall pipe3", "`pipe2`");
    exec.fails("catch throw", "no code");
    exec.run("catch syscall pipe pipe2");
    let piped = exec.result("cont");
    assert!(piped["caught"].as_str().unwrap().starts_with("syscall pipe"), "{piped}");
    exec.run("seek end");
    assert_eq!(exec.result("rcont")["tick"], piped["tick"]);
    exec.run("delete");

    exec.fails("skip no_such_function", "no_such_function");
    exec.run("skip function twice");
    exec.run("skip qsort");
    let start = exec.reach(at("two_calls"));
    exec.lands("step", at("inlined"));
    assert_eq!(exec.lands("rstep", at("two_calls")), start);
    exec.reach(at("sort"));
    exec.lands("step", at("spin"));
    assert_eq!(exec.result("unskip qsort")["skips"], json!(["twice"]));
    assert_eq!(exec.result("rstep")["function"], "compare");
}

#[test]
pub fn a_throw_is_caught_both_ways() {
    let sandbox = Sandbox::new();
    let mut exec = CONTAINERS.open(&sandbox, "g++", &["-O0"]);
    exec.run("catch throw");
    let thrown = exec.lands("rcont", CONTAINERS.at("throw"));
    exec.run("seek start");
    assert_eq!(exec.result("cont")["tick"], thrown);
    exec.run("catch catch");
    assert_eq!(exec.result("cont")["caught"], "catch");
}

#[test]
fn breakpoints_are_kept_with_a_trace_and_its_pack_only_when_asked() {
    let (sandbox, at) = (Sandbox::new(), |name| WALK.at(name));
    let trace = sandbox.record(sandbox.compile("gcc", &WALK.path(), &["-DSPINS=10"]), &[]);
    let mut first = Conversation::on(&sandbox, &trace);
    first.run("keep_breakpoints");
    first.reach(at("after_recursion"));
    first.run("watch rest");
    first.run(&format!("break {} if n == 3", at("base_case").rsplit(':').next().unwrap()));
    let kept = first.result("skip twice");
    assert_eq!(first.end(), Some(0));

    let mut script = Conversation::on(&sandbox, &trace);
    assert_eq!(script.result("break twice")["id"], 1);
    sandbox.raconteur(&["pack", "-o", "packed"]).arg(&trace).succeeds();
    let mut later = Conversation::on(&sandbox, &sandbox.path("packed"));
    assert_eq!(later.result("keep_breakpoints"), kept);
    later.run("delete 1");
    later.lands("rcont", at("base_case"));
    assert_eq!(later.value("n"), "3");

    // Two sessions that keep theirs do not erase each other's.
    let mut other = Conversation::on(&sandbox, &sandbox.path("packed"));
    other.run("keep_breakpoints");
    later.run("break twice");
    other.run("break main");
    let all = Conversation::on(&sandbox, &sandbox.path("packed")).result("keep_breakpoints");
    assert_eq!([&all["breakpoints"][1]["what"], &all["breakpoints"][2]["what"]], ["twice", "main"]);
}
