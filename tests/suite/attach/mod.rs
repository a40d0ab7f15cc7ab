//! `record --attach` and `--start-at`. Every trace must replay, and every program checks that it was not harmed.

mod harness;
mod start_at;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1};

use crate::support::{Run, Sandbox, skip, wait_for};
use harness::{Recorder, Server, build, send};

#[test]
fn threads_that_wait_notice_neither_the_attach_nor_the_end() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, &build(&sandbox, "waiting"), &[]);
    let state = |server: &Server| {
        ["SigBlk:", "SigCgt:", "Seccomp:", "NoNewPrivs:", "TracerPid:"].map(|it| server.status(it))
    };
    let before = state(&server);

    // The same calls are under way throughout, and the second attach finds them restarted.
    Recorder::attach(&sandbox, server.pid, &["--for", "0.05"]).ends(Some(0), "let go of process");
    let recorder = Recorder::attach(&sandbox, server.pid, &[]);
    server.ask(b'w');
    server.ask(b'w');
    assert!(recorder.stop(SIGINT).stdout.starts_with("ok\n"));
    assert_eq!(state(&server), before);
    server.ask(b'r');
    server.ask(b'w');

    // Calls that were under way at the attach end after it.
    Recorder::attach(&sandbox, server.pid, &[]).stop(SIGTERM);
    server.ask(b'w');
    assert!(!server.has_code_cache());
}

#[test]
fn ignored_signals_do_not_put_a_time_limit_off_for_ever() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, &build(&sandbox, "pestered"), &[]);
    let recorder = Recorder::attach(&sandbox, server.pid, &[]);
    server.ask(b'w');
    recorder.stop(SIGINT);
}

#[test]
fn a_busy_process_runs_on_however_the_recording_ends() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, &build(&sandbox, "busy"), &[]);
    for (signal, args) in [(SIGTERM, &[][..]), (SIGKILL, &["--last", "8M", "--snapshot-every", "0.02"])] {
        let recorder = Recorder::attach(&sandbox, server.pid, args);
        server.ask(b'w');
        recorder.stop(signal);
        assert!(!server.has_code_cache() && server.status("TracerPid:") == "0");
        server.ask(b'r');
    }
    let recorder = Recorder::attach(&sandbox, server.pid, &["--last", "50M", "-o", "ring"]);
    send(recorder.process.0.id(), SIGUSR1);
    wait_for("a copy", || sandbox.path("ring.1").exists().then_some(()));
    recorder.stop(SIGINT);
    Recorder::attach(&sandbox, server.pid, &["--max-size", "1"]).ends(Some(0), "size limit");

    // An imitation of the filter would be gone after.
    let (filters, recorder) =
        (server.status("Seccomp_filters:"), Recorder::attach(&sandbox, server.pid, &[]));
    server.ask(b's');
    recorder.ends(Some(125), "a new seccomp filter");
    assert_ne!(server.status("Seccomp_filters:"), filters);
}

#[test]
fn a_process_outlives_a_tracer_that_is_killed_and_a_crash_is_recorded() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, &build(&sandbox, "busy"), &["without signals"]);
    for _ in 0..4 {
        let recorder = Recorder::attach(&sandbox, server.pid, &[]);
        server.ask(b'w');
        send(recorder.tracer(), SIGKILL);
        recorder.ends(Some(125), "the recorder was killed");
        server.ask(b'w');
    }
    assert!(server.has_code_cache());
    Recorder::attach(&sandbox, server.pid, &[]).stop(SIGINT);
    assert!(!server.has_code_cache());

    let recorder = Recorder::attach(&sandbox, server.pid, &[]);
    server.tell(b'c');
    recorder.ends(Some(139), "killed by SIGSEGV");
    assert_eq!(server.process.0.wait().unwrap().signal(), Some(libc::SIGSEGV));
    let info = sandbox.raconteur(&["info", "--format", "json"]).succeeds().json();
    assert_eq!(info["exit"]["signal"], "SIGSEGV");
}

