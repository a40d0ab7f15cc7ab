//! Failures that the process's ending does not show: a sanitizer's report that went elsewhere, a failed
//! test, a fault that became an exit. The programs are in `tests/endings`, with a comment on each site.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{RACONTEUR, Run, Sandbox, has_or_skip, repository, skip};

/// Runtimes that name the frames of their reports run some forty times as many instructions.
const QUICK: &str = "ASAN_OPTIONS=symbolize=0 RUST_BACKTRACE=0";

/// A program of `tests/endings`.
struct Source(&'static str);

impl Source {
    fn path(&self) -> PathBuf {
        repository("tests/endings").join(self.0)
    }

    fn build(&self, sandbox: &Sandbox, flags: &[&str]) -> PathBuf {
        sandbox.build(&format!("tests/endings/{}", self.0), flags)
    }

    /// The site of the line that ends with this comment.
    fn site(&self, comment: &str) -> String {
        let text = fs::read_to_string(self.path()).unwrap();
        let index = text.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
        format!("{}:{}", self.0, index + 1)
    }
}

fn report(sandbox: &Sandbox, trace: &Path) -> Value {
    sandbox.raconteur(&["report", "--format", "json"]).arg(trace).succeeds().json()
}

fn report_of_shell(sandbox: &Sandbox, command: &str) -> Value {
    report(sandbox, &sandbox.record("sh", &["-c", &format!("export {QUICK}; {command}")]))
}

fn ask(sandbox: &Sandbox, trace: &Path, operation: &str) -> Value {
    sandbox.raconteur(&["exec", "--format", "json", "-c", operation]).arg(trace).succeeds().json()
}

#[track_caller]
fn assert_is(finding: &Value, bug: &str, key: &str, site: &str) {
    let found = (finding["bug"].as_str(), finding["sites"][key].as_str());
    assert_eq!(found, (Some(bug), Some(site)), "{}", finding["summary"]);
}

#[track_caller]
fn assert_says(text: &Value, words: &[&str]) {
    assert!(words.iter().all(|word| text.as_str().is_some_and(|text| text.contains(word))), "{text}");
}

fn others(report: &Value) -> &[Value] {
    report["other_findings"].as_array().unwrap()
}

fn is_installed(header: &str) -> bool {
    let is_there = Path::new("/usr/include").join(header).exists();
    if !is_there {
        skip(&format!("{header} is not installed"));
    }
    is_there
}

#[track_caller]
fn assert_is_stale_write(report: &Value) {
    for (key, comment) in [("freed_at", "freed"), ("allocated_at", "allocated"), ("used_at", "used")] {
        assert_is(report, "use-after-free", key, &Source("stale.c").site(comment));
    }
}

#[test]
fn a_sanitizers_failure_is_found_wherever_its_report_went() {
    let sandbox = Sandbox::new();
    Source("stale.c").build(&sandbox, &["-fsanitize=address", "-w"]);
    for command in
        ["./stale 2>&1 | cat", "ASAN_OPTIONS=$ASAN_OPTIONS:log_path=log ./stale", "./stale 2>&-; ./stale -h"]
    {
        assert_is_stale_write(&report_of_shell(&sandbox, command));
    }
    // The program's own status is the same as the sanitizer's, and is the script's to judge.
    assert_eq!(report_of_shell(&sandbox, "./stale -h 2>/dev/null; true")["bug"], "none");
}

#[test]
fn the_recipe_for_ci_reports_a_ctest_projects_bug() {
    if !has_or_skip("cmake") || !has_or_skip("make") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.command("cmake").args(["-B", ".", "-S"]).arg(repository("tests/endings")).succeeds();
    sandbox.command("make").succeeds();
    let page = fs::read_to_string(repository("docs/ci.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let recipe: String = blocks.filter(|block| block.contains("RACONTEUR_TRACES")).collect();
    let folder = Path::new(RACONTEUR).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    sandbox.command("sh").args(["-c", &format!("export {QUICK}\n{recipe}")]).env("PATH", path).succeeds();
    let mut packs: Vec<_> =
        fs::read_dir(sandbox.path("failures")).unwrap().map(|pack| pack.unwrap().path()).collect();
    packs.retain(|path| path.extension().is_some_and(|extension| extension == "rcr"));
    assert_eq!(packs.len(), 1);
    assert_is_stale_write(&report(&sandbox, &packs[0]));
}

#[test]
fn a_sanitizer_that_cannot_work_is_quoted_and_is_no_pass() {
    let sandbox = Sandbox::new();
    Source("stale.c").build(&sandbox, &["-fsanitize=address", "-w"]);
    let report = report_of_shell(&sandbox, "LD_PRELOAD=libm.so.6 ./stale 2>/dev/null");
    assert_eq!(report["bug"], "failed-exit");
    assert_says(&report["evidence"]["message"], &["runtime does not come first"]);
}

#[test]
fn leak_sanitizers_failure_is_a_leak_at_its_allocation() {
    let (sandbox, source) = (Sandbox::new(), Source("leaks.c"));
    source.build(&sandbox, &["-fsanitize=address"]);
    let report = report_of_shell(&sandbox, "./leaks 2>/dev/null");
    assert_is(&report, "memory-leak", "allocated_at", &source.site("largest"));
    assert_eq!(others(&report).len(), 1);
    assert_is(&others(&report)[0], "memory-leak", "allocated_at", &source.site("copied"));
}

#[test]
fn last_words_are_read_through_a_pipe() {
    let (sandbox, source) = (Sandbox::new(), Source("last_words.cc"));
    source.build(&sandbox, &[]);
    for (how, bug, key, comment, field, words) in [
        ("assert", "assertion-failure", "raised_at", "asserted", "condition", "how != \"assert\""),
        ("throw", "uncaught-exception", "raised_at", "thrown", "what", "no such row"),
        ("abort", "abort", "raised_at", "aborted", "message", "the table is full"),
        ("exit", "failed-exit", "exited_at", "exited", "message", "the table is full"),
    ] {
        let report = report_of_shell(&sandbox, &format!("./last_words {how} 2>&1 | cat"));
        assert_is(&report, bug, key, &source.site(comment));
        assert_eq!(report["evidence"][field], words);
        assert_ne!(report["root_cause"]["basis"], "shown");
    }
}

#[test]
fn a_panic_is_read_through_a_pipe() {
    let sandbox = Sandbox::new();
    let code = "fn main() {\n    let worker = std::thread::spawn(|| panic!(\"no {}\", \"rows\"));\n    worker.join().unwrap()\n}";
    sandbox.compile("rustc", &sandbox.write("joins.rs", code), &[]);
    let report = report_of_shell(&sandbox, "./joins 2>&1 | cat");
    assert_is(&report, "rust-panic", "raised_at", "joins.rs:2");
    assert_eq!(report["evidence"]["message"], "no rows");
}

#[test]
fn a_panic_that_follows_from_another_is_told_at_the_first_whatever_it_says() {
    let (sandbox, source) = (Sandbox::new(), Source("follows.rs"));
    let optimised = sandbox.compile("rustc", &source.path(), &["-O"]);
    for (way, comment) in
        [("send", "raised"), ("task", "raised"), ("unrelated", "on its own"), ("caught", "on its own too")]
    {
        let report = report(&sandbox, &sandbox.record(&optimised, &[way]));
        assert_is(&report, "rust-panic", "raised_at", &source.site(comment));
    }
    let program = sandbox.compile("rustc", &source.path(), &[]);
    let followers =
        ["join", "scope", "resume", "poison", "receive", "send", "task"].map(|way| (way, "raised"));
    for (way, comment) in
        followers.into_iter().chain([("unrelated", "on its own"), ("caught", "on its own too")])
    {
        let report = report(&sandbox, &sandbox.record(&program, &[way]));
        assert_is(&report, "rust-panic", "raised_at", &source.site(comment));
    }
}

#[test]
fn each_test_that_failed_in_each_of_a_runners_programs_is_told() {
    let sandbox = Sandbox::new();
    let code = "fn check(n: u32) { assert!(n > 9) }
#[test] fn alone() { check(1) }
#[test] fn both_a() { check(2) }
#[test] fn both_b() {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(Vec::<u8>::new()[0]));
    receiver.recv().unwrap();
}";
    sandbox.compile("rustc", &sandbox.write("suite.rs", code), &["--test"]);
    let report = report_of_shell(&sandbox, "./suite both --test-threads 1; ./suite alone; exit 1");
    assert_eq!(report["evidence"]["test"], "alone");
    let [first, second] = others(&report) else { panic!("{:#}", report["other_findings"]) };
    assert_is(first, "rust-panic", "raised_at", "suite.rs:1");
    assert_says(&first["summary"], &["both_a"]);
    assert_is(second, "rust-panic", "raised_at", "suite.rs:6");
    assert_says(&second["summary"], &["both_b", "index out of bounds"]);
    assert!(first["pid"] == second["pid"] && first["pid"] != report["pid"], "{report:#}");
}

#[test]
fn a_fault_that_a_handler_turns_into_an_exit_is_that_fault() {
    let (sandbox, source) = (Sandbox::new(), Source("last_words.cc"));
    let program = source.build(&sandbox, &[]);
    for status in ["3", "0"] {
        let trace = sandbox.record(&program, &[status]);
        assert_is(&report(&sandbox, &trace), "null-dereference", "used_at", &source.site("faulted"));
        let crash = ask(&sandbox, &trace, "crash_context");
        assert_eq!(crash["site"], source.site("faulted"));
        assert_eq!(crash["result"]["signal"], "SIGSEGV");
    }
}

#[test]
fn a_store_into_a_guard_region_is_not_called_misaligned() {
    let (sandbox, source) = (Sandbox::new(), Source("last_words.cc"));
    let program = source.build(&sandbox, &[]);
    if sandbox.command(&program).arg("guard").run().status == 77 {
        return skip("this kernel has no guard regions");
    }
    let report = report(&sandbox, &sandbox.record(&program, &["guard"]));
    assert_is(&report, "wild-pointer", "used_at", &source.site("guarded"));
    assert_says(&report["summary"], &["in a guard page"]);
}

/// Each framework's program has a failed check, then an exception, among tests that only seem to fail.
#[track_caller]
fn assert_tells_failed_tests(sandbox: &Sandbox, source: &Source, trace: &Path, test: &str, values: &[&str]) {
    let report = report(sandbox, trace);
    assert_is(&report, "assertion-failure", "raised_at", &source.site("checked"));
    assert_eq!(report["evidence"]["test"], test);
    assert_says(&report["evidence"]["message"], values);
    assert_ne!(report["root_cause"]["basis"], "shown");
    assert_eq!(others(&report).len(), 1, "{:#}", report["other_findings"]);
    assert_is(&others(&report)[0], "uncaught-exception", "raised_at", &source.site("thrown"));
    assert_says(&others(&report)[0]["summary"], &["bad row"]);
    assert_eq!(ask(sandbox, trace, "marks")["site"], source.site("checked"));
}

#[test]
fn a_failed_gtest_is_its_failed_check() {
    if !is_installed("gtest/gtest.h") {
        return;
    }
    let (sandbox, source) = (Sandbox::new(), Source("with_gtest.cc"));
    let program = source.build(&sandbox, &["-w", "-lgtest", "-lgtest_main"]);
    let trace = sandbox.record(&program, &["--gtest_filter=-Stale.*"]);
    assert_tells_failed_tests(&sandbox, &source, &trace, "Sums.Doubles", &["twice(5)", "Which is: 7", "10"]);

    let passed = report(&sandbox, &sandbox.record(&program, &["--gtest_filter=Fine.*"]));
    assert_eq!(passed["bug"], "none");
    assert!(others(&passed).iter().all(|other| other["severity"]["level"] == "none"), "{passed:#}");

    let stale = report(&sandbox, &sandbox.record(&program, &["--gtest_filter=Stale.*"]));
    assert_is(&stale, "use-after-free", "freed_at", &source.site("freed"));
    assert_eq!(stale["evidence"]["test"], "Stale.Reads");
}

#[test]
fn a_failed_catch2_test_is_its_failed_check() {
    if is_installed("catch2/catch.hpp") {
        let (sandbox, source) = (Sandbox::new(), Source("with_catch2.cc"));
        let trace = sandbox.record(source.build(&sandbox, &["-lCatch2WithMain"]), &[]);
        assert_tells_failed_tests(&sandbox, &source, &trace, "doubles", &["twice(5) == 10", "7 == 10"]);
    }
}

#[test]
fn a_failed_doctest_is_its_failed_check() {
    if is_installed("doctest/doctest.h") {
        let (sandbox, source) = (Sandbox::new(), Source("with_doctest.cc"));
        let trace = sandbox.record(source.build(&sandbox, &[]), &[]);
        assert_tells_failed_tests(&sandbox, &source, &trace, "doubles", &["twice(5) == 10", "7 == 10"]);
    }
}

#[test]
fn every_failed_rust_test_is_told() {
    let (sandbox, source) = (Sandbox::new(), Source("with_libtest.rs"));
    sandbox.compile("rustc", &source.path(), &["--test"]);
    for options in ["", "--nocapture"] {
        let command = format!("{QUICK} ./with_libtest --test-threads 1 {options} 2>&1 | cat");
        let trace = sandbox.record("sh", &["-c", &command]);
        let report = report(&sandbox, &trace);
        assert_is(&report, "rust-panic", "raised_at", &source.site("checked"));
        assert_eq!(report["evidence"]["test"], "doubles");
        assert_says(&report["evidence"]["message"], &["left: 7", "right: 10"]);
        let [indexed, returned] = others(&report) else { panic!("{:#}", report["other_findings"]) };
        assert_is(indexed, "rust-panic", "raised_at", &source.site("indexed"));
        assert_says(&indexed["summary"], &["has_a_first", "index out of bounds"]);
        assert_is(returned, "assertion-failure", "raised_at", &source.site("returned"));
        assert_says(&returned["summary"], &["parses", "InvalidDigit"]);
    }
}

#[test]
fn what_gos_runtime_turns_into_an_exit_is_told_as_it_was() {
    if !has_or_skip("go") {
        return;
    }
    let (sandbox, source) = (Sandbox::new(), Source("dies.go"));
    sandbox.command("go").args(["build", "-gcflags=-N -l", "-o", "dies"]).arg(source.path()).succeeds();
    for (how, bug, key, comment) in [
        ("nil", "null-dereference", "used_at", "linked"),
        ("index", "go-panic", "raised_at", "indexed"),
        ("exit", "failed-exit", "exited_at", "exited"),
    ] {
        let trace = sandbox.record("./dies", &[how]);
        assert_is(&report(&sandbox, &trace), bug, key, &source.site(comment));
        assert_eq!(ask(&sandbox, &trace, "marks")["site"], source.site(comment));
    }
}
