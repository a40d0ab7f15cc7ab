//! A recorded program meets what it would in a plain run: signals, the terminal, sandboxes and LeakSanitizer.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::commands::info;
use crate::support::{RACONTEUR, Ran, Run, Sandbox, has_or_skip, repository, skip, wait_for};

#[track_caller]
fn check_replay(sandbox: &Sandbox, trace: &str, recorded: &Ran) {
    let replayed = sandbox.raconteur(&["replay", "-a", trace]).run();
    assert!(replayed.repeats(recorded), "{replayed:#?}\ndiffers from {recorded:#?}");
}

#[test]
fn a_signal_to_the_programs_own_group_leaves_a_whole_trace() {
    let sandbox = Sandbox::new();
    for (number, name) in [(6, "SIGABRT"), (9, "SIGKILL"), (10, "SIGUSR1"), (15, "SIGTERM")] {
        for (index, group) in ["0", "-$PPID"].into_iter().enumerate() {
            let (trace, script) =
                (format!("{name}-{index}"), format!("ulimit -c 0; echo before; kill -{number} {group}"));
            let recorded =
                sandbox.raconteur(&["record", "-o", &trace, "sh", "-c", &script]).process_group(0).run();
            assert_eq!((recorded.status, &*recorded.stdout), (128 + number, "before\n"));
            assert_eq!(info(&sandbox, &trace)["exit"]["signal"], name);
            assert_eq!(sandbox.raconteur(&["replay", "-a", &trace]).run().stdout, "before\n");
        }
    }
}

#[test]
fn sigkill_to_the_group_reaches_members_outside_the_recording() {
    let sandbox = Sandbox::new();
    let script = "\"$0\" record -o trace sh -c 'sleep 1000 & kill -9 0'; echo survived";
    let ran = sandbox.command("sh").args(["-c", script, RACONTEUR]).process_group(0).run();
    assert_eq!((ran.status, &*ran.stdout), (137, ""));
    wait_for("the recorder to finish", || {
        let ran = sandbox.raconteur(&["info", "--format", "json", "trace"]).run();
        (ran.status == 0 && ran.json()["exit"]["signal"] == "SIGKILL").then_some(())
    });
}

#[test]
fn ignored_signals_and_closed_descriptors_are_passed_on() {
    let sandbox = Sandbox::new();
    let probe = "sh -c 'grep SigIgn /proc/self/status; test -e /proc/self/fd/0 || echo closed'";
    let script = format!("trap '' HUP PIPE XFSZ; {probe} <&-; \"$0\" record -o trace {probe} <&-");
    let ran = sandbox.command("sh").args(["-c", &script, RACONTEUR]).succeeds();
    let (plain, recorded) = ran.stdout.split_at(ran.stdout.len() / 2);
    assert!(plain == recorded && plain.ends_with("closed\n"), "{ran:#?}");
}

#[test]
fn under_nohup_a_hangup_ends_neither_the_program_nor_the_search() {
    let sandbox = Sandbox::new();
    // The hangup comes from a process outside the recording, while the first run waits for it.
    let script = "mkfifo gate; (read pid < gate; kill -HUP $pid; echo > gate) &
        nohup \"$0\" record --until-crash 2 -o trace sh -c 'mkdir once || exit 0; echo $PPID > gate; read _ < gate'";
    let ran = sandbox.command("sh").args(["-c", script, RACONTEUR]).succeeds();
    assert!(ran.stderr.contains("none of 2 runs failed"), "{ran:#?}");
}

#[test]
fn control_z_runs_the_programs_handler_and_stops_the_whole_job() {
    let sandbox = Sandbox::new();
    let shell = sandbox.compile("gcc", &repository("tests/fixtures/job_control.c"), &[]);
    let ran = sandbox.command(&shell).args([RACONTEUR, "record", "-o", "trace"]).arg(&shell).run();
    assert_eq!((ran.status, &*ran.stdout), (0, "handler\nstopped\ncontinued\n"), "{ran:#?}");
}

#[test]
fn a_preloaded_sanitizer_passes_a_correct_program_and_fails_a_leak() {
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>\nvoid *volatile p;\n\
                int main(int argc, char **argv) { for (int i = 1; i < argc; i++) p = malloc(100); p = 0; }";
    let program = sandbox.build_c("leaks", code, &[]);
    let runtime = sandbox.command("gcc").arg("-print-file-name=libasan.so").succeeds().stdout;
    for (trace, arguments, status) in [("clean", &[][..], 0), ("leaky", &["1", "2", "3"], 1)] {
        let mut record = sandbox.raconteur(&["record", "-o", trace, "env", "ASAN_OPTIONS=symbolize=0"]);
        let recorded = record
            .arg(format!("LD_PRELOAD={}", runtime.trim()))
            .arg(&program)
            .args(arguments)
            .run()
            .exits(status);
        assert_eq!(recorded.stderr.contains("LeakSanitizer: detected memory leaks"), status == 1);
        check_replay(&sandbox, trace, &recorded);
    }
}

#[test]
fn a_loader_is_found_in_the_programs_own_mount_namespace_and_root() {
    let sandbox = Sandbox::new();
    if !has_or_skip("unshare") {
        return;
    }
    if sandbox.command("unshare").args(["-rm", "mount", "-t", "tmpfs", "none", "."]).run().status != 0 {
        return skip("mount namespaces are forbidden");
    }
    // What lies at the loader's path outside the namespace is another file.
    fs::create_dir(sandbox.path("jail")).unwrap();
    sandbox.write("jail/ld.so", "not the loader");
    let code = "#include <stdio.h>\nint main(void) { return puts(\"inside\") < 0; }";
    let in_namespace = format!("-Wl,--dynamic-linker={}", sandbox.path("jail/ld.so").display());
    sandbox.build_c("mounted", code, &[&in_namespace]);
    sandbox.build_c("jailed", code, &["-Wl,--dynamic-linker=/ld.so,-rpath=/"]);
    let script = "mount -t tmpfs none jail && cp /lib64/ld-linux-x86-64.so.2 jail/ld.so &&
        cp jailed \"$(gcc -print-file-name=libc.so.6)\" jail && ./mounted && unshare --root=jail /jailed";
    // In a user namespace the recorder has no privilege, whoever runs the tests.
    let mut record = sandbox.command("unshare");
    let recorded = record
        .args(["-r", RACONTEUR, "record", "-o", "trace", "unshare", "-m", "sh", "-c", script])
        .succeeds();
    assert_eq!(recorded.stdout, "inside\ninside\n");
    check_replay(&sandbox, "trace", &recorded);
}

#[test]
fn a_failure_that_follows_from_a_declined_call_is_not_blamed_on_the_program() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("tests/fixtures/needs_io_uring.c", &[]);
    for (way, follows) in [("exit", true), ("crash", true), ("own", false)] {
        let recorded = sandbox.raconteur(&["record", "-o", way]).arg(&program).arg(way).run();
        assert!(recorded.stderr.contains("may differ: io_uring_setup."), "{recorded:#?}");
        let report = sandbox.raconteur(&["report", "--format", "json", way]).succeeds().json();
        assert_eq!(report["confidence"], "likely", "{report:#}");
        assert!(report["summary"].as_str().unwrap().contains("made io_uring_setup fail"), "{report:#}");
        let cause = &report["root_cause"];
        assert_eq!(cause["why"] == "The recorder made io_uring_setup fail here.", follows, "{report:#}");
        assert_eq!(cause["site"] == "needs_io_uring.c:11", follows, "{report:#}");
    }
}
