//! A run that has a bug is never passed as clean, and a report says what it did not check.

use std::time::Duration;

use raconteur::{
    Case, Confidence, Dispatcher, Finding, Investigator, Progress, Session, SessionError, SessionOptions,
};
use serde_json::{Value, json};

use crate::commands::CRASH;
use crate::support::terminal::Terminal;
use crate::support::{Run, Sandbox};

const QUIET_UAF: &str = "#include <stdlib.h>
volatile char turns[8]; long walk(long n) { free(malloc(16)); return n ? walk(n - 1) + 1 : 0; }
int main(int argc, char **argv) {
    int *volatile p = malloc(64);
    free(p);
    if (argc != 4) p[8] = 2;
    walk(argc > 1 ? atol(argv[1]) : 0);
    for (long i = 0, n = argc > 2 ? atol(argv[2]) : 0; i < n; i++) turns[i & 7] = turns[~i & 7];
    return 0;
}
";
/// Turns of that loop. To check them all takes many times as long as to run them.
const ENDLESS: &str = "1000000000";

/// The report, after `--fail-on-bug` has exited with `status`.
#[track_caller]
fn gate(sandbox: &Sandbox, command: &[&str], status: i32) -> Value {
    let gate = ["report", "--fail-on-bug", "--format", "json", "--"];
    sandbox.raconteur(&gate).args(command).run().exits(status).json()
}