#[test]
fn unusual_processes_are_left_as_they_were() {
    let sandbox = Sandbox::new();
    let program = build(&sandbox, "unusual");
    let other_thread = |server: &Server| {
        let threads = fs::read_dir(format!("/proc/{}/task", server.pid)).unwrap();
        threads
            .map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap())
            .find(|&it| it != server.pid)
    };
    for state in ["leaderless", "keys"] {
        let mut server = Server::start(&sandbox, &program, &[state]);
        server.ask(b'w');
        let id = other_thread(&server).unwrap_or(server.pid);
        let maps = || fs::read_to_string(format!("/proc/{id}/maps")).unwrap();
        if state == "leaderless" {
            wait_for("the leader's end", || server.status("State:").starts_with('Z').then_some(()));
        }
        let (before, recorder) = (maps(), Recorder::attach(&sandbox, id, &[]));
        server.ask(b'w');
        server.ask(b'w');
        assert!(recorder.stop(SIGINT).stdout.starts_with("ok\n"));
        server.ask(b'w');
        assert_eq!(maps(), before);
    }

    let relaying = Server::start(&sandbox, &program, &["relaying"]);
    for _ in 0..3 {
        Recorder::attach(&sandbox, relaying.pid, &["--for", "0.02"]).ends(Some(0), "let go");
    }
    drop(relaying);

    let mut server = Server::start(&sandbox, &program, &["polling"]);
    let is_stopped = |server: &Server| server.status("State:").starts_with('T').then_some(());
    let poller: u32 = other_thread(&server).unwrap();
    let time_limit = |server: &Server| {
        let call = server.read(&format!("task/{poller}/syscall"));
        let words: Vec<_> = call.split(' ').collect();
        (words[0] == libc::SYS_epoll_wait.to_string())
            .then(|| u64::from_str_radix(&words[4][2..], 16).unwrap())
    };
    let whole = wait_for("the call", || time_limit(&server));
    std::thread::sleep(Duration::from_millis(300));
    Recorder::attach(&sandbox, server.pid, &[]).stop(SIGINT);
    if fs::exists("/proc/self/sched").unwrap() {
        assert!(wait_for("the call", || time_limit(&server)) < whole - 100);
    }

    server = Server::start(&sandbox, &program, &["plain"]);
    send(server.pid, SIGSTOP);
    wait_for("the stop", || is_stopped(&server));
    server.tell(b'w');
    assert_eq!(Recorder::attach(&sandbox, server.pid, &["--for", "0.1"]).ends(Some(0), "let go").stdout, "");
    wait_for("the stop", || is_stopped(&server));
    let recorder = Recorder::attach(&sandbox, server.pid, &[]);
    send(server.pid, SIGCONT);
    drop(server.process.0.stdin.take());
    assert!(recorder.ends(Some(0), "exited with 0").stdout.ends_with("ok\n"));
}

#[test]
fn a_refusal_names_its_cause_and_does_no_harm() {
    let sandbox = Sandbox::new();
    let program = build(&sandbox, "unusual");
    let attach =
        |pid: u32| sandbox.raconteur(&["record", "--for", "0.1", "--attach", &pid.to_string()]).run();
    attach(i32::MAX as u32).refuses(125, &["no such process"]);
    sandbox.raconteur(&["record", "--for", "1", "true"]).run().refuses(125, &["--attach", "--timeout"]);

    let mut server = Server::start(&sandbox, &program, &["no-getpid"]);
    let refusal = attach(server.pid);
    let can_read_filters = refusal.stderr.contains("getpid");
    refusal.refuses(125, &["seccomp filter"]);
    server.ask(b'w');
    assert!(!sandbox.raconteur(&["traces"]).succeeds().stdout.contains("unusual"));

    let mut server =
        Server::start(&sandbox, &program, &[if can_read_filters { "filtered" } else { "plain" }]);
    if !can_read_filters {
        skip("attaching under a seccomp filter needs CAP_SYS_ADMIN");
    }
    let recorder = Recorder::attach(&sandbox, server.pid, &[]);
    attach(server.pid)
        .refuses(125, &[&format!("already traced by process {} (raconteur)", recorder.tracer())]);
    server.ask(b'w');
    recorder.stop(SIGINT);
    server.ask(b'w');
}
