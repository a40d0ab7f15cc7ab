//! A trace is a thing to keep and send: it needs nothing from where it was recorded.

mod interrupted;
mod packing;
mod pruning;
mod sources;
mod tails;

use std::fs;

use crate::commands::{CRASH, info};
use crate::support::{Run, Sandbox, repository, skip};

const CALLS_A_LIBRARY: &str = "void crash(void);\nint main(void) { crash(); }\n";

#[test]
fn a_pack_opens_with_its_own_code_and_sources_when_all_else_is_gone() {
    let (there, here) = (Sandbox::new(), Sandbox::new());
    there.build_c("libcrash", &CRASH.replace("int main", "void crash"), &["-shared", "-fPIC"]);
    there.build_c("program", CALLS_A_LIBRARY, &["./libcrash"]);
    there.command("objcopy").args(["--only-keep-debug", "libcrash", "libcrash.debug"]).succeeds();
    there
        .command("objcopy")
        .args(["--strip-debug", "--add-gnu-debuglink=libcrash.debug", "libcrash"])
        .succeeds();
    there.raconteur(&["record", "./program"]).run().exits(139);
    there.raconteur(&["pack", "program-0", "-o"]).arg(here.path("sent")).succeeds();
    there.raconteur(&["pack", "-o"]).arg(here.path("sent")).run().refuses(1, &["already exists"]);
    drop(there);

    here.raconteur(&["replay", "-a", "sent"]).succeeds();
    let write_up = here.raconteur(&["report", "sent", "--format", "markdown"]).succeeds().stdout;
    assert!(write_up.contains("libcrash.c:2") && write_up.contains("*(volatile int *)0 = 1;"), "{write_up}");
    assert_eq!(here.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_trace_shows_the_old_code_after_a_rebuild() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("crash", CRASH, &[]), &[]);
    sandbox.build_c("crash", "\n\n\nint main(void) { return 0; }\n", &[]);
    let write_up = sandbox.raconteur(&["report", "--format", "markdown"]).arg(trace).succeeds().stdout;
    assert!(write_up.contains("crash.c:2") && write_up.contains("*(volatile int *)0 = 1;"), "{write_up}");
}

/// Permissions do not bind root, so this also looks at whether anything changed.
#[test]
fn a_read_only_trace_opens_and_is_left_as_it_was() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("crash", CRASH, &[]), &[]);
    sandbox.command("chmod").args(["-R", "a-w"]).arg(&trace).succeeds();
    let listing = || sandbox.command("ls").args(["-lR", "--full-time"]).arg(&trace).succeeds().stdout;
    let before = listing();
    let runs = [&["replay", "-a"][..], &["report"], &["pack", "-o", "packed"]]
        .map(|command| sandbox.raconteur(command).arg(&trace).run());
    let after = listing();
    sandbox.command("chmod").args(["-R", "u+w"]).arg(&trace).succeeds();
    runs.into_iter().for_each(|ran| drop(ran.exits(0)));
    assert_eq!(before, after);
}

#[test]
fn names_need_not_be_ascii_or_even_utf_8() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::new();
    let source = sandbox.write("my földer/crâsh it.c", CRASH);
    let odd = sandbox.path(std::ffi::OsStr::from_bytes(b"my f\xc3\xb6lder/\xff $(x) \"q\""));
    fs::rename(sandbox.compile("gcc", &source, &[]), &odd).unwrap();
    let report = sandbox.raconteur(&["report", "--format", "json"]).arg(&odd).succeeds().json();
    assert_eq!(report["sites"]["used_at"], "crâsh it.c:2");
    assert_eq!(info(&sandbox, report["trace"].as_str().unwrap())["exit"]["signal"], "SIGSEGV");
}

#[test]
fn a_source_that_changed_after_the_build_is_pointed_out() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("crash", CRASH, &[]);
    assert_eq!(info(&sandbox, sandbox.record(&program, &[]))["notices"], serde_json::json!([]));
    sandbox.command("touch").args(["-d", "1 hour ago", "crash"]).succeeds();
    let ran = sandbox.raconteur(&["report", "./crash"]).succeeds();
    assert!(ran.stderr.contains("crash.c changed after the build"), "{ran:?}");
}

/// If this fails, a change has broken the traces that users keep. Fix the change, not the trace.
#[test]
fn a_trace_of_format_1_always_opens() {
    let (sandbox, trace) = (Sandbox::new(), repository("tests/traces/format-1.rcr"));
    let described = info(&sandbox, &trace);
    assert_eq!((&described["format"], &described["exit"]["signal"]), (&1.into(), &"SIGSEGV".into()));
    assert_eq!(described["processes"][1]["argv"], serde_json::json!(["./format-1", "child"]));

    let replayed = sandbox.raconteur(&["replay", "-a"]).arg(&trace).run();
    if replayed.stderr.contains("this processor lacks") {
        return skip(&replayed.stderr);
    }
    let replayed = replayed.exits(0);
    assert_eq!((&*replayed.stdout, &*replayed.stderr), ("from a child\nfrom a thread\n", "from a handler\n"));
    let report = sandbox.raconteur(&["report", "--format", "json"]).arg(&trace).succeeds().json();
    assert_eq!(
        report["sites"],
        serde_json::json!({"origin_at": "format-1.c:72", "used_at": "format-1.c:73"})
    );
    assert_eq!(report["ticks"]["used_at"], described["ticks"]);
}
