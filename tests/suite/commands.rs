//! The commands, as a person or a script calls them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

pub const CRASH: &str = "int main(void) {\n    *(volatile int *)0 = 1;\n}\n";

pub fn info(sandbox: &Sandbox, trace: impl AsRef<std::ffi::OsStr>) -> Value {
    sandbox.raconteur(&["info", "--format", "json"]).arg(trace).succeeds().json()
}

fn stored_names(sandbox: &Sandbox) -> Vec<String> {
    let traces = sandbox.raconteur(&["traces", "--format", "json"]).succeeds().json();
    traces.as_array().unwrap().iter().map(|trace| trace["name"].as_str().unwrap().into()).collect()
}

#[test]
fn record_is_a_transparent_wrapper_and_replay_prints_the_same() {
    let sandbox = Sandbox::new();
    let input = File::open(sandbox.write("input", "one\n")).unwrap();
    let script = "read line; echo out $line $0; echo err >&2; exit 7";
    let recorded =
        sandbox.raconteur(&["record", "-o", "a/b", "sh", "-c", script]).stdin(input).run().exits(7);
    assert_eq!((&*recorded.stdout, &*recorded.stderr), ("out one sh\n", "err\n"));
    let replayed = sandbox.raconteur(&["replay", "-a"]).succeeds();
    assert_eq!((replayed.stdout, replayed.stderr), (recorded.stdout, recorded.stderr));
    assert_eq!(
        sandbox.raconteur(&["record", "--stdin", "input", "--cpu", "native", "cat"]).succeeds().stdout,
        "one\n"
    );
}

#[test]
fn stdout_and_stderr_are_told_apart_when_they_are_one_file() {
    let sandbox = Sandbox::new();
    let script = r#""$0" record -- sh -c 'echo a; echo b >&2; /bin/echo c >&2; echo d' 2>&1"#;
    sandbox.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_raconteur")]).succeeds();
    let replayed = sandbox.raconteur(&["replay", "-a"]).succeeds();
    assert_eq!((&*replayed.stdout, &*replayed.stderr), ("a\nd\n", "b\nc\n"));
}

#[test]
fn a_signal_to_the_programs_own_group_reaches_it_once() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c(
        "group",
        "#include <signal.h>
         #include <sys/wait.h>
         #include <unistd.h>
         static volatile int seen;
         static void count(int signal) { seen++; }
         int main(void) {
             signal(SIGUSR1, count);
             for (int sent = 0; sent < 20; sent++) {
                 if (fork() == 0) _exit(kill(0, SIGUSR1));
                 wait(0);
                 usleep(10000);
             }
             return seen;
         }",
        &[],
    );
    sandbox.raconteur(&["record"]).arg(program).process_group(0).run().exits(20);
}

#[test]
fn the_store_lists_describes_prunes_and_removes() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    assert_eq!(sandbox.raconteur(&["record", "true"]).succeeds().stderr, "");
    for name in ["crash-0", "crash-1"] {
        assert!(sandbox.raconteur(&["record", "./crash"]).run().exits(139).stderr.contains(name));
    }
    assert_eq!(stored_names(&sandbox), ["crash-1", "crash-0", "true-0"]);
    assert!(sandbox.raconteur(&["traces"]).succeeds().stdout.contains("killed by SIGSEGV  ./crash"));
    assert!(sandbox.raconteur(&["info"]).succeeds().stdout.contains("crash-1"));

    let described = info(&sandbox, "crash-0");
    assert_eq!(
        described["exit"],
        json!({"status": 139, "code": null, "signal": "SIGSEGV", "text": "killed by SIGSEGV"})
    );
    assert_eq!(described["cut_short"], false);
    assert!(described["ticks"].as_u64().unwrap() > 10_000);
    assert_eq!(described["processes"][0]["ticks"], described["ticks"]);
    let source = json!({"path": sandbox.path("crash.c"), "role": "source"});
    assert!(described["files"].as_array().unwrap().contains(&source), "{described}");

    sandbox.raconteur(&["traces", "--prune"]).succeeds();
    assert_eq!(stored_names(&sandbox), ["crash-1", "crash-0"]);
    sandbox.raconteur(&["rm", "crash-1", "absent"]).run().refuses(2, &["absent"]);
    sandbox.raconteur(&["rm", "crash-1"]).succeeds();
    sandbox.raconteur(&["replay", "-a"]).succeeds();
    sandbox.raconteur(&["traces", "--prune", "--older-than", "0"]).succeeds();
    assert_eq!(sandbox.path("store").read_dir().unwrap().count(), 0);
}

