//! However a command ends, it leaves no copy of a trace behind.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::terminal::Terminal;
use crate::support::{RACONTEUR, Run, Sandbox, Started, wait_for};

/// Makes `run.rcr`, which prints more than a pipe holds. So its replay cannot end until someone reads.
fn pack_a_talkative_run(sandbox: &Sandbox) {
    sandbox.record("head", &["-c", "300000", "/dev/zero"]);
    sandbox.raconteur(&["pack", "-o", "run.rcr"]).succeeds();
}

fn temporary_files(sandbox: &Sandbox) -> usize {
    sandbox.path("tmp").read_dir().unwrap().count()
}

/// Starts a command, and waits until it has unpacked a trace.
fn unpacking(sandbox: &Sandbox, command: &mut Command) -> Started {
    let started = Started(command.stdout(Stdio::piped()).spawn().unwrap());
    wait_for("the trace to be unpacked", || (temporary_files(sandbox) > 0).then_some(()));
    started
}

fn send(started: &Started, signal: Signal) {
    kill(Pid::from_raw(started.0.id() as i32), signal).unwrap();
}

/// Whatever the test runner ignores, the command starts with the default actions.
fn raconteur_with(sandbox: &Sandbox, signals: &str, args: &[&str]) -> Command {
    let mut command = sandbox.command("env");
    command.args([signals, RACONTEUR]).args(args);
    command
}

#[test]
fn a_signal_leaves_no_unpacked_trace_and_the_next_run_sweeps_after_sigkill() {
    let sandbox = Sandbox::new();
    pack_a_talkative_run(&sandbox);
    let mut replay = raconteur_with(&sandbox, "--default-signal", &["replay", "-a", "run.rcr"]);
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        let mut started = unpacking(&sandbox, &mut replay);
        sandbox.raconteur(&["traces"]).succeeds();
        assert_eq!(temporary_files(&sandbox), 1, "a folder that is in use is not swept");
        send(&started, signal);
        assert_eq!(started.0.wait().unwrap().signal(), Some(signal as i32));
        assert_eq!(temporary_files(&sandbox), usize::from(signal == Signal::SIGKILL), "{signal}");
    }
    sandbox.raconteur(&["traces"]).succeeds();
    assert_eq!(temporary_files(&sandbox), 0);
}

#[test]
fn a_pack_that_is_ended_midway_leaves_nothing() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("true", &[]);
    // Compressing this takes minutes, and it needs no room.
    fs::create_dir(trace.join("notes")).unwrap();
    File::create(trace.join("notes/holes")).unwrap().set_len(1 << 40).unwrap();
    fs::create_dir(sandbox.path("out")).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let mut pack =
            raconteur_with(&sandbox, "--default-signal", &["pack", "--allow-secrets", "-o", "out/a"]);
        let mut started = Started(pack.spawn().unwrap());
        wait_for("the pack to be begun", || {
            let mut open = fs::read_dir(format!("/proc/{}/fd", started.0.id())).ok()?.flatten();
            open.find(|file| fs::read_link(file.path()).is_ok_and(|to| to.starts_with(sandbox.path("out"))))
        });
        send(&started, signal);
        started.0.wait().unwrap();
        assert!(!sandbox.path("out/a").exists());
        // Where the file system has no nameless files, the next pack sweeps.
        if signal != Signal::SIGKILL {
            assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 0, "{signal}");
        }
    }
}

#[test]
fn nohup_is_honoured() {
    let sandbox = Sandbox::new();
    pack_a_talkative_run(&sandbox);
    let under_nohup = |args: &[&str]| raconteur_with(&sandbox, "--ignore-signal=HUP", args);
    for args in [&["replay", "-a", "run.rcr"][..], &["exec", "run.rcr"]] {
        let mut started = unpacking(&sandbox, under_nohup(args).stdin(Stdio::piped()));
        let (mut input, mut output) = (started.0.stdin.take().unwrap(), started.0.stdout.take().unwrap());
        // After its first output, the command is listening for signals.
        input.write_all(b"current_tick\n").unwrap();
        output.read_exact(&mut [0]).unwrap();
        send(&started, Signal::SIGHUP);
        input.write_all(b"seek 9\n").unwrap();
        drop(input);
        std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        assert!(started.0.wait().unwrap().success(), "{args:?}");
    }

    let script = "echo >> runs; read line; true";
    let mut recorder = under_nohup(&["record", "--until-crash", "2", "sh", "-c", script]);
    let mut started = Started(recorder.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    wait_for("the first run", || sandbox.path("runs").exists().then_some(()));
    send(&started, Signal::SIGHUP);
    assert!(started.0.wait().unwrap().success());
    assert_eq!(fs::read(sandbox.path("runs")).unwrap(), b"\n\n");
}

#[test]
fn a_replay_gives_a_terminal_no_recorded_escape_sequence() {
    let sandbox = Sandbox::new();
    let script =
        r"printf '\033]0;title\007\302'; printf '\233 caf\303'; printf '\251\n'; printf '\033[2Jend\n' >&2";
    let trace = sandbox.record("sh", &["-c", script]);
    let mut terminal = Terminal::start(&sandbox, (100, 24), &[&"replay", &"-a", &trace], &[]);
    terminal.shows(r"\u{1b}]0;title\u{7}\u{9b} café").shows(r"\u{1b}[2Jend");
    assert!(terminal.ends().success());
    let piped = sandbox.raconteur(&["replay", "-a"]).arg(&trace).succeeds();
    assert_eq!(piped.stdout, "\x1b]0;title\x07\u{9b} café\n");
}
