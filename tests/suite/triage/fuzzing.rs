//! `fuzz`, with the real fuzzers. Each run ends at its first bug or after a count of inputs, never by the clock.

use serde_json::json;

use super::*;
use crate::support::has_or_skip;

const UNHURRIED: &str = "--seed 1 --time 200 --timeout 100";

/// Copies a harness into the sandbox, and gives the site of its mistake.
fn harness(sandbox: &Sandbox, name: &str) -> String {
    let source = format!("tests/fixtures/triage/{name}");
    sandbox.write(name, fs::read(repository(&source)).unwrap());
    site_of(&source, "mistake")
}

#[track_caller]
fn finds(name: &str, class: &str, options: &str) -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    let mistake = harness(&sandbox, name);
    let status = json_of(&sandbox, &format!("fuzz {name} {UNHURRIED} --max-bugs 1{options}"));
    let [bug] = &status["bugs"].as_array().unwrap()[..] else { panic!("{status:#}") };
    assert_eq!(
        [&bug["bug"], &bug["root_cause"]["site"], &bug["basis"]],
        [class, &mistake, "recording"],
        "{bug:#}"
    );
    assert!(status["executions"].as_u64() > Some(0) && status["coverage"].as_u64() > Some(0), "{status:#}");
    (sandbox, status)
}

#[test]
fn a_heap_overflow_is_found_and_is_known_to_triage() {
    let (sandbox, status) = finds("heap_overflow.c", "heap-buffer-overflow", "");
    let again = json_of(&sandbox, "triage -- heap_overflow.c");
    assert_eq!([&again["already_done"], &again["bugs"]], [&json!(1), &status["bugs"]]);
}

#[test]
fn a_stack_overflow_is_found() {
    finds("stack_overflow.c", "stack-buffer-overflow", "");
}

#[test]
fn a_global_overflow_is_found() {
    finds("global_overflow.c", "global-buffer-overflow", "");
}

#[test]
fn a_use_after_free_is_found() {
    finds("use_after_free.cpp", "use-after-free", "");
}

#[test]
fn afl_finds_a_bug_too() {
    if has_or_skip("afl-fuzz") {
        assert_eq!(finds("global_overflow.c", "global-buffer-overflow", " --fuzzer afl").1["fuzzer"], "afl");
    }
}

#[test]
fn a_correct_harness_gives_nothing_and_its_corpus_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.compile("clang", &repository("tests/fixtures/triage/correct.c"), &["-fsanitize=fuzzer,address"]);
    let status =
        json_of(&sandbox, &format!("fuzz ./correct {UNHURRIED} --fuzzer-arg -runs=20000 --fail-on-bug"));
    assert_eq!(
        [&status["bugs"], &status["crashes"], &status["executions"]],
        [&json!([]), &json!(0), &json!(20000)]
    );
    let resumed = json_of(&sandbox, &format!("fuzz ./correct {UNHURRIED} --fuzzer-arg -runs=0"));
    assert_eq!(resumed["coverage"], status["coverage"]);

    sandbox.write("bad.dict", "no quotes");
    sandbox
        .raconteur(&["fuzz", "./correct", "--dict", "bad.dict"])
        .run()
        .refuses(1, &["error in line 1", "fuzzer.log"]);
}

#[test]
fn fuzzing_goes_on_past_a_seed_that_crashes() {
    let sandbox = Sandbox::new();
    harness(&sandbox, "heap_overflow.c");
    sandbox.write("corpus/crashes", "Name");
    let status =
        json_of(&sandbox, &format!("fuzz heap_overflow.c {UNHURRIED} --corpus corpus --fuzzer-arg -runs=0"));
    assert_eq!([&status["inputs"]["bug"], &status["notes"]], [&json!(1), &json!([])]);
    assert!(sandbox.path("corpus/crashes").exists());
}

/// Stands in for afl-fuzz, and saves two crashes as it does under AFL_SHA1_FILENAMES.
const AFL_WITH_HASHED_NAMES: &str = r#"#!/bin/sh
mkdir -p "$4/$6/crashes" && cd "$4/$6/crashes" && echo notes > README.txt
for crash in one two; do echo $crash > "$(echo $crash | sha1sum | cut -c-40)"; done
"#;

#[test]
fn afls_crashes_count_whatever_their_names_and_one_that_passes_alone_fails_the_gate() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("bin")).unwrap();
    sandbox.script("bin/afl-fuzz", AFL_WITH_HASHED_NAMES);
    sandbox.build_c("tame", "char mark[] = \"__AFL_SHM_ID\"; int main(void) {}", &[]);
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let mut fuzz = sandbox.raconteur(&["fuzz", "./tame", "--format", "json", "--fail-on-bug"]);
    let status = fuzz.env("PATH", path).run().exits(4).json();
    assert_eq!([&status["crashes"], &status["inputs"]["passed"], &status["unjudged"]], [2, 2, 2]);
}

/// Stands in for a libFuzzer harness. Its one round leaves 150 crashes that look alike, 10 of them twice.
const MANY_LOOKALIKES: &str = r#"#!/bin/sh
for argument; do case $argument in -artifact_prefix=*) folder=${argument#*=};; esac; done
[ "$folder" ] || kill -SEGV $$
echo '==1== ERROR: libFuzzer: deadly signal' >&2
for n in $(seq 160); do echo $((n % 150)) > "${folder}crash-$n"; done
"#;

#[test]
fn every_lookalike_is_counted_and_kept() {
    let sandbox = Sandbox::new();
    sandbox.script("harness", MANY_LOOKALIKES);
    let status = json_of(&sandbox, "fuzz ./harness --max-bugs 1");
    assert_eq!([&status["crashes"], &status["repeated_crashes"], &status["unjudged"]], [150, 10, 149]);
    assert_eq!(fs::read_dir(status["crash_folder"].as_str().unwrap()).unwrap().count(), 150);
}
