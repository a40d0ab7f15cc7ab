//! Races and atomicity violations, on the programs in `tests/races`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, has_or_skip, repository};

fn build(sandbox: &Sandbox, compiler: &str, file: &str, flags: &[&str]) -> PathBuf {
    let language: &[&str] = match compiler {
        "rustc" => &["--edition=2021"],
        "g++" | "clang++" => &["-w", "-pthread", "-std=c++17"],
        _ => &["-w", "-pthread"],
    };
    sandbox.compile(compiler, &repository("tests/races").join(file), &[language, flags].concat())
}

fn report(sandbox: &Sandbox, program: &Path) -> Value {
    sandbox.raconteur(&["report", "--format", "json", "--"]).arg(program).succeeds().json()
}

fn races(sandbox: &Sandbox, program: &Path) -> Value {
    let trace = sandbox.record(program, &[]);
    let mut exec = sandbox.raconteur(&["exec", "--format", "json", "-c", "races"]);
    exec.arg(trace).succeeds().json_lines()[0]["result"].take()
}

#[test]
fn correct_programs_get_no_finding() {
    let sandbox = Sandbox::new();
    for (compiler, file, level) in [
        ("gcc", "correct.c", "-O0"),
        ("clang", "correct.c", "-O2"),
        ("gcc", "correct.c", "-O2"),
        ("g++", "correct.cpp", "-O0"),
        ("clang++", "correct.cpp", "-O2"),
        ("rustc", "correct.rs", "-Copt-level=2"),
    ] {
        let report = report(&sandbox, &build(&sandbox, compiler, file, &[level]));
        assert_eq!(
            [&report["bug"], &report["other_findings"]],
            [&json!("none"), &json!([])],
            "{file}: {report:#}"
        );
        let is_whole = |entry: &Value| entry["check"] == "races" && entry["complete"] == true;
        assert!(report["coverage"].as_array().unwrap().iter().any(is_whole), "{file}: {report:#}");
    }
}

#[test]
fn instrumented_and_static_builds_get_no_alarm() {
    let sandbox = Sandbox::new();
    for flags in [&["-fsanitize=address", "--coverage"][..], &["-static"], &["-O2", "-g0"]] {
        let found = races(&sandbox, &build(&sandbox, "gcc", "correct.c", flags));
        assert_eq!(found["items"], json!([]), "{flags:?}: {found:#}");
    }
}

#[test]
fn each_kind_of_race_is_found_in_a_run_that_passes() {
    let sandbox = Sandbox::new();
    for (compiler, level) in [("gcc", "-O0"), ("clang", "-O2")] {
        let found = races(&sandbox, &build(&sandbox, compiler, "racy.c", &[level]));
        let items = found["items"].as_array().unwrap();
        let name =
            |race: &Value| race["variable"].as_str().unwrap().split(['[', '.']).next().unwrap().to_owned();
        let globals = "between_counts between_prints bits copied counter printed published_early under_read_lock wrong_lock";
        assert_eq!(
            BTreeSet::from_iter(items[1..].iter().map(name)),
            globals.split(' ').map(Into::into).collect()
        );

        assert_eq!(
            [&items[0]["earlier"]["access"], &items[0]["later"]["access"]],
            ["read", "free"],
            "{found:#}"
        );
        let locked = items.iter().find(|race| race["variable"] == "wrong_lock").unwrap();
        let sides = [&locked["earlier"], &locked["later"]];
        assert_eq!(sides.map(|side| &side["locks"][0]["name"]), ["locks[0]", "locks[1]"]);
        assert_eq!(sides.map(|side| &side["stack"][0]["function"]), ["lock_own"; 2]);
        let reading = items.iter().find(|race| race["variable"] == "under_read_lock").unwrap();
        assert_eq!(reading["later"]["locks"][0]["mode"], "shared");
        assert_ne!(sides[0]["thread"], sides[1]["thread"]);
    }
}

#[test]
fn rusts_own_bookkeeping_hides_no_race() {
    let sandbox = Sandbox::new();
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let found = races(&sandbox, &build(&sandbox, "rustc", "racy.rs", &[level]));
        assert_eq!(
            [&found["total"], &found["items"][0]["variable"]],
            [&json!(1), &json!("racy::COUNT")],
            "{found:#}"
        );
    }
}

#[test]
fn with_no_debug_info_an_update_is_a_race_and_the_rest_is_said_to_be_unknown() {
    let sandbox = Sandbox::new();
    let found = races(&sandbox, &build(&sandbox, "gcc", "racy.c", &["-g0"]));
    let has = |name| found["items"].as_array().unwrap().iter().any(|race| race["variable"] == name);
    assert!(has("counter") && !has("ready"), "{found:#}");
    assert!(found["caveat"].as_str().unwrap().ends_with("build it with -g."), "{found:#}");
}