fn gaps(report: &Value) -> Vec<&str> {
    let entries = report["coverage"].as_array().unwrap().iter();
    entries.filter(|entry| entry["complete"] == false).map(|entry| entry["check"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_finds(report: &Value, bug: &str, site: &str) {
    assert_eq!([&report["bug"], &report["root_cause"]["site"]], [bug, site], "{report:#}");
}

#[test]
fn a_clean_run_is_proven_only_if_every_check_is_complete() {
    let sandbox = Sandbox::new();
    sandbox.build_c("clean", QUIET_UAF, &[]);
    let command = ["./clean", "0", "0", "clean"];
    let report = gate(&sandbox, &command, 0);
    assert_eq!([&report["bug"], &report["confidence"]], ["none", "proven"]);
    let end = &report["narration"][0]["tick"];
    let whole = |check| json!({"check": check, "complete": true, "from_tick": 0, "to_tick": end});
    assert_eq!(report["coverage"], json!(["heap", "pointers", "stack", "definedness"].map(whole)));

    sandbox.build_c("clean", QUIET_UAF, &["-g0"]);
    let report = gate(&sandbox, &command, 4);
    assert_eq!((&report["confidence"], gaps(&report)), (&json!("likely"), vec!["stack"]));
    assert!(report["summary"].as_str().unwrap().ends_with("build it with -g."), "{report:#}");
    let markdown = sandbox.raconteur(&["report", "--format", "markdown", "--"]).args(command).succeeds();
    assert!(markdown.stdout.contains("## Not checked\n\n- **stack:**"), "{markdown:?}");

    sandbox.build_c("clean", QUIET_UAF, &["-static", "-s"]);
    assert_eq!(gaps(&gate(&sandbox, &command, 4)), ["heap", "pointers", "stack", "definedness"]);
}

#[test]
fn a_run_that_was_killed_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.build_c("killed", "#include <signal.h>\nint main(void) { raise(SIGKILL); }", &[]);
    assert_eq!(gaps(&gate(&sandbox, &["./killed"], 4)), ["run"]);
}

#[test]
fn a_child_may_be_killed_but_not_go_unchecked() {
    let (sandbox, code) = (Sandbox::new(), "#include <signal.h>\nint main(void) { raise(SIGKILL); }");
    for (debug_info, status, expected) in [("-g", 0, &[][..]), ("-g0", 4, &["processes"])] {
        sandbox.build_c("killed", code, &[debug_info]);
        assert_eq!(gaps(&gate(&sandbox, &["sh", "-c", "./killed; true"], status)), expected);
    }
}

const NEIGHBOURS: &str = r#"#define _GNU_SOURCE
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void format(char *to, const char *f, ...) { va_list v; va_start(v, f); vsnprintf(to, 24, f, v); va_end(v); }
int main(int argc, char **argv) {
    char pad[32] = "pad";
    char name[8];
    char first[4], second[4];
    switch (atoi(argv[1])) {
    case 0: sscanf(argv[2], "%s", name); break;
    case 1: format(name, "%s", argv[2]); break;
    case 2: memccpy(name, argv[2], 0, 24); break;
    case 3: { char *(*volatile copy)(char *, const char *) = strcpy; copy(name, argv[2]); } break;
    }
    sscanf("abc def", "%s %s", first, second);
    for (long i = 0, n = argc > 3 ? atol(argv[3]) : 0; i < n; i++) free(malloc(8));
    return 0;
}
"#;

#[test]
fn an_overflow_is_found_whichever_library_function_makes_it() {
    let sandbox = Sandbox::new();
    sandbox.build_c("near", NEIGHBOURS, &["-fno-stack-protector"]);
    for (way, line, basis) in
        [("0", 13, "shown"), ("1", 14, "suspected"), ("2", 15, "shown"), ("3", 16, "shown")]
    {
        let report = gate(&sandbox, &["./near", way, "0123456789abcdef"], 3);
        assert_finds(&report, "stack-buffer-overflow", &format!("near.c:{line}"));
        assert_eq!([&report["evidence"]["buffer"], &report["root_cause"]["basis"]], ["name", basis]);
        gate(&sandbox, &["./near", way, "1234567"], 0);
    }
}

#[test]
fn a_struct_or_a_number_can_be_overrun_as_an_array_can() {
    let code = "#include <stdio.h>
int main(int argc, char **argv) {
    char pad[32] = {0};
    struct { char text[8]; } name;
    int small;
    for (int i = 0; i < (argc == 2 ? 10 : 8); i++) name.text[i] = 1;
    sscanf(\"1\", argc == 3 ? \"%ld\" : \"%d\", &small);
    return 0;
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("whole", code, &["-fno-stack-protector"]);
    gate(&sandbox, &["./whole"], 0);
    assert_finds(&gate(&sandbox, &["./whole", "a"], 3), "stack-buffer-overflow", "whole.c:6");
    assert_finds(&gate(&sandbox, &["./whole", "a", "b"], 3), "stack-buffer-overflow", "whole.c:7");
}

#[test]
fn an_early_overflow_is_found_in_a_long_run_that_ends_well() {
    let sandbox = Sandbox::new();
    sandbox.build_c("near", NEIGHBOURS, &["-fno-stack-protector"]);
    let command = ["report", "--format", "json", "--", "./near", "2", "0123456789abcdef", "150000"];
    let report = sandbox.raconteur(&command).succeeds().json();
    assert_finds(&report, "stack-buffer-overflow", "near.c:15");
    assert!(report["coverage"][1]["to_tick"].as_u64().unwrap() > 17_000_000, "{report:#}");
    assert_eq!(gaps(&report), [""; 0]);
}

#[test]
fn a_global_is_checked_at_a_fixed_address_too() {
    let code = "#include <string.h>
char small[8] = {1}, next[64] = {1};
int main(int argc, char **argv) {
    if (argc == 2) strcpy(small, argv[1]);
    for (int i = 0; i < 3 * argc; i++) small[i] = 1;
    return 0;
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("fixed", code, &["-fno-pie", "-no-pie"]);
    gate(&sandbox, &["./fixed", "1234567"], 0);
    assert_finds(&gate(&sandbox, &["./fixed", "123456789"], 3), "global-buffer-overflow", "fixed.c:4");
    assert_finds(&gate(&sandbox, &["./fixed", "a", "b"], 3), "global-buffer-overflow", "fixed.c:5");
}

#[test]
fn the_heap_is_checked_under_sanitizers_that_look_for_something_else() {
    let code = "#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    char *p = strdup(\"nineteen characters\");
    for (int i = 0; i < 19 + argc; i++) p[i] = 1;
    free(p);
    return 0;
}";
    let sandbox = Sandbox::new();
    let source = sandbox.write("over.c", code);
    for (compiler, sanitizer) in [("gcc", "thread"), ("clang", "memory")] {
        sandbox.compile(compiler, &source, &[&format!("-fsanitize={sanitizer}")]);
        assert_eq!(gate(&sandbox, &["./over"], 0)["confidence"], "proven", "{compiler} {sanitizer}");
        let report = gate(&sandbox, &["./over", "one more"], 3);
        assert_finds(&report, "heap-buffer-overflow", "over.c:5");
        assert_eq!(report["evidence"]["chunk_size"], 20);
    }
    // Its `strdup` calls no `malloc`.
    sandbox.compile("gcc", &source, &["-fsanitize=address"]);
    gate(&sandbox, &["./over"], 0);
}

#[test]
fn a_remark_of_ubsans_hides_no_overflow() {
    let code = "#include <limits.h>
#include <string.h>
static void greet(const char *s) { char name[8]; strcpy(name, s); }
int main(int argc, char **argv) {
    volatile int big = INT_MAX;
    big = big + argc;
    greet(\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\");
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("ub", code, &["-fsanitize=signed-integer-overflow", "-fno-stack-protector"]);
    let report = gate(&sandbox, &["./ub"], 3);
    assert_finds(&report, "stack-buffer-overflow", "ub.c:3");
    assert_eq!(report["other_findings"][0]["bug"], "undefined-behavior");
}

/// In the square of the depth this would take many minutes, and the command be taken to hang.
#[test]
fn a_deep_recursion_is_checked_to_its_end() {
    let sandbox = Sandbox::new();
    sandbox.build_c("deep", QUIET_UAF, &[]);
    let report = gate(&sandbox, &["./deep", "40000"], 3);
    assert_finds(&report, "use-after-free", "deep.c:5");
    assert_eq!(gaps(&report), [""; 0]);
}

#[test]
fn mistakes_in_the_middle_of_a_long_run_that_crashes_are_found() {
    let code = "#include <stdlib.h>
static void churn(void) { for (int i = 0; i < 150000; i++) { char *volatile p = malloc(24); *p = 1; free(p); } }
int main(int argc, char **argv) {
    char room[32] = {0}, name[8], *volatile letters = name;
    churn();
    int *old = malloc(40);
    free(old);
    int *new = malloc(40);
    *old = 1;
    for (int i = 0; i < 9; i++) letters[i] = 0;
    if (new[1]) room[0] = 1;
    churn();
    abort();
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("middle", code, &["-fno-stack-protector", "-w"]);
    let report = gate(&sandbox, &["./middle"], 3);
    let others = report["other_findings"].as_array().unwrap();
    let bugs: Vec<_> = others.iter().map(|other| other["bug"].as_str().unwrap()).collect();
    assert_eq!(bugs, ["use-after-free", "stack-buffer-overflow", "uninitialized-read"], "{report:#}");
    assert!(report["coverage"][1]["to_tick"].as_u64().unwrap() > 30_000_000, "{report:#}");
    assert_eq!(gaps(&report), [""; 0]);
}

/// glibc copies each of these sizes in another way, and rounds its pointers for most.
#[test]
fn a_long_copy_is_held_against_the_chunk_that_it_fills() {
    let code = "#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
    size_t size = atol(argv[1]);
    char *from = calloc(1, 2 * size);
    char *to = malloc(size / 2);
    if (argc == 2) memcpy(to, from, size); else memset(to, 1, size);
    _exit(0);
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("copy", code, &[]);
    for arguments in [&["600"][..], &["9000"], &["9000", "fill"]] {
        let report = gate(&sandbox, &[&["./copy"], arguments].concat(), 3);
        assert_finds(&report, "heap-buffer-overflow", "copy.c:8");
        assert_eq!(report["sites"]["allocated_at"], "copy.c:7");
    }
}

#[test]
fn a_string_without_its_end_is_found_in_any_call() {
    let code = "#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    for (int i = 0; i < 3; i++) {
        char *word = memcpy(malloc(4), i == 1 ? argv[1] : \"abc\", 4);
        argc += strcmp(word, argv[2]) != 0;
        free(word);
    }
    return 0;
}";
    let sandbox = Sandbox::new();
    sandbox.build_c("words", code, &[]);
    assert_finds(&gate(&sandbox, &["./words", "long", "longer"], 3), "heap-buffer-overflow", "words.c:6");
    gate(&sandbox, &["./words", "long", "lone"], 0);
}

#[test]
fn a_child_that_crashed_under_a_parent_that_ended_well_is_listed() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    let report = gate(&sandbox, &["sh", "-c", "./crash; ./crash; true"], 3);
    assert_eq!([&report["bug"], &report["confidence"]], ["none", "likely"]);
    let [child] = &report["other_findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(child["bug"], "null-dereference");
    assert!(report["summary"].as_str().unwrap().contains(&format!("--pid {}", child["pid"])), "{report:#}");
}

#[test]
fn a_worker_that_aborts_fails_the_gate_and_a_death_test_does_not() {
    let code = "#include <assert.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) { if (!fork()) assert(0); wait(0); return 0; }";
    let sandbox = Sandbox::new();
    sandbox.build_c("worker", code, &[]);
    assert_eq!(gate(&sandbox, &["./worker"], 3)["other_findings"][0]["bug"], "assertion-failure");

    let code = "#include <cassert>\n#include <gtest/gtest.h>\nTEST(Death, Asserts) { EXPECT_DEATH(assert(0), \"\"); }";
    sandbox.compile("g++", &sandbox.write("death.cc", code), &["-lgtest", "-lgtest_main"]);
    let child = &gate(&sandbox, &["./death"], 0)["other_findings"][0];
    assert_eq!([&child["bug"], &child["severity"]["level"]], ["assertion-failure", "none"]);
}

#[test]
fn a_string_routine_may_read_ahead_but_not_on() {
    let code = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
_Alignas(4096) char page[4096];
int main(int argc, char **argv) {
    char *p = memset(malloc(8), 'a', 8), *to = memset(page + atoi(argv[3]), 'a', 16), stream[512], line[8];
    size_t n = atoi(argv[2]);
    volatile long seen = memchr(p, 'a', 4096) != 0;
    if (*argv[1] == 'c') seen = memcmp(p, to, n);
    if (*argv[1] == 's') seen = memchr(p, 'z', n) != 0;
    if (*argv[1] == 'n') strncpy(to, p, n);
    FILE *self = fopen(argv[0], "r");
    setvbuf(self, stream, _IOFBF, sizeof stream);
    fgets(line, sizeof line, self);
    fclose(self);
    free(p);
    return 0;
}"#;
    let sandbox = Sandbox::new();
    sandbox.build_c("reads", code, &["-w"]);
    // Near the end of a page `memcmp` reads words in place of vectors, and no further than the first difference.
    for (routine, offset, line) in [("c", "0", 9), ("c", "4080", 9), ("s", "0", 10), ("n", "0", 11)] {
        gate(&sandbox, &["./reads", routine, "8", offset], 0);
        let report = gate(&sandbox, &["./reads", routine, "9", offset], 3);
        assert_finds(&report, "heap-buffer-overflow", &format!("reads.c:{line}"));
    }
}

#[test]
fn a_quiet_bug_in_a_program_that_a_shell_ran_leads_the_report() {
    let sandbox = Sandbox::new();
    sandbox.build_c("quiet", QUIET_UAF, &[]);
    assert_eq!(gaps(&gate(&sandbox, &["sh", "-c", "./quiet 0 0 clean; ls"], 0)), [""; 0]);
    let report = gate(&sandbox, &["sh", "-c", "./quiet 0 0 clean; ./quiet; ls"], 3);
    assert_finds(&report, "use-after-free", "quiet.c:5");
    sandbox.build_c("node", QUIET_UAF, &[]);
    assert_finds(&gate(&sandbox, &["sh", "-c", "./node; ls"], 3), "use-after-free", "node.c:5");
    // Its ticks are the child's, so the session must go there.
    let seek = format!("seek {}", report["ticks"]["used_at"]);
    let exec = ["exec", report["trace"].as_str().unwrap(), "--format", "json", "-c", "report", "-c", &seek];
    assert_eq!(sandbox.raconteur(&exec).succeeds().json_lines()[1]["site"], "quiet.c:6");
}

struct Dying;

impl Investigator for Dying {
    fn name(&self) -> &str {
        "dying"
    }

    fn matches(&self, _: &Case<'_>) -> bool {
        true
    }

    fn investigate(&self, _: &mut Case<'_>) -> Result<Vec<Finding>, SessionError> {
        Err(SessionError::Invalid("on purpose".into()))
    }
}

#[tokio::test]
async fn a_check_that_died_is_incomplete() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("clean", QUIET_UAF, &[]), &["0", "0", "clean"]);
    let mut session = raconteur::load(&trace).await.unwrap();
    let report = Dispatcher::default().register_investigator(Dying).analyze(&mut session).await.unwrap();
    assert_eq!((report.bug.as_str(), report.confidence), ("none", Confidence::Likely));
    assert_eq!(report.incomplete_checks().map(|entry| &entry.check).collect::<Vec<_>>(), ["dying"]);
}

#[tokio::test]
async fn a_check_that_is_cut_short_keeps_what_it_saw() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("long", QUIET_UAF, &["-O1"]), &["0", ENDLESS]);
    let (mut options, progress) = (SessionOptions::default(), Progress::default());
    options.check_whole_run = true;
    let mut session = Session::open(&trace, options).await.unwrap();
    session.set_progress(progress.clone());
    let impatience = async {
        let is_under_way = || progress.pass().is_some_and(|pass| pass == "following pointers");
        while !(is_under_way() && (500_000..progress.total() / 2).contains(&progress.done())) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        progress.wrap_up();
    };
    let report = tokio::join!(session.report(), impatience).0.unwrap();
    let heap = &report.coverage[0];
    assert!(!heap.complete && heap.why.as_ref().unwrap().ends_with("it was stopped early."), "{heap:?}");
    assert_eq!(report.bug.as_str(), "use-after-free");
}

#[tokio::test]
async fn a_wrap_up_is_given_as_the_reason_for_an_unchecked_child() {
    let sandbox = Sandbox::new();
    let code = "#include <unistd.h>\n#include <sys/wait.h>\nint main(void) { if (fork()) wait(0); }\n";
    let trace = sandbox.record(sandbox.build_c("forks", code, &[]), &[]);
    let (mut session, progress) = (raconteur::load(&trace).await.unwrap(), Progress::default());
    session.set_progress(progress.clone());
    progress.wrap_up();
    let report = session.report().await.unwrap();
    let processes = report.coverage.iter().find(|entry| entry.check == "processes").unwrap();
    let why = "The run has 1 other program that went unchecked; the report was stopped early.";
    assert_eq!(processes.why.as_deref(), Some(why));
}

#[test]
fn the_ui_names_the_pass_shows_what_is_known_and_keeps_it_on_esc() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("long", QUIET_UAF, &["-O1"]), &["0", ENDLESS, "clean"]);
    let mut terminal = Terminal::start(&sandbox, (140, 44), &[&trace, &"--check-whole-run"], &[]);
    terminal.shows("following pointers 1").shows("Replayed it while watching its allocators");
    terminal.press("\x1b").shows("no bug found").shows("stopped early").shows("Not checked").quits();
}