#[test]
fn keep_failed_leaves_nothing_of_a_run_that_passed() {
    let sandbox = Sandbox::new();
    sandbox.raconteur(&["record", "--keep", "failed", "true"]).succeeds();
    sandbox.raconteur(&["record", "--keep", "failed", "-o", "out", "true"]).succeeds();
    assert_eq!(sandbox.path("store").read_dir().unwrap().count(), 0);
    assert!(!sandbox.path("out").exists());
    sandbox.raconteur(&["record", "--keep", "failed", "false"]).run().exits(1);
    assert_eq!(stored_names(&sandbox), ["false-0"]);
}

#[test]
fn keep_failed_keeps_a_crash_that_a_shell_hid() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    for (script, is_kept) in
        [("ls | cat; false; true", false), ("./crash | cat", true), ("./crash; true", true)]
    {
        let ran =
            sandbox.raconteur(&["record", "--keep", "failed", "-o", "out", "sh", "-c", script]).succeeds();
        assert_eq!(
            (ran.stderr.contains("is kept"), std::fs::remove_dir_all(sandbox.path("out")).is_ok()),
            (is_kept, is_kept)
        );
    }
}

#[test]
fn until_crash_keeps_the_failure_and_one_pass() {
    let sandbox = Sandbox::new();
    let input = File::open(sandbox.write("input", "x\n")).unwrap();
    let script = "read line; read seen < seen; echo $seen$line > seen; [ $seen$line != xxxx ]";
    let flags = ["record", "--chaos", "5", "--until-crash", "9", "-o", "out", "sh", "-c", script];
    let ran = sandbox.raconteur(&flags).stdin(input).run().exits(1);
    assert!(ran.stderr.contains("run 4 of at most 9 (--chaos 8)"), "{ran:?}");
    assert_eq!(info(&sandbox, "out")["exit"]["code"], 1);
    assert_eq!(info(&sandbox, "out-passed")["exit"]["code"], 0);

    let ran = sandbox.raconteur(&["record", "--until-crash", "3", "true"]).succeeds();
    assert!(ran.stderr.contains("none of 3 runs failed"));
    assert_eq!(stored_names(&sandbox), ["true-0"]);
}

#[test]
fn a_trace_opens_on_the_process_that_crashed() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    sandbox.write("Makefile", "test:\n\t/bin/false; ./crash; status=$$?; /bin/true; exit $$status\n");
    let chosen = |trace| {
        let described = info(&sandbox, trace);
        let mut processes = described["processes"].as_array().unwrap().iter();
        processes.find(|process| process["pid"] == described["pid"]).unwrap()["argv"][0].clone()
    };
    assert_eq!(chosen(sandbox.record("make", &["test"])), "./crash");
    assert_eq!(chosen(sandbox.record("sh", &["-c", "./crash; true"])), "sh");
    let told =
        sandbox.raconteur(&["report"]).arg(sandbox.record("sh", &["-c", "./crash; true"])).succeeds().stdout;
    assert!(told.contains("was killed by SIGSEGV; --pid"), "{told}");
}

#[test]
fn doctor_passes_on_a_machine_that_runs_the_tests() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("true", &[]);
    let findings = sandbox.raconteur(&["doctor", "--format", "json"]).succeeds().json();
    for check in findings["checks"].as_array().unwrap().iter().filter(|check| check["name"] != "rr") {
        assert_eq!(check["ok"], true, "{check}");
    }
    let latest = sandbox.raconteur(&["info", "--format", "json"]).succeeds().json();
    assert_eq!(latest["trace"], json!(trace));
}

#[test]
fn completions_and_the_manual_know_the_options() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.raconteur(&["completions", shell]).succeeds().stdout.contains("until-crash"));
    }
    assert!(sandbox.raconteur(&["man"]).succeeds().stdout.contains(".TH raconteur"));
    sandbox.raconteur(&["man", "-o", "pages"]).succeeds();
    assert!(fs::read_to_string(sandbox.path("pages/raconteur-record.1")).unwrap().contains("chaos"));
}
