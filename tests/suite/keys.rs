//! `dedup_key` names the mistake, wherever the program dies of it and however it is rebuilt.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use raconteur::{AnalysisReport, LogFinding};

use crate::support::{Run, Sandbox, repository};

const MISTAKES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn source() -> String {
    std::fs::read_to_string(repository("tests/fixtures/keyed.c")).unwrap()
}

/// The same program in another folder, with lines added above and inside the function at fault.
fn edited(sandbox: &Sandbox, flags: &[&str]) -> PathBuf {
    let code =
        source().replace("  current = calloc", "  // A remark.\n\n  srand(which);\n  current = calloc");
    let code = format!("int added(void) {{\n  return 1;\n}}\n{code}");
    sandbox.compile("gcc", &sandbox.write("moved/here/keyed.c", code), flags)
}

fn report(sandbox: &Sandbox, program: &Path, args: [&str; 2]) -> AnalysisReport {
    let ran = sandbox.raconteur(&["report", "--format", "json"]).arg(program).arg("--").args(args).succeeds();
    serde_json::from_value(ran.json()).unwrap()
}

fn logged(sandbox: &Sandbox, program: &Path, args: [&str; 2]) -> LogFinding {
    let log = sandbox.command(program).args(args).env_remove("ASAN_OPTIONS").run().stderr;
    raconteur::parse_log(log.as_bytes()).next().unwrap().unwrap()
}

#[test]
fn one_bug_that_crashes_in_three_places_has_one_key() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("keyed", &source(), &[]);
    for mistake in ["a", "c"] {
        let reports = ["1", "2", "3"].map(|place| report(&sandbox, &program, [mistake, place]));
        assert_eq!(BTreeSet::from_iter(reports.iter().map(|report| &report.dedup_key)).len(), 1);
        assert_eq!(BTreeSet::from_iter(reports.iter().map(|report| &report.stack_hash)).len(), 3);
    }
}

#[test]
fn bugs_that_crash_in_one_place_have_keys_of_their_own_which_survive_edits() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let (program, rebuilt) = (sandbox.build_c("keyed", &source(), &[]), edited(&elsewhere, &[]));
    let reports = MISTAKES.map(|mistake| report(&sandbox, &program, [mistake, "1"]));
    assert_eq!(BTreeSet::from_iter(reports.iter().map(|report| &report.stack_hash)).len(), 1);
    let keys = reports.map(|report| report.dedup_key);
    assert_eq!(BTreeSet::from_iter(&keys).len(), MISTAKES.len(), "{keys:?}");
    assert_eq!(MISTAKES.map(|mistake| report(&elsewhere, &rebuilt, [mistake, "2"]).dedup_key), keys);
}

/// Users store keys, so a change here splits every bug that they have filed in two.
#[test]
fn keys_keep_their_values() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("keyed", &source(), &[]);
    let keys = ["b", "f"].map(|mistake| report(&sandbox, &program, [mistake, "1"]).dedup_key);
    assert_eq!(keys, ["null-dereference:make_mistake:813081eaeaf7", "use-after-free:user_free:23fd13ab07a6"]);
}

#[test]
fn logs_are_keyed_by_their_cause_and_join_its_recording() {
    let (sandbox, elsewhere, plain) = (Sandbox::new(), Sandbox::new(), Sandbox::new());
    let program = sandbox.build_c("keyed", &source(), &["-fsanitize=address"]);
    let rebuilt = edited(&elsewhere, &["-fsanitize=address"]);
    let [first, second, wrapped] = ["c", "d", "e"].map(|mistake| logged(&sandbox, &program, [mistake, "1"]));
    assert_ne!(first.dedup_key, second.dedup_key);
    assert_eq!(logged(&elsewhere, &rebuilt, ["c", "3"]).dedup_key, first.dedup_key);

    let unsanitized = plain.build_c("keyed", &source(), &[]);
    let joins = |log: &LogFinding, mistake| log.is_same_bug_as(&report(&plain, &unsanitized, [mistake, "2"]));
    assert_eq!([joins(&first, "c"), joins(&second, "c")], [true, false]);
    assert_eq!([joins(&wrapped, "e"), joins(&wrapped, "f")], [true, false]);
    assert!(!joins(&logged(&sandbox, &program, ["a", "2"]), "a"), "a log cannot tell which null it was");
}

#[test]
fn a_log_that_shows_a_virtual_destructor_joins_the_recording_that_shows_the_delete() {
    let (sandbox, plain, source) = (Sandbox::new(), Sandbox::new(), repository("acceptance/cxx_uaf.cpp"));
    let log = logged(&sandbox, &sandbox.compile("g++", &source, &["-fsanitize=address"]), ["", ""]);
    assert!(log.is_same_bug_as(&report(&plain, &plain.compile("g++", &source, &[]), ["", ""])));
}

fn results(sandbox: &Sandbox, program: &Path, operations: &[&str]) -> Vec<serde_json::Value> {
    let mut command = sandbox.raconteur(&["exec", "--format", "json", "--fail-fast"]);
    command.env("ASAN_OPTIONS", "symbolize=0");
    command.args(operations.iter().flat_map(|operation| ["-c", operation])).arg(program);
    command.succeeds().json_lines().iter().map(|line| line["result"].clone()).collect()
}

#[test]
fn the_stack_hash_is_the_same_in_the_crash_context_the_report_and_the_log() {
    let sandbox = Sandbox::new();
    for (source, flags) in [("null_returned.c", &[][..]), ("uaf_asan.c", &["-fsanitize=address"])] {
        let program = sandbox.build(&format!("acceptance/{source}"), flags);
        let [context, report] = &results(&sandbox, &program, &["crash_context", "report"])[..] else {
            panic!()
        };
        assert_eq!(context["stack_hash"], report["stack_hash"], "{source}");
        if !flags.is_empty() {
            assert_eq!(
                logged(&sandbox, &program, ["", ""]).stack_hash.as_deref(),
                report["stack_hash"].as_str()
            );
        }
    }
}

#[test]
fn rusts_two_manglings_give_the_same_names_and_key() {
    let code = "struct Pool(Vec<u8>);
        impl Pool { fn get(&self, index: usize) -> u8 { pick(&self.0, index) } }
        fn pick<T: Copy>(all: &[T], index: usize) -> T { all[index] }
        fn main() { let pool = Pool(vec![1, 2]); pool.get(0); pool.get(std::env::args().count() + 4); }";
    let [legacy, v0] = [&[][..], &["-Csymbol-mangling-version=v0"]].map(|flags| {
        let sandbox = Sandbox::new();
        let program = sandbox.compile("rustc", &sandbox.write("pool.rs", code), flags);
        let answers = results(&sandbox, &program, &["calls pick", "calls Pool::get", "report"]);
        assert_eq!([&answers[0]["total"], &answers[1]["total"]], [2, 2]);
        [answers[2]["dedup_key"].clone(), answers[2]["stack_hash"].clone()]
    });
    assert!(legacy[0].as_str().unwrap().starts_with("rust-panic:pool::pick:"), "{legacy:?}");
    assert_eq!(legacy, v0);
}
