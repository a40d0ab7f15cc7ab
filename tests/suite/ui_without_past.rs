//! The terminal UI on core files and live processes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::terminal::{LEFT, Terminal};
use crate::support::{Run, Sandbox, Started, has_or_skip, wait_for};

const SMALL: (u16, u16) = (80, 24);

const WAITER: &str = "#include <sys/prctl.h>
#include <unistd.h>
volatile int go;
static int peek(int *p) { return *p; }
int main(int argc, char **argv) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (argc > 1 && write(1, \"\\n\", 1))
        while (!go) usleep(1000);
    return peek(0);
}";

fn always(_: u64) -> bool {
    true
}

#[test]
fn a_core_shows_its_crash_and_says_why_it_cannot_move() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("waiter", WAITER, &[]);
    sandbox.command("gdb").args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump"]).arg(program).succeeds();
    let mut terminal = Terminal::start(&sandbox, SMALL, &[&"dump"], &[]);
    terminal.shows("null-dereference").shows("p = 0x0").is_at("waiter.c:4", always);
    assert!(!terminal.screen().contains("scrub"));
    terminal.press(":frame 1\r").is_at("waiter.c:9", always);
    terminal.press("1").is_at("waiter.c:4", always);
    terminal
        .press(LEFT)
        .until("a refusal", |screen| (screen.matches("A core file has no past").count() == 2).then_some(()));
    terminal.quits();
}

#[test]
fn an_attached_process_is_interrupted_and_left_running() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(sandbox.build_c("waiter", WAITER, &[]));
    let mut process = Started(command.arg("wait").stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = process.0.id().to_string();
    let is = |state: &str| fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains(state);

    let mut terminal = Terminal::start(&sandbox, SMALL, &[&"--attach", &pid], &[]);
    terminal.shows(" stopped ").press("c").shows("Esc interrupts");
    wait_for("the process to run", || is("State:\tS").then_some(()));
    terminal.press("\x1b").shows("The process is paused").is_at("waiter.c:8", always);
    terminal.press("c").shows("Esc interrupts").quits();
    wait_for("the process to run on", || (is("State:\tS") && is("TracerPid:\t0")).then_some(()));
}

#[test]
fn a_live_process_is_recorded_from_its_breakpoint_and_let_go() {
    const SERVER: &str = "#include <sys/prctl.h>
        #include <unistd.h>
        volatile int *nowhere;
        static int serve(char request) { return request == '!' ? *nowhere : write(1, \"\\n\", 1); }
        int main(void) {
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
            for (char request; read(0, &request, 1) == 1;) serve(request);
        }";
    const RECORD: &str = "\x12";
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(sandbox.build_c("server", SERVER, &[]));
    let mut process = Started(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let (mut requests, replies) = (process.0.stdin.take().unwrap(), process.0.stdout.take().unwrap());
    let (mut replies, pid) = (BufReader::new(replies).lines(), process.0.id().to_string());
    let mut send = |request: &str| requests.write_all(request.as_bytes()).unwrap();
    let mut is_answered = || replies.next().is_some();
    let is_free = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0");
    let attach = || Terminal::start(&sandbox, SMALL, &[&"--attach", &pid], &[]);
    let is_recording = |screen: &str| {
        let status = screen.lines().last()?;
        (screen.contains("let go and quit") && status.contains(" recording ")).then_some(())
    };
    send("a");
    assert!(is_answered());

    let mut terminal = attach();
    terminal.shows(" stopped ").press(":break serve\rc").shows("Esc interrupts");
    send("b");
    terminal.is_at("server.c:4", always);
    terminal.press(RECORD).shows("let go and quit");
    assert!(is_answered());
    terminal.press("\x1b").is_at("server.c:", |tick| tick > 0);
    send("c");
    assert!(is_answered() && is_free());
    terminal.press(":seek start\r").is_at("server.c:4", |tick| tick == 0);
    terminal.shows("request = 98").quits();

    let mut terminal = attach();
    terminal.shows(" stopped ").press(RECORD).until("the recording", is_recording);
    terminal.quits();
    send("d");
    assert!(is_answered() && is_free());

    let mut terminal = attach();
    terminal.shows(" stopped ").press("c").shows("Esc interrupts").press(RECORD);
    terminal.until("the recording", is_recording);
    send("!");
    terminal.shows("null-dereference").quits();
}

#[test]
fn a_remote_process_gets_a_report_when_it_crashes() {
    if !has_or_skip("gdbserver") {
        return;
    }
    let sandbox = Sandbox::new();
    let (program, log) = (sandbox.build_c("waiter", WAITER, &[]), fs::File::create(sandbox.path("log")));
    let server = sandbox.command("gdbserver").arg("127.0.0.1:0").arg(program).stderr(log.unwrap()).spawn();
    let _server = Started(server.unwrap());
    let address = wait_for("gdbserver", || {
        let log = fs::read_to_string(sandbox.path("log")).unwrap();
        Some(format!("127.0.0.1:{}", log.split_once("Listening on port ")?.1.split_once('\n')?.0))
    });
    let mut terminal = Terminal::start(&sandbox, SMALL, &[&"--remote", &address], &[]);
    terminal.shows(" stopped ").press(":break main\rc").shows("paused").is_at("waiter.c:6", always);
    terminal.press("c").shows("null-dereference").is_at("waiter.c:4", always);
    terminal.press("c").shows("The process was killed by SIGSEGV.").is_at("has ended", always);
    terminal.quits();
}
