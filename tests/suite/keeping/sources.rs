//! A source file that changed after the build is never shown as the program's own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use crate::commands::CRASH;
use crate::support::terminal::Terminal;
use crate::support::{Run, Sandbox, has_or_skip};

const BUILT_LINE: &str = "*(volatile int *)0 = 1;";
const EDITED: &str = "// an edit\n// an edit\n// an edit\n";

/// Writes `crash.c`, dated so many seconds from now.
fn save(sandbox: &Sandbox, text: &str, seconds: i64) {
    let (now, shift) = (SystemTime::now(), Duration::from_secs(seconds.unsigned_abs()));
    let file = File::open(sandbox.write("crash.c", text)).unwrap();
    file.set_modified(if seconds < 0 { now - shift } else { now + shift }).unwrap();
}

/// Checks what an operation and a write-up show of `crash.c`.
#[track_caller]
fn check(sandbox: &Sandbox, target: &[&str], is_shown: bool) {
    let listed = sandbox.raconteur(&["exec", "-c", "read_source"]).args(target).run();
    assert_eq!(listed.stdout.contains(BUILT_LINE), is_shown, "{listed:?}");
    assert_eq!(listed.stderr.contains("crash.c changed after the build; rebuild"), !is_shown, "{listed:?}");
    let write_up = sandbox.raconteur(&["report", "--format", "markdown"]).args(target).succeeds().stdout;
    assert!(write_up.contains(BUILT_LINE) == is_shown && !write_up.contains("an edit"), "{write_up}");
}

#[test]
fn a_source_that_was_edited_before_the_recording_is_shown_nowhere() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    save(&sandbox, EDITED, 0);
    sandbox.raconteur(&["record", "./crash"]).run().exits(139);
    sandbox.raconteur(&["pack", "-o", "packed"]).succeeds();
    Terminal::start(&sandbox, (120, 40), &[&"crash-0"], &[])
        .shows("crash.c is missing or changed: disassembly")
        .quits();
    sandbox.raconteur(&["triage", "--inputs", "packed"]).succeeds();
    let listing = sandbox.raconteur(&["findings", "--format", "markdown"]).succeeds().stdout;
    assert!(listing.contains("crash.c:2") && !listing.contains("an edit"), "{listing}");

    // Neither an old date nor a rebuild makes it the source of what was recorded.
    save(&sandbox, EDITED, -3600);
    sandbox.compile("gcc", &sandbox.path("crash.c"), &["-shared"]);
    check(&sandbox, &["packed"], false);
    sandbox.write("checkout/crash.c", CRASH);
    check(&sandbox, &["packed", "--source-map", &format!("{}=checkout", sandbox.root().display())], true);
}

#[test]
fn a_checksum_outranks_the_dates() {
    if !has_or_skip("clang") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.compile("clang", &sandbox.write("crash.c", CRASH), &["-gdwarf-5"]);
    save(&sandbox, CRASH, 3600);
    sandbox.raconteur(&["record", "./crash"]).run().exits(139);
    save(&sandbox, EDITED, -3600);
    sandbox.raconteur(&["record", "./crash"]).run().exits(139);
    check(&sandbox, &["crash-0"], true);
    check(&sandbox, &["crash-1"], false);
    save(&sandbox, CRASH, 0);
    check(&sandbox, &["crash-1"], true);
}

#[test]
fn a_source_on_the_disk_is_judged_when_it_is_read() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    sandbox.command("gdb").args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump", "crash"]).succeeds();
    check(&sandbox, &["dump"], true);
    fs::remove_file(sandbox.path("crash.c")).unwrap();
    sandbox.raconteur(&["record", "./crash"]).run().exits(139);
    save(&sandbox, EDITED, 0);
    check(&sandbox, &["dump"], false);
    check(&sandbox, &["crash-0"], false);
    save(&sandbox, CRASH, 0);
    check(&sandbox, &["dump", "--source-map", "/=/"], true);
}

#[test]
fn a_folder_need_not_be_named_in_utf_8() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path(OsStr::from_bytes(b"caf\xe9"));
    let source = sandbox.write(folder.join("crash.c"), CRASH);
    sandbox.write(folder.join("inputs/one"), "1");
    sandbox.command("gcc").current_dir(&folder).args(["-g", "crash.c", "-o", "crash"]).succeeds();
    let inside = |args: &[&str]| {
        let mut command = sandbox.raconteur(args);
        command
            .current_dir(&folder)
            .env_remove("RACONTEUR_TRACES")
            .env("XDG_DATA_HOME", &folder)
            .env("TMPDIR", &folder);
        command
    };
    let said = inside(&["record", "./crash"]).run().exits(139).stderr;
    let hint = said.split_once("to open the trace: raconteur").unwrap().1;
    sandbox.command("bash").args(["-c", &format!("test -d {hint}")]).succeeds();
    inside(&["record", "-o"]).args(["trace", "crash"].map(|name| folder.join(name))).run().exits(139);
    inside(&["triage", "--inputs", "inputs", "--", "./crash"]).succeeds();
    assert!(inside(&["findings", "--format", "markdown"]).succeeds().stdout.contains(BUILT_LINE));
    inside(&["pack", "trace", "-o"]).arg(folder.join("packed")).succeeds();
    fs::remove_file(source).unwrap();

    let report = inside(&["report", "crash-0", "--format", "json"]).succeeds().json();
    assert_eq!(report["sites"]["used_at"], "crash.c:2");
    let ran =
        inside(&["exec", "packed", "-c", "read_source", "-c", "report", "--export", "state.json"]).succeeds();
    assert!(ran.stdout.contains(BUILT_LINE), "{ran:?}");
    assert!(fs::read_to_string(folder.join("state.json")).unwrap().contains("null-dereference"));
}