#[test]
fn an_atomic_hides_no_race_on_its_namesake() {
    let sandbox = Sandbox::new();
    for (compiler, level) in [("gcc", "-O2"), ("clang", "-O0")] {
        let found = races(&sandbox, &build(&sandbox, compiler, "namesakes.c", &[level]));
        let names = found["items"].as_array().unwrap().iter().map(|race| race["variable"].as_str().unwrap());
        assert_eq!(BTreeSet::from_iter(names), ["count", "flag", "unsafe[0].hits"].into(), "{found:#}");
    }
}

#[test]
fn a_wait_for_a_step_of_a_librarys_is_still_a_wait() {
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &build(&sandbox, "gcc", "released_by_library.c", &[]));
    assert_eq!([&report["bug"], &report["suspects"][0]["function"]], ["use-after-free", "use"], "{report:#}");
    assert!(report["summary"].as_str().unwrap().contains("had waited only for what thread 2 did up to tick"));
}

#[track_caller]
fn assert_races_unchecked(report: &Value, why: &str) {
    let entry = report["coverage"].as_array().unwrap().iter().find(|entry| entry["check"] == "races");
    assert!(entry.and_then(|entry| entry["why"].as_str()).is_some_and(|it| it.contains(why)), "{report:#}");
    assert_eq!([&report["bug"], &report["confidence"]], ["none", "likely"]);
}

#[test]
fn what_an_installed_library_shares_is_said_to_be_unknown() {
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &build(&sandbox, "gcc", "installed_library.c", &[]));
    assert_races_unchecked(&report, "build it from its source");
}

#[test]
fn goroutines_are_said_to_be_unchecked() {
    if has_or_skip("go") {
        let sandbox = Sandbox::new();
        sandbox.write("main.go", "package main\nfunc main() {}\n");
        sandbox.command("go").args(["build", "-o", "main", "main.go"]).env("CGO_ENABLED", "0").succeeds();
        assert_races_unchecked(&report(&sandbox, &sandbox.path("main")), "go build -race");
    }
}

/// The first line of each names the report's `bug`, or what is `also` found. Comments name the sites, and the first suspect.
#[test]
fn a_race_leads_if_the_failure_depends_on_it() {
    let sandbox = Sandbox::new();
    for entry in fs::read_dir(repository("tests/races")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let source = fs::read_to_string(repository("tests/races").join(&file)).unwrap();
        let header = source.lines().next().and_then(|line| line.strip_prefix("// ")?.split_once(": "));
        let Some((place @ ("bug" | "also"), bug)) = header else { continue };
        let builds: &[_] =
            if file.ends_with(".c") { &[("clang", "-O0"), ("gcc", "-O2")] } else { &[("g++", "-O0")] };
        for &(compiler, level) in builds {
            let standard = if compiler == "g++" { "-std=c++20" } else { "-std=gnu17" };
            let report = report(&sandbox, &build(&sandbox, compiler, &file, &[level, standard]));
            let finding = if place == "bug" { &report } else { &report["other_findings"][0] };
            assert_eq!(finding["bug"], bug, "{file} {level}: {report:#}");
            let marks =
                source.lines().zip(1..).skip(1).filter_map(|(line, n)| Some((line.split_once(" // ")?.1, n)));
            for (key, line) in marks.flat_map(|(keys, line)| keys.split(' ').map(move |key| (key, line))) {
                let site =
                    if key == "suspect" { &finding["suspects"][0]["site"] } else { &finding["sites"][key] };
                assert_eq!(*site, format!("{file}:{line}"), "{key} {level}: {report:#}");
            }
            let mut verify = sandbox.raconteur(&["verify", report["trace"].as_str().unwrap()]);
            if level == "-O0" && report["claims"] != json!([]) {
                verify.succeeds();
            }
        }
    }
}

#[test]
fn a_race_in_a_program_that_a_shell_ran_is_listed_and_fails_the_gate() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "load_then_store.c", &[]);
    let gate = ["report", "--fail-on-bug", "--format", "json", "--"];
    for (command, is_child) in
        [(&["./load_then_store"][..], false), (&["sh", "-c", "./load_then_store; true"], true)]
    {
        let report = sandbox.raconteur(&gate).args(command).run().exits(3).json();
        let other = &report["other_findings"][0];
        assert_eq!([&report["bug"], &other["bug"]], ["none", "atomicity-violation"], "{report:#}");
        assert_eq!(other["pid"].is_u64(), is_child, "{report:#}");
        assert!(report["summary"].as_str().unwrap().contains("atomicity-violation"), "{report:#}");
    }
}
